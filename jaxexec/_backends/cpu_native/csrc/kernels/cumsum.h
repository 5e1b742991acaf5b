// Running totals of [a, b, r, c] along r, in float32 or int64. Those of a broadcast number count positions.
#pragma once

#include "simd.h"

namespace jaxexec::JAXEXEC_ISA {

enum class Total { inclusive, exclusive };  // of the element at its own place

template <class Number>
void add_up(const Instruction& op, Index a, Index b) {
  const View &out = op.out(), &in = op.in();
  const Index rows = out.dims[2], columns = out.dims[3], lag = Total(op.mode) == Total::exclusive;
  for (Index first = 0; first < columns; first += kLanes) {
    Number totals[kLanes] = {};
    const int lanes = lanes_in(columns - first);
    for (Index row = 0; row < rows; ++row) {
      for (int lane = 0; lane < lanes; ++lane) {
        if (row >= lag) totals[lane] += in.at<Number>(a, b, row - lag)[(first + lane) * in.strides[3]];
        out.at<Number>(a, b, row)[(first + lane) * out.strides[3]] = totals[lane];
      }
    }
  }
}

inline void cumsum(const Instruction& op, const Parallel& parallel) {
  const auto run = op.out().type == Type::float32 ? add_up<float> : add_up<uint64_t>;  // which may wrap around
  parallel.for_rows(op.out(), 4.0 * op.out().count(), [&](Index a, Index b, Worker&) { run(op, a, b); });
}

inline void check_cumsum(const Instruction& op) {
  const View &out = op.out(), &in = op.in();
  require(out.rank == 4 && in.agrees_with(out, 4), "its shapes do not agree");
  require(in.type == out.type && (in.type == Type::float32 || in.type == Type::int64), "an operand has the wrong type");
}

JAXEXEC_KERNEL(cumsum, .modes = "inclusive exclusive", .results = {Type::any}, .inputs = {Type::any},
               .locality = Locality::rows, .check = check_cumsum, .run = cumsum);

}  // namespace jaxexec::JAXEXEC_ISA
