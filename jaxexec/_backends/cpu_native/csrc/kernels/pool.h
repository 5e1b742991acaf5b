// Maximum and mean pools over sliding windows of channels-last images.
#pragma once

#include "epilogue.h"

namespace jaxexec::JAXEXEC_ISA {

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
  const Index top = std::max<Index>(op.y.start(y), 0), height = std::min(op.y.start(y) + op.y.size, in.dims[1]) - top;
  for (Index x = 0; x < out.dims[2]; ++x) {
    const Index left = std::max<Index>(op.x.start(x), 0),
                width = std::min(op.x.start(x) + op.x.size, in.dims[2]) - left;
    const bool is_empty = height <= 0 || width <= 0;
    const float count = op.mode != Mode::mean_inside ? op.y.size * op.x.size : is_empty ? 0 : height * width;
    const float* from = is_empty ? in.data : in.at(n, top, left);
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

inline void pool(const Instruction& op, const Crew& crew) {
  const Index height = op.out().dims[1], rows = op.out().dims[0] * height;
  crew.for_ranges(rows, 2 * work_of(op) / kLanes / rows, [&](Index begin, Index end, Worker&) {
    for (Index row = begin; row < end; ++row) {
      (op.mode == Mode::max ? pool_row<true> : pool_row<false>)(op, row / height, row % height);
    }
  });
}

}  // namespace jaxexec::JAXEXEC_ISA
