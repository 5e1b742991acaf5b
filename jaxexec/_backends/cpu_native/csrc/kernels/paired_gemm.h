// The product of some rows with one panel of columns, by Winograd's inner product. It rests on
//
//     a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1,
//
// whose last two terms are summed once for a row and once for a column. So a pair of places of the depth takes two
// additions and one multiply-add. A core with adders beside its multipliers keeps them all busy with one pair and one
// single place in turn, and is then done in two thirds of the time.
#pragma once

#include "gemm.h"
#include "paired_rows.h"

namespace jaxexec::JAXEXEC_ISA {

constexpr int kPairedRows = 8, kPairedVectors = 2, kLowRows = 4;  // of a tile
constexpr Index kPairedPanel = kPairedVectors * kLanes;

// Its `b` is balanced. In place of `a` it has `rows`, which go on to the end of the last tile.
struct PairedProduct : Product {
  const PairedRow* rows;
  const float *own_sums, *scales;  // of the panel's columns
};

// sum + a * b. The compiler would otherwise move the sums from register to register, and run out of those.
JAXEXEC_INLINE Vec add_product(Vec sum, Vec a, Vec b) {
#if defined(JAXEXEC_AVX512)
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
#else
  return fma(a, b, sum);
#endif
}

// The lines that each turn of a tile's loop can fetch. A low tile may be the only one, and so fetches all that it
// reads.
constexpr int fetches_of(Index rows) { return rows > kLowRows ? kPairedVectors : 3 * kPairedVectors; }

template <int kRows, int kVectors>
JAXEXEC_INLINE void multiply_paired_tile(const PairedProduct& p, Index row, Prefetcher& ahead) {
  constexpr Index kPitch = sizeof(PairedRow) / sizeof(float);
  const PairedRow* const a = p.rows + row;
  const auto weights = [&](const float* b, Vec(&to)[kVectors]) JAXEXEC_LAMBDA {
    JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) to[v] = in_register(load(b + v * kLanes));
  };
  Vec sums[kRows][kVectors], first[kVectors], second[kVectors];
  weights(p.own_sums, first);
  JAXEXEC_UNROLL for (int r = 0; r < kRows; ++r) {
    JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = -first[v] - a[r].own_sum;
  }
  prefetch_results<kRows, kVectors>(p, row);
  const Index depth = p.depth;
  const float* b = p.b;
  const float* places = a->places;
  const auto place = [&](int r, int k) JAXEXEC_LAMBDA { return in_register(splat(places[r * kPitch + k])); };
  const auto add_single = [&](int k) JAXEXEC_LAMBDA {
    weights(b + k * kPairedPanel, first);
    JAXEXEC_UNROLL for (int r = 0; r < kRows; ++r) {
      const Vec x = place(r, k);
      JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = add_product(sums[r][v], x, first[v]);
    }
  };
  for (const float* const end = places + (depth - depth % 3); places != end; places += 3, b += 3 * kPairedPanel) {
    weights(b, first);
    weights(b + kPairedPanel, second);
    JAXEXEC_UNROLL for (int r = 0; r < kRows; ++r) {
      const Vec x = place(r, 0), y = place(r, 1);
      JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] =
          add_product(sums[r][v], x + second[v], y + first[v]);
    }
    add_single(2);
    ahead.next<fetches_of(kRows)>();
  }
  for (; places != a->places + depth; ++places, b += kPairedPanel) add_single(0);
  weights(p.scales, first);
  const Index rows = p.c.rows - row, pitch = p.c.pitch;
  const int lanes = int(p.c.columns) - (kVectors - 1) * kLanes;
  float* const c = p.c.data + row * pitch;
  const auto for_sums = [&](const auto& body) JAXEXEC_LAMBDA {
    JAXEXEC_UNROLL for (int r = 0; r < kRows; ++r) {
      JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v)
          body(r, v, c + r * pitch + v * kLanes, v + 1 < kVectors ? kLanes : lanes);
    }
  };
  const bool accumulates = p.accumulates;
  for_sums([&](int r, int v, const float* place, int count) JAXEXEC_LAMBDA {
    sums[r][v] = fma(sums[r][v] * a[r].scale, first[v], accumulates && r < rows ? load(place, count) : Vec{});
  });
  if (rows >= kRows) return store_tile<kRows == kPairedRows>(p, row, sums);
  for_sums([&](int r, int v, float* place, int count) JAXEXEC_LAMBDA {
    if (r < rows) store(place, sums[r][v], count);
  });
}

template <int kVectors = kPairedVectors>
JAXEXEC_NOINLINE void multiply_paired(const PairedProduct& p) {
  if constexpr (kVectors > 1) {
    if (p.c.columns <= (kVectors - 1) * kLanes) return multiply_paired<kVectors - 1>(p);
  }
  const Index rows = p.c.rows,
              bytes = ceil_div(3 * sizeof(float) * p.next.count, ceil_div(rows, kPairedRows) * p.depth);
  Prefetcher ahead{reinterpret_cast<uintptr_t>(p.next.data), uintptr_t(std::min(bytes, fetches_of(rows) * kLineBytes))};
  Index row = 0;
  for (; rows - row > kLowRows; row += kPairedRows) multiply_paired_tile<kPairedRows, kVectors>(p, row, ahead);
  if (rows - row > 1) multiply_paired_tile<kLowRows, kVectors>(p, row, ahead);
  if (rows - row == 1) multiply_paired_tile<1, kVectors>(p, row, ahead);
  if (p.epilogue) p.epilogue->complete(p.c, rows - rows % kPairedRows, p.column);
}

}  // namespace jaxexec::JAXEXEC_ISA
