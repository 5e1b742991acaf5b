// Softmax along the last of four axes. numbers[0] is how far below the largest a logit may lie, as a negative number.
#pragma once

#include "rows.h"
#include "sums.h"

namespace jaxexec::JAXEXEC_ISA {

inline void softmax_row(float* out, const float* in, Index length, float floor) {
  // A NaN may be missed here. It still reaches the total, and so every result.
  Vec highest = splat(-INFINITY);
  for_vectors(length, [&](Index i, int lanes) JAXEXEC_LAMBDA {
    highest = at_least(filled(load(in + i, lanes), lanes, -INFINITY), highest);
  });
  const float largest = maximum_of(highest);
  const float total = long_sum(length, [&](Vec sum, Index i, int lanes) JAXEXEC_LAMBDA {
    const Exponential e(at_least(load(in + i, lanes) - largest, splat(floor)));
    const Vec weight = e.scale(e.fraction + 1.0f);
    store(out + i, weight, lanes);
    return sum + filled(weight, lanes, 0);
  });
  const float factor = 1 / total;
  for_vectors(length, [&](Index i, int lanes) JAXEXEC_LAMBDA { store(out + i, load(out + i, lanes) * factor, lanes); });
}

inline void softmax(const Instruction& op, const Parallel& parallel) {
  map_rows(op, parallel, 12,
           [&](float* out, const float* in) { softmax_row(out, in, op.out().dims[3], op.numbers[0]); });
}

JAXEXEC_KERNEL(softmax, .takes_steps = true, .in_place = true, .locality = Locality::rows, .check = check_same_rows,
               .run = softmax);

}  // namespace jaxexec::JAXEXEC_ISA
