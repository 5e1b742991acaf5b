// The product of some rows with one panel of columns, by Winograd's inner product. It rests on
//
//     a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1,
//
// whose last two terms are summed once for a row and once for a column. So a pair of places of the depth takes two
// additions and one multiply-add. A core with adders beside its multipliers keeps them all busy with one pair and one
// single place in turn, and is then done in two thirds of the time.
#pragma once

#include "gemm.h"

namespace jaxexec::JAXEXEC_ISA {

constexpr int kPairedRows = 8, kPairedVectors = 2;  // of a tile
constexpr Index kPairedPanel = kPairedVectors * kLanes, kMaxSpan = 384;

// 1 at each place that ends a pair.
alignas(kLineBytes) constexpr auto kSecondsOfPairs = [] {
  std::array<float, kMaxSpan> ones{};
  for (size_t k = 1; k < kMaxSpan; k += 3) ones[k] = 1;
  return ones;
}();

struct Previous {
  static constexpr int of(int lane) { return kLanes - 1 + lane; }
};

// One span of one row, scaled to the size of the balanced weights.
struct alignas(kLineBytes) PairedRow {
  float places[kMaxSpan];
  float own_sum;  // of the products of its pairs
  float scale;    // that undoes the scaling. It is 0 if the places are all zeros
  bool is_plain;  // it is not finite, or too large or small to scale. Its places then hold zeros

  // `scales` are those of the weights' rows.
  JAXEXEC_INLINE void prepare(const float* from, const float* scales, Index count) {
    const Index paired = count - count % 3;
    Vec squares{}, products{}, before{};
    for_vectors(count, [&](Index k, int lanes) JAXEXEC_LAMBDA {
      const Vec x = load(from + k, lanes) * load(scales + k, lanes);
      store(places + k, x);
      squares = fma(x, x, squares);
      const Vec seconds = x * load(kSecondsOfPairs.data() + k, lanes_in(std::max<Index>(paired - k, 0)));
      products = fma(seconds, shuffled<Previous>(before, x), products);
      before = x;
    });
    const float energy = sum_of(squares) / count;
    if (!(energy > 0x1p-80f && energy < 0x1p80f)) return prepare_extreme(from, count);
    // A power of two near the root of the energy, and its inverse.
    const int32_t exponent = (bits_of(energy) + (128 << 23)) >> 24 << 23;
    const float factor = float_of((254 << 23) - exponent) * kBalancedSize;
    for (Index k = 0; k < count; k += kLanes) store(places + k, load(places + k) * factor);
    own_sum = sum_of(products) * factor * factor;
    scale = float_of(exponent) / kBalancedSize;
    is_plain = false;
  }

  void clear(Index count) {
    fill_floats(places, 0, count);
    own_sum = scale = is_plain = 0;
  }

 private:
  JAXEXEC_NOINLINE void prepare_extreme(const float* from, Index count) {
    clear(count);
    Vec sizes{};
    for_vectors(count, [&](Index k, int lanes) JAXEXEC_LAMBDA { sizes += abs(load(from + k, lanes)); });
    is_plain = sum_of(sizes) != 0;
  }

  static JAXEXEC_INLINE int32_t bits_of(float x) { return __builtin_bit_cast(int32_t, x); }
  static JAXEXEC_INLINE float float_of(int32_t x) { return __builtin_bit_cast(float, x); }
};

// Its `b` is balanced. In place of `a` it has `rows`, which go on to the end of the last tile.
struct PairedProduct : Product {
  const PairedRow* rows;
  const float *own_sums, *scales;  // of the panel's columns
};

// The compiler would otherwise sort the instructions by kind, and the adders and multipliers would work in turns.
JAXEXEC_INLINE Vec in_order(Vec x) {
#if defined(JAXEXEC_TARGET)
  asm volatile("" : "+v"(x));
#endif
  return x;
}

// The lines that each turn of a tile's loop fetches. A low tile may be the only one, and so fetches as many as it
// reads.
constexpr int fetches_of(Index rows) { return rows > kPairedRows / 2 ? 3 : 3 * kPairedVectors; }

template <int kRows, int kVectors>
JAXEXEC_INLINE void multiply_paired_tile(const PairedProduct& p, Index row, Prefetcher& ahead) {
  constexpr int kFetches = fetches_of(kRows);
  const PairedRow* const a = p.rows + row;
  const auto weights = [&](const float* b, Vec(&to)[kVectors]) JAXEXEC_LAMBDA {
    JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) to[v] = in_order(load(b + v * kLanes));
  };
  Vec sums[kRows][kVectors], first[kVectors], second[kVectors], single[kVectors];
  weights(p.own_sums, first);
  JAXEXEC_UNROLL for (int r = 0; r < kRows; ++r) {
    JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = -first[v] - a[r].own_sum;
  }
  prefetch_results<kRows, kVectors>(p, row);
  const Index depth = p.depth;
  const float* const b = p.b;
  Index k = 0;
  for (; k + 3 <= depth; k += 3) {
    weights(b + k * kPairedPanel, first);
    weights(b + (k + 1) * kPairedPanel, second);
    weights(b + (k + 2) * kPairedPanel, single);
    JAXEXEC_UNROLL for (int r = 0; r < kRows; ++r) {
      const float* const places = a[r].places + k;
      const Vec x = in_order(splat(places[0])), y = in_order(splat(places[1])), z = in_order(splat(places[2]));
      JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] =
          in_order(fma(x + second[v], y + first[v], fma(z, single[v], sums[r][v])));
    }
    JAXEXEC_UNROLL for (int line = 0; line < kFetches; ++line) ahead.next();
  }
  for (; k < depth; ++k) {
    weights(b + k * kPairedPanel, single);
    JAXEXEC_UNROLL for (int r = 0; r < kRows; ++r) {
      JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = fma(splat(a[r].places[k]), single[v], sums[r][v]);
    }
  }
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
  const Index rows = p.c.rows, fetches = std::max<Index>(rows / kPairedRows, 1) * fetches_of(rows);
  const Index step = std::min(ceil_div(3 * sizeof(float) * p.next.count, fetches * p.depth), kLineBytes);
  Prefetcher ahead{reinterpret_cast<uintptr_t>(p.next.data), uintptr_t(step)};
  Index row = 0;
  for (; rows - row > kPairedRows / 2; row += kPairedRows) multiply_paired_tile<kPairedRows, kVectors>(p, row, ahead);
  if (rows - row > 1) multiply_paired_tile<kPairedRows / 2, kVectors>(p, row, ahead);
  if (rows - row == 1) multiply_paired_tile<1, kVectors>(p, row, ahead);
  if (p.epilogue) p.epilogue->complete(p.c, rows - rows % kPairedRows, p.column);
}

}  // namespace jaxexec::JAXEXEC_ISA
