// Reading a channels-last image between its pixels, at a vector of points at once. Outside the image it is 0.
#pragma once

#include "blocks.h"
#include "functions.h"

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
    const Vec y = load(points.y), x = load(points.x), top = rounded_down(y), left = rounded_down(x);
    const Bits rows[] = {offsets(top, 1), offsets(top + 1, 1)}, columns[] = {offsets(left, 2), offsets(left + 1, 2)};
    const Vec down[] = {top + 1 - y, y - top}, across[] = {left + 1 - x, x - left};
    Vec weights[4];
    Bits corners[4];
    JAXEXEC_UNROLL for (int k = 0; k < 4; ++k) {
      weights[k] = down[k / 2] * across[k % 2];
      corners[k] = joined(rows[k / 2], columns[k % 2]);
    }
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

 private:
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
