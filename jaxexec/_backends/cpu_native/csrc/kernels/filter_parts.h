// The gradient of a filter is a sum over all pixels. It is taken in parts, so that threads need not share a sum. Their
// number follows from the shapes alone, so the result does not depend on the threads.
//
// Every kernel that computes it takes the convolution's input and the gradient of its result, and gives a row for each
// output, as [input][tap].
#pragma once

#include "patches.h"

namespace jaxexec::JAXEXEC_ISA {

class FilterParts {
 public:
  // Each part will be `slices` tasks, and is worth its memory if it has `least` pixels.
  FilterParts(const Instruction& op, const Parallel& parallel, Index slices, Index least)
      : inputs(op.in().dims[3] / op.groups),
        outputs(op.out().dims[0] / op.groups),
        taps(op.y.size * op.x.size),
        pitch(round_up(outputs, kLanes)),
        count(count_for(op.in(1).count() / op.out().dims[0], slices, least)),
        op_(op),
        size_(spread(op.groups * taps * inputs * pitch)),
        sums_(parallel.caller().shared.get(count * size_)) {}

  // The sums for all the outputs of a group. The depth runs over the taps, and then over the inputs.
  float* row(Index part, Index group, Index k) const {
    return sums_ + part * size_ + (group * taps * inputs + k) * pitch;
  }

  void add_up(const Parallel& parallel) const {
    // The sums of a task are read by rows and written by columns, both a few lines at a time.
    const Index width = count > 2 ? kLanes : kTogether, depth = taps * inputs, blocks = ceil_div(depth, width);
    parallel.for_items(op_.groups * blocks, width * pitch * (8 + 4.0 * count) / kLanes, [&](Index task, Worker&) {
      const Index first = task % blocks * width;
      add_up(task / blocks, {first, std::min(first + width, depth)});
    });
  }

  const Index inputs, outputs, taps;  // of one group
  const Index pitch, count;

 private:
  static constexpr Index kTogether = 128;

  static Index count_for(Index pixels, Index slices, Index least) {
    constexpr Index kEnoughTasks = 32, kMostPixels = 1 << 16;  // the rounding error grows with a part's length
    Index parts = 1;
    while ((parts * slices < kEnoughTasks && 2 * parts * least <= pixels) || parts * kMostPixels < pixels) parts *= 2;
    return parts;
  }

  JAXEXEC_NOINLINE void add_up(Index group, Range columns) const {
    const float* rows[kTogether];
    for (Index i = 0; i < round_up(columns.size(), kLanes); ++i) {
      const Index column = std::min(columns.begin + i, columns.end - 1);
      rows[i] = row(0, group, column % taps * inputs + column / taps);
    }
    const Index down = op_.out().strides[0], end = count * size_;
    for (Index output = 0; output < outputs; output += kLanes) {
      const int lanes = lanes_in(outputs - output);
      float* const to = op_.out().at(group * outputs + output) + columns.begin;
      for (Index first = 0; first < columns.size(); first += kLanes) {
        Vec tile[kLanes] = {};
        for (Index at = output; at < end; at += size_) {
          JAXEXEC_UNROLL for (int i = 0; i < kLanes; ++i) tile[i] += load(rows[first + i] + at, lanes);
        }
        transpose(tile);
        JAXEXEC_UNROLL for (int i = 0; i < kLanes; ++i) {
          if (i < lanes) store(to + i * down + first, tile[i], lanes_in(columns.size() - first));
        }
      }
    }
  }

  const Instruction& op_;
  const Index size_;  // of a part
  float* const sums_;
};

// How far apart the pixels of a view lie, if they do so evenly.
inline Index pixel_pitch(const View& view) { return view.strides[view.dims[2] > 1 ? 2 : view.dims[1] > 1 ? 1 : 0]; }

inline bool has_even_pixels(const View& view) {
  const Index row = view.dims[2] * pixel_pitch(view);
  return (view.dims[1] == 1 || view.strides[1] == row) && (view.dims[0] == 1 || view.strides[0] == view.dims[1] * row);
}

inline void check_filter_grad(const Instruction& op) {
  const View &out = op.out(), &in = op.in(), &grad = op.in(1);
  require(out.rank == 2 && out.is_contiguous(1) && in.rank == 4 && grad.rank == 4, "its operands have the wrong axes");
  require(grad.is_contiguous(3) && has_even_pixels(grad), "the pixels of its gradient are not evenly spaced");
  require(op.groups >= 1 && in.dims[3] % op.groups == 0 && out.dims[0] % op.groups == 0, "its groups are uneven");
  require(grad.dims[0] == in.dims[0] && grad.dims[3] == out.dims[0] &&
              out.dims[1] == double(op.y.size) * op.x.size * (in.dims[3] / op.groups),
          "its shapes do not agree");
}

inline double work_of_filter_grad(const Instruction& op) { return double(op.in(1).count()) * op.out().dims[1]; }

}  // namespace jaxexec::JAXEXEC_ISA
