// Convolutions and dense layers, as products of pixels with weights that are packed as [group][panel][depth][column].
// The depth runs over the window's rows, its columns, and a group's channels.
#pragma once

#include "gemm.h"
#include "patches.h"

namespace jaxexec::JAXEXEC_ISA {

constexpr Index kRowMultiple = 24;  // every height of tile divides it

// Of a view's pixels in order, `run` at a time lie `pitch` apart.
struct Spacing {
  Index run = 1, pitch = 0;

  explicit Spacing(const View& view) {
    for (int axis = 2; axis >= 0; --axis) {
      if (view.dims[axis] == 1) continue;
      if (run == 1) pitch = view.strides[axis];
      if (view.strides[axis] != pitch * run) break;
      run *= view.dims[axis];
    }
  }
};

class Convolution {
 public:
  Convolution(const Instruction& op, const Crew& crew)
      : op_(op),
        out_(op.out()),
        in_(op.in()),
        inputs_(in_.dims[3] / op.groups),
        outputs_(out_.dims[3] / op.groups),
        depth_(op.y.size * op.x.size * inputs_),
        panels_(ceil_div(outputs_, op.panel)),
        run_(Spacing(out_).run) {
    for (size_t number = 3; number < op.views.size(); ++number) run_ = std::min(run_, Spacing(op.views[number]).run);
    const auto is_point = [](const Window& w) { return w.size == 1 && w.stride == 1 && w.padding == 0; };
    reads_in_place_ = is_point(op.y) && is_point(op.x) && in_.dims[1] == out_.dims[1] && in_.dims[2] == out_.dims[2] &&
                      Spacing(in_).run >= std::min(run_, 2 * kRowMultiple);
    if (reads_in_place_) run_ = std::min(run_, Spacing(in_).run);
    choose_blocks(crew);
  }

  void run(const Crew& crew) const {
    const double cycles = work_of(op_) / (2 * kLanes) + double(op_.views[2].count()) / 4;
    const Index count = op_.groups * blocks_ * slices_;
    crew.for_ranges(count, cycles / count, [&](Index begin, Index end, Worker& worker) {
      for (Index task = begin; task < end; ++task) {
        const Index block = shares_weights_ ? task / slices_ % blocks_ : task % blocks_;
        const Index slice = shares_weights_ ? task % slices_ : task / blocks_ % slices_;
        run_block(task / (blocks_ * slices_), block, panels_ * slice / slices_, panels_ * (slice + 1) / slices_,
                  worker);
      }
    });
  }

 private:
  Index pixels() const { return out_.count() / out_.dims[3]; }

  // A task multiplies a block of pixels by a slice of the panels, a part of the depth at a time.
  void choose_blocks(const Crew& crew) {
    const Index cache = cache_floats(), columns = panels_ * op_.panel;
    // A part of a panel is read once for each tile, so it must stay in the cache beside the pixels and the sums.
    block_depth_ = ceil_div(depth_, ceil_div(depth_, cache / 16 / op_.panel));
    // Threads divide whichever operand is the larger, and each reads all of the other.
    shares_weights_ = pixels() * (in_.dims[3] + out_.dims[3]) > depth_ * columns * op_.groups;
    keeps_weights_ = depth_ * columns <= cache / 4;
    Index rows = keeps_weights_ ? cache / 16 / (block_depth_ + columns) : cache / 4 / block_depth_;
    // Each slice reads its pixels again. That costs little if they are in the cache and need not be gathered.
    const bool rereads = reads_in_place_ && std::min(rows, run_) * depth_ <= cache / 2;
    const Index each = keeps_weights_ || rereads ? Crew::kTasksPerThread : 3;
    const Index tasks = ceil_div(crew.size() == 1 ? 1 : each * crew.size(), op_.groups);
    if (shares_weights_ || panels_ < crew.size())
      rows = std::min(rows, ceil_div(pixels(), keeps_weights_ ? tasks : 2 * crew.size()));
    blocks_per_run_ = ceil_div(run_, round_up(std::max<Index>(rows, 1), kRowMultiple));
    block_rows_ = round_up(ceil_div(run_, blocks_per_run_), tile_rows(op_.panel / kLanes));
    blocks_per_run_ = ceil_div(run_, block_rows_);
    blocks_ = pixels() / run_ * blocks_per_run_;
    slices_ = blocks_ >= crew.size() && shares_weights_ && !rereads ? 1 : ceil_div(tasks, blocks_);
    if (block_depth_ < depth_) slices_ = std::max(slices_, ceil_div(block_rows_ * columns, cache / 4));
    slices_ = std::min(slices_, panels_);
  }

  void run_block(Index group, Index block, Index begin, Index end, Worker& worker) const {
    const Index start = block % blocks_per_run_ * block_rows_, rows = std::min(block_rows_, run_ - start);
    const Pixel pixel(out_, block / blocks_per_run_ * run_ + start);
    const auto locate = [&](const View& view) {
      return Source{view.at(pixel.n, pixel.y, pixel.x), Spacing(view).pitch, view.strides[3]};
    };
    const Epilogue epilogue(op_, locate);
    float* const result = out_.at(pixel.n, pixel.y, pixel.x);
    const Index pitch = Spacing(out_).pitch;
    const auto weights = [&](Index panel, Index k) {
      return op_.views[2].data + ((group * panels_ + panel) * depth_ + k) * op_.panel;
    };
    // Once the weights are in the cache, it is the next block's pixels that are worth fetching.
    const bool fetches_pixels = keeps_weights_ && reads_in_place_ && in_.is_cold;
    for (Index k = 0; k < depth_; k += block_depth_) {
      Product product;
      product.depth = std::min(block_depth_, depth_ - k);
      product.b_pitch = op_.panel;
      product.accumulates = k > 0;
      product.is_cold = out_.is_cold;
      const bool is_last = k + product.depth == depth_;
      product.epilogue = is_last ? &epilogue : nullptr;
      if (reads_in_place_) {
        product.a = locate(in_);
        product.a.data += (group * inputs_ + k) * in_.strides[3];
      } else {
        float* const room = worker.scratch.get(Patches::room(rows, product.depth));
        product.a = Patches(op_, out_).gather(pixel, rows, group, k, product.depth, room);
      }
      for (Index panel = begin; panel < end; ++panel) {
        product.column = group * outputs_ + panel * op_.panel;
        product.c = {result + product.column, pitch, rows, std::min(op_.panel, outputs_ - panel * op_.panel)};
        product.b = weights(panel, k);
        const float* next = panel + 1 < end ? weights(panel + 1, k)
                            : is_last       ? weights(end, 0)
                                            : weights(begin, k + block_depth_);
        product.next = {next, product.depth * op_.panel};
        if (fetches_pixels) {
          const Index floats = rows * product.a.pitch, share = floats * product.depth / (depth_ * panels_);
          product.next = {locate(in_).data + floats + floats * k / depth_ + panel * share, share};
        }
        multiply(product);
      }
    }
  }

  const Instruction& op_;
  const View &out_, &in_;
  const Index inputs_, outputs_, depth_, panels_;  // of one group
  Index run_;                                      // pixels that are evenly spaced in every view
  bool reads_in_place_, shares_weights_, keeps_weights_;
  Index block_depth_, block_rows_, blocks_per_run_, blocks_, slices_;
};

inline void conv(const Instruction& op, const Crew& crew) { Convolution(op, crew).run(crew); }

}  // namespace jaxexec::JAXEXEC_ISA
