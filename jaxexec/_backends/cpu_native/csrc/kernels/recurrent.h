// GRU and LSTM layers over sequences with LoD.
//
// The result and the first input, which is already projected to the gates, have a row for each step. The other inputs
// are the packed weights of the hidden state, the sequences' offsets and the three peepholes, which only that mode
// reads. numbers[0] says whether time runs backwards.
#pragma once

#include "sweep.h"

namespace jaxexec::JAXEXEC_ISA {

inline void recurrent(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &in = op.in();
  const int32_t *const offsets = op.in(2).at<int32_t>(), *const end = offsets + op.in(2).dims[0];
  const bool fits = std::is_sorted(offsets, end) && offsets[0] == 0 && end[-1] <= out.dims[0];
  for (Index row = fits ? end[-1] : 0; row < out.dims[0]; ++row) fill_floats(out.at(row), 0, out.dims[1]);
  if (!fits) return op.fail();
  std::vector<Sequence> sequences;
  for (const int32_t* start = offsets; start + 1 < end; ++start) {
    if (start[1] > start[0]) sequences.push_back({in.at(*start), out.at(*start), start[1] - start[0], start - offsets});
  }
  const Layer layer{Cell(op.mode),  op.numbers[0] != 0, out.dims[1],   in.strides[0],
                    out.strides[0], op.panel,           op.in(1).at(), op.in(3).at()};
  const Index hands = std::min<Index>(parallel.threads(), sequences.size());
  for_sweeps(parallel, hands,
             [&](Index hand, const Parallel& threads) { Sweep(layer, dealt(sequences, hand, hands), threads).run(); });
}

inline void check_recurrent(const Instruction& op) {
  const View &out = op.out(), &in = op.in();
  const Index hidden = out.dims[1], gates = kGates[op.mode];
  require(out.rank == 2 && in.agrees_with(out, 1) && in.dims[1] == gates * hidden, "its shapes do not agree");
  require(out.is_contiguous(1) && in.is_contiguous(1), "its rows are not contiguous");
  const auto size = [&](Index count) { return packed_size(op, hidden, count * hidden); };
  require(op.in(1).is_list_of(gates == 4 ? size(4) : size(2) + size(1)), "its weights have the wrong size");
  require(op.in(2).is_list_of(op.in(2).dims[0]), "its offsets are not a list");
  require(Cell(op.mode) != Cell::lstm_peepholes || op.in(3).is_list_of(3 * hidden), "its peepholes do not fit");
}

JAXEXEC_KERNEL(
    recurrent, .modes = "gru gru_origin lstm lstm_peepholes",
    .inputs = {Type::float32, Type::float32, Type::int32, Type::float32},
    .failure = "the offsets of its sequences do not fit its rows", .check = check_recurrent, .run = recurrent,
    .work = [](const Instruction& op) { return double(op.in().count()) * op.out().dims[1]; }, .cost = 1);

}  // namespace jaxexec::JAXEXEC_ISA
