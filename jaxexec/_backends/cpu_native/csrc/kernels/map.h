// Elementwise steps on a strided view. With no steps it is a copy: a transpose, a broadcast or part of a concatenation.
#pragma once

#include "epilogue.h"

namespace jaxexec::JAXEXEC_ISA {

constexpr Index kMapBlock = 2048;  // floats that go through all the steps together, in the level 1 cache

// Merges the axes that are one run in every view, and leaves at least two: the rows and columns of a block.
inline void simplify_axes(std::vector<View>& views) {
  const View shape = views[0];
  int rank = 0;
  for (int axis = 0; axis < shape.rank; ++axis) {
    const Index size = shape.dims[axis];
    if (size == 1) continue;
    bool merges = rank > 0;
    for (const View& view : views) merges = merges && view.strides[rank - 1] == view.strides[axis] * size;
    for (View& view : views) {
      view.dims[rank - merges] = merges ? view.dims[rank - 1] * size : size;
      view.strides[rank - merges] = view.strides[axis];
    }
    rank += !merges;
  }
  for (View& view : views) view.rank = rank;
}

class Mapper {
 public:
  explicit Mapper(const Instruction& op) : op_(op) {
    simplify_axes(op_.views);
    const View &out = op_.out(), &in = op_.in();
    column_axis_ = out.rank - 1;
    // Only the input may have columns that are apart. If another view does, each block has a single column.
    for (const View& view : op_.views) {
      if (column_axis_ >= 0 && &view != &in && view.strides[column_axis_] > 1) column_axis_ = -1;
    }
    row_axis_ = column_axis_ < 0 ? out.rank - 1 : out.rank - 2;
    const bool transposes = stride(in, column_axis_) > 1;
    for (int axis = 0; transposes && axis < column_axis_; ++axis) {
      if (in.strides[axis] == 1) row_axis_ = axis;
    }
    columns_ = std::min(size(column_axis_), transposes ? kMapBlock / kLineFloats : kMapBlock);
    rows_ = std::min(size(row_axis_), round_up(kMapBlock / columns_, transposes ? kLineFloats : 1));
    for (int axis = 0; axis < out.rank; ++axis) blocks_ *= counts_[axis] = ceil_div(out.dims[axis], extent(axis));
  }

  void run(const Crew& crew) const {
    const double cycles = 2.0 * rows_ * ceil_div(columns_, kLanes) * (2 + op_.steps.size());
    crew.for_ranges(blocks_, cycles, [&](Index begin, Index end, Worker&) {
      for (Index block = begin; block < end; ++block) run_block(block);
    });
  }

 private:
  static Index stride(const View& view, int axis) { return axis < 0 ? 0 : view.strides[axis]; }
  Index size(int axis) const { return axis < 0 ? 1 : op_.out().dims[axis]; }
  Index extent(int axis) const { return axis == column_axis_ ? columns_ : axis == row_axis_ ? rows_ : 1; }

  void run_block(Index number) const {
    const View& out = op_.out();
    Index corner[kMaxRank];
    for (int axis = out.rank - 1; axis >= 0; number /= counts_[axis--])
      corner[axis] = number % counts_[axis] * extent(axis);
    const auto address = [&](const View& view) {
      float* data = view.data;
      for (int axis = 0; axis < out.rank; ++axis) data += corner[axis] * view.strides[axis];
      return data;
    };
    const auto locate = [&](const View& view) {
      return Source{address(view), stride(view, row_axis_), stride(view, column_axis_)};
    };
    const auto length = [&](int axis) { return axis < 0 ? 1 : std::min(extent(axis), size(axis) - corner[axis]); };
    const Block block{address(out), stride(out, row_axis_), length(row_axis_), length(column_axis_)};
    Epilogue(op_, locate).apply(block, locate(op_.in()));
  }

  Instruction op_;
  int row_axis_, column_axis_;  // negative if there is none
  Index rows_, columns_;        // of a block
  Index counts_[kMaxRank], blocks_ = 1;
};

inline void map(const Instruction& op, const Crew& crew) { Mapper(op).run(crew); }

}  // namespace jaxexec::JAXEXEC_ISA
