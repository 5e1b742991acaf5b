// The grid [sample, row, column, 2] that matrices [sample, 2, 3] make of evenly spaced points from -1 to 1.
// numbers[0] says whether the first and the last point lie at those ends, or half a step inside them.
#pragma once

#include "simd.h"

namespace jaxexec::JAXEXEC_ISA {

inline void affine_grid(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &theta = op.in();
  const Index width = out.dims[2];
  const auto point = [&](Index i, Index count) { return float((2 * i + 1 - count) / (count - double(op.numbers[0]))); };
  float* const xs = parallel.caller().shared.get(width);
  for (Index i = 0; i < width; ++i) xs[i] = point(i, width);
  parallel.for_rows(out, out.count(), [&](Index n, Index row, Worker&) {
    for (Index axis = 0; axis < 2; ++axis) {
      const float start = *theta.at(n, axis, 2) + *theta.at(n, axis, 1) * point(row, out.dims[1]);
      const float slope = *theta.at(n, axis, 0);
      for (Index i = 0; i < width; ++i) out.at(n, row, i)[axis] = start + slope * xs[i];
    }
  });
}

inline void check_affine_grid(const Instruction& op) {
  const View& out = op.out();
  require(out.rank == 4 && out.dims[3] == 2 && out.is_contiguous(3), "its result is not a grid");
  require(op.in().has_shape({out.dims[0], 2, 3}), "its matrices are not 2x3");
}

JAXEXEC_KERNEL(affine_grid, .locality = Locality::samples, .check = check_affine_grid, .run = affine_grid);

}  // namespace jaxexec::JAXEXEC_ISA
