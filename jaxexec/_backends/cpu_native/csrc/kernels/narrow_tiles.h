// The transforms of Winograd's F(2x2, 3x3), which takes 16 products for a tile of 4 results in place of 36.
//
// Unlike larger tiles, it only adds and subtracts, and a result depends on nothing outside its own window. So a window
// of zeros gives 0, a blank area gives equal results, and a bright pixel or a NaN reaches no further than it should.
#pragma once

#include "epilogue.h"
#include "words.h"

namespace jaxexec::JAXEXEC_ISA {

constexpr int kSmallTile = 2, kSmallSide = kSmallTile + 2, kSmallPoints = kSmallSide * kSmallSide;

// The pixels under a tile. Those in the padding point to zeros.
using TilePixels = const float* [kSmallSide][kSmallSide];

// Calls `put(point, vectors)` for each point, with `kCount` vectors of channels from `at` on. `count` of those exist.
template <int kCount, class Put>
JAXEXEC_INLINE void transform_small_tile(const TilePixels& pixels, Index at, Index count, const Put& put) {
  using Row = Vec[kSmallSide][kCount];
  const auto read = [&](Row& row, int i) JAXEXEC_LAMBDA {
    JAXEXEC_UNROLL for (int j = 0; j < kSmallSide; ++j) {
      JAXEXEC_UNROLL for (int v = 0; v < kCount; ++v) {
        const Index first = std::min<Index>(v * kLanes, count);
        row[j][v] = load(pixels[i][j] + at + first, lanes_in(count - first));
      }
    }
  };
  const auto across = [&](int i, const Row& a, bool adds, const Row& b) JAXEXEC_LAMBDA {
    Row d, points;
    JAXEXEC_UNROLL for (int v = 0; v < kCount; ++v) {
      JAXEXEC_UNROLL for (int j = 0; j < kSmallSide; ++j) d[j][v] = adds ? a[j][v] + b[j][v] : a[j][v] - b[j][v];
      points[0][v] = d[0][v] - d[2][v], points[1][v] = d[1][v] + d[2][v];
      points[2][v] = d[2][v] - d[1][v], points[3][v] = d[1][v] - d[3][v];
    }
    JAXEXEC_UNROLL for (int j = 0; j < kSmallSide; ++j) put(i * kSmallSide + j, points[j]);
  };
  Row second, third, outer;
  read(third, 2), read(outer, 0), across(0, outer, false, third);
  read(second, 1), across(1, second, true, third), across(2, third, false, second);
  read(outer, 3), across(3, second, false, outer);
}

// Each point's words lie `apart` from the last one's.
template <class Dot>
void round_small_tile(Word* to, Index apart, const TilePixels& pixels, Index channels) {
  const auto convert = [&](Index at, Index count) JAXEXEC_LAMBDA {
    transform_small_tile<2>(pixels, at, count, [&](int point, const Vec* both) JAXEXEC_LAMBDA {
      store(to + point * apart + at / 2, Vec(Dot::rounded(both[0], both[1])), int(ceil_div(count, 2)));
    });
  };
  Index at = 0;
  for (; at + 2 * kLanes <= channels; at += 2 * kLanes) convert(at, 2 * kLanes);
  if (at < channels) convert(at, channels - at);
}

// The points as rows of floats.
JAXEXEC_NOINLINE inline void store_small_tile(const Block to, const TilePixels& pixels) {
  for_vectors(to.columns, [&](Index at, int lanes) JAXEXEC_LAMBDA {
    transform_small_tile<1>(pixels, at, lanes, [&](int point, const Vec* one) JAXEXEC_LAMBDA {
      store(to.data + point * to.pitch + at, *one, lanes);
    });
  });
}

// One row of the results of neighbouring tiles. `sums` has a row for each tile, and each point's lie `apart`.
template <int kVectors>
JAXEXEC_NOINLINE void finish_small_tiles(const Block out, bool is_lower, Source sums, Index apart, bool accumulates,
                                         const Epilogue* epilogue, Index column) {
  const int lanes = int(out.columns) - (kVectors - 1) * kLanes;
  const Vec sign = splat(is_lower ? -1 : 1);
  sums.data += is_lower * kSmallSide * apart;
  for (Index x = 0; x < out.rows; x += kSmallTile, sums.data += sums.pitch) {
    const bool is_whole = x + kSmallTile <= out.rows;
    Vec results[kSmallTile][kVectors];
    JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) {
      Vec m[kSmallSide];
      JAXEXEC_UNROLL for (int j = 0; j < kSmallSide; ++j) {
        const auto at = [&](int i)
                            JAXEXEC_LAMBDA { return load(sums.data + (i * kSmallSide + j) * apart + v * kLanes); };
        m[j] = fma(sign, at(1) + at(2), at(0));
      }
      results[0][v] = m[0] + (m[1] + m[2]), results[1][v] = m[1] - (m[2] + m[3]);
    }
    const auto each = [&](const auto& function) JAXEXEC_LAMBDA {
      JAXEXEC_UNROLL for (int j = 0; j < kSmallTile; ++j) {
        if (j && !is_whole) break;
        JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v)
            function(out.data + (x + j) * out.pitch + v * kLanes, results[j][v], v + 1 < kVectors ? kLanes : lanes);
      }
    };
    if (accumulates)
      each([&](const float* from, Vec& result, int count) JAXEXEC_LAMBDA { result += load(from, count); });
    if (epilogue && is_whole) epilogue->begin(results, x, column, lanes);
    each([&](float* to, Vec result, int count) JAXEXEC_LAMBDA { store(to, result, count); });
  }
  if (epilogue) epilogue->complete(out, out.rows - out.rows % kSmallTile, column);
}

}  // namespace jaxexec::JAXEXEC_ISA
