// The gradient of softmax, or of its logarithm, along the last of four axes. The inputs are the result's gradient and
// the result.
#pragma once

#include "rows.h"
#include "sums.h"

namespace jaxexec::JAXEXEC_ISA {

enum class SoftmaxMode { plain, log };

// At most a vector of rows. Each pass takes them all, so that their sums across lanes do not wait for each other.
JAXEXEC_NOINLINE inline void softmax_grad_rows(const Block out, const Source grad, const Source result, bool is_log) {
  float totals[kLanes];
  for (Index row = 0; row < out.rows; ++row) {
    const float *const g = grad.data + row * grad.pitch, *const y = result.data + row * result.pitch;
    totals[row] = long_sum(out.columns, [&](Vec sum, Index i, int lanes) JAXEXEC_LAMBDA {
      return fma(load(g + i, lanes), is_log ? splat(1) : load(y + i, lanes), sum);
    });
  }
  const Source total{totals, 1, 0};
  is_log ? transform(
               out, grad, [&](Vec g, Vec y, Vec t) JAXEXEC_LAMBDA { return g - exp(y) * t; }, result, total)
         : transform(out, grad, [&](Vec g, Vec y, Vec t) JAXEXEC_LAMBDA { return (g - t) * y; }, result, total);
}

inline void softmax_grad(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &grad = op.in(0), &result = op.in(1);
  const Index length = out.dims[3], height = std::clamp<Index>(kEpilogueFloats / length, 1, kLanes);
  const Index blocks = ceil_div(out.dims[2], height);
  const double cycles = height * (6.0 * ceil_div(length, kLanes) + 20);
  parallel.for_items(out.dims[0] * out.dims[1] * blocks, cycles, [&](Index item, Worker&) {
    const Index a = item / blocks / out.dims[1], b = item / blocks % out.dims[1], c = item % blocks * height;
    const Block block{out.at(a, b, c), out.strides[2], std::min(height, out.dims[2] - c), length};
    softmax_grad_rows(block, {grad.at(a, b, c), grad.strides[2], 1}, {result.at(a, b, c), result.strides[2], 1},
                      SoftmaxMode(op.mode) == SoftmaxMode::log);
    Epilogue(op, a, b, c).apply(block);
  });
}

inline void check_softmax_grad(const Instruction& op) {
  check_same_rows(op);
  require(op.in(1).agrees_with(op.out(), 4) && op.in(1).is_contiguous(3), "its shapes do not agree");
}

JAXEXEC_KERNEL(softmax_grad, .modes = "plain log", .inputs = {Type::float32, Type::float32}, .takes_steps = true,
               .in_place = true, .locality = Locality::rows, .check = check_softmax_grad, .run = softmax_grad);

}  // namespace jaxexec::JAXEXEC_ISA
