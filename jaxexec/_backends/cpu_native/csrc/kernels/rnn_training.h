// One layer of Paddle's `rnn` while it is trained, in one direction or in both, and its gradient.
//
// Both kernels give a tensor [sequence, time, direction, column] and two states [sequence, direction, size], of which
// the second is an LSTM's cells. They take such a tensor and two such states, the lengths, and the hidden state's
// matrix [gate and unit, size] for each direction. Every product with a layer's input or over all times is left to
// `matmul`.
#pragma once

#include "rnn.h"

namespace jaxexec::JAXEXEC_ISA {

// For each mode, how many vectors of a state's size a step has in the gradient of its gates. The reset gate of a GRU
// makes that gradient differ between the input's side, which comes first, and the hidden state's.
constexpr Index kGateGrads[] = {4, 6, 1, 1};

// With fewer sequences, a thread waits for weights that are not in its cache.
constexpr Index kMinSequencesForLargeWeights = 8;

// What one task takes: some sequences in one direction.
struct Hand {
  int direction;
  Index panel;
  const float* weights;  // packed
  std::vector<Sequence> sequences;
};

// Packs each direction's matrix, or its transpose, and deals out the sequences. Calls `body(hand, threads)`.
template <class Body>
void for_hands(const Instruction& op, const Parallel& parallel, bool transposed, const Body& body) {
  const View &out = op.out(), &in = op.in();
  const Index batch = out.dims[0], directions = out.dims[2];
  const Index depth = op.in(4).dims[transposed], columns = op.in(4).dims[!transposed];
  const Index panel = panel_for(columns), panels = ceil_div(columns, panel), packed_floats = panels * panel * depth;
  float* const packed = parallel.caller().shared.get(directions * packed_floats);
  parallel.for_items(directions * panels, 4.0 * depth * panel / kLanes, [&](Index number, Worker&) {
    const View& matrix = op.in(4 + int(number / panels));
    const Index column = number % panels * panel, step = matrix.strides[!transposed];
    const Block to{packed + number * panel * depth, panel, depth, std::min(panel, columns - column)};
    if (to.columns < panel) fill_floats(to.data, 0, panel * depth);
    copy(to, {matrix.at() + column * step, matrix.strides[transposed], step});
  });
  const auto run = [&](int direction, Index hand, Index hands, const Parallel& threads) {
    std::vector<Sequence> all;
    for (Index n = 0; n < batch; ++n) {
      const Index length = std::clamp<Index>(index_at(op.in(3), n), 0, out.dims[1]);
      all.push_back({in.at(n, 0, direction), out.at(n, 0, direction), length, n});
    }
    Hand own{direction, panel, packed + direction * packed_floats, dealt(std::move(all), hand, hands)};
    body(own, threads);
  };
  // Threads take sequences of their own, and never wait for each other. Or else they share each step's product.
  const Index hands = std::min(ceil_div(parallel.threads(), directions), batch);
  if (packed_floats > cache_floats() / 2 && batch / hands < kMinSequencesForLargeWeights) {
    for (int direction = 0; direction < directions; ++direction) run(direction, 0, 1, parallel);
    return;
  }
  for_sweeps(parallel, directions * hands,
             [&](Index task, const Parallel& threads) { run(int(task / hands), task % hands, hands, threads); });
}

inline void clear_after_end(const View& view, const Sequence& sequence, int direction) {
  for (Index time = sequence.length; time < view.dims[1]; ++time)
    fill_floats(view.at(sequence.number, time, direction), 0, view.dims[3]);
}

// Runs a sweep of either kind from the states that the instruction takes to those that it gives.
template <class AnySweep>
void run_between_states(const Instruction& op, const Hand& hand, AnySweep& sweep) {
  const Index size = op.out(1).dims[2], count = hand.sequences.size();
  for (Index i = 0; i < count; ++i) {
    const Index n = hand.sequences[i].number;
    copy_strided(sweep.hidden(i), op.in(1).at(n, hand.direction), op.in(1).strides[2], size);
    copy_strided(sweep.cell(i), op.in(2).at(n, hand.direction), op.in(2).strides[2], size);
  }
  sweep.run();
  for (Index i = 0; i < count; ++i) {
    const Index n = hand.sequences[i].number;
    clear_after_end(op.out(), hand.sequences[i], hand.direction);
    copy_floats(op.out(1).at(n, hand.direction), sweep.hidden(i), size);
    copy_floats(op.out(2).at(n, hand.direction), sweep.cell(i), size);
  }
}

// From the input's projection to the outputs. The last result is the history, and the last inputs each direction's
// bias.
inline void rnn_training(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &history = op.out(3);
  for_hands(op, parallel, true, [&](Hand& hand, const Parallel& threads) {
    for (Sequence& own : hand.sequences) {
      own.history = history.at(own.number, 0, hand.direction);
      clear_after_end(history, own, hand.direction);
    }
    Sweep sweep({cell_of_rnn(op), hand.direction == 1, out.dims[3], op.in().strides[1], out.strides[1], hand.panel,
                 hand.weights, op.in(6 + hand.direction).at(), history.strides[1]},
                hand.sequences, threads);
    run_between_states(op, hand, sweep);
  });
}

// The steps of a `Sweep` from the last to the first. Its states are gradients.
class BackwardSweep {
 public:
  BackwardSweep(const Instruction& op, const Hand& hand, const Parallel& parallel)
      : op_(op),
        hand_(hand),
        parallel_(parallel),
        size_(op.out(1).dims[2]),
        width_(op.in(4).dims[0]),
        pitch_(spread(width_)) {
    const Index count = hand.sequences.size();
    gates_ = parallel.caller().scratch.get(count * (pitch_ + 2 * size_));
    hidden_ = gates_ + count * pitch_;
    cells_ = hidden_ + count * size_;
  }

  float* hidden(Index i) const { return hidden_ + i * size_; }
  float* cell(Index i) const { return cells_ + i * size_; }

  JAXEXEC_NOINLINE void run() const {
    const std::vector<Sequence>& sequences = hand_.sequences;
    size_t count = 0;
    for (Index time = sequences[0].length - 1; time >= 0; --time) {
      while (count < sequences.size() && sequences[count].length > time) ++count;
      for (size_t i = 0; i < count; ++i) step(i, rows_at(i, time), rows_at(std::min(i + 1, count - 1), time));
      const bool is_gru = cell_of_rnn(op_) == Cell::rnn_gru;  // whose hidden state also passes by the gates
      multiply_states(
          {{hidden_, size_, Index(count), size_}, {gates_, pitch_, 1}, hand_.weights, hand_.panel, width_, is_gru},
          time, parallel_);
    }
  }

 private:
  // One step of one sequence.
  struct Rows {
    const float *history, *out_grad;
    float* gate_grads;
  };

  Rows rows_at(Index i, Index time) const {
    const Sequence& own = hand_.sequences[i];
    const Index place = hand_.direction ? own.length - 1 - time : time;
    const auto row = [&](const View& view) { return view.at(own.number, place, hand_.direction); };
    return {row(op_.in()), row(op_.in(6)), row(op_.out())};
  }

  void step(Index i, const Rows own, const Rows next) const {
    float *const given = own.gate_grads, *const kept = gates_ + i * pitch_;
    float *const hiddens = hidden(i), *const cells = cell(i);
    const Cell kind = cell_of_rnn(op_);
    const Index size = size_, second_side = op_.out().dims[3] - width_;
    for (Index c = 0; c < size; c += kLanes) {
      prefetch_share(next.history, kHistory[int(kind)], c), prefetch_share(next.out_grad, 1, c);
      prefetch_share(next.gate_grads, kGateGrads[op_.mode], c);
      const int lanes = lanes_in(size - c);
      const auto past = [&](int slot) JAXEXEC_LAMBDA { return load(own.history + slot * size + c, lanes); };
      const auto set_given = [&](int gate, Vec x) JAXEXEC_LAMBDA { store(given + gate * size + c, x, lanes); };
      const auto set_kept = [&](int gate, Vec x) JAXEXEC_LAMBDA {
        store(kept + gate * size + c, x, lanes);
        store(given + second_side + gate * size + c, x, lanes);
      };
      const Vec grad = load(hiddens + c, lanes) + load(own.out_grad + c, lanes);
      if (kind == Cell::rnn_lstm) {
        const Vec enter = past(1), forget = past(2), candidate = past(3), leave = past(4), old = past(5);
        const Vec squashed = tanh(forget * old + enter * candidate);
        const Vec cell_grad = load(cells + c, lanes) + grad * leave * (1.0f - squashed * squashed);
        set_kept(0, cell_grad * candidate * (enter * (1.0f - enter)));
        set_kept(1, cell_grad * old * (forget * (1.0f - forget)));
        set_kept(2, cell_grad * enter * (1.0f - candidate * candidate));
        set_kept(3, grad * squashed * (leave * (1.0f - leave)));
        store(cells + c, cell_grad * forget, lanes);
      } else if (kind == Cell::rnn_gru) {
        const Vec reset = past(1), update = past(2), candidate = past(3);
        const Vec of_candidate = grad * (1.0f - update) * (1.0f - candidate * candidate);
        const Vec of_reset = of_candidate * past(4) * (reset * (1.0f - reset));
        const Vec of_update = grad * (past(0) - candidate) * (update * (1.0f - update));
        set_given(0, of_reset), set_given(1, of_update), set_given(2, of_candidate);
        set_kept(0, of_reset), set_kept(1, of_update), set_kept(2, of_candidate * reset);
        store(hiddens + c, grad * update, lanes);
      } else {
        const Vec out = past(1);
        set_kept(0, kind == Cell::rnn_tanh ? grad * (1.0f - out * out) : out > 0 ? grad : Vec{});
      }
    }
  }

  const Instruction& op_;
  const Hand& hand_;
  const Parallel& parallel_;
  const Index size_, width_, pitch_;  // of a state, of all the gates, and of a row of `gates_`
  float *gates_, *hidden_, *cells_;
};

// From the history and the last states' gradients to those of the gates and of the first states. The last input is the
// gradient of the outputs.
inline void rnn_grad(const Instruction& op, const Parallel& parallel) {
  for_hands(op, parallel, false, [&](const Hand& hand, const Parallel& threads) {
    BackwardSweep sweep(op, hand, threads);
    run_between_states(op, hand, sweep);
  });
}

// Each tensor over time has that many vectors of a state's size for each step.
inline void check_trained_layer(const Instruction& op, std::initializer_list<std::pair<const View&, Index>> over_time) {
  const View& out = op.out();
  require(out.rank == 4 && out.dims[2] <= 2 && op.out(1).rank == 3, "its shapes do not agree");
  const Index size = op.out(1).dims[2];
  for (const auto& [view, vectors] : over_time) {
    require(view.agrees_with(out, 3) && view.dims[3] == vectors * size, "its shapes do not agree");
    require(view.is_contiguous(3), "its rows are not contiguous");
  }
  for (const View& state : {op.out(1), op.out(2), op.in(1), op.in(2)})
    require(state.has_shape({out.dims[0], out.dims[2], size}), "its states have the wrong shape");
  require(op.out(1).is_contiguous(2) && op.out(2).is_contiguous(2), "its rows are not contiguous");
  require(holds_indices(op.in(3)) && op.in(3).has_shape({out.dims[0]}), "its lengths do not fit");
  for (const View& matrix : {op.in(4), op.in(5)})
    require(matrix.has_shape({kGates[int(cell_of_rnn(op))] * size, size}), "its weights have the wrong size");
}

inline void check_rnn_training(const Instruction& op) {
  check_trained_layer(
      op, {{op.out(), 1}, {op.in(), kGates[int(cell_of_rnn(op))]}, {op.out(3), kHistory[int(cell_of_rnn(op))]}});
  for (const View& bias : {op.in(6), op.in(7)}) require(bias.is_list_of(op.in().dims[3]), "its bias does not fit");
}

inline void check_rnn_grad(const Instruction& op) {
  check_trained_layer(op, {{op.out(), kGateGrads[op.mode]}, {op.in(), kHistory[int(cell_of_rnn(op))]}, {op.in(6), 1}});
}

inline double work_of_trained_layer(const Instruction& op) {
  return double(op.out().count() / op.out().dims[3]) * op.in(4).count();
}

JAXEXEC_KERNEL(rnn_training, .modes = "LSTM GRU RNN_TANH RNN_RELU",
               .results = {Type::float32, Type::float32, Type::float32, Type::float32},
               .inputs = {Type::float32, Type::float32, Type::float32, Type::any, Type::float32, Type::float32,
                          Type::float32, Type::float32},
               .check = check_rnn_training, .run = rnn_training, .work = work_of_trained_layer, .cost = 2);
JAXEXEC_KERNEL(rnn_grad, .modes = "LSTM GRU RNN_TANH RNN_RELU",
               .results = {Type::float32, Type::float32, Type::float32},
               .inputs = {Type::float32, Type::float32, Type::float32, Type::any, Type::float32, Type::float32,
                          Type::float32},
               .check = check_rnn_grad, .run = rnn_grad, .work = work_of_trained_layer, .cost = 2);

}  // namespace jaxexec::JAXEXEC_ISA
