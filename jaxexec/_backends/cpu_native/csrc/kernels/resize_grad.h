// The gradient of `resize`, with the same modes and numbers.
#pragma once

#include "resize.h"
#include "shares.h"

namespace jaxexec::JAXEXEC_ISA {

inline Shares resize_shares(const Instruction& op, int axis) {
  const bool is_copied = op.numbers[3] != 0 && op.in().agrees_with(op.out(), 3);
  const bool keeps_axis = is_copied || (axis == 1 && op.numbers[0] < 0);
  const int count = Sampling(op.mode) == Sampling::bicubic ? 4 : 2;
  return Shares(op, axis, [&](Index source, std::vector<Share>& shares) {
    if (keeps_axis) return shares.push_back({source, source, 1});
    const Taps taps = taps_of(op, axis, op.out().dims[axis], op.in().dims[axis], source);
    if (Sampling(op.mode) == Sampling::nearest) return shares.push_back({source, taps.places[0], 1});
    for (int i = 0; i < count; ++i) shares.push_back({source, taps.places[i], taps.weights[i]});
  });
}

inline void resize_grad(const Instruction& op, const Parallel& parallel) {
  spread_shares(op, parallel, resize_shares(op, 1), resize_shares(op, 2));
}

inline void check_resize_grad(const Instruction& op) { check_channels(op), check_resize(op); }

JAXEXEC_KERNEL(resize_grad, .modes = "nearest bilinear centered bicubic", .takes_steps = true,
               .locality = Locality::samples, .check = check_resize_grad, .run = resize_grad);

}  // namespace jaxexec::JAXEXEC_ISA
