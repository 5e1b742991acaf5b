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
    const Bits row = places(load(points.y), 1), column = places(load(points.x), 2);
    for (int i = 0; i < points.count; ++i) copy_floats(points.outs[i], pixel(pixels, row[i], column[i]), channels_);
  }

  // The same at any coordinates, bilinearly, and times each point's factor.
  JAXEXEC_NOINLINE void read_between(const float* pixels, const Points& points) const {
    const Vec y = load(points.y), x = load(points.x), top = rounded_down(y), left = rounded_down(x);
    const Bits rows[] = {places(top, 1), places(top + 1, 1)}, columns[] = {places(left, 2), places(left + 1, 2)};
    const Vec down[] = {top + 1 - y, y - top}, across[] = {left + 1 - x, x - left};
    float weights[4][kLanes];
    const float* corners[4][kLanes];
    for (int k = 0; k < 4; ++k) {
      store(weights[k], down[k / 2] * across[k % 2]);
      for (int i = 0; i < points.count; ++i) {
        corners[k][i] = pixel(pixels, rows[k / 2][i], columns[k % 2][i]);
        __builtin_prefetch(corners[k][i]);
      }
    }
    for (int i = 0; i < points.count; ++i) {
      const float* const from[] = {corners[0][i], corners[1][i], corners[2][i], corners[3][i]};
      const float shares[] = {weights[0][i], weights[1][i], weights[2][i], weights[3][i]}, factor = points.factors[i];
      float* const out = points.outs[i];
      for_vectors(channels_, [&](Index c, int lanes) JAXEXEC_LAMBDA {
        const auto term = [&](int k) JAXEXEC_LAMBDA { return load(from[k] + c, lanes) * shares[k]; };
        store(out + c, (term(0) + term(1) + term(2) + term(3)) * factor, lanes);
      });
    }
  }

 private:
  static JAXEXEC_INLINE Vec rounded_down(Vec x) {
    const Vec nearest = round_even(x);
    return nearest > x ? nearest - 1 : nearest;
  }

  // Whole coordinates as integers, or -1 if they lie outside that axis.
  JAXEXEC_INLINE Bits places(Vec whole, int axis) const {
    const Vec from_start = whole >= 0 ? whole : splat(-1);
    return __builtin_convertvector(from_start < float(image_.dims[axis]) ? from_start : splat(-1), Bits);
  }

  JAXEXEC_INLINE const float* pixel(const float* pixels, int row, int column) const {
    return (row | column) < 0 ? zeros_ : pixels + row * image_.strides[1] + column * image_.strides[2];
  }

  const View& image_;
  const Index channels_;
  float* const zeros_;
};

inline void check_read_between(const View& image) {
  require(image.rank == 4 && image.is_contiguous(3), "its input is not a channels-last image");
  require(std::max(image.dims[1], image.dims[2]) < 1 << 24, "float32 cannot number its pixels");
}

}  // namespace jaxexec::JAXEXEC_ISA
