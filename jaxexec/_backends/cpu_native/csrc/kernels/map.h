// Elementwise steps on a strided view. With no steps it is a copy, of any type: a transpose, a broadcast or part of a
// concatenation.
#pragma once

#include "epilogue.h"

namespace jaxexec::JAXEXEC_ISA {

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
    // A block that transposes has a line's worth of rows, so that it uses all of each line that it reads.
    columns_ = std::min(size(column_axis_), transposes ? kEpilogueFloats / kLineFloats : kEpilogueFloats);
    rows_ = std::min(size(row_axis_), round_up(kEpilogueFloats / columns_, transposes ? kLineFloats : 1));
    for (int axis = 0; axis < out.rank; ++axis) blocks_ *= counts_[axis] = ceil_div(out.dims[axis], extent(axis));
  }

  void run(const Parallel& parallel) const {
    const double cycles = 2.0 * rows_ * ceil_div(columns_, kLanes) * (2 + op_.steps.size());
    parallel.for_items(blocks_, cycles, [&](Index block, Worker&) { run_block(block); });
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
      Index start = 0;
      for (int axis = 0; axis < out.rank; ++axis) start += corner[axis] * view.strides[axis];
      return view.address + view.bytes(start);
    };
    const auto length = [&](int axis) { return axis < 0 ? 1 : std::min(extent(axis), size(axis) - corner[axis]); };
    if (out.type != Type::float32)
      return copy_elements(address(out), address(op_.in()), length(row_axis_), length(column_axis_));
    const auto locate = [&](const View& view) {
      return Source{reinterpret_cast<float*>(address(view)), stride(view, row_axis_), stride(view, column_axis_)};
    };
    const Block block{reinterpret_cast<float*>(address(out)), stride(out, row_axis_), length(row_axis_),
                      length(column_axis_)};
    Epilogue(op_, locate).apply(block, locate(op_.in()));
  }

  void copy_elements(std::byte* to, const std::byte* from, Index rows, Index columns) const {
    const View &out = op_.out(), &in = op_.in();
    const Index run = stride(in, column_axis_) == 1 ? columns : 1;
    for (Index row = 0; row < rows; ++row) {
      for (Index column = 0; column < columns; column += run) {
        std::memcpy(to + out.bytes(row * stride(out, row_axis_) + column),
                    from + in.bytes(row * stride(in, row_axis_) + column * stride(in, column_axis_)), out.bytes(run));
      }
    }
  }

  Instruction op_;
  int row_axis_, column_axis_;  // negative if there is none
  Index rows_, columns_;        // of a block
  Index counts_[kMaxRank], blocks_ = 1;
};

inline void map(const Instruction& op, const Parallel& parallel) { Mapper(op).run(parallel); }

inline void check_map(const Instruction& op) {
  require(op.in().agrees_with(op.out(), op.out().rank) && op.in().type == op.out().type,
          "its input is unlike its result");
}

JAXEXEC_KERNEL(map, .results = {Type::any}, .inputs = {Type::any}, .takes_steps = true, .in_place = true,
               .locality = Locality::rows, .check = check_map, .run = map);

}  // namespace jaxexec::JAXEXEC_ISA
