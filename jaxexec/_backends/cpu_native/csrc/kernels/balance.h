// Packs and balances a matrix [depth, columns] for `conv_paired`, as a weight that is being trained needs in each step.
// numbers[0] is the span.
#pragma once

#include "balancer.h"

namespace jaxexec::JAXEXEC_ISA {

inline void balance(const Instruction& op, const Parallel& parallel) {
  const View& in = op.in();
  const Balanced matrix{in.dims[0], round_up(in.dims[1], kPairedPanel), Index(op.numbers[0]), op.out().at()};
  const auto in_parallel = [&](Index count, const auto& body) {
    parallel.for_items(count, 6.0 * in.count() / kLanes / count, [&](Index number, Worker&) { body(number); });
  };
  const auto fill = [&](const Block& to, Index k, Index column) {
    if (to.columns < kPairedPanel) fill_floats(to.data, 0, to.rows * to.pitch);
    copy(to, {in.at(k, column), in.strides[0], in.strides[1]});
  };
  Balancer(matrix, in.dims[1], parallel.caller().shared.get(Balancer::room_for(matrix))).run(in_parallel, fill);
}

inline void check_balance(const Instruction& op) {
  const float span = op.numbers[0];
  require(op.in().rank == 2 && span >= 1 && span <= kMaxSpan, "it is no matrix, or its span is too long");
  require(op.out().is_list_of(Balanced::size(op.in().dims[0], round_up(op.in().dims[1], kPairedPanel), Index(span))),
          "its result has the wrong size");
}

JAXEXEC_KERNEL(balance, .check = check_balance, .run = balance, .cost = 24);

}  // namespace jaxexec::JAXEXEC_ISA
