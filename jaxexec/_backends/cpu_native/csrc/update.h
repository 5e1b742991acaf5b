// An optimizer's step over all its parameters, in place. `updates.py` calls it directly, and not through XLA.
#pragma once

#include "kernel.h"

namespace jaxexec {

// What happens to one parameter. Each field is a word of the table that `updates.py` writes.
struct Update {
  enum class Formula : Index { sgd, momentum, adam, adamax, adagrad, adadelta, rmsprop, average, lamb, lamb_moments };
  // What a sparse gradient applies to.
  enum class Rows : Index {
    each,     // its rows, as often as they appear
    merged,   // its rows, each with the sum of its values
    all,      // the other rows too
    bisected  // the same, but a row counts only if Paddle's bisection finds it
  };

  Formula formula;
  Rows visits;
  Index count, height;      // the parameter's elements, and its rows
  float* state[4];          // the parameter, and then the formula's tensors of the same size
  float* powers[2];         // of the numbers 1 and 2, if the step advances them
  const float* numbers[9];  // the learning rate, and then the formula's own. One that is absent is null
  const float* skip;
  const float* grad;    // or the parameter that it averages, once that is updated
  const int64_t* rows;  // of a sparse gradient. One that the parameter lacks is unused
  Index row_count;      // or -1, if the gradient is dense
  float* squares;       // null in the table. `lamb_moments` leaves two sums there: of the parameter, and of its step

  bool is_sparse() const { return row_count >= 0; }
  bool has_row(Index place) const { return rows[place] >= 0 && rows[place] < height; }
};

// It cannot be stopped, and throws std::bad_alloc only before it has changed anything.
void update(Span<Update> updates, int threads, int cores);

}  // namespace jaxexec
