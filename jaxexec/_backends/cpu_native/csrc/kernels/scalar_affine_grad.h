// All the gradients of c * activation(a * x + b) + d, where the four are learned numbers, in one pass.
#pragma once

#include "activations.h"
#include "channels.h"
#include "sums.h"

namespace jaxexec::JAXEXEC_ISA {

constexpr int kLearnedNumbers = 4;

// At most `kSummedFloats` elements. It gives their share of the gradients of a, b, c and d.
inline void scalar_affine_part(const Instruction& op, Range part, float* shares) {
  const float *const grads = op.in(0).at() + part.begin, *const xs = op.in(1).at() + part.begin;
  float* const out = op.out().at() + part.begin;
  const Vec factor = splat(op.in(2).at()[0]), shift = splat(op.in(2).at()[1]);
  const Vec a = splat(*op.in(3).at()), c = splat(*op.in(4).at());
  Vec sums[kLearnedNumbers] = {};
  with_activation(Activation(op.mode), op.numbers[0], [&](auto value, auto chain) JAXEXEC_LAMBDA {
    for_vectors(part.size(), [&](Index i, int lanes) JAXEXEC_LAMBDA {
      const Vec x = load(xs + i, lanes), grad = load(grads + i, lanes), inner = x * factor + shift;
      const Vec inner_grad = filled(chain(inner, grad * c), lanes, 0);
      store(out + i, inner_grad * a, lanes);
      sums[0] = fma(inner_grad, x, sums[0]);
      sums[1] += inner_grad;
      sums[2] = fma(grad, filled(value(inner), lanes, 0), sums[2]);
      sums[3] += grad;
    });
  });
  for (int k = 0; k < kLearnedNumbers; ++k) shares[k] = sum_of(sums[k]);
}

// From the result's gradient, x, a and b as the forward pass had them, and a and c.
inline void scalar_affine_grad(const Instruction& op, const Parallel& parallel) {
  const Index count = op.out().dims[0], parts = ceil_div(count, kSummedFloats);
  float* const shares = parallel.caller().scratch.get(parts * kLearnedNumbers);
  parallel.for_items(parts, 8 * kSummedTogether, [&](Index part, Worker&) {
    const Range own = Range{part * kSummedFloats, (part + 1) * kSummedFloats}.within({0, count});
    scalar_affine_part(op, own, shares + part * kLearnedNumbers);
  });
  for (int k = 0; k < kLearnedNumbers; ++k) {
    double total = 0;
    for (Index part = 0; part < parts; ++part) total += shares[part * kLearnedNumbers + k];
    *op.out(1 + k).at() = float(total);
  }
}

inline void check_scalar_affine_grad(const Instruction& op) {
  const Index count = op.out().dims[0], sizes[] = {count, 1, 1, 1, 1, count, count, 2, 1, 1};
  for (int number = 0; number < op.results + op.inputs; ++number)
    require(op.views[number].is_list_of(sizes[number]), "its shapes do not agree");
}

JAXEXEC_KERNEL(scalar_affine_grad, .modes = kActivations, .results = floats(1 + kLearnedNumbers), .inputs = floats(5),
               .in_place = true, .check = check_scalar_affine_grad, .run = scalar_affine_grad);

}  // namespace jaxexec::JAXEXEC_ISA
