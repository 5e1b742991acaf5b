// Copying what the windows of a convolution see into a matrix, so that a product can read it.
#pragma once

#include "gemm.h"

namespace jaxexec::JAXEXEC_ISA {

// A place in the result.
struct Corner {
  Index n, y, x;
};

struct Pixel : Corner {
  Pixel(const View& view, Index number)
      : Corner{number / (view.dims[1] * view.dims[2]), number / view.dims[2] % view.dims[1], number % view.dims[2]} {}

  // Moves on by at most the rest of the row.
  void advance(const View& view, Index count) {
    if ((x += count) < view.dims[2]) return;
    x = 0;
    if (++y == view.dims[1]) y = 0, ++n;
  }
};

class Patches {
 public:
  // `out` has a pixel for each window.
  Patches(const Instruction& op, const View& out)
      : op_(op), out_(out), in_(op.in()), inputs_(in_.dims[3] / op.groups) {}

  static Index room(Index rows, Index depth) { return std::max(rows * spread(depth), depth * spread(rows)); }

  // Each pixel becomes a row, of `depth` positions in its window from `k` on.
  Source gather(Pixel pixel, Index rows, Index group, Index k, Index depth, float* room) const {
    // Rows are contiguous, unless the input has few channels or is not channels-last. Then columns are.
    return gather(pixel, rows, group, k, depth, room, in_.is_contiguous(3) && inputs_ * op_.x.size >= kLanes / 2);
  }

  // The same in contiguous rows, for one group of contiguous channels.
  Source gather_rows(Pixel pixel, Index rows, Index k, Index depth, float* room) const {
    return gather(pixel, rows, 0, k, depth, room, true);
  }

 private:
  Source gather(Pixel pixel, Index rows, Index group, Index k, Index depth, float* room, bool by_pixels) const {
    const Index pitch = spread(by_pixels ? depth : rows);
    const Window &wy = op_.y, &wx = op_.x;
    for (Index row = 0, count; row < rows; row += count, pixel.advance(out_, count)) {
      count = std::min(rows - row, out_.dims[2] - pixel.x);
      for (Index tap = k / inputs_; tap * inputs_ < k + depth; ++tap) {
        const Index low = std::max(k, tap * inputs_), width = std::min(k + depth, (tap + 1) * inputs_) - low;
        const Index y = wy.start(pixel.y) + tap / wx.size * wy.dilation, column = tap % wx.size;
        auto [begin, end] = wx.windows_inside(column, in_.dims[2]).within({pixel.x, pixel.x + count});
        if (y < 0 || y >= in_.dims[1]) end = begin;
        const float* seen = begin == end ? in_.at() : in_.at(pixel.n, y, wx.start(begin) + column * wx.dilation);
        const Source from{seen + ((group - tap) * inputs_ + low) * in_.strides[3], wx.stride * in_.strides[2],
                          in_.strides[3]};
        const Range inside{begin - pixel.x, end - pixel.x};
        by_pixels ? copy_pixels({room + row * pitch + low - k, pitch, count, width}, inside, from)
                  : copy_planes({room + (low - k) * pitch + row, pitch, width, count}, inside, from);
      }
    }
    return by_pixels ? Source{room, pitch, 1} : Source{room, 1, pitch};
  }

  // Only the pixels `inside` are copied, and the others are zeros.
  static JAXEXEC_INLINE void copy_pixels(Block to, Range inside, Source from) {
    for (Index x = 0; x < inside.begin; ++x) fill_floats(to.data + x * to.pitch, 0, to.columns);
    for (Index x = inside.end; x < to.rows; ++x) fill_floats(to.data + x * to.pitch, 0, to.columns);
    if (inside.size())
      copy({to.data + inside.begin * to.pitch, to.pitch, inside.size(), to.columns}, {from.data, from.pitch, 1});
  }

  static JAXEXEC_INLINE void copy_planes(Block to, Range inside, Source from) {
    for (float* line = to.data; line < to.data + to.rows * to.pitch; line += to.pitch, from.data += from.step) {
      fill_floats(line, 0, inside.begin);
      fill_floats(line + inside.end, 0, to.columns - inside.end);
      copy_strided(line + inside.begin, from.data, from.pitch, inside.size());
    }
  }

  const Instruction& op_;
  const View &out_, &in_;
  const Index inputs_;  // of one group
};

}  // namespace jaxexec::JAXEXEC_ISA
