// What the kernels share that compute a row at a time, along the last of four axes.
#pragma once

#include "epilogue.h"

namespace jaxexec::JAXEXEC_ISA {

inline void check_rows(const Instruction& op) {
  for (const View& view : {op.out(), op.in()})
    require(view.rank == 4 && view.is_contiguous(3), "it does not have four axes, the last contiguous");
}

// For images, whose rows are the channels of a pixel.
inline void check_channels(const Instruction& op, double inputs_per_output = 1) {
  check_rows(op);
  require(op.in().dims[3] == inputs_per_output * op.out().dims[3], "its input has the wrong channels");
}

inline void check_same_rows(const Instruction& op) {
  check_rows(op);
  require(op.in().agrees_with(op.out(), 4), "its shapes do not agree");
}

inline double work_of_windows(const Instruction& op) { return double(op.out().count()) * op.y.size * op.x.size; }

// Calls `function(out, in)` for blocks of at most a vector of rows, and then applies the epilogue.
template <class Function>
JAXEXEC_INLINE void map_blocks(const Instruction& op, const Parallel& parallel, double cycles_per_vector,
                               const Function& function) {
  const View &out = op.out(), &in = op.in();
  const Index length = out.dims[3], together = std::max<Index>(1, kEpilogueFloats / length);
  const double cycles = cycles_per_vector * ceil_div(length, kLanes) + 60;  // and the latency of a sum across lanes
  parallel.for_ranges(out.count() / length, cycles, [&](Index begin, Index end, Worker&) {
    for (Index row = begin, rows; row < end; row += rows) {
      const Index a = row / (out.dims[1] * out.dims[2]), b = row / out.dims[2] % out.dims[1], c = row % out.dims[2];
      rows = std::min({together, end - row, out.dims[2] - c});
      for (Index i = c; i < c + rows; i += kLanes)
        function(Block{out.at(a, b, i), out.strides[2], lanes_in(c + rows - i), length},
                 Source{in.at(a, b, i), in.strides[2], 1});
      Epilogue(op, a, b, c).apply({out.at(a, b, c), out.strides[2], rows, length});
    }
  });
}

// The same for each row.
template <class Function>
JAXEXEC_INLINE void map_rows(const Instruction& op, const Parallel& parallel, double cycles_per_vector,
                             const Function& function) {
  map_blocks(op, parallel, cycles_per_vector, [&](const Block& out, const Source& in) JAXEXEC_LAMBDA {
    for (Index row = 0; row < out.rows; ++row) function(out.data + row * out.pitch, in.data + row * in.pitch);
  });
}

}  // namespace jaxexec::JAXEXEC_ISA
