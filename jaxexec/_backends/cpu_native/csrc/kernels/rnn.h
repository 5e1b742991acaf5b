// One layer of Paddle's `rnn`, in one direction or in both.
//
// The first result is [sample, sequence, direction, time, size], and the first input has the same axes, but is already
// projected to the gates. The sequences of a sample advance together. The other results are the last hidden states and
// cells, [sample, sequence, direction, size], and the next inputs the first ones. Then come the lengths, [sample,
// sequence], and for each direction the packed weights of the hidden state and their bias.
#pragma once

#include "indices.h"
#include "sweep.h"

namespace jaxexec::JAXEXEC_ISA {

inline Cell cell_of_rnn(const Instruction& op) { return Cell(int(Cell::rnn_lstm) + op.mode); }

inline void rnn(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &in = op.in(), &lengths = op.in(3);
  const Index batch = out.dims[1], count = out.dims[0] * batch, directions = out.dims[2], steps = out.dims[3];
  const Index size = out.dims[4], hands = std::min(ceil_div(parallel.threads(), directions), count);
  for_sweeps(parallel, directions * hands, [&](Index task, const Parallel& threads) {
    const int direction = int(task / hands);
    const auto at = [&](const View& view, Index number) { return view.at(number / batch, number % batch, direction); };
    std::vector<Sequence> sequences;
    for (Index n = 0; n < count; ++n)
      sequences.push_back(
          {at(in, n), at(out, n), std::clamp<Index>(index_at(lengths, n / batch, n % batch), 0, steps), n});
    sequences = dealt(std::move(sequences), task % hands, hands);
    Sweep sweep({cell_of_rnn(op), direction == 1, size, in.strides[3], out.strides[3], op.panel,
                 op.in(4 + 2 * direction).at(), op.in(5 + 2 * direction).at()},
                sequences, threads);
    for (size_t i = 0; i < sequences.size(); ++i) {
      copy_strided(sweep.hidden(i), at(op.in(1), sequences[i].number), op.in(1).strides[3], size);
      copy_strided(sweep.cell(i), at(op.in(2), sequences[i].number), op.in(2).strides[3], size);
    }
    sweep.run();
    for (size_t i = 0; i < sequences.size(); ++i) {
      const Sequence& own = sequences[i];
      for (Index time = own.length; time < steps; ++time) fill_floats(own.out + time * out.strides[3], 0, size);
      copy_floats(at(op.out(1), own.number), sweep.hidden(i), size);
      copy_floats(at(op.out(2), own.number), sweep.cell(i), size);
    }
  });
}

inline void check_rnn(const Instruction& op) {
  const View &out = op.out(), &in = op.in();
  const Index size = out.dims[4], width = kGates[int(cell_of_rnn(op))] * size;
  require(out.rank == 5 && out.dims[2] <= 2 && in.agrees_with(out, 4) && in.dims[4] == width,
          "its shapes do not agree");
  require(out.is_contiguous(4) && in.is_contiguous(4) && op.out(1).is_contiguous(3) && op.out(2).is_contiguous(3),
          "its rows are not contiguous");
  for (const View& state : {op.out(1), op.out(2), op.in(1), op.in(2)})
    require(state.has_shape({out.dims[0], out.dims[1], out.dims[2], size}), "its states have the wrong shape");
  require(holds_indices(op.in(3)) && op.in(3).has_shape({out.dims[0], out.dims[1]}), "its lengths do not fit");
  for (int first : {4, 6}) {
    require(op.in(first).is_list_of(packed_size(op, size, width)) && op.in(first + 1).is_list_of(width),
            "its weights have the wrong size");
  }
}

JAXEXEC_KERNEL(
    rnn, .modes = "LSTM GRU RNN_TANH RNN_RELU", .results = {Type::float32, Type::float32, Type::float32},
    .inputs = {Type::float32, Type::float32, Type::float32, Type::any, Type::float32, Type::float32, Type::float32,
               Type::float32},
    .locality = Locality::samples, .check = check_rnn, .run = rnn,
    .work = [](const Instruction& op) { return double(op.in().count()) * op.out().dims[4]; }, .cost = 2);

}  // namespace jaxexec::JAXEXEC_ISA
