// Maximum and mean pools over sliding windows of channels-last images.
#pragma once

#include "rows.h"

namespace jaxexec::JAXEXEC_ISA {

enum class PoolMode { max, mean, mean_inside };  // the last does not count the padding

// Windows of equal size, `pitch` apart, each with a contiguous run of floats at every place.
struct Windows {
  const float* data;
  Index pitch;
  Index height, down, width, across;  // the places along each axis, and the steps between them
  float divisor;
};

template <bool kMaximum, int kVectors>
JAXEXEC_INLINE void pool_vectors(float* out, const float* in, const Windows& windows, int lanes) {
  Vec totals[kVectors];
  JAXEXEC_UNROLL for (Vec& total : totals) total = splat(kMaximum ? -FLT_MAX : 0);  // as Paddle starts a maximum
  for (Index y = 0; y < windows.height; ++y) {
    for (Index x = 0; x < windows.width; ++x) {
      JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vec seen = load(in + y * windows.down + x * windows.across + v * kLanes, lanes);
        totals[v] = kMaximum ? maximum(totals[v], seen) : totals[v] + seen;
      }
    }
  }
  JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v)
      store(out + v * kLanes, kMaximum || windows.divisor == 1 ? totals[v] : totals[v] / windows.divisor, lanes);
}

// Each row of `out` is the maximum or the mean of one window.
template <bool kMaximum>
JAXEXEC_NOINLINE void pool_block(Block out, const Windows& given) {
  const Windows windows = given;
  if (out.pitch == out.columns && windows.pitch == out.columns) out = {out.data, 0, 1, out.rows * out.columns};
  for (Index row = 0; row < out.rows; ++row) {
    float* const to = out.data + row * out.pitch;
    const float* const from = windows.data + row * windows.pitch;
    Index c = 0;
    // Several vectors go together, so that their latencies overlap.
    for (; c + 4 * kLanes <= out.columns; c += 4 * kLanes) pool_vectors<kMaximum, 4>(to + c, from + c, windows, kLanes);
    for (; c + 2 * kLanes <= out.columns; c += 2 * kLanes) pool_vectors<kMaximum, 2>(to + c, from + c, windows, kLanes);
    for (; c < out.columns; c += kLanes)
      pool_vectors<kMaximum, 1>(to + c, from + c, windows, lanes_in(out.columns - c));
  }
}

// Some of the results in one row.
inline void pool_part(const Instruction& op, Index n, Index y, Range part, Memory& memory) {
  const View &out = op.out(), &in = op.in();
  const auto pooled = PoolMode(op.mode) == PoolMode::max ? pool_block<true> : pool_block<false>;
  const Range rows = op.y.under({y, y + 1}).within({0, in.dims[1]});
  const Range columns = op.x.under(part).within({0, in.dims[2]});
  const Index channels = out.dims[3];
  const float* data = rows.size() && columns.size() ? in.at(n, rows.begin, columns.begin) : in.at();
  Index height = rows.size(), across = in.strides[2];
  // If the windows overlap much, their rows are joined first, so that each costs only the sum of its sides.
  if (op.y.size * op.x.size > op.y.size * op.x.stride + op.x.size + 2) {
    float* const line = memory.get(columns.size() * channels);
    pooled({line, channels, columns.size(), channels}, {data, across, 1, 0, height, in.strides[1], 1});
    data = line, height = 1, across = channels;
  }
  // The windows that lie whole inside the image go together, and the others one by one.
  const Index last_whole = std::min(floor_div(in.dims[2] + op.x.padding - op.x.size, op.x.stride), part.end - 1);
  for (Index x = part.begin, count; x < part.end; x += count) {
    const Range own = op.x.under({x, x + 1}).within(columns);
    const float divisor = PoolMode(op.mode) == PoolMode::mean ? op.y.size * op.x.size : rows.size() * own.size();
    count = own.size() == op.x.size ? last_whole + 1 - x : 1;
    pooled({out.at(n, y, x), out.strides[2], count, channels},
           {data + (own.begin - columns.begin) * across, op.x.stride * across, height, in.strides[1], own.size(),
            across, divisor});
  }
  Epilogue(op, n, y, part.begin).apply({out.at(n, y, part.begin), out.strides[2], part.size(), channels});
}

inline void pool(const Instruction& op, const Parallel& parallel) {
  const View& out = op.out();
  // A part stays in the level 1 cache, unless it would then share many columns with its neighbours.
  const Index width = out.dims[2], rows = out.dims[0] * out.dims[1];
  const Index together = std::max(2 * kEpilogueFloats / out.dims[3], 8 * op.x.size), parts = ceil_div(width, together);
  parallel.for_items(rows * parts, 2 * work_of_windows(op) / kLanes / (rows * parts), [&](Index task, Worker& worker) {
    const Index row = task / parts, x = task % parts * together;
    pool_part(op, row / out.dims[1], row % out.dims[1], {x, std::min(x + together, width)}, worker.scratch);
  });
}

inline void check_pool(const Instruction& op) {
  check_channels(op);
  require(op.y.dilation == 1 && op.x.dilation == 1, "its windows are dilated");
}

JAXEXEC_KERNEL(pool, .modes = "max mean mean_inside", .takes_steps = true, .locality = Locality::window,
               .check = check_pool, .run = pool, .work = work_of_windows);

}  // namespace jaxexec::JAXEXEC_ISA
