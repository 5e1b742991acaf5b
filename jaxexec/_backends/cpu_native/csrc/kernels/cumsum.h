// Running totals of [a, b, r, c] along r, in float32 or int64. Those of a broadcast number count positions.
// Integers also have running maxima and minima.
#pragma once

#include "tiling.h"

namespace jaxexec::JAXEXEC_ISA {

enum class Total { inclusive, exclusive, max, min };  // a sum is inclusive of the element at its own place

template <class Number>
void add_up(const Instruction& op, Index a, Index b) {
  const Cells out = cells_at(op.out(), a, b), in = cells_at(op.in(), a, b);
  const Index lag = Total(op.mode) == Total::exclusive;
  if (out.columns == 1) {  // the total can stay in a register
    Number total = *out.row<Number>(0) = 0;
    for (Index row = lag; row < out.rows; ++row) *out.row<Number>(row) = total += *in.row<Number>(row - lag);
    return;
  }
  for (Index row = 0; row < out.rows; ++row) {
    for (Index column = 0; column < out.columns; ++column) {
      const Number before = row ? out.row<Number>(row - 1)[column * out.step] : 0;
      out.row<Number>(row)[column * out.step] = row < lag ? 0 : before + in.row<Number>(row - lag)[column * in.step];
    }
  }
}

inline void find_extremes(const Instruction& op, Index a, Index b) {
  const Cells out = cells_at(op.out(), a, b), in = cells_at(op.in(), a, b);
  for (Index row = 0; row < out.rows; ++row) {
    for (Index column = 0; column < out.columns; ++column) {
      const int64_t own = in.row<int64_t>(row)[column * in.step];
      const int64_t before = row ? out.row<int64_t>(row - 1)[column * out.step] : own;
      out.row<int64_t>(row)[column * out.step] =
          Total(op.mode) == Total::max ? std::max(before, own) : std::min(before, own);
    }
  }
}

inline void cumsum(const Instruction& op, const Parallel& parallel) {
  const auto sum = op.out().type == Type::float32 ? add_up<float> : add_up<uint64_t>;  // which may wrap around
  const auto run = Total(op.mode) >= Total::max ? find_extremes : sum;
  parallel.for_rows(op.out(), 4.0 * op.out().count(), [&](Index a, Index b, Worker&) { run(op, a, b); });
}

inline void check_cumsum(const Instruction& op) {
  const View &out = op.out(), &in = op.in();
  require(out.rank == 4 && in.agrees_with(out, 4), "its shapes do not agree");
  require(in.type == out.type && (in.type == Type::float32 || in.type == Type::int64), "an operand has the wrong type");
  require(in.type == Type::int64 || Total(op.mode) < Total::max, "only integers have running extremes");
}

JAXEXEC_KERNEL(cumsum, .modes = "inclusive exclusive max min", .results = {Type::any}, .inputs = {Type::any},
               .locality = Locality::rows, .check = check_cumsum, .run = cumsum);

}  // namespace jaxexec::JAXEXEC_ISA
