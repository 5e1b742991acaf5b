// The product of some rows with one panel of columns. Every dense kernel is built on it.
#pragma once

#include "epilogue.h"

namespace jaxexec::JAXEXEC_ISA {

// A tile of sums takes three quarters of the registers. The rest hold a row of the panel and one broadcast element.
constexpr int kMaxVectors = kRegisters / 8;
constexpr Index kMaxPanel = kMaxVectors * kLanes;

// A narrow tile gets 8 rows, which keep two FMA units of latency 4 busy. More would not leave registers for addresses.
constexpr int tile_rows(Index vectors) { return vectors == kMaxVectors ? 6 : 8; }

constexpr Index kShortDepth = 64;  // with less, a tile is done before a line arrives from memory

constexpr Index kRowMultiple = 24;  // every height of tile divides it

// Where one of `count` blocks starts, if they share that many rows as evenly as whole tiles allow.
constexpr Index even_cut(Index rows, Index tile, Index block, Index count) {
  return std::min(ceil_div(rows, tile) * block / count * tile, rows);
}

// A tile reads a whole panel, so a product takes only as much of the depth at a time as stays near the core: a
// sixteenth of the level 2 cache is about the level 1 cache.
inline Index depth_for(Index panel) { return cache_floats() / 16 / panel; }

// Whole vectors that cut that many columns into the fewest panels, all equally wide.
inline Index panel_for(Index columns) {
  return kLanes * ceil_div(ceil_div(columns, kLanes), ceil_div(columns, kMaxPanel));
}

inline void check_panel(const Instruction& op) {
  require(op.panel >= kLanes && op.panel <= kMaxPanel && op.panel % kLanes == 0,
          "its weights are packed for another CPU");
}

// The floats in weights that are packed as [panel][depth][column].
inline double packed_size(const Instruction& op, double depth, Index columns) {
  check_panel(op);
  return depth * round_up(columns, op.panel);
}

// An odd number of lines apart, the rows of a matrix spread over the cache's sets.
inline Index spread(Index floats) { return round_up(floats, kLineFloats) | kLineFloats; }

// Floats that a later product will read. They are fetched during this one, when the memory would otherwise be idle.
struct Upcoming {
  const float* data = nullptr;
  Index count = 0;
};

struct Product {
  Block c;
  Source a;
  const float* b;  // `depth` rows, each of whole vectors
  Index b_pitch, depth;
  bool accumulates = false;
  const Epilogue* epilogue = nullptr;
  Index column = 0;  // of the panel, in the epilogue's block
  Upcoming next = {};
  bool is_cold = false;  // whether `c` is unlikely to be in the cache
  // If `a` is not evenly spaced, then where each of its rows starts, and each place of the depth in a row.
  const int32_t *starts = nullptr, *places = nullptr;
};

struct Prefetcher {
  uintptr_t address, step;

  template <int kLines = 1>
  JAXEXEC_INLINE void next() {
    JAXEXEC_UNROLL for (int line = 0; line < kLines; ++line)
        __builtin_prefetch(reinterpret_cast<const void*>(address + line * kLineBytes), 0, 2);
    address += step;
  }
};

// The parts of a tile that do not depend on how its sums are made. It starts at that row.

template <int kRows, int kVectors>
JAXEXEC_INLINE void prefetch_results(const Product& p, Index row) {
  const Index soon = row + (p.depth < kShortDepth ? 2 * kRows : 0);
  if (p.is_cold) prefetch_tile<kRows, kVectors>(p.c.data + soon * p.c.pitch, p.c.pitch);
  if (p.epilogue) p.epilogue->template prefetch<kRows, kVectors>(soon, p.column);
}

template <int kRows, int kVectors>
JAXEXEC_INLINE void accumulate(const Product& p, Index row, Vec (&sums)[kRows][kVectors]) {
  if (!p.accumulates) return;
  const int lanes = int(p.c.columns) - (kVectors - 1) * kLanes;
  const float* const c = p.c.data + row * p.c.pitch;
  JAXEXEC_UNROLL for (int r = 0; r < kRows; ++r) {
    JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[r][v] += load(c + r * p.c.pitch + v * kLanes, v + 1 < kVectors ? kLanes : lanes);
    }
  }
}

template <bool kTakesSteps, int kRows, int kVectors>
JAXEXEC_INLINE void store_tile(const Product& p, Index row, Vec (&sums)[kRows][kVectors]) {
  const int lanes = int(p.c.columns) - (kVectors - 1) * kLanes;
  float* const c = p.c.data + row * p.c.pitch;
  const Index c_pitch = p.c.pitch;
  if constexpr (kTakesSteps) {
    if (p.epilogue) p.epilogue->begin(sums, row, p.column, lanes);
  }
  JAXEXEC_UNROLL for (int r = 0; r < kRows; ++r) {
    JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) {
      store(c + r * c_pitch + v * kLanes, sums[r][v], v + 1 < kVectors ? kLanes : lanes);
    }
  }
}

// The lowest tiles are rare, and get their steps afterwards, which keeps the code small.
constexpr int kMinRowsWithSteps = 3;

template <bool kIsSpaced>
struct FloatTile {
  using Operands = Product;

  template <int kRows, int kVectors>
  static JAXEXEC_INLINE void multiply(const Product& p, Index row, Prefetcher& ahead) {
    Vec sums[kRows][kVectors];
    const float* a[kRows];
    JAXEXEC_UNROLL for (int r = 0; r < kRows; ++r) {
      a[r] = p.a.data + (kIsSpaced ? (row + r) * p.a.pitch : p.starts[row + r]);
      JAXEXEC_UNROLL for (Vec& sum : sums[r]) sum = Vec{};
    }
    prefetch_results<kRows, kVectors>(p, row);
    const Index a_step = p.a.step, b_pitch = p.b_pitch;
    const float *b = p.b, *const end = b + p.depth * b_pitch;
    const int32_t* place = p.places;
    Index k = 0;
    do {
      if constexpr (!kIsSpaced) k = *place++;
      Vec weights[kVectors];
      JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = in_register(load(b + v * kLanes));
      JAXEXEC_UNROLL for (int r = 0; r < kRows; ++r) {
        const Vec x = kVectors > 1 ? in_register(splat(a[r][k])) : splat(a[r][k]);
        JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = fma(x, weights[v], sums[r][v]);
      }
      ahead.next();
      k += a_step;
    } while ((b += b_pitch) != end);
    accumulate(p, row, sums);
    store_tile<kRows >= kMinRowsWithSteps>(p, row, sums);
  }
};

// Tiles from `row` on, at least one and as many as fit before `end`. Returns the row after them.
template <class Tile, int kRows, int kVectors>
JAXEXEC_NOINLINE Index multiply_tiles(const typename Tile::Operands& p, Index row, Index end, Prefetcher& prefetcher) {
  Prefetcher ahead = prefetcher;
  do Tile::template multiply<kRows, kVectors>(p, row, ahead);
  while ((row += kRows) + kRows <= end);
  prefetcher = ahead;
  return row;
}

template <class Tile, int kVectors = kMaxVectors>
inline void multiply_by(const typename Tile::Operands& p) {
  if constexpr (kVectors > 1) {
    if (p.c.columns <= (kVectors - 1) * kLanes) return multiply_by<Tile, kVectors - 1>(p);
  }
  constexpr int kRows = tile_rows(kVectors);
  // Each turn of a tile's loop fetches its share of what comes next, and at most a line.
  Prefetcher ahead{reinterpret_cast<uintptr_t>(p.next.count ? p.next.data : p.b), 0};
  if (p.next.count) ahead.step = std::min(ceil_div(p.next.count * 4, ceil_div(p.c.rows, kRows) * p.depth), kLineBytes);
  // One or two rows would wait for their sums, so they join those of the last full tile to make two lower ones.
  const Index rows = p.c.rows, rest = rows % kRows, borrowed = kVectors == kMaxVectors && rest && rest <= 2 ? kRows : 0;
  Index row = 0;
  if (rows - borrowed >= kRows) row = multiply_tiles<Tile, kRows, kVectors>(p, row, rows - borrowed, ahead);
  if (rows - row >= 4) row = multiply_tiles<Tile, 4, kVectors>(p, row, rows, ahead);
  if constexpr (kVectors == kMaxVectors) {
    if (rows - row >= 3) row = multiply_tiles<Tile, 3, kVectors>(p, row, rows, ahead);
  }
  const Index begun = row;
  if (rows - row >= 2) row = multiply_tiles<Tile, 2, kVectors>(p, row, rows, ahead);
  if (rows - row >= 1) multiply_tiles<Tile, 1, kVectors>(p, row, rows, ahead);
  if (p.epilogue) p.epilogue->complete(p.c, begun, p.column);
}

inline void multiply(const Product& p) {
  p.places ? multiply_by<FloatTile<false>>(p) : multiply_by<FloatTile<true>>(p);
}

}  // namespace jaxexec::JAXEXEC_ISA
