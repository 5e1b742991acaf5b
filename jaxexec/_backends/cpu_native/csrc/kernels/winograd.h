// Convolutions by Winograd's F(4, 3), along one axis or both. A 3x3 window takes 36 products for a tile of 16 results
// in place of 144, and `winograd_tiling.h` makes other windows of such parts.
//
// The weights are packed as for `conv` and transformed on the fly, so they take no more memory or bandwidth. The
// filters and results that `winograd_screen.h` picks out are computed by their plain sums instead.
#pragma once

#include "conv.h"
#include "plain_windows.h"

namespace jaxexec::JAXEXEC_ISA {

constexpr Index kSharedColumns = 64;  // of the result, for which a tile that is not held is transformed once
constexpr double kFilterCost = 6;     // transforming the filters takes as long as their products with that many tiles

// A tile has kDown rows of results: kTile, or 1 if only the columns are filtered.
template <int kDown>
class Winograd {
  static constexpr int kRows = kDown == 1 ? 1 : kSide, kPoints = kRows * kSide;

 public:
  Winograd(const TiledConvolution& conv, const Parallel& parallel)
      : conv_(conv),
        op_(conv.op),
        out_(op_.out()),
        screen_(conv, parallel),
        inputs_(conv.inputs()),
        down_(conv.y.tiles()),
        across_(conv.x.tiles()),
        tiles_(out_.dims[0] * down_ * across_),
        is_even_(conv.x.spacing == 1 && even_run(op_) == out_.count() / out_.dims[3]),
        width_(op_.panel),
        panels_(ceil_div(out_.dims[3], width_)) {
    // The filters of one row of points get an eighth of the cache, and the transformed tiles and their sums get half.
    depth_ = round_up(ceil_div(inputs_, ceil_div(inputs_, cache_floats() / 8 / kSide / op_.panel)), kLanes);
    const Index parts = conv.y.count_parts() * conv.x.count_parts(), whole = parts * round_up(inputs_, kLanes);
    const auto fitting = [&](Index pitch) { return cache_floats() / 2 / kPoints / (pitch + together_ * op_.panel); };
    holds_tiles_ = panels_ > 1 && (parts == 1 || fitting(whole) >= kRowMultiple);
    if (!holds_tiles_) depth_ = std::min(depth_, round_up(ceil_div(inputs_, ceil_div(inputs_, kMaxPanel)), kLanes));
    if (!holds_tiles_) together_ = ceil_div(panels_, ceil_div(panels_, std::max<Index>(kSharedColumns / op_.panel, 1)));
    pitch_ = holds_tiles_ ? whole : depth_;
    // Each block of tiles transforms the filters again, and so must not be small.
    const Index best = std::clamp(fitting(pitch_), kRowMultiple, 4 * kRowMultiple);
    Index blocks = std::max<Index>((tiles_ + best / 2) / best, 1);
    shares_tiles_ = 2 * blocks < parallel.threads();
    if (shares_tiles_) {
      holds_tiles_ = true, together_ = 1, pitch_ = whole;
      blocks = cut_for_many(parallel.threads(), blocks);
    }
    slices_ = ceil_div(panels_, together_);
    if (!shares_tiles_ && blocks * slices_ % parallel.threads()) blocks = round_up(blocks, parallel.threads());
    block_ = std::min(round_up(ceil_div(tiles_, blocks), 2), tiles_);
    blocks_ = ceil_div(tiles_, block_);
    Index column = 0;
    for (const TiledAxis::Part& y : conv.y.parts()) {
      for (const TiledAxis::Part& x : conv.x.parts()) {
        for (Index k = 0; k < inputs_; k += depth_) {
          stages_.push_back({y, x, k, std::min(depth_, inputs_ - k), column});
          if (holds_tiles_) column += round_up(stages_.back().depth, kLanes);
        }
      }
    }
  }

  void run(const Parallel& parallel) const {
    float* const shared = shares_tiles_ ? transform_together(parallel) : nullptr;
    parallel.for_each_with<Held>(blocks_ * slices_, [&](Index task, Worker& worker, Held& held) {
      const Index first = task % slices_ * together_;
      run_block(task / slices_, {first, std::min(first + together_, panels_)}, shared, held, worker);
    });
  }

 private:
  // One part of the window, for some input channels.
  struct Stage {
    TiledAxis::Part y, x;
    Index k, depth;
    Index column;  // among the transformed tiles
  };

  struct Tile {
    Corner corner;
    int height, width;
    Index row;                  // among the transformed tiles, or -1 if all its results are plain
    uint32_t plain;             // a bit for each result that is
    int windows[kDown][kTile];  // of those, their numbers in `Held::plain`

    bool is_plain(int i, int j) const { return plain >> (i * kTile + j) & 1; }
  };

  // What a thread has prepared for its last task.
  struct Held {
    Index block = -1, transformed = 0;
    std::vector<Tile> tiles;
    PlainWindows plain;
  };

  // A matrix for each point.
  struct Matrices {
    float* data;
    Index apart;

    float* at(Index point) const { return data + point * apart; }
    Matrices from(Index offset) const { return {data + offset, apart}; }
  };

  // With too few blocks for the threads, narrower panels make more tasks without transforming any filter twice, though
  // each reads the tiles again. This sets the width with which the threads end soonest, and returns the blocks for it.
  Index cut_for_many(Index threads, Index fewest) {
    constexpr double kReadCost = 5;  // of a transformed tile from another core, in products with one column
    double least = INFINITY;
    Index chosen = fewest;
    for (Index width = op_.panel; width > 0; width -= kLanes) {
      const Index panels = ceil_div(out_.dims[3], width);
      for (Index blocks = fewest; op_.panel % width == 0 && blocks <= std::min(threads, tiles_); ++blocks) {
        const double tiles = ceil_div(tiles_, blocks);
        const double time = ceil_div(blocks * panels, threads) * (tiles * (width + kReadCost) + kFilterCost * width);
        if (time < least) least = time, chosen = blocks, width_ = width, panels_ = panels;
      }
    }
    return chosen;
  }

  Matrices tiles_at(float* data, Index block = 0) const {
    const Index apart = spread(block_ * pitch_);
    return {data + block * kPoints * apart, apart};
  }

  // The tiles of every block, for all the stages.
  float* transform_together(const Parallel& parallel) const {
    float* const data = parallel.caller().operand.get(blocks_ * kPoints * spread(block_ * pitch_));
    const Index stages = stages_.size(), each = block_ * stages, count = blocks_ * each;
    const Index tasks =
        std::min({count, parallel.tasks_for(10.0 * kPoints * tiles_ * pitch_ / kLanes), 2 * Index(parallel.threads())});
    parallel.for_each_with<Held>(tasks, [&](Index task, Worker&, Held& held) {
      for (Index item = count * task / tasks; item < count * (task + 1) / tasks; ++item) {
        if (held.block != item / each) screen_block(item / each, held);
        if (const size_t number = item % each / stages; number < held.tiles.size())
          transform_tile(held.tiles[number], stages_[item % stages], tiles_at(data, held.block));
      }
    });
    return data;
  }

  void run_block(Index block, Range panels, float* shared, Held& held, Worker& worker) const {
    Matrices filters{nullptr, spread(depth_ * width_)}, sums{nullptr, spread(together_ * block_ * width_)};
    filters.data =
        worker.kept.get(kSide * filters.apart + kPoints * (sums.apart + (shared ? 0 : spread(block_ * pitch_))));
    sums.data = filters.at(kSide);
    const Matrices tiles = shared ? tiles_at(shared, block) : tiles_at(sums.at(kPoints));
    const auto sums_for = [&](Index panel) { return sums.from((panel - panels.begin) * block_ * width_); };

    const bool is_new = held.block != block;
    if (is_new) screen_block(block, held);
    uint64_t begun = 0;  // a bit for each point that has sums
    for (const Stage& stage : stages_) {
      if (!held.transformed) break;
      if (!shared && (is_new || !holds_tiles_)) {
        for (const Tile& tile : held.tiles) transform_tile(tile, stage, tiles);
      }
      const uint64_t before = begun;
      for (Index panel = panels.begin; panel < panels.end; ++panel)
        begun |= multiply_stage(stage, panel, panels, held.transformed, tiles, filters, sums_for(panel), before);
    }
    const Epilogue epilogue(op_, [](const View& view) { return pixels_from(view, Pixel(view, 0)); });
    for (Index panel = panels.begin; panel < panels.end; ++panel) {
      for (Index point = 0; point < kPoints; ++point) {
        if (!(begun >> point & 1)) fill_floats(sums_for(panel).at(point), 0, held.transformed * width_);
      }
      const float* const plain = held.plain.compute(conv_, screen_, panel * width_, width_, worker.scratch);
      for (const Tile& tile : held.tiles)
        finish_tile(tile, sums_for(panel).from(std::max<Index>(tile.row, 0) * width_), plain, epilogue,
                    columns_of(panel));
    }
  }

  Range columns_of(Index panel) const { return {panel * width_, std::min((panel + 1) * width_, out_.dims[3])}; }

  // Multiplies `count` transformed tiles by one of the task's `panels`. Returns a bit for each point that it added to.
  uint64_t multiply_stage(const Stage& stage, Index panel, Range panels, Index count, const Matrices& tiles,
                          const Matrices& filters, const Matrices& sums, uint64_t begun) const {
    const bool is_last = &stage == &stages_.back(), ends_stage = panel + 1 == panels.end;
    const Stage& next = !ends_stage ? stage : is_last ? stages_[0] : (&stage)[1];
    const Index next_panel = ends_stage && !is_last ? panels.begin : (panel + 1) % panels_;
    uint64_t points = 0;
    for (Index i = stage.y.points.begin, step = 0; i < stage.y.points.end; ++i) {
      transform_filters(i, stage, panel, filters);
      for (Index j = stage.x.points.begin; j < stage.x.points.end; ++j) {
        const Index point = i * kSide + j;
        Product product{{sums.at(point), width_, count, round_up(columns_of(panel).size(), kLanes)},
                        {tiles.at(point) + stage.column, pitch_, 1},
                        filters.at(j),
                        width_,
                        stage.depth,
                        bool(begun >> point & 1)};
        if (width_ == op_.panel && (panels_ > 1 || stages_.size() > 1))
          product.next = share_of(next, next_panel, step++);
        multiply(product);
        points |= uint64_t{1} << point;
      }
    }
    return points;
  }

  // The weights that product number `step` fetches for a later stage: a tap takes as many products as it saves.
  Upcoming share_of(const Stage& stage, Index panel, Index step) const {
    constexpr Index kShares = kDown == 1 ? 2 : 4;
    const Index tap = step / kShares, count = stage.depth * op_.panel / kShares;
    if (tap / 3 >= stage.y.taps.size() || tap % 3 >= stage.x.taps.size()) return {};
    return {weights(stage, panel, stage.y.taps.begin + tap / 3, stage.x.taps.begin + tap % 3) + step % kShares * count,
            count};
  }

  const float* weights(const Stage& stage, Index panel, Index i, Index j) const {
    return conv_.weights(panel * width_, stage.y.tap + i * op_.y.stride, stage.x.tap + j * op_.x.stride, stage.k);
  }

  Corner result_of(const Tile& tile, int i, int j) const {
    return {tile.corner.n, tile.corner.y + i * conv_.y.spacing, tile.corner.x + j * conv_.x.spacing};
  }

  JAXEXEC_NOINLINE void screen_block(Index block, Held& held) const {
    held.block = -1;  // in case memory runs out halfway
    held.transformed = 0;
    held.plain.clear();
    const Index first = block * block_;
    held.tiles.resize(std::min(block_, tiles_ - first));
    Corner place{first / (down_ * across_), first / across_ % down_, first % across_};
    for (Tile& tile : held.tiles) {
      tile.corner = {place.n, conv_.y.first_of(place.y), conv_.x.first_of(place.x)};
      tile.height = conv_.y.count_from(tile.corner.y), tile.width = conv_.x.count_from(tile.corner.x);
      tile.plain = screen_.plain_results<kDown>(tile.corner, tile.height, tile.width);
      tile.row = tile.plain && __builtin_popcount(tile.plain) == tile.height * tile.width ? -1 : held.transformed++;
      const bool has_left = std::min<Index>(place.x, &tile - held.tiles.data()) >= conv_.x.spacing;
      if (tile.plain) find_windows(tile, has_left ? &tile - conv_.x.spacing : nullptr, held.plain);
      if (++place.x < across_) continue;
      place.x = 0;
      if (++place.y == down_) place.y = 0, ++place.n;
    }
    held.block = block;
  }

  // Most plain results have the window of the one to their left.
  JAXEXEC_NOINLINE void find_windows(Tile& tile, const Tile* left, PlainWindows& plain) const {
    for (int i = 0; i < tile.height; ++i) {
      int before = left && left->is_plain(i, kTile - 1) ? left->windows[i][kTile - 1] : -1;
      const bool is_blank = before >= 0 && screen_.stays_equal(result_of(tile, i, -1), tile.width);
      for (int j = 0; j < tile.width; ++j) {
        if (!tile.is_plain(i, j) && !is_blank) {
          before = -1;
        } else if (!is_blank && (before < 0 || !screen_.stays_equal(result_of(tile, i, j - 1), 1))) {
          before = plain.add(conv_, screen_, result_of(tile, i, j));
        }
        tile.windows[i][j] = before;
      }
    }
  }

  JAXEXEC_NOINLINE void transform_tile(const Tile& tile, const Stage& stage, const Matrices tiles) const {
    if (tile.row < 0) return;
    const View& in = op_.in();
    const Corner corner = tile.corner;
    const Matrices to = tiles.from(tile.row * pitch_ + stage.column);
    const Index top = conv_.y.start(corner.y, stage.y), left = conv_.x.start(corner.x, stage.x);
    const Index down = conv_.y.step(), across = conv_.x.step(), row_pitch = down * in.strides[1],
                pitch = across * in.strides[2];
    const Index first = corner.n * in.strides[0] + top * in.strides[1] + left * in.strides[2] + stage.k;
    // Only the pixels that the part needs are read, since others may lie outside the tile's windows.
    const auto inside = [](Range points, Index start, Index step, Index length) {
      uint32_t bits = 0;
      JAXEXEC_UNROLL for (int i = 0; i < kSide; ++i) bits |= (size_t(start + i * step) < size_t(length)) << i;
      return bits & ((1u << points.end) - (1u << points.begin));
    };
    const uint32_t rows = inside(stage.y.points, top, down, in.dims[1]),
                   columns = inside(stage.x.points, left, across, in.dims[2]);
    const float* const image = in.at();
    const auto transform = [&](const auto& is_inside) JAXEXEC_LAMBDA {
      for (Index c = 0; c < stage.depth; c += kLanes) {
        const int lanes = lanes_in(stage.depth - c);
        Vec lines[kRows][kSide];
        JAXEXEC_UNROLL for (int i = 0; i < kRows; ++i) {
          Vec d[kSide];
          JAXEXEC_UNROLL for (int j = 0; j < kSide; ++j) d[j] =
              is_inside(i, j) ? load(image + (first + c + i * row_pitch + j * pitch), lanes) : Vec{};
          transform_input(d, lines[i]);
          if (in.is_cold)
            prefetch_tile<kTile, 1>(image + (first + c + i * row_pitch + kSide * pitch), pitch);  // for the next tile
        }
        float* out = to.data + c;
        JAXEXEC_UNROLL for (int j = 0; j < kSide; ++j) {
          Vec points[kSide] = {lines[0][j]};
          if constexpr (kDown > 1)
            transform_input({lines[0][j], lines[1][j], lines[2][j], lines[3][j], lines[4][j], lines[5][j]}, points);
          JAXEXEC_UNROLL for (int i = 0; i < kRows; ++i) {
            store(out + i * kSide * to.apart, points[i]);
            __builtin_prefetch(out + i * kSide * to.apart + pitch_, 1);
          }
          out += to.apart;
        }
      }
    };
    if (rows + 1 == 1 << kRows && columns + 1 == 1 << kSide) return transform([](int, int) { return true; });
    transform([&](int i, int j) { return rows >> i & columns >> j & 1; });
  }

  // The six points of one row.
  template <int kRow = kRows - 1>
  JAXEXEC_NOINLINE void transform_filters(Index row, const Stage& stage, Index panel, const Matrices to) const {
    if constexpr (kRow > 0) {
      if (row < kRow) return transform_filters<kRow - 1>(row, stage, panel, to);
    }
    // In place of a tap that the part lacks, another is read and then cleared.
    const float* taps[3][3];
    Bits kept[3][3];
    for (int i = 0; i < 3; ++i) {
      for (int j = 0; j < 3; ++j) {
        const bool has_it =
            stage.y.taps.begin <= i && i < stage.y.taps.end && stage.x.taps.begin <= j && j < stage.x.taps.end;
        taps[i][j] =
            has_it ? weights(stage, panel, i, j) : weights(stage, panel, stage.y.taps.begin, stage.x.taps.begin);
        kept[i][j] = Bits{} - has_it;
      }
    }
    const auto transform = [&](const auto& tap) JAXEXEC_LAMBDA {
      const Index count = stage.depth * width_, run = width_ == op_.panel ? count : width_,
                  skipped = op_.panel - width_;
      for (Index done = 0, at = 0; done < count; at += skipped)
        for (const Index end = done + run; done < end; done += kLanes, at += kLanes) {
          Vec columns[3][kSide], points[kSide];
          JAXEXEC_UNROLL for (int j = 0; j < 3; ++j)
              transform_filter(tap(0, j, at), tap(1, j, at), tap(2, j, at), columns[j]);
          transform_filter(columns[0][kRow], columns[1][kRow], columns[2][kRow], points);
          JAXEXEC_UNROLL for (int j = 0; j < kSide; ++j) store(to.at(j) + done, points[j]);
        }
    };
    if (stage.y.taps.size() * stage.x.taps.size() == 9)
      return transform([&](int i, int j, Index at) JAXEXEC_LAMBDA { return load(taps[i][j] + at); });
    transform([&](int i, int j, Index at) JAXEXEC_LAMBDA { return Vec(Bits(load(taps[i][j] + at)) & kept[i][j]); });
  }

  // Transforms a tile's sums back, puts its plain results among them, and applies the steps. `epilogue` counts pixels.
  JAXEXEC_NOINLINE void finish_tile(const Tile& tile, const Matrices sums, const float* plain, const Epilogue& epilogue,
                                    Range columns) const {
    const Corner corner = tile.corner;
    const Index pitch = out_.strides[2] * conv_.x.spacing, down = out_.strides[1] * conv_.y.spacing;
    const Index first = (corner.n * out_.dims[1] + corner.y) * out_.dims[2] + corner.x,
                below = conv_.y.spacing * out_.dims[2];
    float* const results = out_.at(corner.n, corner.y, corner.x) + columns.begin;
    const bool has_steps_in_registers = is_even_ && tile.width == kTile;
    for (Index at = 0; at < columns.size(); at += kLanes) {
      const int lanes = lanes_in(columns.size() - at);
      Vec halves[kSide][kTile];
      const float* column = sums.data + at;
      for (int j = 0; tile.row >= 0 && j < kSide; ++j, column += sums.apart) {
        Vec m[kSide];
        JAXEXEC_UNROLL for (int i = 0; i < kRows; ++i) m[i] = load(column + i * kSide * sums.apart);
        if constexpr (kDown > 1) transform_sums(m, halves[j]);
        if constexpr (kDown == 1) halves[j][0] = m[0];
      }
      for (int i = 0; i < tile.height; ++i) {
        float* const row = results + i * down + at;
        Vec line[kTile] = {};
        if (out_.is_cold) prefetch_tile<kTile, 1>(row + 2 * kTile * pitch, pitch);
        if (is_even_) epilogue.prefetch<kTile, 1>(first + i * below + 2 * kTile, columns.begin + at);
        if (tile.row >= 0)
          transform_sums({halves[0][i], halves[1][i], halves[2][i], halves[3][i], halves[4][i], halves[5][i]}, line);
        Vec pixels[kTile][1] = {{line[0]}, {line[1]}, {line[2]}, {line[3]}};
        if (tile.plain) {
          JAXEXEC_UNROLL for (int j = 0; j < kTile; ++j) {
            if (tile.is_plain(i, j)) pixels[j][0] = load(plain + tile.windows[i][j] * width_ + at);
          }
        }
        if (has_steps_in_registers) epilogue.begin(pixels, first + i * below, columns.begin + at, lanes);
        JAXEXEC_UNROLL for (int j = 0; j < kTile; ++j) {
          if (j < tile.width) store(row + j * pitch, pixels[j][0], lanes);
        }
      }
    }
    for (int i = 0; i < tile.height; ++i) {
      const Block row{results + i * down, pitch, tile.width, columns.size()};
      has_steps_in_registers ? epilogue.finish(row, columns.begin, first + i * below)
                             : steps_of(result_of(tile, i, 0)).apply(row, columns.begin);
    }
  }

  // For the row of a tile that starts at that result.
  Epilogue steps_of(Corner first) const {
    return {op_, [&](const View& view) {
              return Source{view.at(first.n, first.y, first.x), view.strides[2] * conv_.x.spacing, view.strides[3]};
            }};
  }

  const TiledConvolution& conv_;
  const Instruction& op_;
  const View& out_;
  const Screen screen_;
  const Index inputs_, down_, across_, tiles_;
  const bool is_even_;  // the results of a tile are neighbours, and all pixels are evenly spaced in the steps' operands
  Index width_, panels_;         // a panel here may be a part of a packed one
  bool shares_tiles_;            // the threads transform all the tiles together first
  Index depth_;                  // input channels whose filters are transformed at a time
  bool holds_tiles_;             // a block's tiles are transformed for all the stages, and kept for the next panel
  Index pitch_;                  // of the transformed tiles
  Index together_ = 1, slices_;  // the panels that a task takes, and how many such tasks a block has
  Index block_, blocks_;
  std::vector<Stage> stages_;
};

inline void winograd_together(const Instruction& op, const Parallel& parallel) {
  const TiledConvolution tiled(op);
  tiled.y.is_filtered ? Winograd<kTile>(tiled, parallel).run(parallel) : Winograd<1>(tiled, parallel).run(parallel);
}

// In a large batch, as in training, a thread takes a few samples at a time. The screen then leaves them in its cache.
inline void winograd(const Instruction& op, const Parallel& parallel) {
  if (has_round_weights(op)) return conv(op, parallel);
  constexpr Index kPixelsTogether = 64 * kTile * kTile;  // which pay for transforming the filters again
  const Index samples = op.out().dims[0], pixels = op.out().dims[1] * op.out().dims[2];
  const Index together = ceil_div(kPixelsTogether, pixels), pieces = samples / together;
  if (pieces < 4 * parallel.threads() || together * op.in().count(1) > cache_floats() / 2)
    return winograd_together(op, parallel);
  parallel.for_each(pieces, [&](Index piece, Worker& worker) {
    Instruction own = op;
    for (View& view : own.views) {
      if (view.rank == 1) continue;
      view.address += view.bytes(samples * piece / pieces * view.strides[0]);
      view.dims[0] = samples * (piece + 1) / pieces - samples * piece / pieces;
    }
    winograd_together(own, Parallel(worker));
  });
}

// An estimate of the time beside `conv`'s. Transforming a tile takes as long as its products with that many channels.
inline double share_of_time(const Instruction& op) {
  constexpr double kInputCost = 16, kResultCost = 16, kBlock = 48;
  const TiledAxis y{op.y, op.out().dims[1]}, x{op.x, op.out().dims[2]};
  const double inputs = op.in().dims[3], outputs = op.out().dims[3],
               tiles = double(op.out().dims[0]) * y.tiles() * x.tiles();
  const double points = (y.is_filtered ? kSide : 1) * (x.is_filtered ? kSide : 1),
               parts = y.count_parts() * x.count_parts();
  const double products =
      double(y.points()) * x.points() * inputs * outputs * (1 + kFilterCost / std::min(tiles, kBlock));
  const double transforms = parts > 1 && points > kSide ? parts * std::ceil(outputs / kSharedColumns) : parts;
  return tiles * (products + points * (transforms * inputs * kInputCost + outputs * kResultCost)) / work_of_conv(op);
}

constexpr Index kMinWinogradChannels = 16, kTilesPerStrip = 32;

// Otherwise the screen compares each window with those above and below, which a strip may not have.
inline bool screens_strips(const Instruction& op) { return overlaps(op.y) && TiledAxis::filters(op.x); }

template <bool kInStrips>
inline bool suits_winograd(const Instruction& op) {
  const View &out = op.out(), &in = op.in();
  if (screens_strips(op) != kInStrips || !(TiledAxis::filters(op.y) || TiledAxis::filters(op.x))) return false;
  if (ConvMode(op.mode) == ConvMode::direct || op.groups != 1 || !in.is_contiguous(3)) return false;
  // The screen keeps a number for each place of the padded image.
  const auto is_compact = [](const Window& w, Index results) {
    return w.reach() + w.stride <= 4 * results * w.stride + 16 && w.stride <= 8;
  };
  return std::min(in.dims[3], out.dims[3]) >= kMinWinogradChannels && is_compact(op.y, out.dims[1]) &&
         is_compact(op.x, out.dims[2]) && share_of_time(op) < 0.9;
}

inline Index winograd_rows(const Instruction& op) {
  return kTile * ceil_div(kTilesPerStrip, ceil_div(op.out().dims[2], kTile));
}

// Its products cost a quarter, and the transforms the rest.
JAXEXEC_KERNEL(winograd, .locality = Locality::window, .run = winograd, .work = work_of_conv, .cost = 0.4,
               .weight_growth = 4, .row_alignment = kTile, .row_grain = winograd_rows, .replaces = &conv_kernel,
               .suits = suits_winograd<true>);
JAXEXEC_KERNEL(winograd_whole, .locality = Locality::samples, .run = winograd, .work = work_of_conv, .cost = 0.6,
               .replaces = &conv_kernel, .suits = suits_winograd<false>);

}  // namespace jaxexec::JAXEXEC_ISA
