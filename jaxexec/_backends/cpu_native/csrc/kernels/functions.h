// Elementary functions of vectors, each within a few units in the last place. The polynomials are minimax fits.
#pragma once

#include "simd.h"

namespace jaxexec::JAXEXEC_ISA {

template <size_t kCount>
JAXEXEC_INLINE Vec polynomial(Vec x, const float (&highest_first)[kCount]) {
  Vec total = splat(highest_first[0]);
  JAXEXEC_UNROLL for (size_t i = 1; i < kCount; ++i) total = fma(total, x, splat(highest_first[i]));
  return total;
}

JAXEXEC_INLINE Vec clamp(Vec x, float low, float high) { return at_most(at_least(x, splat(low)), splat(high)); }
JAXEXEC_INLINE Vec abs(Vec x) { return Vec(Bits(x) & INT32_MAX); }
JAXEXEC_INLINE Vec with_sign_of(Vec sign, Vec magnitude) { return Vec(Bits(magnitude) | (Bits(sign) & INT32_MIN)); }

JAXEXEC_INLINE Vec round_away(Vec x) {
  const Vec size = abs(x), even = round_even(size);
  return with_sign_of(x, size - even == 0.5f ? even + 1.0f : even);
}

JAXEXEC_INLINE Vec floor(Vec x) {
  const Vec nearest = round_even(x);
  return nearest > x ? nearest - 1.0f : nearest;
}

// Steps hold truth as 1 or 0.
JAXEXEC_INLINE Vec one_if(Bits condition) { return Vec(condition & Bits(splat(1))); }

// A scalar function, such as the C library's, for arguments of any size.
template <class Function, class... Vectors>
JAXEXEC_NOINLINE Vec by_lanes(Function* function, Vectors... arguments) {
  Vec out{};
  for (int lane = 0; lane < kLanes; ++lane) out[lane] = function(arguments[lane]...);
  return out;
}

// e^x as (1 + fraction) * 2^exponent.
struct Exponential {
  static constexpr float kRounder = 0x1.8p23f;  // a sum with it has the nearest integer in its lowest bits

  Vec fraction, rounded;

  JAXEXEC_INLINE explicit Exponential(Vec x) {
    static constexpr float kSeries[] = {0.00139464485f, 0.00836658198f, 0.0416662805f, 0.166665435f, 0.5f};
    rounded = fma(x, splat(1.44269504f), splat(kRounder));
    const Vec exponent = rounded - kRounder;
    // The logarithm of 2 is split in two, so that the first product is exact.
    const Vec rest = fma(exponent, splat(2.12194440e-4f), fma(exponent, splat(-0.693359375f), x));
    fraction = fma(rest * rest, polynomial(rest, kSeries), rest);
  }

  // x * 2^exponent. The power is applied in two halves, since it may not fit in a float.
  JAXEXEC_INLINE Vec scale(Vec x) const {
#if defined(JAXEXEC_AVX512)
    return _mm512_maskz_scalef_ps(0xffff, x, rounded - kRounder);
#else
    const Bits biased = (Bits(rounded) + 254) & 511, half = biased >> 1;
    return x * Vec(half << 23) * Vec((biased - half) << 23);
#endif
  }
};

JAXEXEC_INLINE Vec exp(Vec x) {
  const Exponential e(clamp(x, -104, 89));
  return e.scale(e.fraction + 1.0f);
}

JAXEXEC_INLINE Vec sigmoid(Vec x) { return 1.0f / (1.0f + exp(-x)); }
JAXEXEC_INLINE Vec swish(Vec x, float beta) { return x / (1.0f + exp(x * -beta)); }

JAXEXEC_INLINE Vec swish_slope(Vec x, float beta) {
  const Vec scaled = x * beta, gate = sigmoid(scaled);
  return fma(scaled, gate * (1.0f - gate), gate);
}

// e^x - 1, which does not cancel near 0. The power must fit in a float.
JAXEXEC_INLINE Vec expm1(Vec x) {
  const Exponential e(x);
  const Vec power = e.scale(splat(1));
  return fma(power, e.fraction, power - 1.0f);
}

JAXEXEC_INLINE Vec tanh(Vec x) {
  const Vec less_one = expm1(clamp(x + x, -20, 20));
  return less_one / (less_one + 2.0f);
}

// log((1 + s) / (1 - s)) for s up to 1/3, by its series.
JAXEXEC_INLINE Vec log_of_ratio(Vec s) {
  static constexpr float kSeries[] = {2.0f / 13, 2.0f / 11, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3};
  return fma(s * s * s, polynomial(s * s, kSeries), s + s);
}

// x is a power of 2 times a number between the roots of 1/2 and 2.
JAXEXEC_INLINE Vec log(Vec x) {
  const Bits is_tiny = x < FLT_MIN, bits = Bits(abs(is_tiny ? x * 0x1p23f : x));
  const Bits power = (bits - Bits(splat(0.707106781f))) >> 23;
  const Vec rest = Vec((bits & 0x7fffff) | (((bits >> 23) - power) << 23));
  const Vec exponent = __builtin_convertvector(power - (is_tiny & 23), Vec);
  const Vec small = fma(exponent, splat(-2.12194440e-4f), log_of_ratio((rest - 1.0f) / (rest + 1.0f)));
  const Vec found = x < INFINITY ? fma(exponent, splat(0.693359375f), small) : x;
  return x > 0 ? found : x == 0 ? splat(-INFINITY) : splat(NAN);
}

// log(1 + x), which does not cancel near 0.
JAXEXEC_INLINE Vec log1p(Vec x) { return abs(x) < 0.5f ? log_of_ratio(x / (x + 2.0f)) : log(x + 1.0f); }

// log(1 + e^x)
JAXEXEC_INLINE Vec softplus(Vec x) {
  const Vec e = exp(-abs(x));
  return at_least(x, Vec{}) + log_of_ratio(e / (e + 2.0f));
}

// x * tanh(log(1 + e^x)), in which the logarithm cancels.
JAXEXEC_INLINE Vec mish(Vec x) {
  const Vec e = exp(at_most(x, splat(20))), n = e * (e + 2.0f);
  return x * (n / (n + 2.0f));
}

JAXEXEC_INLINE Vec mish_slope(Vec x) {
  const Vec e = exp(at_most(x, splat(20))), n = e * (e + 2.0f), inverse = 1.0f / (n + 2.0f);
  return fma(x, x > 20 ? Vec{} : 4.0f * (e * inverse) * ((e + 1.0f) * inverse), n * inverse);
}

// erf(x / sqrt(2)). The polynomial is log(erfc(t / sqrt(2))) / t.
JAXEXEC_INLINE Vec scaled_erf(Vec x) {
  static constexpr float kTail[] = {-1.31313413e-06f, 2.04664502e-05f, -0.000101089405f, -0.000152062246f,
                                    0.00495763635f,   -0.0364216343f,  -0.318290353f,    -0.797886014f};
  const Vec t = at_most(abs(x), splat(6));
  const Exponential e(t * polynomial(t, kTail));
  return with_sign_of(x, 1.0f - e.scale(e.fraction + 1.0f));
}

// Near 0 it is taken by its series, since `scaled_erf` cancels there.
JAXEXEC_INLINE Vec erf(Vec x) {
  static constexpr float kSeries[] = {1.0f / 9360, -1.0f / 1320, 1.0f / 216, -1.0f / 42, 1.0f / 10, -1.0f / 3, 1};
  return abs(x) < 0.6f ? 1.12837917f * x * polynomial(x * x, kSeries) : scaled_erf(x * 1.41421356f);
}

JAXEXEC_INLINE Vec gelu(Vec x) { return 0.5f * x * (1.0f + scaled_erf(x)); }
JAXEXEC_INLINE Vec gelu_slope(Vec x) { return 0.5f * (1.0f + scaled_erf(x)) + 0.398942280f * x * exp(-0.5f * x * x); }

JAXEXEC_INLINE Vec gelu_tanh(Vec x) { return 0.5f * x * (1.0f + tanh(0.797884561f * fma(0.044715f * x * x, x, x))); }

JAXEXEC_INLINE Vec gelu_tanh_slope(Vec x) {
  const Vec gate = tanh(0.797884561f * fma(0.044715f * x * x, x, x)), bend = 0.398942280f * x * (1.0f - gate * gate);
  return 0.5f * (1.0f + gate) + fma(0.134145f * bend * x, x, bend);
}

// The level of a value, from numbers[0] to numbers[1]. If numbers[2] is set, the value is first held within `bound`,
// and ties go away from zero.
struct Quantizer {
  Vec factor, bound;
  float low, high;
  bool is_away;

  JAXEXEC_INLINE Quantizer(Vec factor, Vec bound, const float* numbers)
      : factor(factor), bound(bound), low(numbers[0]), high(numbers[1]), is_away(numbers[2]) {}

  template <bool kIsAway>
  JAXEXEC_INLINE Vec before_rounding_to_even(Vec x) const {
    return clamp(kIsAway ? round_away(at_most(at_least(x, -bound), bound) * factor) : x * factor, low, high);
  }
  JAXEXEC_INLINE Vec operator()(Vec x) const {
    return is_away ? before_rounding_to_even<true>(x) : round_even(before_rounding_to_even<false>(x));
  }
};

JAXEXEC_INLINE Vec hardswish(Vec x, Vec offset, Vec threshold, Vec inverse_scale) {
  return at_most(at_least(x + offset, Vec{}), threshold) * x * inverse_scale;
}

JAXEXEC_INLINE Vec hardswish_slope(Vec x, Vec offset, Vec threshold, Vec inverse_scale) {
  const Vec shifted = x + offset;
  return (shifted < threshold ? (shifted > 0 ? x + x + offset : Vec{}) : threshold) * inverse_scale;
}

// MinGW's sine and cosine know 66 bits of pi, too few for a large angle. So its whole turns are taken off here.
template <bool kCosine>
float sine(float x) {
  if (!std::isfinite(x) || std::fabs(x) < 0x1p24f) return kCosine ? cosf(x) : sinf(x);
  constexpr uint64_t kTurnsInRadian[] = {0x28be60db9391054a, 0x7f09d5f47d4d3770, 0x36d8a5664f10e410,
                                         0x7f9458eaf7aef158};  // after the point
  int exponent;
  const uint64_t digits = std::frexp(std::fabs(x), &exponent) * 0x1p24f;
  const int word = (exponent - 24) / 64, shift = (exponent - 24) % 64;
  const unsigned __int128 high = kTurnsInRadian[word], low = kTurnsInRadian[word + 2];
  const unsigned __int128 fraction = (high << 64 | kTurnsInRadian[word + 1]) << shift | low << shift >> 64;
  const double angle = int64_t(fraction * digits >> 64) * (6.283185307179586 * 0x1p-64);
  return kCosine ? std::cos(angle) : std::sin(x < 0 ? -angle : angle);
}

}  // namespace jaxexec::JAXEXEC_ISA
