// The gradient of a convolution's filter, from its input and the gradient of its result. It is a sum in parts over the
// pixels, whose rows are the depth of `conv`.
#pragma once

#include "patches.h"
#include "sums.h"

namespace jaxexec::JAXEXEC_ISA {

constexpr Index kSummedPixels = 128;  // at a time: a panel of their gradients then stays in the level 1 cache
constexpr Index kFilterSlice = 144;   // rows of the result in a task. Every height of tile divides it

inline void filter_grad_slice(const Instruction& op, Index part, Index k, Index height, Memory& memory) {
  const View &out = op.out(), &grad = op.in(1);
  const Index outputs = out.dims[3], pixels = grad.count() / outputs;
  const Index begin = pixels * part / out.dims[1], end = pixels * (part + 1) / out.dims[1];
  const Index panel = panel_for(outputs);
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
                      grad.at() + first * outputs + column,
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

inline void filter_grad(const Instruction& op, const Parallel& parallel) {
  const Index depth = op.out().dims[2], slices = ceil_div(depth, kFilterSlice), count = op.out().dims[1] * slices;
  parallel.for_items(count, op.kernel->work(op) / (2 * kLanes) / count, [&](Index task, Worker& worker) {
    const Index k = task % slices * kFilterSlice;
    filter_grad_slice(op, task / slices, k, std::min(kFilterSlice, depth - k), worker.scratch);
  });
}

inline void check_filter_grad(const Instruction& op) {
  check_sum_in_parts(op);
  const View &out = op.out(), &in = op.in(), &grad = op.in(1);
  for (int axis = 0; axis < 4; ++axis)
    require(grad.dims[axis] == 1 || grad.strides[axis] == grad.count(axis + 1), "its gradient is not dense");
  require(op.groups == 1 && grad.dims[0] == in.dims[0] && grad.dims[3] == out.dims[3] &&
              out.dims[2] == double(op.y.size) * op.x.size * in.dims[3],
          "its shapes do not agree");
}

JAXEXEC_KERNEL(
    filter_grad, .inputs = {Type::float32, Type::float32}, .check = check_filter_grad, .run = filter_grad,
    .work = [](const Instruction& op) { return double(op.in(1).count()) * op.out().dims[2]; }, .cost = 1);

}  // namespace jaxexec::JAXEXEC_ISA
