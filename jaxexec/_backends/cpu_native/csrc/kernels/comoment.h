// For each column, the sum over the rows of (x - a) * (y - b), as batch norm and its gradient need it.
// It is a sum in parts. x and y are [1, 1, rows, columns], and a and b have one row.
#pragma once

#include "blocks.h"
#include "sums.h"

namespace jaxexec::JAXEXEC_ISA {

inline void comoment_part(const Instruction& op, Index part) {
  const View &out = op.out(), &x = op.in(), &y = op.in(2);
  const Index begin = x.dims[2] * part / out.dims[1], end = x.dims[2] * (part + 1) / out.dims[1];
  float* const totals = out.at(0, part, 0);
  fill_floats(totals, 0, out.dims[3]);
  for (Index first = begin; first < end; first += kSummedTogether) {
    const Index last = std::min(first + kSummedTogether, end);
    for_vectors(out.dims[3], [&](Index c, int lanes) JAXEXEC_LAMBDA {
      const Vec a = load(op.in(1).at() + c, lanes), b = load(op.in(3).at() + c, lanes);
      const float *const xs = x.at() + c, *const ys = y.at() + c;
      const Index x_pitch = x.strides[2], y_pitch = y.strides[2];
      const auto add = [&](Index row, Vec sum) JAXEXEC_LAMBDA {
        return fma(load(xs + row * x_pitch, lanes) - a, load(ys + row * y_pitch, lanes) - b, sum);
      };
      Vec even{}, odd{};  // two sums, so that their latencies overlap
      Index row = first;
      for (; row + 2 <= last; row += 2) even = add(row, even), odd = add(row + 1, odd);
      if (row < last) even = add(row, even);
      store(totals + c, load(totals + c, lanes) + (even + odd), lanes);
    });
  }
}

inline void comoment(const Instruction& op, const Parallel& parallel) {
  parallel.for_rows(op.out(), 3.0 * op.in().count() / kLanes,
                    [&](Index, Index part, Worker&) { comoment_part(op, part); });
}

inline void check_comoment(const Instruction& op) {
  check_sum_in_parts(op);
  for (const View& view : op.views)
    require(view.dims[3] == op.out().dims[3] && view.is_contiguous(3), "its rows differ");
  require(op.in().agrees_with(op.in(2), 4), "its shapes do not agree");
}

JAXEXEC_KERNEL(comoment, .inputs = {Type::float32, Type::float32, Type::float32, Type::float32},
               .check = check_comoment, .run = comoment);

}  // namespace jaxexec::JAXEXEC_ISA
