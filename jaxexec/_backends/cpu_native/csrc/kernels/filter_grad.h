// The gradient of a convolution's filter, from its input and the gradient of its result.
//
// The result is [1, parts, depth, outputs], where the depth is that of `conv`. Each part sums over its own share of the
// pixels, so that threads need not share a sum, and the result does not depend on their number.
#pragma once

#include "gemm.h"
#include "patches.h"

namespace jaxexec::JAXEXEC_ISA {

constexpr Index kSummedPixels = 128;  // at a time: a panel of their gradients then stays in the level 1 cache
constexpr Index kFilterSlice = 144;   // rows of the result in a task. Every height of tile divides it

inline void filter_grad_slice(const Instruction& op, Index part, Index k, Index height, Memory& memory) {
  const View &out = op.out(), &grad = op.views[2];
  const Index outputs = out.dims[3], pixels = grad.count() / outputs;
  const Index begin = pixels * part / out.dims[1], end = pixels * (part + 1) / out.dims[1];
  const Index panel = kLanes * ceil_div(ceil_div(outputs, kLanes), ceil_div(outputs, kMaxPanel));
  float* const packed = memory.get(kSummedPixels * panel + Patches::room(kSummedPixels, height));
  const float zero = 0;
  if (begin == end) copy({out.at(0, part, k), out.strides[2], height, outputs}, {&zero, 0, 0});
  for (Index first = begin; first < end; first += kSummedPixels) {
    const Index count = std::min(kSummedPixels, end - first);
    const Source seen = Patches(op, grad).gather({grad, first}, count, 0, k, height, packed + kSummedPixels * panel);
    for (Index column = 0; column < outputs; column += panel) {
      const Index columns = std::min(panel, outputs - column);
      Product product{{out.at(0, part, k) + column, out.strides[2], height, columns},
                      {seen.data, seen.step, seen.pitch},
                      grad.data + first * outputs + column,
                      outputs,
                      count,
                      first > begin};
      if (outputs != panel) {
        if (columns % kLanes) fill_floats(packed, 0, count * panel);
        copy({packed, panel, count, columns}, {product.b, outputs, 1});
        product.b = packed;
        product.b_pitch = panel;
      }
      multiply(product);
    }
  }
}

inline void filter_grad(const Instruction& op, const Crew& crew) {
  const Index depth = op.out().dims[2], slices = ceil_div(depth, kFilterSlice), count = op.out().dims[1] * slices;
  crew.for_ranges(count, work_of(op) / (2 * kLanes) / count, [&](Index begin, Index end, Worker& worker) {
    for (Index task = begin; task < end; ++task) {
      const Index k = task % slices * kFilterSlice;
      filter_grad_slice(op, task / slices, k, std::min(kFilterSlice, depth - k), worker.scratch);
    }
  });
}

}  // namespace jaxexec::JAXEXEC_ISA
