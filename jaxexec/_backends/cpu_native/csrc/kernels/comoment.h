// For each column, the sum over the rows of (x - a) * (y - b), as batch norm and its gradient need it.
//
// x and y are [1, 1, rows, columns], and a and b have one row. The result is [1, parts, 1, columns], and each part sums
// over its own share of the rows.
#pragma once

#include "blocks.h"
#include "sums.h"

namespace jaxexec::JAXEXEC_ISA {

inline void comoment_part(const Instruction& op, Index part) {
  const View &out = op.out(), &x = op.in(), &y = op.views[3];
  const Index begin = x.dims[2] * part / out.dims[1], end = x.dims[2] * (part + 1) / out.dims[1];
  float* const totals = out.at(0, part, 0);
  fill_floats(totals, 0, out.dims[3]);
  for (Index first = begin; first < end; first += kSummedTogether) {
    const Index last = std::min(first + kSummedTogether, end);
    for_vectors(out.dims[3], [&](Index c, int lanes) JAXEXEC_LAMBDA {
      const Vec a = load(op.views[2].data + c, lanes), b = load(op.views[4].data + c, lanes);
      const float *const xs = x.data + c, *const ys = y.data + c;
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

inline void comoment(const Instruction& op, const Crew& crew) {
  const Index parts = op.out().dims[1];
  crew.for_ranges(parts, 3 * work_of(op) / kLanes / parts, [&](Index begin, Index end, Worker&) {
    for (Index part = begin; part < end; ++part) comoment_part(op, part);
  });
}

}  // namespace jaxexec::JAXEXEC_ISA
