// 3x3 convolutions by Winograd's F(4x4, 3x3), which takes 36 products for a tile of 16 pixels in place of 144.
//
// The weights are packed as for `conv` and transformed on the fly, so they take no more memory or bandwidth. The
// filters and results that `winograd_screen.h` picks out are computed by their plain sums instead.
#pragma once

#include "plain_windows.h"
#include "winograd_screen.h"

namespace jaxexec::JAXEXEC_ISA {

class Winograd {
 public:
  Winograd(const Instruction& op, const Parallel& parallel)
      : op_(op),
        out_(op.out()),
        in_(op.in()),
        inputs_(in_.dims[3]),
        panels_(ceil_div(out_.dims[3], op.panel)),
        down_(ceil_div(out_.dims[1], kTile)),
        across_(ceil_div(out_.dims[2], kTile)),
        tiles_(out_.dims[0] * down_ * across_),
        pitch_(round_up(inputs_, kLineFloats)) {
    // The filters of one row of points get an eighth of the cache, and the transformed tiles and their sums get half.
    // Each block of tiles transforms the filters again, and so must not be small.
    depth_ = ceil_div(inputs_, ceil_div(inputs_, cache_floats() / 8 / kSide / op.panel));
    const Index best = std::max(cache_floats() / 2 / kPoints / (pitch_ + op.panel), kRowMultiple);
    Index blocks = std::max<Index>((tiles_ + best / 2) / best, 1);
    if (blocks * panels_ % parallel.threads()) blocks = round_up(blocks, parallel.threads());
    block_ = std::min(round_up(ceil_div(tiles_, blocks), 2), tiles_);
    blocks_ = ceil_div(tiles_, block_);
  }

  void run(const Parallel& parallel) const {
    parallel.for_each_with<Held>(blocks_ * panels_, [&](Index task, Worker& worker, Held& held) {
      run_block(task / panels_, task % panels_, held, worker);
    });
  }

 private:
  struct Tile {
    Corner corner;
    Index row;                  // among the transformed tiles, or -1 if all its results are plain
    uint32_t plain;             // a bit for each result that is
    int windows[kTile][kTile];  // of those, their numbers in `Held::plain`
  };

  // What a thread has prepared for its last task.
  struct Held {
    Index block = -1, transformed = 0;
    std::vector<Tile> tiles;
    PlainWindows plain;
  };

  Corner corner_of(Index tile) const {
    return {tile / (down_ * across_), tile / across_ % down_ * kTile, tile % across_ * kTile};
  }

  void run_block(Index block, Index panel, Held& held, Worker& worker) const {
    const Index width = op_.panel, column = panel * width, columns = std::min(width, out_.dims[3] - column);
    // Each point has a matrix in each of the three.
    const Index tiles_apart = spread(block_ * pitch_), filters_apart = spread(depth_ * width),
                sums_apart = spread(block_ * width);
    float* const tiles = worker.kept.get(kPoints * (tiles_apart + sums_apart) + kSide * filters_apart);
    float* const filters = tiles + kPoints * tiles_apart;
    float* const sums = filters + kSide * filters_apart;

    if (held.block != block) prepare(block, held, tiles, tiles_apart);
    const Index count = held.transformed;
    for (Index k = 0; count && k < inputs_; k += depth_) {
      const Index depth = std::min(depth_, inputs_ - k);
      for (Index point = 0; point < kPoints; ++point) {
        if (point % kSide == 0) transform_filters(point / kSide, weights(panel, 0, k), depth, filters, filters_apart);
        Product product{{sums + point * sums_apart, width, count, round_up(columns, kLanes)},
                        {tiles + point * tiles_apart + k, pitch_, 1},
                        filters + point % kSide * filters_apart,
                        width,
                        depth,
                        k > 0};
        if (panels_ > 1 || depth_ < inputs_) {  // a quarter of a tap of the next part
          const bool is_last = k + depth == inputs_;
          product.next = {weights(is_last ? (panel + 1) % panels_ : panel, point / 4, is_last ? 0 : k + depth) +
                              point % 4 * depth * width / 4,
                          depth * width / 4};
        }
        multiply(product);
      }
    }
    const float* const plain = held.plain.compute(op_, panel, worker.scratch);
    for (const Tile& tile : held.tiles) {
      if (!tile.plain) {
        finish_tile<true>(tile.corner, sums + tile.row * width, sums_apart, column, columns);
        continue;
      }
      if (tile.row >= 0) finish_tile<false>(tile.corner, sums + tile.row * width, sums_apart, column, columns);
      finish_plain(tile, plain, column, columns);
    }
  }

  // Transforms and screens the tiles of a block.
  void prepare(Index block, Held& held, float* to, Index apart) const {
    held.block = -1;  // in case memory runs out halfway
    held.transformed = 0;
    held.plain.clear();
    held.tiles.resize(std::min(block_, tiles_ - block * block_));
    for (size_t number = 0; number < held.tiles.size(); ++number) {
      Tile& tile = held.tiles[number];
      tile.corner = corner_of(block * block_ + number);
      const int height = height_at(tile.corner), width = width_at(tile.corner);
      const Energies energies = transform_tile(tile.corner, to + held.transformed * pitch_, apart);
      tile.plain = energies.plain_results(height, width);
      tile.row = tile.plain && __builtin_popcount(tile.plain) == height * width ? -1 : held.transformed++;
      if (tile.plain) find_windows(tile, energies, held.plain);
    }
    held.block = block;
  }

  // Most plain results have the window of the one to their left, which a comparison of each pixel with the next shows.
  JAXEXEC_NOINLINE void find_windows(Tile& tile, const Energies& energies, PlainWindows& plain) const {
    const Corner corner = tile.corner;
    int runs[kSide][kSide] = {};  // how many pixels in a row before each equal it
    for (int i = 0; i < kSide; ++i) {
      for (int j = 1; j < kSide; ++j) {
        if (energies.of[i][j] == energies.of[i][j - 1] &&
            same_floats(pixel_under(op_, corner, i, j), pixel_under(op_, corner, i, j - 1), inputs_))
          runs[i][j] = runs[i][j - 1] + 1;
      }
    }
    for (int i = 0; i < kTile; ++i) {
      for (int j = 0; j < kTile; ++j) {
        if (!is_plain(tile, i, j)) continue;
        const bool is_as_before = j && std::min({runs[i][j + 2], runs[i + 1][j + 2], runs[i + 2][j + 2]}) >= 3;
        tile.windows[i][j] =
            is_as_before && is_plain(tile, i, j - 1)
                ? tile.windows[i][j - 1]
                : plain.add(op_, {corner.n, corner.y + i, corner.x + j}, energies.hash_of_window(i, j));
      }
    }
  }

  static bool is_plain(const Tile& tile, int i, int j) { return tile.plain >> (i * kTile + j) & 1; }
  int height_at(Corner corner) const { return int(std::min<Index>(kTile, out_.dims[1] - corner.y)); }
  int width_at(Corner corner) const { return int(std::min<Index>(kTile, out_.dims[2] - corner.x)); }

  const float* weights(Index panel, Index tap, Index k) const {
    return op_.in(1).at() + ((panel * 9 + tap) * inputs_ + k) * op_.panel;
  }

  JAXEXEC_NOINLINE Energies transform_tile(Corner corner, float* to, Index apart) const {
    alignas(Vec) static const float kZeros[kLanes] = {};
    const float* pixels[kSide][kSide];
    Index inside[kSide][kSide];  // all ones, or 0 in the padding
    Vec energies[kSide][kSide];
    for (int i = 0; i < kSide; ++i) {
      for (int j = 0; j < kSide; ++j) {
        const float* pixel = pixel_under(op_, corner, i, j);
        inside[i][j] = -Index(pixel != nullptr);
        pixels[i][j] = pixel ? pixel : kZeros;
        energies[i][j] = Vec{};
      }
    }
    const Index ahead = kTile * in_.strides[2];
    for (Index c = 0; c < inputs_; c += kLanes) {
      const int lanes = lanes_in(inputs_ - c);
      Vec rows[kSide][kSide];
      for (int i = 0; i < kSide; ++i) {
        Vec d[kSide];
        JAXEXEC_UNROLL for (int j = 0; j < kSide; ++j) {
          d[j] = load(pixels[i][j] + (c & inside[i][j]), lanes);
          if (j >= kSide - kTile) __builtin_prefetch(pixels[i][j] + c + ahead);  // what the next tile adds
          energies[i][j] = fma(d[j], d[j], energies[i][j]);
        }
        transform_input(d, rows[i]);
      }
      for (int j = 0; j < kSide; ++j) {
        Vec points[kSide];
        transform_input({rows[0][j], rows[1][j], rows[2][j], rows[3][j], rows[4][j], rows[5][j]}, points);
        JAXEXEC_UNROLL for (int i = 0; i < kSide; ++i) store(to + (i * kSide + j) * apart + c, points[i]);
      }
    }
    Energies found;
    for (int i = 0; i < kSide; ++i) {
      for (int j = 0; j < kSide; ++j) found.of[i][j] = sum_of(energies[i][j]);
    }
    return found;
  }

  // The six points of one row.
  template <int kRow = kSide - 1>
  JAXEXEC_NOINLINE void transform_filters(Index row, const float* from, Index depth, float* to, Index apart) const {
    if constexpr (kRow > 0) {
      if (row < kRow) return transform_filters<kRow - 1>(row, from, depth, to, apart);
    }
    const Index tap = inputs_ * op_.panel, count = depth * op_.panel;
    for (Index at = 0; at < count; at += kLanes) {
      Vec columns[3][kSide], points[kSide];
      JAXEXEC_UNROLL for (int j = 0; j < 3; ++j) {
        const float* column = from + j * tap + at;
        transform_filter(load(column), load(column + 3 * tap), load(column + 6 * tap), columns[j]);
      }
      transform_filter(columns[0][kRow], columns[1][kRow], columns[2][kRow], points);
      JAXEXEC_UNROLL for (int j = 0; j < kSide; ++j) store(to + j * apart + at, points[j]);
    }
  }

  template <bool kWithSteps>
  JAXEXEC_NOINLINE void finish_tile(Corner corner, const float* sums, Index apart, Index column, Index columns) const {
    const Index height = height_at(corner), width = width_at(corner);
    const Index vectors = ceil_div(columns, kLanes), pitch = out_.strides[2];
    for (Index i = 0; out_.is_cold && i < height; ++i) {
      prefetch_tile<kTile, kMaxVectors>(out_.at(corner.n, corner.y + i, corner.x + kTile) + column, pitch);
    }
    Vec halves[kMaxVectors][kSide][kTile];
    for (Index v = 0; v < vectors; ++v) {
      for (int j = 0; j < kSide; ++j) {
        Vec m[kSide];
        JAXEXEC_UNROLL for (int i = 0; i < kSide; ++i) m[i] = load(sums + (i * kSide + j) * apart + v * kLanes);
        transform_sums(m, halves[v][j]);
      }
    }
    for (Index i = 0; i < height; ++i) {
      const Epilogue epilogue(op_, corner.n, corner.y + i, corner.x);
      const Block row{out_.at(corner.n, corner.y + i, corner.x) + column, pitch, width, columns};
      for (Index v = 0; v < vectors; ++v) {
        const int lanes = lanes_in(columns - v * kLanes);
        const auto& h = halves[v];
        Vec line[kTile];
        transform_sums({h[0][i], h[1][i], h[2][i], h[3][i], h[4][i], h[5][i]}, line);
        Vec pixels[kTile][1] = {{line[0]}, {line[1]}, {line[2]}, {line[3]}};
        if (kWithSteps && width == kTile) epilogue.begin(pixels, 0, column + v * kLanes, lanes);
        JAXEXEC_UNROLL for (int j = 0; j < kTile; ++j) {
          if (j < width) store(row.data + j * pitch + v * kLanes, pixels[j][0], lanes);
        }
      }
      if (kWithSteps) width == kTile ? epilogue.finish(row, column) : epilogue.apply(row, column);
    }
  }

  // Puts a tile's plain results among its others, and then applies the steps to all.
  JAXEXEC_NOINLINE void finish_plain(const Tile& tile, const float* plain, Index column, Index columns) const {
    const Corner corner = tile.corner;
    for (int i = 0; i < height_at(corner); ++i) {
      const Block row{out_.at(corner.n, corner.y + i, corner.x) + column, out_.strides[2], width_at(corner), columns};
      for (int j = 0; j < row.rows; ++j) {
        if (is_plain(tile, i, j))
          copy_floats(row.data + j * row.pitch, plain + tile.windows[i][j] * op_.panel, columns);
      }
      Epilogue(op_, corner.n, corner.y + i, corner.x).apply(row, column);
    }
  }

  const Instruction& op_;
  const View &out_, &in_;
  const Index inputs_, panels_, down_, across_, tiles_;
  const Index pitch_;  // of the transformed tiles
  Index depth_;        // input channels whose filters are transformed at a time
  Index block_, blocks_;
};

inline void winograd(const Instruction& op, const Parallel& parallel) {
  has_round_weights(op) ? conv(op, parallel) : Winograd(op, parallel).run(parallel);
}

// The transforms cost about as much as products with 16 channels would, and the filters are transformed on the fly,
// which takes as long as the products of some 6 tiles.
constexpr Index kMinWinogradChannels = 16, kMinWinogradTiles = 12, kTilesPerStrip = 32;

inline bool suits_winograd(const Instruction& op) {
  const View &out = op.out(), &in = op.in();
  const auto is_plain = [](const Window& w) { return w.size == 3 && w.stride == 1 && w.dilation == 1; };
  if (ConvMode(op.mode) == ConvMode::direct || op.groups != 1 || !is_plain(op.y) || !is_plain(op.x)) return false;
  const Index tiles = out.dims[0] * ceil_div(out.dims[1], kTile) * ceil_div(out.dims[2], kTile);
  const bool half_fills_tiles = 2 * out.count() / out.dims[3] > kTile * kTile * tiles;
  return in.is_contiguous(3) && std::min(in.dims[3], out.dims[3]) >= kMinWinogradChannels &&
         tiles >= kMinWinogradTiles && half_fills_tiles;
}

inline Index winograd_rows(const Instruction& op) {
  return kTile * ceil_div(kTilesPerStrip, ceil_div(op.out().dims[2], kTile));
}

// Its products cost a quarter, and the transforms the rest.
JAXEXEC_KERNEL(winograd, .locality = Locality::window, .run = winograd, .work = work_of_conv, .cost = 0.4,
               .weight_growth = kPoints / 9, .row_alignment = kTile, .row_grain = winograd_rows,
               .replaces = &conv_kernel, .suits = suits_winograd);

}  // namespace jaxexec::JAXEXEC_ISA
