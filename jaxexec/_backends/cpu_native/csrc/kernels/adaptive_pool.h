// Pools of channels-last images whose windows share the image as evenly as they can. Here a maximum passes over NaN.
#pragma once

#include "rows.h"

namespace jaxexec::JAXEXEC_ISA {

// One of `count` windows that share an axis of that size.
inline Range adaptive_window(Index number, Index count, Index size) {
  return {number * size / count, ceil_div((number + 1) * size, count)};
}

inline void adaptive_pool(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &in = op.in();
  const Index pixels = out.count() / out.dims[3], channels = out.dims[3];
  const bool is_mean = op.mode == 0;
  const auto window = [&](int axis, Index number) { return adaptive_window(number, out.dims[axis], in.dims[axis]); };
  const auto join = [&](Vec total, Vec x) JAXEXEC_LAMBDA { return is_mean ? total + x : x > total ? x : total; };
  const Vec start = splat(is_mean ? 0 : -FLT_MAX);
  parallel.for_items(pixels, 100 + 4.0 * in.count() / pixels / kLanes, [&](Index pixel, Worker&) {
    const Index n = pixel / (out.dims[1] * out.dims[2]), y = pixel / out.dims[2] % out.dims[1], x = pixel % out.dims[2];
    const Range rows = window(1, y), columns = window(2, x);
    const Index step = in.strides[2];
    float* const to = out.at(n, y, x);
    for (Index row = rows.begin; row < rows.end; ++row) {
      const float* const from = in.at(n, row, columns.begin);
      const float divisor = is_mean && row + 1 == rows.end ? rows.size() * columns.size() : 1;
      for_vectors(channels, [&](Index c, int lanes) JAXEXEC_LAMBDA {
        Vec total = start;  // a sum of each row's own keeps the rounding errors small
        for (Index i = 0; i < columns.size(); ++i) total = join(total, load(from + i * step + c, lanes));
        store(to + c, join(row == rows.begin ? start : load(to + c, lanes), total) / divisor, lanes);
      });
    }
    Epilogue(op, n, y, x).apply({to, 0, 1, channels});
  });
}

inline void check_adaptive_pool(const Instruction& op) {
  check_channels(op);
  for (int axis : {1, 2}) require(double(op.in().dims[axis]) * op.out().dims[axis] < 0x1p60, "it has too many windows");
}

JAXEXEC_KERNEL(adaptive_pool, .modes = "mean max", .takes_steps = true, .locality = Locality::samples,
               .check = check_adaptive_pool, .run = adaptive_pool);

}  // namespace jaxexec::JAXEXEC_ISA
