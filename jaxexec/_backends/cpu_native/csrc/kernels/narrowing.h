// Turning pixels of float32 into the words that a dot product reads. In a block of them, a row is a pixel.
#pragma once

#include "blocks.h"
#include "functions.h"
#include "words.h"

namespace jaxexec::JAXEXEC_ISA {

// Pixels of few channels may come as planes, if they take at most this many words.
constexpr Index kMaxPlanarWords = 2;

// `count` floats become words of `kPack` each. `join` makes a vector of words from that many vectors, which `read`
// gives.
template <int kPack, class Read, class Join>
JAXEXEC_INLINE void narrow_run(Word* to, Index count, const Read& read, const Join& join) {
  decltype(read(0, 0)) parts[kPack];
  Index at = 0;
  for (; at + kPack * kLanes <= count; at += kPack * kLanes, to += kLanes) {
    JAXEXEC_UNROLL for (int i = 0; i < kPack; ++i) parts[i] = read(at + i * kLanes, kLanes);
    store(to, Vec(join(parts)));
  }
  if (at == count) return;
  JAXEXEC_UNROLL for (int i = 0; i < kPack; ++i) {
    const Index first = std::min(at + i * kLanes, count);
    parts[i] = read(first, lanes_in(count - first));
  }
  store_first(to, Vec(join(parts)), int(ceil_div(count - at, kPack)));
}

// Narrows pixels whose channels are all treated alike. `convert` gives each number in the lowest bits of its lane, and
// `join` takes consecutive vectors of floats. The spare places of a pixel's last word hold zeros.
template <int kPack, class Convert, class Join>
JAXEXEC_INLINE void narrow_pixels(const Block to, const Source from, Index channels, uint32_t flip,
                                  const Convert& convert, const Join& join) {
  if (from.step != 1 && (channels > 1 || from.pitch == 1) && to.columns <= kMaxPlanarWords) {
    return for_vectors(to.rows, [&](Index pixel, int lanes) JAXEXEC_LAMBDA {
      Words words[kMaxPlanarWords] = {};
      JAXEXEC_UNROLL for (int channel = 0; channel < kMaxPlanarWords * kPack; ++channel) {
        if (channel >= channels) continue;
        alignas(Vec) float apart[kLanes];
        const float* plane = from.data + channel * from.step + pixel * from.pitch;
        if (from.pitch != 1) copy_strided(apart, plane, from.pitch, lanes), plane = apart;
        words[channel / kPack] |= convert(load(plane, lanes)) << (channel % kPack * 32 / kPack);
      }
      const Vec first = Vec(words[0] ^ flip), second = Vec(words[1] ^ flip);
      if (to.columns == 1) return store(to.data + pixel, first, lanes);
      store(to.data + 2 * pixel, shuffled<Interleaved<0>>(first, second), lanes_in(2 * lanes));
      if (2 * lanes > kLanes)
        store(to.data + 2 * pixel + kLanes, shuffled<Interleaved<1>>(first, second), 2 * lanes - kLanes);
    });
  }
  const bool is_one_run = from.pitch == channels && channels % kPack == 0;
  for (Index pixel = 0; pixel < (is_one_run ? 1 : to.rows); ++pixel) {
    const float* in = from.data + pixel * from.pitch;
    const auto read = [&](Index at, int lanes) JAXEXEC_LAMBDA { return load(in + at, lanes); };
    narrow_run<kPack>(to.data + pixel * to.pitch, is_one_run ? to.rows * channels : channels, read, join);
  }
}

template <class Dot>
void round_pixels(const Block& to, const Source& from, Index channels) {
  narrow_pixels<2>(
      to, from, channels, 0, [&](Vec x) JAXEXEC_LAMBDA { return nearest_bfloat16(x); },
      [&](const Vec* parts) JAXEXEC_LAMBDA { return Dot::rounded(parts[0], parts[1]); });
}

// A level stands for (level - zero) * step.
struct Scale {
  float step;
  int32_t zero;
};

// How levels from 0 to 255 are stored: `pack` in a word, and for a signed dot product less 128.
struct LevelFormat {
  int pack;
  bool is_signed;

  uint32_t flip() const { return is_signed ? 0x80808080 : 0; }
  int32_t stored(int32_t level) const { return level - 128 * is_signed; }
  uint32_t word_of(uint32_t level) const { return (level * (pack == 4 ? 0x01010101 : 0x00010001)) ^ flip(); }
  void quantize_each(const Block& to, Scale* scales, const Source& from, Index channels, const Source& factors) const;
};

constexpr float kRounder = Exponential::kRounder;
JAXEXEC_INLINE Words level_in(Vec rounded) { return Words(rounded) & 255; }

template <int kPack>
JAXEXEC_INLINE Words joined_levels(const Words* levels) {
  if constexpr (kPack == 2)
    return halved<16>(levels[0], levels[1]);
  else
    return halved<8>(halved<16>(levels[0], levels[1]), halved<16>(levels[2], levels[3]));
}

// Quantizes as the step `quantize` does, with one scale for all, and adds `zero`. Returns whether it met a NaN.
template <int kPack, bool kIsAway>
JAXEXEC_NOINLINE bool quantize_pixels(const Block& to, const Source& from, Index channels, const Quantizer quantizer,
                                      int32_t zero, uint32_t flip) {
  Vec seen[kPack] = {};
  const auto convert = [&](Vec x, int place = 0) JAXEXEC_LAMBDA {
    const Vec level = quantizer.before_rounding_to_even<kIsAway>(x);
    seen[place] += level;
    return level_in(level + (kRounder + float(zero)));
  };
  narrow_pixels<kPack>(to, from, channels, flip, convert, [&](const Vec* parts) JAXEXEC_LAMBDA {
    Words levels[kPack];
    JAXEXEC_UNROLL for (int i = 0; i < kPack; ++i) levels[i] = convert(parts[i], i);
    return joined_levels<kPack>(levels) ^ flip;
  });
  JAXEXEC_UNROLL for (int i = 1; i < kPack; ++i) seen[0] += seen[i];
  return std::isnan(sum_of(seen[0]));
}

// Lane i of the result joins all the lanes of vector i.
template <class Join>
JAXEXEC_INLINE Vec across_each(Vec (&vectors)[kLanes], const Join& join) {
  JAXEXEC_UNROLL for (int count = kLanes / 2; count; count /= 2) {
    JAXEXEC_UNROLL for (int i = 0; i < count; ++i) {
      const Vec a = vectors[2 * i], b = vectors[2 * i + 1];
      vectors[i] = join(shuffled<Evens>(a, b), shuffled<Odds>(a, b));
    }
  }
  return vectors[0];
}

// Multiplies each channel by its factor, and gives each pixel the scale that just spans its values and 0. The step of a
// pixel that is not finite is a NaN.
template <int kPack>
JAXEXEC_NOINLINE void quantize_each_pixel(const Block to, Scale* scales, const Source from, Index channels,
                                          const Source factors, LevelFormat format) {
  constexpr float kSteps = 254;        // one fewer than there are, since the zero is rounded too
  constexpr Index kNearFloats = 4096;  // that are read twice, and so should stay in the level 1 cache
  const int together = lanes_in(std::max<Index>(kNearFloats / channels, 1));
  for (Index first = 0; first < to.rows; first += together) {
    const int count = int(std::min<Index>(together, to.rows - first));
    Vec lows[kLanes], highs[kLanes];
    for (int i = 0; i < kLanes; ++i) {
      Vec low[2] = {}, high[2] = {}, unless_finite[2] = {};
      const auto widen = [&](int half, Index at, int lanes) JAXEXEC_LAMBDA {
        const Vec x = load(from.data + (first + i) * from.pitch + at, lanes) *
                      load(factors.data + (first + i) * factors.pitch + at, lanes);
        low[half] = at_most(low[half], x), high[half] = at_least(high[half], x);
        unless_finite[half] = fma(x, Vec{}, unless_finite[half]);
      };
      Index at = i < count ? 0 : channels;
      for (; at + 2 * kLanes <= channels; at += 2 * kLanes) widen(0, at, kLanes), widen(1, at + kLanes, kLanes);
      for (; at < channels; at += kLanes) widen(0, at, lanes_in(channels - at));
      lows[i] = at_most(low[0], low[1]);
      highs[i] = unless_finite[0] + unless_finite[1] == 0 ? at_least(high[0], high[1]) : splat(INFINITY);
    }
    const Vec low = across_each(lows, [&](Vec a, Vec b) JAXEXEC_LAMBDA { return at_most(a, b); });
    const Vec high = across_each(highs, [&](Vec a, Vec b) JAXEXEC_LAMBDA { return at_least(a, b); });
    const Vec span = high * (1 / kSteps) - low * (1 / kSteps), steps = fma(span, Vec{}, span);
    const Vec inverses = steps >= FLT_MIN ? 1 / steps : Vec{}, zeros = fma(-low, inverses, splat(kRounder));
    for (int i = 0; i < count; ++i) {
      const float *in = from.data + (first + i) * from.pitch, *own = factors.data + (first + i) * factors.pitch;
      const Vec inverse = splat(inverses[i]), zero = splat(zeros[i]);
      scales[first + i] = {steps[i], format.stored(int32_t(level_in(zeros)[i]))};
      narrow_run<kPack>(
          to.data + (first + i) * to.pitch, channels,
          [&](Index at, int lanes)
              JAXEXEC_LAMBDA { return level_in(fma(load(in + at, lanes) * load(own + at, lanes), inverse, zero)); },
          [&](const Words* levels) JAXEXEC_LAMBDA { return joined_levels<kPack>(levels) ^ format.flip(); });
    }
  }
}

inline void LevelFormat::quantize_each(const Block& to, Scale* scales, const Source& from, Index channels,
                                       const Source& factors) const {
  (pack == 4 ? quantize_each_pixel<4> : quantize_each_pixel<2>)(to, scales, from, channels, factors, *this);
}

}  // namespace jaxexec::JAXEXEC_ISA
