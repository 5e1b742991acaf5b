// Max pools of channels-last images that also give the place of each maximum in its flattened image, and their
// gradient. A window with nothing above the lowest float, NaN included, has the place -1.
#pragma once

#include "adaptive_pool.h"

namespace jaxexec::JAXEXEC_ISA {

inline void pool_indices(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &in = op.in();
  const Index pixels = out.count() / out.dims[3];
  const auto window = [&](const Window& sliding, int axis, Index number) {
    const Index size = in.dims[axis], count = out.dims[axis];
    return op.mode ? adaptive_window(number, count, size) : sliding.under({number, number + 1}).within({0, size});
  };
  const double taps = op.mode ? double(in.count()) / out.count() + 1 : op.y.size * op.x.size;
  parallel.for_items(pixels, 100 + 4 * taps * ceil_div(out.dims[3], kLanes), [&](Index pixel, Worker&) {
    const Index n = pixel / (out.dims[1] * out.dims[2]), y = pixel / out.dims[2] % out.dims[1], x = pixel % out.dims[2];
    const Range rows = window(op.y, 1, y), columns = window(op.x, 2, x);
    for_vectors(out.dims[3], [&](Index c, int lanes) JAXEXEC_LAMBDA {
      Vec largest = splat(-FLT_MAX);
      Bits place = Bits{} - 1;
      for (Index i = rows.begin; i < rows.end; ++i) {
        for (Index j = columns.begin; j < columns.end; ++j) {
          const Vec seen = load(in.at(n, i, j) + c, lanes);
          place = seen > largest ? Bits{} + int32_t(i * in.dims[2] + j) : place;
          largest = seen > largest ? seen : largest;
        }
      }
      store(out.at(n, y, x) + c, largest, lanes);
      store(op.out(1).at(n, y, x) + c, Vec(place), lanes);
    });
  });
}

inline void check_pool_indices(const Instruction& op) {
  check_adaptive_pool(op);
  require(op.out(1).agrees_with(op.out(), 4) && op.out(1).is_contiguous(3), "its results differ in shape");
  require(op.y.dilation == 1 && op.x.dilation == 1, "its windows are dilated");
  require(op.in().dims[1] * op.in().dims[2] <= INT32_MAX, "its image is too large");
}

JAXEXEC_KERNEL(pool_indices, .modes = "sliding adaptive", .results = {Type::float32, Type::int32},
               .locality = Locality::samples, .check = check_pool_indices, .run = pool_indices);

// The inputs are the gradient of the pool's result, and its places. One outside the image passes nothing back.
inline void pool_indices_grad(const Instruction& op, const Parallel& parallel) {
  constexpr Index kChannels = 4 * kLineFloats;  // of a task
  const View &out = op.out(), &grad = op.in(), &places = op.in(1);
  const Index width = out.dims[2], blocks = ceil_div(out.dims[3], kChannels), count = out.dims[0] * blocks;
  parallel.for_items(count, (out.count() / 4.0 + 8.0 * grad.count()) / count, [&](Index task, Worker& worker) {
    const Index n = task / blocks, first = task % blocks * kChannels, end = std::min(first + kChannels, out.dims[3]);
    const float zero = 0;
    for (Index y = 0; y < out.dims[1]; ++y)
      copy({out.at(n, y) + first, out.strides[2], width, end - first}, {&zero, 0, 0});
    for (Index y = 0; y < grad.dims[1]; ++y) {
      worker.stop_if_asked();
      for (Index x = 0; x < grad.dims[2]; ++x) {
        for (Index c = first; c < end; ++c) {
          const Index place = places.at<int32_t>(n, y, x)[c];
          if (0 <= place && place < out.dims[1] * width)
            out.at(n, place / width, place % width)[c] += grad.at(n, y, x)[c];
        }
      }
    }
  });
}

inline void check_pool_indices_grad(const Instruction& op) {
  check_channels(op);
  require(op.in(1).agrees_with(op.in(), 4) && op.in(1).is_contiguous(3), "its places are unlike its gradient");
}

JAXEXEC_KERNEL(pool_indices_grad, .inputs = {Type::float32, Type::int32}, .locality = Locality::samples,
               .check = check_pool_indices_grad, .run = pool_indices_grad);

}  // namespace jaxexec::JAXEXEC_ISA
