// Maximum and mean pools over sliding windows of channels-last images.
#pragma once

#include "rows.h"

namespace jaxexec::JAXEXEC_ISA {

enum class PoolMode { max, mean, mean_inside };  // the last does not count the padding

// `in` is the first pixel of a window's part that lies inside the image.
template <bool kMaximum, int kVectors>
JAXEXEC_INLINE void pool_channels(float* out, const float* in, const View& image, Index height, Index width,
                                  float count, int lanes) {
  Vec totals[kVectors];
  JAXEXEC_UNROLL for (Vec& total : totals) total = splat(kMaximum ? -FLT_MAX : 0);  // as Paddle starts a maximum
  for (Index y = 0; y < height; ++y) {
    for (Index x = 0; x < width; ++x) {
      JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vec seen = load(in + y * image.strides[1] + x * image.strides[2] + v * kLanes, lanes);
        totals[v] = kMaximum ? maximum(totals[v], seen) : totals[v] + seen;
      }
    }
  }
  JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v)
      store(out + v * kLanes, kMaximum ? totals[v] : totals[v] / count, lanes);
}

template <bool kMaximum>
void pool_row(const Instruction& op, Index n, Index y) {
  constexpr int kTogether = 4;  // vectors, so that their latencies overlap
  const View out = op.out(), in = op.in();
  const Range rows = op.y.under({y, y + 1}).within({0, in.dims[1]});
  for (Index x = 0; x < out.dims[2]; ++x) {
    const Range columns = op.x.under({x, x + 1}).within({0, in.dims[2]});
    const Index height = rows.size(), width = columns.size();
    const float count = PoolMode(op.mode) == PoolMode::mean_inside ? height * width : op.y.size * op.x.size;
    const float* from = height && width ? in.at(n, rows.begin, columns.begin) : in.at();
    float* to = out.at(n, y, x);
    Index c = 0;
    for (; c + kTogether * kLanes <= out.dims[3]; c += kTogether * kLanes) {
      pool_channels<kMaximum, kTogether>(to + c, from + c, in, height, width, count, kLanes);
    }
    for (; c < out.dims[3]; c += kLanes) {
      pool_channels<kMaximum, 1>(to + c, from + c, in, height, width, count, lanes_in(out.dims[3] - c));
    }
  }
  Epilogue(op, n, y, 0).apply({out.at(n, y, 0), out.strides[2], out.dims[2], out.dims[3]});
}

inline void pool(const Instruction& op, const Parallel& parallel) {
  const auto row = PoolMode(op.mode) == PoolMode::max ? pool_row<true> : pool_row<false>;
  parallel.for_rows(op.out(), 2 * work_of_windows(op) / kLanes, [&](Index n, Index y, Worker&) { row(op, n, y); });
}

inline void check_pool(const Instruction& op) {
  check_channels(op);
  require(op.y.dilation == 1 && op.x.dilation == 1, "its windows are dilated");
}

JAXEXEC_KERNEL(pool, .modes = "max mean mean_inside", .takes_steps = true, .locality = Locality::window,
               .check = check_pool, .run = pool, .work = work_of_windows);

}  // namespace jaxexec::JAXEXEC_ISA
