// The gradient of a border around the rows and the columns of a channels-last image. numbers[0] and numbers[1] are its
// widths before those.
#pragma once

#include "pad.h"
#include "shares.h"

namespace jaxexec::JAXEXEC_ISA {

inline Shares pad_shares(const Instruction& op, int axis) {
  return Shares(op, axis, [&](Index source, std::vector<Share>& shares) {
    const Index place = place_behind(Border(op.mode), op.out().dims[axis], source - Index(op.numbers[axis - 1]));
    if (place >= 0) shares.push_back({source, place, 1});
  });
}

inline void pad_grad(const Instruction& op, const Parallel& parallel) {
  spread_shares(op, parallel, pad_shares(op, 1), pad_shares(op, 2));
}

inline void check_pad_grad(const Instruction& op) { check_channels(op), check_border(op); }

JAXEXEC_KERNEL(pad_grad, .modes = "constant reflect replicate circular", .takes_steps = true,
               .locality = Locality::samples, .check = check_pad_grad, .run = pad_grad);

}  // namespace jaxexec::JAXEXEC_ISA
