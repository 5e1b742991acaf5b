// Copying what the windows of a convolution see into a matrix, so that a product can read it.
#pragma once

#include "gemm.h"

namespace jaxexec::JAXEXEC_ISA {

struct Pixel {
  Index n, y, x;

  Pixel(const View& view, Index number)
      : n(number / (view.dims[1] * view.dims[2])), y(number / view.dims[2] % view.dims[1]), x(number % view.dims[2]) {}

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
    const bool by_pixels = in_.is_contiguous(3) && inputs_ * op_.x.size >= kLanes / 2;
    return by_pixels ? gather_pixels(pixel, rows, group, k, depth, room)
                     : gather_planes(pixel, rows, group, k, depth, room);
  }

 private:
  // The rows are contiguous.
  Source gather_pixels(Pixel pixel, Index rows, Index group, Index k, Index depth, float* patches) const {
    const Index pitch = spread(depth);
    const Window &wy = op_.y, &wx = op_.x;
    for (Index row = 0, count; row < rows; row += count, pixel.advance(out_, count)) {
      count = std::min(rows - row, out_.dims[2] - pixel.x);
      for (Index tap = k / inputs_; tap * inputs_ < k + depth; ++tap) {
        const Index low = std::max(k, tap * inputs_), width = std::min(k + depth, (tap + 1) * inputs_) - low;
        const Index y = wy.start(pixel.y) + tap / wx.size * wy.dilation, column = tap % wx.size;
        auto [begin, end] = wx.windows_inside(column, in_.dims[2]).within({pixel.x, pixel.x + count});
        if (y < 0 || y >= in_.dims[1]) end = begin;
        const auto patch = [&](Index x) { return patches + (row + x - pixel.x) * pitch + low - k; };
        for (Index x = pixel.x; x < begin; ++x) fill_floats(patch(x), 0, width);
        for (Index x = end; x < pixel.x + count; ++x) fill_floats(patch(x), 0, width);
        if (begin == end) continue;
        const float* seen = in_.at(pixel.n, y, wx.start(begin) + column * wx.dilation) + (group - tap) * inputs_ + low;
        copy({patch(begin), pitch, end - begin, width}, {seen, wx.stride * in_.strides[2], 1});
      }
    }
    return {patches, pitch, 1};
  }

  // The columns are contiguous, for an input with few channels or one that is not channels-last.
  Source gather_planes(Pixel pixel, Index rows, Index group, Index k, Index depth, float* patches) const {
    const Index pitch = spread(rows);
    const Window &wy = op_.y, &wx = op_.x;
    for (Index row = 0, count; row < rows; row += count, pixel.advance(out_, count)) {
      count = std::min(rows - row, out_.dims[2] - pixel.x);
      for (Index tap = k / inputs_; tap * inputs_ < k + depth; ++tap) {
        const Index y = wy.start(pixel.y) + tap / wx.size * wy.dilation, column = tap % wx.size;
        auto [begin, end] = wx.windows_inside(column, in_.dims[2]).within({pixel.x, pixel.x + count});
        if (y < 0 || y >= in_.dims[1]) end = begin;
        for (Index at = std::max(k, tap * inputs_); at < std::min(k + depth, (tap + 1) * inputs_); ++at) {
          float* const line = patches + (at - k) * pitch + row;
          fill_floats(line, 0, begin - pixel.x);
          fill_floats(line + end - pixel.x, 0, pixel.x + count - end);
          if (begin == end) continue;
          const float* seen = in_.at(pixel.n, y, wx.start(begin) + column * wx.dilation);
          copy_strided(line + begin - pixel.x, seen + ((group - tap) * inputs_ + at) * in_.strides[3],
                       wx.stride * in_.strides[2], end - begin);
        }
      }
    }
    return {patches, 1, pitch};
  }

  const Instruction& op_;
  const View &out_, &in_;
  const Index inputs_;  // of one group
};

}  // namespace jaxexec::JAXEXEC_ISA
