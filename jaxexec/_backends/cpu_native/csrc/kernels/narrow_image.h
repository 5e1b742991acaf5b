// The input of a narrow convolution, as words. Each pixel is converted once, and products read its windows in place.
#pragma once

#include "dots.h"
#include "patches.h"

namespace jaxexec::JAXEXEC_ISA {

// A quantized model gives its levels, or one scale for them. Otherwise each pixel gets the scale that suits it.
enum class Int8Mode { levels, dynamic };

inline bool quantizes_each_pixel(const Instruction& op) {
  return op.dot->type == Type::int8 && Int8Mode(op.mode) == Int8Mode::dynamic;
}

// One group's channels. The *places* are numbered through the samples. For a window of one pixel they are the pixels
// that the results read. For any other they are those of the padded image, as far as a window covers it.
class NarrowImage {
 public:
  explicit NarrowImage(const Instruction& op, const float* factors)
      : op_(op),
        in_(op.in()),
        out_(op.out()),
        format_(dot_of(op).format()),
        factors_(factors),
        channels_(in_.dims[3] / op.groups),
        words(ceil_div(channels_, op.dot->pack)),
        is_pointwise(is_point(op.y, 1) && is_point(op.x, 2)),
        is_dynamic(quantizes_each_pixel(op)),
        height(is_pointwise ? out_.dims[1] : op.y.under({0, out_.dims[1]}).size()),
        width(is_pointwise ? out_.dims[2] : op.x.under({0, out_.dims[2]}).size()) {}

  // The place where a result's window starts.
  Index place_of(Pixel pixel) const {
    const Index down = is_pointwise ? 1 : op_.y.stride, across = is_pointwise ? 1 : op_.x.stride;
    return (pixel.n * height + pixel.y * down) * width + pixel.x * across;
  }

  // Those of `count` results from `pixel` on, less `origin`.
  void list_places(Index* to, Pixel pixel, Index count, Index origin) const {
    const Index step = is_pointwise ? 1 : op_.x.stride;
    for (Index length; count; count -= length, pixel.advance(out_, length)) {
      length = is_pointwise ? count : std::min(count, out_.dims[2] - pixel.x);
      for (Index i = 0, place = place_of(pixel) - origin; i < length; ++i, place += step) *to++ = place;
    }
  }

  // The places that some consecutive results read.
  Range places_under(Range results) const {
    if (is_pointwise) return results;
    const Index last = place_of(Pixel(out_, results.end - 1)) + (op_.y.reach() - 1) * width + op_.x.reach();
    return {place_of(Pixel(out_, results.begin)), last};
  }

  // The stored level that stands for 0, if all pixels have the same.
  int32_t zero() const { return format_.stored(unsigned_zero()); }

  // Returns whether there was a NaN that the words cannot show.
  bool convert(Range places, Index group, Word* to, Scale* scales) const {
    bool lost_nan = false;
    const Index run = is_pointwise && is_evenly_spaced() ? height * width : width;
    for (Index place = places.begin, count; place < places.end; place += count, to += count * words, scales += count) {
      const Index n = place / (height * width), row = place / width % height, column = place % width;
      count = std::min(places.end - place, run - place % run);
      const Index y = is_pointwise ? op_.y.start(row) : row - op_.y.padding;
      const Index x = is_pointwise ? op_.x.start(column) : column - op_.x.padding;
      Range inside = is_pointwise ? Range{0, count} : Range{-x, in_.dims[2] - x}.within({0, count});
      if (y < 0 || y >= in_.dims[1]) inside.end = inside.begin;
      pad(to, scales, {0, inside.begin});
      pad(to, scales, {inside.end, count});
      if (!inside.size()) continue;
      const Index pitch = !is_pointwise ? in_.strides[2]
                          : width > 1   ? op_.x.stride * in_.strides[2]
                                        : op_.y.stride * in_.strides[1];
      const Source from{in_.at(n, y, x + inside.begin) + group * channels_ * in_.strides[3], pitch, in_.strides[3]};
      lost_nan |= narrow({to + inside.begin * words, words, inside.size(), words}, scales + inside.begin, from, group);
    }
    return lost_nan;
  }

  bool window_has_nan(Pixel pixel, Index group) const {
    const Range rows = op_.y.taps_inside(pixel.y, in_.dims[1]), columns = op_.x.taps_inside(pixel.x, in_.dims[2]);
    for (Index i = rows.begin; i < rows.end; ++i) {
      for (Index j = columns.begin; j < columns.end; ++j) {
        const float* seen =
            in_.at(pixel.n, op_.y.start(pixel.y) + i * op_.y.dilation, op_.x.start(pixel.x) + j * op_.x.dilation);
        for (Index channel = group * channels_; channel < (group + 1) * channels_; ++channel) {
          if (std::isnan(seen[channel * in_.strides[3]] * *op_.in(2).at())) return true;
        }
      }
    }
    return false;
  }

 private:
  bool is_point(const Window& window, int axis) const {
    return window.size == 1 && window.padding == 0 && window.start(out_.dims[axis] - 1) < in_.dims[axis];
  }
  bool is_evenly_spaced() const {
    return width == 1 || op_.y.stride * in_.strides[1] == width * op_.x.stride * in_.strides[2];
  }
  int32_t unsigned_zero() const { return op_.numbers[0] < 0 ? 128 : 0; }

  void pad(Word* to, Scale* scales, Range pixels) const {
    if (!pixels.size()) return;
    const Words zeros = (op_.dot->type == Type::int8 ? format_.word_of(unsigned_zero()) : 0) + Words{};
    for_vectors(pixels.size() * words,
                [&](Index i, int lanes) JAXEXEC_LAMBDA { store(to + pixels.begin * words + i, Vec(zeros), lanes); });
    if (is_dynamic) std::fill(scales + pixels.begin, scales + pixels.end, Scale{0, 0});
  }

  bool narrow(const Block& to, Scale* scales, const Source& from, Index group) const {
    const bool has_four = format_.pack == 4;
    if (op_.dot->type == Type::bfloat16) return dot_of(op_).round(to, from, channels_), false;
    if (is_dynamic)
      return format_.quantize_each(to, scales, from, channels_, {factors_ + group * channels_, 0, 1}), false;
    const Quantizer quantizer(splat(*op_.in(2).at()), splat(*op_.in(3).at()), op_.numbers);
    const auto quantize = quantizer.is_away ? has_four ? quantize_pixels<4, true> : quantize_pixels<2, true>
                          : has_four        ? quantize_pixels<4, false>
                                            : quantize_pixels<2, false>;
    return quantize(to, from, channels_, quantizer, unsigned_zero(), format_.flip());
  }

  const Instruction& op_;
  const View &in_, &out_;
  const LevelFormat format_;
  const float* const factors_;  // of the channels, if it is dynamic
  const Index channels_;

 public:
  const Index words;  // of a pixel
  const bool is_pointwise, is_dynamic;
  const Index height, width;  // in places
};

}  // namespace jaxexec::JAXEXEC_ISA
