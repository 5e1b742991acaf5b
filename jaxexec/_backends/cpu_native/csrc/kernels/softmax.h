// Softmax along the last of four axes. numbers[0] is how far below the largest a logit may lie, as a negative number.
#pragma once

#include "rows.h"
#include "sums.h"

namespace jaxexec::JAXEXEC_ISA {

// At most a vector of rows. Each pass takes them all, so that their sums across lanes do not wait for each other.
JAXEXEC_NOINLINE inline void softmax_rows(const Block out, const Source in, float floor) {
  const Index length = out.columns;
  float largest[kLanes], totals[kLanes];
  for (Index row = 0; row < out.rows; ++row) {
    // A NaN may be missed here. It still reaches the total, and so every result.
    const float* const logits = in.data + row * in.pitch;
    Vec highest = splat(-INFINITY), other = highest;  // taken in turns, so that neither waits for itself
    for_vectors(length, [&](Index i, int lanes) JAXEXEC_LAMBDA {
      const Vec next = at_least(filled(load(logits + i, lanes), lanes, -INFINITY), highest);
      highest = other, other = next;
    });
    largest[row] = maximum_of(at_least(highest, other));
  }
  for (Index row = 0; row < out.rows; ++row) {
    const float* const logits = in.data + row * in.pitch;
    float* const weights = out.data + row * out.pitch;
    const Vec shift = splat(largest[row]);
    totals[row] = long_sum(length, [&](Vec sum, Index i, int lanes) JAXEXEC_LAMBDA {
      const Exponential e(at_least(load(logits + i, lanes) - shift, splat(floor)));
      const Vec weight = e.scale(e.fraction + 1.0f);
      store(weights + i, weight, lanes);
      return sum + filled(weight, lanes, 0);
    });
  }
  for (Index row = 0; row < out.rows; ++row) {
    float* const weights = out.data + row * out.pitch;
    const Vec factor = splat(1 / totals[row]);
    for_vectors(length, [&](Index i, int lanes)
                            JAXEXEC_LAMBDA { store(weights + i, load(weights + i, lanes) * factor, lanes); });
  }
}

inline void softmax(const Instruction& op, const Parallel& parallel) {
  map_blocks(op, parallel, 12, [&](const Block& out, const Source& in) { softmax_rows(out, in, op.numbers[0]); });
}

JAXEXEC_KERNEL(softmax, .takes_steps = true, .in_place = true, .locality = Locality::rows, .check = check_same_rows,
               .run = softmax);

}  // namespace jaxexec::JAXEXEC_ISA
