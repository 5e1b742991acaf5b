// GRU and LSTM layers over sequences whose inputs are already projected.
//
// The result and the first input have a row for each step. The other inputs are the packed weights of the hidden state
// and the sequences' offsets. numbers[0] says whether time runs backwards.
// A GRU's gates are update, reset and candidate, and an LSTM's are candidate, input, forget and output.
#pragma once

#include "gemm.h"

namespace jaxexec::JAXEXEC_ISA {

enum class Cell { gru, gru_origin, lstm };

// Paddle clips the input of a gate's sigmoid.
JAXEXEC_INLINE Vec opening(Vec x) { return sigmoid(clamp(x, -40, 13)); }

// Some sequences, longest first, which advance together so that each product has several rows.
class Sweep {
 public:
  struct Sequence {
    Index start, length;
  };

  Sweep(const Instruction& op, std::vector<Sequence> sequences, Memory& memory)
      : op_(op), sequences_(std::move(sequences)), size_(op.out().dims[1]), width_(op.in().dims[1]) {
    const Index count = sequences_.size();
    gates_ = memory.get(count * (width_ + 2 * size_));
    hidden_ = gates_ + count * width_;
    other_ = hidden_ + count * size_;
    fill_floats(hidden_, 0, 2 * count * size_);
  }

  void run() const {
    Index count = sequences_.size();
    for (Index time = 0; time < sequences_[0].length; ++time) {
      while (sequences_[count - 1].length <= time) --count;
      for (Index i = 0; i < count; ++i) copy_floats(gates_ + i * width_, op_.in().at(row(i, time)), width_);
      Cell(op_.mode) == Cell::lstm ? lstm_step(count) : gru_step(count);
      for (Index i = 0; i < count; ++i) copy_floats(op_.out().at(row(i, time)), hidden_ + i * size_, size_);
    }
  }

 private:
  Index row(Index i, Index time) const {
    return sequences_[i].start + (op_.numbers[0] != 0 ? sequences_[i].length - 1 - time : time);
  }

  // Adds `states` times the weights to some columns of the gates. Returns the weights that follow.
  const float* project(const float* states, Index count, const float* weights, Index first, Index columns) const {
    for (Index column = 0; column < columns; column += op_.panel, weights += size_ * op_.panel) {
      const Block sums{gates_ + first + column, width_, count, std::min(op_.panel, columns - column)};
      multiply({sums, {states, size_, 1}, weights, op_.panel, size_, true});
    }
    return weights;
  }

  // Calls `function(gate, at, lanes)` for each vector of each state. `gate(n)` loads the n-th gate.
  template <class Function>
  JAXEXEC_INLINE void for_states(Index count, const Function& function) const {
    for (Index i = 0; i < count; ++i) {
      for_vectors(size_, [&](Index c, int lanes) JAXEXEC_LAMBDA {
        const auto gate = [&](int n) JAXEXEC_LAMBDA { return load(gates_ + i * width_ + n * size_ + c, lanes); };
        function(gate, i * size_ + c, lanes);
      });
    }
  }

  void gru_step(Index count) const {
    const float* candidate_weights = project(hidden_, count, op_.in(1).at(), 0, 2 * size_);
    for_states(count, [&](auto gate, Index at, int lanes)
                          JAXEXEC_LAMBDA { store(other_ + at, opening(gate(1)) * load(hidden_ + at, lanes), lanes); });
    project(other_, count, candidate_weights, 2 * size_, size_);
    const bool keeps_by_update = Cell(op_.mode) == Cell::gru_origin;
    for_states(count, [&](auto gate, Index at, int lanes) JAXEXEC_LAMBDA {
      const Vec update = opening(gate(0)), candidate = tanh(gate(2)), old = load(hidden_ + at, lanes);
      const Vec start = keeps_by_update ? candidate : old, end = keeps_by_update ? old : candidate;
      store(hidden_ + at, start - update * start + update * end, lanes);
    });
  }

  void lstm_step(Index count) const {
    project(hidden_, count, op_.in(1).at(), 0, 4 * size_);
    for_states(count, [&](auto gate, Index at, int lanes) JAXEXEC_LAMBDA {
      const Vec cell = opening(gate(2)) * load(other_ + at, lanes) + opening(gate(1)) * tanh(gate(0));
      store(other_ + at, cell, lanes);
      store(hidden_ + at, opening(gate(3)) * tanh(cell), lanes);
    });
  }

  const Instruction& op_;
  const std::vector<Sequence> sequences_;
  const Index size_, width_;  // of a state, and of all the gates
  float *gates_, *hidden_;
  float* other_;  // an LSTM's cells, or a GRU's hidden states after the reset gate
};

inline void recurrent(const Instruction& op, const Parallel& parallel) {
  const View& out = op.out();
  const int32_t *const offsets = op.in(2).at<int32_t>(), *const end = offsets + op.in(2).dims[0];
  const bool fits = std::is_sorted(offsets, end) && offsets[0] == 0 && end[-1] <= out.dims[0];
  for (Index row = fits ? end[-1] : 0; row < out.dims[0]; ++row) fill_floats(out.at(row), 0, out.dims[1]);
  if (!fits) return op.fail();
  std::vector<Sweep::Sequence> sequences;
  for (const int32_t* start = offsets; start + 1 < end; ++start) {
    if (start[1] > start[0]) sequences.push_back({start[0], start[1] - start[0]});
  }
  std::stable_sort(sequences.begin(), sequences.end(),
                   [](const auto& a, const auto& b) { return a.length > b.length; });
  // Dealing them out in turn gives each thread about as many steps.
  const size_t tasks = std::min<size_t>(parallel.threads(), sequences.size());
  parallel.for_each(tasks, [&](Index task, Worker& worker) {
    std::vector<Sweep::Sequence> own;
    for (size_t i = task; i < sequences.size(); i += tasks) own.push_back(sequences[i]);
    Sweep(op, std::move(own), worker.scratch).run();
  });
}

inline void check_recurrent(const Instruction& op) {
  const View &out = op.out(), &in = op.in();
  const bool is_lstm = Cell(op.mode) == Cell::lstm;
  const Index hidden = out.dims[1];
  require(out.rank == 2 && in.agrees_with(out, 1) && in.dims[1] == (is_lstm ? 4 : 3) * hidden,
          "its shapes do not agree");
  require(out.is_contiguous(1) && in.is_contiguous(1), "its rows are not contiguous");
  const auto size = [&](Index gates) { return packed_size(op, hidden, gates * hidden); };
  require(op.in(1).is_list_of(is_lstm ? size(4) : size(2) + size(1)), "its weights have the wrong size");
  require(op.in(2).is_list_of(op.in(2).dims[0]), "its offsets are not a list");
}

JAXEXEC_KERNEL(
    recurrent, .modes = "gru gru_origin lstm", .inputs = {Type::float32, Type::float32, Type::int32},
    .failure = "the offsets of its sequences do not fit its rows", .check = check_recurrent, .run = recurrent,
    .work = [](const Instruction& op) { return double(op.in().count()) * op.out().dims[1]; }, .cost = 1);

}  // namespace jaxexec::JAXEXEC_ISA
