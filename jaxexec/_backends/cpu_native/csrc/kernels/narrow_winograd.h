// Convolutions in bfloat16 by Winograd's F(2x2, 3x3). A larger window is a sum of 3x3 *parts*.
//
// The filters are transformed before they are rounded, and packed as [part][point][panel][word][column].
#pragma once

#include "conv.h"
#include "dots.h"

namespace jaxexec::JAXEXEC_ISA {

inline Index parts_of(const Window& window) { return window.size / 3; }

class NarrowWinograd {
 public:
  NarrowWinograd(const Instruction& op, const Parallel& parallel)
      : op_(op),
        out_(op.out()),
        in_(op.in()),
        words_(ceil_div(in_.dims[3], 2)),
        panels_(ceil_div(out_.dims[3], op.panel)),
        parts_(parts_of(op.y) * parts_of(op.x)),
        down_(ceil_div(out_.dims[1], kSmallTile)),
        across_(ceil_div(out_.dims[2], kSmallTile)),
        tiles_(out_.dims[0] * down_ * across_) {
    // Unless the weights stay in the cache, each block fetches them again, and so takes half of it for its tiles and
    // sums.
    const bool keeps_weights = op.in(1).count() <= cache_floats() / 4;
    const Index threads = parallel.threads(), fit = cache_floats() / 2 / kSmallPoints / (words_ + op.panel);
    const Index best = keeps_weights ? kRowMultiple : std::clamp(fit, kRowMultiple, kMaxTiles);
    const bool by_panels = panels_ >= threads && tiles_ < (keeps_weights ? kRowMultiple / 2 : kRowMultiple) * threads;
    blocks_ = round_up(ceil_div(tiles_, best), by_panels ? 1 : threads);
    block_ = round_up(ceil_div(tiles_, blocks_), tile_rows(op.panel / kLanes));
    blocks_ = ceil_div(tiles_, block_);
    // A thread keeps its transformed tiles from panel to panel, unless they belong to one of several parts.
    slices_ = parts_ == 1 ? panels_ : std::min(panels_, ceil_div(threads, blocks_));
  }

  void run(const Parallel& parallel) const {
    parallel.for_each_with<Held>(blocks_ * slices_, [&](Index task, Worker& worker, Held& held) {
      const Index slice = task % slices_;
      run_block(task / slices_, {panels_ * slice / slices_, panels_ * (slice + 1) / slices_}, held, worker);
    });
  }

 private:
  static constexpr Index kMaxTiles = 4 * kRowMultiple;

  struct Held {
    Index tiles = -1;  // the block and the part that a thread has transformed, as one number
  };

  // Calls `body(corner, first, count)` for each run of a block's tiles that lie side by side.
  template <class Body>
  void for_runs(Range tiles, const Body& body) const {
    for (Index tile = tiles.begin, count; tile < tiles.end; tile += count) {
      count = std::min(tiles.end - tile, across_ - tile % across_);
      body(Corner{tile / (down_ * across_), tile / across_ % down_ * kSmallTile, tile % across_ * kSmallTile},
           tile - tiles.begin, count);
    }
  }

  void run_block(Index block, Range panels, Held& held, Worker& worker) const {
    const Range tiles{block * block_, std::min((block + 1) * block_, tiles_)};
    const Index width = op_.panel, tiles_apart = spread(block_ * words_), sums_apart = spread(block_ * width);
    float* const sums = worker.kept.get(kSmallPoints * (tiles_apart + sums_apart) + in_.dims[3]);
    Word* const words = sums + kSmallPoints * sums_apart;
    Index rows[kMaxTiles + kRowMultiple], start = 0;
    for (Index row = 0; row < tiles.size(); ++row) rows[row] = row;
    const auto weights = [&](Index part, Index point, Index panel) {
      return op_.in(1).at<Word>() + ((part * kSmallPoints + point) * panels_ + panel) * words_ * width;
    };
    for (Index part = 0; part < parts_; ++part) {
      if (std::exchange(held.tiles, block * parts_ + part) != block * parts_ + part)
        transform(tiles, part, words, tiles_apart, words + kSmallPoints * tiles_apart);
      for (Index panel = panels.begin; panel < panels.end; ++panel) {
        const Index column = panel * width, columns = std::min(width, out_.dims[3] - column);
        const bool is_last = panel + 1 == (parts_ > 1 ? panels.end : panels_);
        const Word* following =
            is_last ? weights((part + 1) % parts_, 0, parts_ > 1 ? panels.begin : 0) : weights(part, 0, panel + 1);
        for (Index point = 0; point < kSmallPoints; ++point) {
          Product product{{sums + point * sums_apart, width, tiles.size(), round_up(columns, kLanes)},
                          {words + point * tiles_apart, words_, 1},
                          weights(part, point, panel),
                          width,
                          words_};
          product.next = {point + 1 < kSmallPoints ? weights(part, point + 1, panel) : following, words_ * width};
          dot_of(op_).multiply({product, rows, &start, 1, words_});
        }
        for_runs(tiles, [&](Corner corner, Index first, Index count) {
          finish(corner, count, {sums + first * width, width, 1}, sums_apart, part, column, columns);
        });
      }
    }
  }

  void transform(Range tiles, Index part, Word* to, Index apart, float* zeros) const {
    fill_floats(zeros, 0, in_.dims[3]);
    const Index top = part / parts_of(op_.x) * 3, left = part % parts_of(op_.x) * 3;
    for_runs(tiles, [&](Corner corner, Index first, Index count) {
      const float* lines[kSmallSide];
      for (Index i = 0, y = op_.y.start(corner.y) + top; i < kSmallSide; ++i, ++y)
        lines[i] = size_t(y) < size_t(in_.dims[1]) ? in_.at(corner.n, y) : nullptr;
      for (Index tile = first, x = op_.x.start(corner.x) + left; tile < first + count; ++tile, x += kSmallTile) {
        TilePixels pixels;
        JAXEXEC_UNROLL for (int i = 0; i < kSmallSide; ++i) {
          JAXEXEC_UNROLL for (int j = 0; j < kSmallSide; ++j) pixels[i][j] =
              lines[i] && size_t(x + j) < size_t(in_.dims[2]) ? lines[i] + (x + j) * in_.strides[2] : zeros;
        }
        dot_of(op_).round_tile(to + tile * words_, apart, pixels, in_.dims[3]);
      }
    });
  }

  template <int kVectors = kMaxVectors>
  void finish(Corner corner, Index count, Source sums, Index apart, Index part, Index column, Index columns) const {
    if constexpr (kVectors > 1) {
      if (columns <= (kVectors - 1) * kLanes)
        return finish<kVectors - 1>(corner, count, sums, apart, part, column, columns);
    }
    const Index width = std::min(count * kSmallTile, out_.dims[2] - corner.x);
    for (Index y = corner.y; y < std::min(corner.y + kSmallTile, out_.dims[1]); ++y) {
      const Epilogue epilogue(op_, corner.n, y, corner.x);
      finish_small_tiles<kVectors>({out_.at(corner.n, y, corner.x) + column, out_.strides[2], width, columns},
                                   y > corner.y, sums, apart, part > 0, part + 1 == parts_ ? &epilogue : nullptr,
                                   column);
    }
  }

  const Instruction& op_;
  const View &out_, &in_;
  const Index words_, panels_, parts_, down_, across_, tiles_;
  Index block_, blocks_, slices_;
};

inline void winograd_bfloat16(const Instruction& op, const Parallel& parallel) {
  NarrowWinograd(op, parallel).run(parallel);
}

inline void check_winograd_bfloat16(const Instruction& op) {
  check_windows_and_groups(op);
  require_dot(op, Type::bfloat16);
  for (const Window& window : {op.y, op.x})
    require(window.size % 3 == 0 && window.stride == 1 && window.dilation == 1, "its windows are not plain");
  require(op.groups == 1 && op.in().is_contiguous(3), "it has groups, or its channels are apart");
  const double depth = double(kSmallPoints) * parts_of(op.y) * parts_of(op.x) * ceil_div(op.in().dims[3], 2);
  require(op.in(1).is_list_of(packed_size(op, depth, op.out().dims[3])), "its weights have the wrong size");
}

JAXEXEC_KERNEL(
    winograd_bfloat16, .inputs = {Type::float32, Type::int32}, .takes_steps = true, .locality = Locality::window,
    .check = check_winograd_bfloat16, .run = winograd_bfloat16, .work = work_of_conv, .cost = 0.3,
    .row_alignment = kSmallTile, .row_grain = [](const Instruction& op) {
      return kSmallTile * ceil_div(kRowMultiple, ceil_div(op.out().dims[2], kSmallTile));
    });

}  // namespace jaxexec::JAXEXEC_ISA
