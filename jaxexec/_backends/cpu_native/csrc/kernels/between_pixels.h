// Reading a channels-last image between its pixels, at a vector of points at once. Outside the image it is 0.
#pragma once

#include "blocks.h"
#include "functions.h"
#include "sums.h"

namespace jaxexec::JAXEXEC_ISA {

// Up to a vector of points, and where the channels of each go.
struct Points {
  float y[kLanes], x[kLanes], factors[kLanes];
  float* outs[kLanes];
  int count;

  JAXEXEC_INLINE void add(float row, float column, float factor, float* out) {
    y[count] = row, x[count] = column, factors[count] = factor, outs[count++] = out;
  }
};

JAXEXEC_INLINE void add_scaled(float* to, const float* from, float factor, Index count) {
  for_vectors(count, [&](Index i, int lanes) JAXEXEC_LAMBDA {
    store(to + i, fma(load(from + i, lanes), splat(factor), load(to + i, lanes)), lanes);
  });
}

// Zeroes an image's gradient, and calls `body(sample, channels, worker)` to add to it. No two tasks share an element,
// so each sum has one order. A task's channels lie in one of `groups`.
template <class Body>
void for_image_parts(const View& out, Index groups, const Parallel& parallel, const Body& body) {
  const Index width = out.dims[3] / groups, vectors = ceil_div(width, kLanes), count = out.dims[0] * groups;
  const Index pieces = parallel.pieces_for(count, vectors / 2);
  parallel.for_each(count * pieces, [&](Index task, Worker& worker) {
    const Index n = task / pieces / groups, first = task / pieces % groups * width, piece = task % pieces;
    const auto cut = [&](Index number) { return first + std::min(vectors * number / pieces * kLanes, width); };
    const Range channels{cut(piece), cut(piece + 1)};
    for (Index y = 0; y < out.dims[1]; ++y) {
      for (Index x = 0; x < out.dims[2]; ++x) fill_floats(out.at(n, y, x) + channels.begin, 0, channels.size());
    }
    body(n, channels, worker);
  });
}

class PointReader {
 public:
  // It reads that many channels of each pixel.
  PointReader(const View& image, Index channels, Memory& memory)
      : image_(image), channels_(channels), zeros_(memory.get(channels)) {
    fill_floats(zeros_, 0, channels);
  }

  // At whole coordinates. `pixels` is the first channel of the image's first pixel.
  void read_at(const float* pixels, const Points& points) const {
    const Bits at = joined(offsets(load(points.y), 1), offsets(load(points.x), 2));
    for (int i = 0; i < points.count; ++i) copy_floats(points.outs[i], pixel(pixels, at[i]), channels_);
  }

  // The same at any coordinates, bilinearly, and times each point's factor.
  JAXEXEC_NOINLINE void read_between(const float* pixels, const Points& points) const {
    const auto [corners, down, across] = around(points);
    Vec weights[4];
    JAXEXEC_UNROLL for (int k = 0; k < 4; ++k) weights[k] = down[k / 2] * across[k % 2];
    const Index channels = channels_;
    for (int i = 0, count = points.count; i < count; ++i) {
      const float* from[4];
      JAXEXEC_UNROLL for (int k = 0; k < 4; ++k) from[k] = pixel(pixels, corners[k][i]);
      const float shares[] = {weights[0][i], weights[1][i], weights[2][i], weights[3][i]}, factor = points.factors[i];
      float* const out = points.outs[i];
      for (Index c = 0; c < channels; c += kLanes) {
        const int lanes = lanes_in(channels - c);
        const auto term = [&](int k) JAXEXEC_LAMBDA { return load(from[k] + c, lanes) * shares[k]; };
        store(out + c, (term(0) + term(1) + term(2) + term(3)) * factor, lanes);
      }
    }
  }

  // The transpose of `read_between`: it adds what lies at each point's `outs` to the pixels around the point.
  JAXEXEC_NOINLINE void add_between(float* pixels, const Points& points) const {
    const auto [corners, down, across] = around(points);
    const Index channels = channels_;
    for (int i = 0; i < points.count; ++i) {
      for (int k = 0; k < 4; ++k) {
        if (corners[k][i] >= 0)
          add_scaled(pixels + corners[k][i], points.outs[i], down[k / 2][i] * across[k % 2][i] * points.factors[i],
                     channels);
      }
    }
  }

  // The transpose of `read_at`.
  void add_at(float* pixels, const Points& points) const {
    const Bits at = joined(offsets(load(points.y), 1), offsets(load(points.x), 2));
    for (int i = 0; i < points.count; ++i) {
      if (at[i] >= 0) add_scaled(pixels + at[i], points.outs[i], 1, channels_);
    }
  }

  struct Slopes {
    Vec y, x, factor;
  };

  // The gradients of the points, if `outs` hold that of `read_between`. Those of `y` and `x` are for a factor of 1.
  JAXEXEC_NOINLINE Slopes slopes_between(const float* pixels, const Points& points) const {
    const auto [corners, down, across] = around(points);
    Vec dots[4];
    for (int k = 0; k < 4; ++k) {
      Vec sums[kLanes] = {};
      for (int i = 0; i < points.count; ++i) {
        const float *const seen = pixel(pixels, corners[k][i]), *const grad = points.outs[i];
        Vec sum{};
        for_vectors(channels_, [&](Index c, int lanes)
                                   JAXEXEC_LAMBDA { sum = fma(load(seen + c, lanes), load(grad + c, lanes), sum); });
        sums[i] = sum;
      }
      dots[k] = sums_of(sums);
    }
    const Vec upper = dots[0] * across[0] + dots[1] * across[1], lower = dots[2] * across[0] + dots[3] * across[1];
    return {lower - upper, (dots[1] - dots[0]) * down[0] + (dots[3] - dots[2]) * down[1],
            upper * down[0] + lower * down[1]};
  }

 private:
  // The offsets of the four pixels around each point, and their shares along each axis.
  struct Around {
    Bits corners[4];
    Vec down[2], across[2];
  };

  JAXEXEC_INLINE Around around(const Points& points) const {
    const Vec y = load(points.y), x = load(points.x), top = rounded_down(y), left = rounded_down(x);
    const Bits upper = offsets(top, 1), lower = offsets(top + 1, 1), first = offsets(left, 2),
               second = offsets(left + 1, 2);
    return {{joined(upper, first), joined(upper, second), joined(lower, first), joined(lower, second)},
            {top + 1 - y, y - top},
            {left + 1 - x, x - left}};
  }

  static JAXEXEC_INLINE Vec rounded_down(Vec x) {
    const Vec nearest = round_even(x);
    return nearest > x ? nearest - 1 : nearest;
  }

  // How many floats into the image some whole coordinates lie along that axis. Outside, it is negative.
  JAXEXEC_INLINE Bits offsets(Vec whole, int axis) const {
    const Vec from_start = whole >= 0 ? whole : splat(-1);
    const Bits places = __builtin_convertvector(from_start < float(image_.dims[axis]) ? from_start : splat(-1), Bits);
    return places * int32_t(image_.strides[axis]) | places >> 31;
  }
  static JAXEXEC_INLINE Bits joined(Bits rows, Bits columns) { return (rows + columns) | (rows | columns) >> 31; }

  JAXEXEC_INLINE const float* pixel(const float* pixels, int32_t offset) const {
    return offset < 0 ? zeros_ : pixels + offset;
  }

  const View& image_;
  const Index channels_;
  float* const zeros_;
};

inline void check_read_between(const View& image) {
  require(image.rank == 4 && image.is_contiguous(3), "its input is not a channels-last image");
  require(std::max(image.dims[1], image.dims[2]) < 1 << 24 && image.extent(1) < INT32_MAX, "its image is too large");
}

}  // namespace jaxexec::JAXEXEC_ISA
