// Convolutions in bfloat16 and in int8 by Winograd's F(2x2, 3x3). A larger window is a sum of 3x3 *parts*.
//
// The filters are transformed before they are narrowed. Each point of each part is then packed as a group of a 1x1
// filter is for `narrow_conv.h`. In int8, each point of each tile gets a scale of its own.
#pragma once

#include "narrow_conv.h"

namespace jaxexec::JAXEXEC_ISA {

inline Index parts_of(const Window& window) { return window.size / 3; }

template <class Number>
NarrowLayout<Number> layout_of_points(const Instruction& op) {
  const Number groups = kSmallPoints * parts_of(op.y) * parts_of(op.x);
  return {op, groups, 1, op.in().dims[3], op.out().dims[3], op.dot->type == Type::int8};
}

class NarrowWinograd {
 public:
  NarrowWinograd(const Instruction& op, const Parallel& parallel)
      : op_(op),
        out_(op.out()),
        in_(op.in()),
        layout_(layout_of_points<Index>(op)),
        weights_(op.in(1).at<Word>()),
        words_(ceil_div(in_.dims[3], op.dot->pack)),
        panels_(ceil_div(out_.dims[3], op.panel)),
        parts_(parts_of(op.y) * parts_of(op.x)),
        down_(ceil_div(out_.dims[1], kSmallTile)),
        across_(ceil_div(out_.dims[2], kSmallTile)),
        tiles_(out_.dims[0] * down_ * across_),
        rows_(tile_rows(op.panel / kLanes)) {
    // Unless the weights stay in the cache, each block fetches them again, and so takes half of it for its tiles and
    // sums.
    const bool keeps_weights = op.in(1).count() <= cache_floats() / 4;
    const Index threads = parallel.threads(), fit = cache_floats() / 2 / kSmallPoints / (words_ + op.panel);
    const Index best = keeps_weights ? kRowMultiple : std::clamp(fit, kRowMultiple, kMaxTiles);
    const bool by_panels = panels_ >= threads && tiles_ < (keeps_weights ? kRowMultiple / 2 : kRowMultiple) * threads;
    blocks_ = std::min(round_up(ceil_div(tiles_, best), by_panels ? 1 : threads), ceil_div(tiles_, rows_));
    block_ = ceil_div(ceil_div(tiles_, rows_), blocks_) * rows_;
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

  // A thread's memory. Each point has a matrix of sums and one of words, with a row for each tile.
  struct Room {
    Index sums_apart, words_apart;
    float *sums, *zeros, *points;  // the last has those of one tile, before they are quantized
    Word* words;
    Scale* scales;  // as [point][tile]
  };

  Room room_in(Memory& memory) const {
    const Index sums_apart = spread(block_ * op_.panel), words_apart = spread(block_ * words_),
                row = spread(in_.dims[3]);
    float* const sums = memory.get(kSmallPoints * (sums_apart + words_apart + row + 2 * block_) + row);
    float *const zeros = sums + kSmallPoints * sums_apart, *const words = zeros + (1 + kSmallPoints) * row;
    return {sums_apart,
            words_apart,
            sums,
            zeros,
            zeros + row,
            words,
            reinterpret_cast<Scale*>(words + kSmallPoints * words_apart)};
  }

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
    const Range tiles{even_cut(tiles_, rows_, block, blocks_), even_cut(tiles_, rows_, block + 1, blocks_)};
    const Index width = op_.panel;
    const Room room = room_in(worker.kept);
    Index rows[kMaxTiles + kRowMultiple], start = 0;
    for (Index row = 0; row < tiles.size(); ++row) rows[row] = row;
    const auto number_of = [&](Index part, Index point, Index panel) {
      return (part * kSmallPoints + point) * panels_ + panel;
    };
    for (Index part = 0; part < parts_; ++part) {
      if (std::exchange(held.tiles, block * parts_ + part) != block * parts_ + part) transform(tiles, part, room);
      for (Index panel = panels.begin; panel < panels.end; ++panel) {
        const Index column = panel * width, columns = std::min(width, out_.dims[3] - column);
        const Index following = parts_ > 1 && panel + 1 == panels.end ? number_of((part + 1) % parts_, 0, panels.begin)
                                                                      : number_of(part, 0, (panel + 1) % panels_);
        for (Index point = 0; point < kSmallPoints; ++point) {
          const Index number = number_of(part, point, panel),
                      next = point + 1 < kSmallPoints ? number + panels_ : following;
          NarrowProduct product{{{room.sums + point * room.sums_apart, width, tiles.size(), round_up(columns, kLanes)},
                                 {room.words + point * room.words_apart, words_, 1},
                                 weights_ + number * layout_.panel,
                                 layout_.row,
                                 words_},
                                rows,
                                &start,
                                1,
                                words_};
          product.next = {weights_ + next * layout_.panel, layout_.panel};
          if (op_.dot->type == Type::int8) {
            product.pixel_scales = room.scales + point * block_;
            product.column_sums = weights_ + layout_.sums + number * width;
            product.column_scales = weights_ + layout_.scales + number * width;
          }
          dot_of(op_).multiply(product);
        }
        for_runs(tiles, [&](Corner corner, Index first, Index count) {
          finish(corner, count, {room.sums + first * width, width, 1}, room.sums_apart, part, column, columns);
        });
      }
    }
  }

  void transform(Range tiles, Index part, const Room& room) const {
    fill_floats(room.zeros, 0, in_.dims[3]);
    const Index top = part / parts_of(op_.x) * 3, left = part % parts_of(op_.x) * 3;
    for_runs(tiles, [&](Corner corner, Index first, Index count) {
      const float* lines[kSmallSide];
      for (Index i = 0, y = op_.y.start(corner.y) + top; i < kSmallSide; ++i, ++y)
        lines[i] = size_t(y) < size_t(in_.dims[1]) ? in_.at(corner.n, y) : nullptr;
      for (Index tile = first, x = op_.x.start(corner.x) + left; tile < first + count; ++tile, x += kSmallTile) {
        TilePixels pixels;
        JAXEXEC_UNROLL for (int i = 0; i < kSmallSide; ++i) {
          JAXEXEC_UNROLL for (int j = 0; j < kSmallSide; ++j) pixels[i][j] =
              lines[i] && size_t(x + j) < size_t(in_.dims[2]) ? lines[i] + (x + j) * in_.strides[2] : room.zeros;
        }
        if (op_.dot->type == Type::int8)
          quantize_tile(pixels, part, tile, room);
        else
          dot_of(op_).round_tile(room.words + tile * words_, room.words_apart, pixels, in_.dims[3]);
      }
    });
  }

  void quantize_tile(const TilePixels& pixels, Index part, Index tile, const Room& room) const {
    const Index channels = in_.dims[3], row = spread(channels);
    const Source factors{weights_ + layout_.factors + part * kSmallPoints * channels, channels, 1};
    Scale scales[kSmallPoints];
    store_small_tile({room.points, row, kSmallPoints, channels}, pixels);
    dot_of(op_).format().quantize_each({room.words + tile * words_, room.words_apart, kSmallPoints, words_}, scales,
                                       {room.points, row, 1}, channels, factors);
    for (int point = 0; point < kSmallPoints; ++point) room.scales[point * block_ + tile] = scales[point];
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
  const NarrowLayout<Index> layout_;
  const Word* const weights_;
  const Index words_, panels_, parts_, down_, across_, tiles_;
  const Index rows_;               // that a product takes at once
  Index block_, blocks_, slices_;  // the first is the most tiles in one
};

inline void narrow_winograd(const Instruction& op, const Parallel& parallel) {
  NarrowWinograd(op, parallel).run(parallel);
}

template <Type kType>
void check_narrow_winograd(const Instruction& op) {
  check_windows_and_groups(op);
  require_dot(op, kType);
  for (const Window& window : {op.y, op.x})
    require(window.size % 3 == 0 && window.stride == 1 && window.dilation == 1, "its windows are not plain");
  require(op.groups == 1 && op.in().is_contiguous(3), "it has groups, or its channels are apart");
  require(op.in(1).is_list_of(layout_of_points<double>(op).end), "its weights have the wrong size");
}

inline Index narrow_winograd_rows(const Instruction& op) {
  return kSmallTile * ceil_div(kRowMultiple, ceil_div(op.out().dims[2], kSmallTile));
}

JAXEXEC_KERNEL(winograd_bfloat16, .inputs = {Type::float32, Type::int32}, .takes_steps = true,
               .locality = Locality::window, .check = check_narrow_winograd<Type::bfloat16>, .run = narrow_winograd,
               .work = work_of_conv, .cost = 0.3, .row_alignment = kSmallTile, .row_grain = narrow_winograd_rows);

JAXEXEC_KERNEL(winograd_int8, .inputs = {Type::float32, Type::int32}, .takes_steps = true, .locality = Locality::window,
               .check = check_narrow_winograd<Type::int8>, .run = narrow_winograd, .work = work_of_conv, .cost = 0.2,
               .row_alignment = kSmallTile, .row_grain = narrow_winograd_rows);

}  // namespace jaxexec::JAXEXEC_ISA
