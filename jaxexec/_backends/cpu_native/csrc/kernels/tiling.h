// What the elementwise kernels share: views of any rank and type, a block at a time.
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

// The elements of a view in one block.
struct Cells {
  Type type;
  std::byte* address;
  Index pitch, step, rows, columns;

  template <class Element>
  Element* row(Index number) const {
    return reinterpret_cast<Element*>(address) + number * pitch;
  }
  Source source() const { return {row<float>(0), pitch, step}; }
  Block block() const { return {row<float>(0), pitch, rows, columns}; }
};

// The last two of four axes.
inline Cells cells_at(const View& view, Index a, Index b) {
  std::byte* const start = view.address + view.bytes(a * view.strides[0] + b * view.strides[1]);
  return {view.type, start, view.strides[2], view.strides[3], view.dims[2], view.dims[3]};
}

// Cuts the views of an elementwise instruction, which all have one shape, into blocks that fit in the level 1 cache.
class Tiling {
 public:
  static constexpr Index kMaxCells = 2 * kEpilogueFloats;  // of a block

  // One block of every view.
  struct Tile {
    const Tiling& tiling;
    const Instruction& op;  // with the axes that the tiling has merged
    Index corner[kMaxRank];

    Cells of(const View& view) const {
      Index start = 0;
      for (int axis = 0; axis < view.rank; ++axis) start += corner[axis] * view.strides[axis];
      const int down = tiling.row_axis_, across = tiling.column_axis_;
      return {view.type,     view.address + view.bytes(start), stride(view, down), stride(view, across), length(down),
              length(across)};
    }
    Index length(int axis) const {
      return axis < 0 ? 1 : std::min(tiling.extent(axis), tiling.size(axis) - corner[axis]);
    }
    Epilogue epilogue() const {
      return Epilogue(op, [&](const View& view) { return of(view).source(); });
    }
  };

  explicit Tiling(const Instruction& op) : op_(op) {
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
    // Pairs are taken apart along the columns, as in a shuffle of two groups. Two rows would make too small a block.
    if (stride(in, column_axis_) == 2 && row_axis_ > 0 && size(row_axis_) == 2) --row_axis_;
    // A block that transposes has a line's worth of rows, so that it uses all of each line that it reads.
    columns_ = std::min(size(column_axis_), transposes ? kEpilogueFloats / kLineFloats : kEpilogueFloats);
    rows_ = std::min(size(row_axis_), round_up(kEpilogueFloats / columns_, transposes ? kLineFloats : 1));
    for (int axis = 0; axis < out.rank; ++axis) blocks_ *= counts_[axis] = ceil_div(out.dims[axis], extent(axis));
  }

  void for_each(const Parallel& parallel, double cycles_per_vector, void (*body)(const Tile&)) const {
    const double cycles = rows_ * ceil_div(columns_, kLanes) * (cycles_per_vector + 2.0 * op_.steps.size());
    parallel.for_items(blocks_, cycles, [&](Index number, Worker&) {
      Tile tile{*this, op_, {}};
      for (int axis = op_.out().rank - 1; axis >= 0; number /= counts_[axis--])
        tile.corner[axis] = number % counts_[axis] * extent(axis);
      body(tile);
    });
  }

 private:
  static Index stride(const View& view, int axis) { return axis < 0 ? 0 : view.strides[axis]; }
  Index size(int axis) const { return axis < 0 ? 1 : op_.out().dims[axis]; }
  Index extent(int axis) const { return axis == column_axis_ ? columns_ : axis == row_axis_ ? rows_ : 1; }

  Instruction op_;
  int row_axis_, column_axis_;  // negative if there is none
  Index rows_, columns_;        // of a block
  Index counts_[kMaxRank], blocks_ = 1;
};

inline void check_same_shapes(const Instruction& op) {
  for (const View& view : op.views) require(view.agrees_with(op.out(), view.rank), "an input is unlike its result");
  const View& out = op.out();
  for (int axis = 0; axis < out.rank; ++axis)
    require(out.dims[axis] == 1 || out.strides[axis], "its result is broadcast");
}

// Calls `body` with a zero of the integer type that has the size and the sign of `type`.
template <class Body>
JAXEXEC_INLINE void with_integer_type(Type type, const Body& body) {
  if (type == Type::int8) return body(int8_t{});
  if (bytes_of(type, 1) == 1) return body(uint8_t{});
  if (bytes_of(type, 1) == 2) return body(uint16_t{});
  return bytes_of(type, 1) == 4 ? body(int32_t{}) : body(int64_t{});
}

}  // namespace jaxexec::JAXEXEC_ISA
