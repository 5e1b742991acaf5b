// One recurrent layer in one direction, over sequences whose inputs are already projected to the gates.
#pragma once

#include "gemm.h"

namespace jaxexec::JAXEXEC_ISA {

// The first four are the cells of ops with LoD, and the others those of `rnn`.
enum class Cell { gru, gru_origin, lstm, lstm_peepholes, rnn_lstm, rnn_gru, rnn_tanh, rnn_relu };

// Of each cell: its gates, and the vectors that a step adds to the history for each one of the state.
constexpr Index kGates[] = {3, 3, 4, 4, 4, 3, 1, 1}, kHistory[] = {0, 0, 0, 0, 6, 5, 2, 2};

// The ops with LoD clip the input of a gate's sigmoid.
JAXEXEC_INLINE Vec opening(Vec x) { return sigmoid(clamp(x, -40, 13)); }

struct Layer {
  Cell cell;
  bool is_reversed;
  Index size;                // of a state
  Index in_step, out_step;   // from one time to the next
  Index panel;               // of the weights
  const float* weights;      // of the hidden state, packed
  const float* gate_values;  // the peepholes, or for `rnn` the hidden state's bias
  Index history_step = 0;
};

struct Sequence {
  const float* in;
  float* out;
  Index length;
  Index number;  // for the caller
  // What the gradient of `rnn` needs of each step: the earlier hidden state, the gates after their activations, and
  // then an LSTM's earlier cell, or what a GRU's reset gate multiplies.
  float* history = nullptr;
};

// Sorts the sequences, longest first, and deals out one of `hands`. So each hand has about as many steps.
inline std::vector<Sequence> dealt(std::vector<Sequence> sequences, size_t hand, size_t hands) {
  std::sort(sequences.begin(), sequences.end(), [](const Sequence& a, const Sequence& b) {
    return a.length != b.length ? a.length > b.length : a.number < b.number;
  });
  std::vector<Sequence> own;
  for (size_t i = hand; i < sequences.size(); i += hands) own.push_back(sequences[i]);
  return own;
}

// Fetches part of a row that holds that many vectors for each one of a state: the share of the one at `column`.
JAXEXEC_INLINE void prefetch_share(const float* row, Index vectors, Index column) {
  for (Index at = 0; at < vectors * kLanes; at += kLineFloats) __builtin_prefetch(row + column * vectors + at);
}

// The product of some states with all the panels of a matrix, `whole.b_pitch` columns each. If it is large, a lone
// thread takes them in the opposite order at each time, and so starts with those that are still in its cache.
JAXEXEC_INLINE void multiply_states(const Product& whole, Index time, const Parallel& parallel) {
  const Index panel = whole.b_pitch, panels = ceil_div(whole.c.columns, panel), floats = panel * whole.depth;
  const bool is_large = panels * floats > cache_floats() / 2;
  const bool goes_back = is_large && parallel.threads() == 1 && time % 2;
  parallel.for_items(panels, 0.25 * (whole.c.rows + 1) * floats / kLanes, [&](Index turn, Worker&) {
    const Index number = goes_back ? panels - 1 - turn : turn;
    const Block sums{whole.c.data + number * panel, whole.c.pitch, whole.c.rows,
                     std::min(panel, whole.c.columns - number * panel)};
    Product part{
        sums, {whole.a.data, whole.a.pitch, 1}, whole.b + number * floats, panel, whole.depth, whole.accumulates};
    if (is_large && turn + 1 < panels && whole.c.rows > tile_rows(kMaxVectors))
      part.next = {part.b + (goes_back ? -floats : floats), floats};
    multiply(part);
  });
}

// Some sequences, longest first, which advance together so that each product has several rows. Their states start as 0.
class Sweep {
 public:
  Sweep(const Layer& layer, const std::vector<Sequence>& sequences, const Parallel& parallel)
      : layer_(layer),
        sequences_(sequences),
        parallel_(parallel),
        size_(layer.size),
        width_(kGates[int(layer.cell)] * size_),
        count_(sequences.size()) {
    kept_ = parallel.caller().scratch.get(count_ * (width_ + 2 * size_));
    hidden_ = kept_ + count_ * width_;
    other_ = hidden_ + count_ * size_;
    fill_floats(hidden_, 0, 2 * count_ * size_);
  }

  float* hidden(Index i) const { return hidden_ + i * size_; }
  float* cell(Index i) const { return other_ + i * size_; }

  JAXEXEC_NOINLINE void run() {
    for (time_ = 0; time_ < sequences_[0].length; ++time_) {
      while (sequences_[count_ - 1].length <= time_) --count_;
      step();
      for (Index i = 0; i < count_; ++i) copy_floats(sequences_[i].out + place(i) * layer_.out_step, hidden(i), size_);
    }
  }

 private:
  // One vector of one sequence's state, and the same of its gates, by their numbers.
  struct Unit {
    const float *given_, *kept_, *values_;
    float *hidden_, *other_, *history_;
    Index size;
    int lanes;

    JAXEXEC_INLINE Vec given(int gate) const { return load(given_ + gate * size, lanes); }
    JAXEXEC_INLINE Vec kept(int gate) const { return load(kept_ + gate * size, lanes); }
    JAXEXEC_INLINE Vec value(int gate) const { return load(values_ + gate * size, lanes); }
    JAXEXEC_INLINE Vec total(int gate) const { return given(gate) + kept(gate); }
    JAXEXEC_INLINE Vec biased(int gate) const { return given(gate) + value(gate) + kept(gate); }
    JAXEXEC_INLINE Vec hidden() const { return load(hidden_, lanes); }
    JAXEXEC_INLINE Vec other() const { return load(other_, lanes); }
    JAXEXEC_INLINE void set_hidden(Vec x) const { store(hidden_, x, lanes); }
    JAXEXEC_INLINE void set_other(Vec x) const { store(other_, x, lanes); }
    // Call it while the hidden state is still the earlier one.
    template <class... Vectors>
    JAXEXEC_INLINE void remember(Vectors... others) const {
      if (!history_) return;
      float* to = history_;
      store(to, hidden(), lanes);
      (store(to += size, others, lanes), ...);
    }
  };

  Index place(Index i) const { return layer_.is_reversed ? sequences_[i].length - 1 - time_ : time_; }

  const float* given(Index i) const { return sequences_[i].in + place(i) * layer_.in_step; }

  JAXEXEC_INLINE Unit unit(Index i, Index c, const float* in, float* history) const {
    return {in + c, kept_ + i * width_ + c, layer_.gate_values + c, hidden(i) + c, cell(i) + c, history,
            size_,  lanes_in(size_ - c)};
  }

  // Sets some columns of `kept_` to `states` times the weights. Returns the weights that follow.
  const float* project(const float* states, const float* weights, Index first, Index columns) const {
    const Block sums{kept_ + first, width_, count_, columns};
    multiply_states({sums, {states, size_, 1}, weights, layer_.panel, size_}, time_, parallel_);
    return weights + round_up(columns, layer_.panel) * size_;
  }

  template <class Function>
  JAXEXEC_INLINE void for_units(const Function& function) const {
    for (Index i = 0; i < count_; ++i) {
      const float* const in = given(i);
      for (Index c = 0; c < size_; c += kLanes) function(unit(i, c, in, nullptr));
    }
  }

  // The same for a cell that may be trained. Its rows then come from memory, so it fetches those of the next sequence.
  template <class Function>
  JAXEXEC_INLINE void for_remembered_units(const Function& function) const {
    if (!sequences_[0].history) return for_units(function);
    const auto history = [&](Index i) { return sequences_[i].history + place(i) * layer_.history_step; };
    const Index gates = kGates[int(layer_.cell)], remembered = kHistory[int(layer_.cell)];
    for (Index i = 0; i < count_; ++i) {
      const Index next = std::min(i + 1, count_ - 1);
      const float *const in = given(i), *const next_in = given(next), *const next_history = history(next);
      float* const own_history = history(i);
      for (Index c = 0; c < size_; c += kLanes) {
        prefetch_share(next_in, gates, c), prefetch_share(next_history, remembered, c);
        function(unit(i, c, in, own_history + c));
      }
    }
  }

  void step() const {
    const Cell kind = layer_.cell;
    const float* const later_weights =
        project(hidden_, layer_.weights, 0, kind <= Cell::gru_origin ? 2 * size_ : width_);
    switch (kind) {
      case Cell::gru:
      case Cell::gru_origin:  // update, reset, candidate
        for_units([&](const Unit& u) JAXEXEC_LAMBDA { u.set_other(opening(u.total(1)) * u.hidden()); });
        project(other_, later_weights, 2 * size_, size_);
        return for_units([&](const Unit& u) JAXEXEC_LAMBDA {
          const Vec update = opening(u.total(0)), candidate = tanh(u.total(2)), old = u.hidden();
          const Vec start = kind == Cell::gru ? old : candidate, end = kind == Cell::gru ? candidate : old;
          u.set_hidden(start - update * start + update * end);
        });
      case Cell::lstm:
      case Cell::lstm_peepholes:  // candidate, input, forget, output
        return for_units([&](const Unit& u) JAXEXEC_LAMBDA {
          const auto gate = [&](int number, Vec cell) JAXEXEC_LAMBDA {
            return opening(kind == Cell::lstm ? u.total(number) : u.total(number) + cell * u.value(number - 1));
          };
          const Vec old = u.other(), cell = gate(2, old) * old + gate(1, old) * tanh(u.total(0));
          u.set_other(cell);
          u.set_hidden(gate(3, cell) * tanh(cell));
        });
      case Cell::rnn_lstm:  // input, forget, candidate, output
        return for_remembered_units([&](const Unit& u) JAXEXEC_LAMBDA {
          const Vec candidate = tanh(u.biased(2)), enter = sigmoid(u.biased(0)), forget = sigmoid(u.biased(1));
          const Vec old = u.other(), cell = forget * old + enter * candidate;
          u.set_other(cell);
          const Vec leave = sigmoid(u.biased(3));
          u.remember(enter, forget, candidate, leave, old);
          u.set_hidden(leave * tanh(cell));
        });
      case Cell::rnn_gru:  // reset, update, candidate
        return for_remembered_units([&](const Unit& u) JAXEXEC_LAMBDA {
          const Vec reset = sigmoid(u.biased(0)), update = sigmoid(u.biased(1)), recalled = u.kept(2) + u.value(2);
          const Vec candidate = tanh(u.given(2) + reset * recalled);
          u.remember(reset, update, candidate, recalled);
          u.set_hidden(candidate + update * (u.hidden() - candidate));
        });
      case Cell::rnn_tanh:
      case Cell::rnn_relu:
        return for_remembered_units([&](const Unit& u) JAXEXEC_LAMBDA {
          const Vec out = kind == Cell::rnn_tanh ? tanh(u.biased(0)) : at_least(u.biased(0), Vec{});
          u.remember(out);
          u.set_hidden(out);
        });
    }
  }

  const Layer layer_;
  const std::vector<Sequence>& sequences_;
  const Parallel& parallel_;
  const Index size_, width_;  // of a state, and of all the gates
  Index count_, time_ = 0;    // the sequences that have not ended by that time
  float* kept_;               // what the hidden states add to the gates
  float* hidden_;
  float* other_;  // an LSTM's cells, or a GRU's hidden states after the reset gate
};

// Calls `body(task, threads)` for each. A single task gets all the threads, which then share each step's product.
template <class Body>
void for_sweeps(const Parallel& parallel, Index tasks, const Body& body) {
  parallel.for_each(tasks, [&](Index task, Worker& worker) { body(task, tasks == 1 ? parallel : Parallel(worker)); });
}

}  // namespace jaxexec::JAXEXEC_ISA
