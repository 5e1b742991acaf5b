// Vectors of floats. This file holds all that differs between instruction sets.
#pragma once

// Arrays of vectors stay in registers only if every loop over them is unrolled and every call inlined.
#define JAXEXEC_INLINE inline __attribute__((always_inline))
#define JAXEXEC_LAMBDA __attribute__((always_inline))
#define JAXEXEC_NOINLINE __attribute__((noinline))
#define JAXEXEC_UNROLL _Pragma("GCC unroll 32")

namespace jaxexec::JAXEXEC_ISA {

#if defined(JAXEXEC_AVX512)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(JAXEXEC_AVX2)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(JAXEXEC_NEON)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

using Vec = float __attribute__((vector_size(kLanes * sizeof(float))));
using Bits = int32_t __attribute__((vector_size(kLanes * sizeof(float))));
// Clang ignores `aligned` in a `using` alias.
typedef float Unaligned __attribute__((vector_size(kLanes * sizeof(float)), aligned(alignof(float))));

JAXEXEC_INLINE Vec splat(float x) { return x - Vec{}; }
JAXEXEC_INLINE Vec load(const float* from) { return *reinterpret_cast<const Unaligned*>(from); }
JAXEXEC_INLINE void store(float* to, Vec x) { *reinterpret_cast<Unaligned*>(to) = x; }

// fma(a, b, c) is a * b + c, rounded once if the CPU can.
// at_least(x, bound) and at_most(x, bound) keep a NaN in `x`.
// load_first and store_first touch only the first `count` lanes, which may be none. The others load as 0.
#if defined(JAXEXEC_AVX512)

JAXEXEC_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
JAXEXEC_INLINE Vec at_least(Vec x, Vec bound) { return _mm512_maskz_max_ps(0xffff, bound, x); }
JAXEXEC_INLINE Vec at_most(Vec x, Vec bound) { return _mm512_maskz_min_ps(0xffff, bound, x); }
JAXEXEC_INLINE Vec round_even(Vec x) { return _mm512_maskz_roundscale_ps(0xffff, x, _MM_FROUND_NO_EXC); }
JAXEXEC_INLINE Vec sqrt(Vec x) { return _mm512_maskz_sqrt_ps(0xffff, x); }
JAXEXEC_INLINE Vec load_first(const float* from, int count) { return _mm512_maskz_loadu_ps((1u << count) - 1, from); }
JAXEXEC_INLINE void store_first(float* to, Vec x, int count) { _mm512_mask_storeu_ps(to, (1u << count) - 1, x); }

#elif defined(JAXEXEC_AVX2)

JAXEXEC_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
JAXEXEC_INLINE Vec at_least(Vec x, Vec bound) { return _mm256_max_ps(bound, x); }
JAXEXEC_INLINE Vec at_most(Vec x, Vec bound) { return _mm256_min_ps(bound, x); }
JAXEXEC_INLINE Vec round_even(Vec x) { return _mm256_round_ps(x, _MM_FROUND_NO_EXC); }
JAXEXEC_INLINE Vec sqrt(Vec x) { return _mm256_sqrt_ps(x); }
JAXEXEC_INLINE __m256i first_lanes(int count) { return __m256i(Bits{0, 1, 2, 3, 4, 5, 6, 7} < count); }
JAXEXEC_INLINE Vec load_first(const float* from, int count) { return _mm256_maskload_ps(from, first_lanes(count)); }
JAXEXEC_INLINE void store_first(float* to, Vec x, int count) { _mm256_maskstore_ps(to, first_lanes(count), x); }

#else

#if defined(JAXEXEC_NEON)
JAXEXEC_INLINE Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
JAXEXEC_INLINE Vec at_least(Vec x, Vec bound) { return vmaxq_f32(x, bound); }
JAXEXEC_INLINE Vec at_most(Vec x, Vec bound) { return vminq_f32(x, bound); }
JAXEXEC_INLINE Vec round_even(Vec x) { return vrndnq_f32(x); }
JAXEXEC_INLINE Vec sqrt(Vec x) { return vsqrtq_f32(x); }
#else
JAXEXEC_INLINE Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
JAXEXEC_INLINE Vec at_least(Vec x, Vec bound) { return bound > x ? bound : x; }
JAXEXEC_INLINE Vec at_most(Vec x, Vec bound) { return bound < x ? bound : x; }
JAXEXEC_NOINLINE inline Vec round_even(Vec x) {
  return Vec{std::rint(x[0]), std::rint(x[1]), std::rint(x[2]), std::rint(x[3])};
}
JAXEXEC_INLINE Vec sqrt(Vec x) { return Vec{std::sqrt(x[0]), std::sqrt(x[1]), std::sqrt(x[2]), std::sqrt(x[3])}; }
#endif

JAXEXEC_NOINLINE inline Vec load_first(const float* from, int count) {
  Vec x{};
  for (int lane = 0; lane < count; ++lane) x[lane] = from[lane];
  return x;
}
JAXEXEC_NOINLINE inline void store_first(float* to, Vec x, int count) {
  for (int lane = 0; lane < count; ++lane) to[lane] = x[lane];
}

#endif

// The first `count` lanes, which may be all. Only AVX-512 masks them at no cost.
JAXEXEC_INLINE Vec load(const float* from, int count) {
  return kLanes < 16 && count == kLanes ? load(from) : load_first(from, count);
}
JAXEXEC_INLINE void store(float* to, Vec x, int count) {
  kLanes < 16 && count == kLanes ? store(to, x) : store_first(to, x, count);
}

// A store that does not fetch its line into the cache first. `to` is aligned to a vector. Another thread may read what
// was stored only after `end_streaming`.
JAXEXEC_INLINE void stream(float* to, Vec x) {
#if defined(JAXEXEC_AVX512)
  _mm512_stream_ps(to, x);
#elif defined(JAXEXEC_AVX2)
  _mm256_stream_ps(to, x);
#else
  store(to, x);
#endif
}
JAXEXEC_INLINE void end_streaming() {
#if defined(JAXEXEC_TARGET)
  _mm_sfence();
#endif
}

// Whether any bit is set.
JAXEXEC_INLINE bool any(Bits x) {
#if defined(JAXEXEC_AVX512)
  return _mm512_test_epi32_mask(__m512i(x), __m512i(x));
#elif defined(JAXEXEC_AVX2)
  return !_mm256_testz_si256(__m256i(x), __m256i(x));
#else
  return x[0] | x[1] | x[2] | x[3];
#endif
}

// The compiler would otherwise load a vector again for each instruction that reads it.
JAXEXEC_INLINE Vec in_register(Vec x) {
#if defined(JAXEXEC_TARGET)
  asm("" : "+v"(x));
#endif
  return x;
}

JAXEXEC_INLINE int lanes_in(Index remaining) { return int(std::min<Index>(remaining, kLanes)); }

// Calls `body(index, lanes)` for each vector of `count` floats. Only the last has fewer lanes.
template <class Body>
JAXEXEC_INLINE void for_vectors(Index count, const Body& body) {
  Index index = 0;
  for (; index + kLanes <= count; index += kLanes) body(index, kLanes);
  if (index < count) body(index, int(count - index));
}

// Lane i of the result is lane `Choice::of(i)` of `a` followed by `b`.
template <class Choice, int... kLane>
JAXEXEC_INLINE Vec shuffled(Vec a, Vec b, std::integer_sequence<int, kLane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Choice::of(kLane)...);
#else
  return __builtin_shuffle(a, b, Bits{Choice::of(kLane)...});
#endif
}
template <class Choice>
JAXEXEC_INLINE Vec shuffled(Vec a, Vec b) {
  return shuffled<Choice>(a, b, std::make_integer_sequence<int, kLanes>());
}

struct Evens {
  static constexpr int of(int lane) { return 2 * lane; }
};
struct Odds {
  static constexpr int of(int lane) { return 2 * lane + 1; }
};
template <int kHalf>
struct Interleaved {
  static constexpr int of(int lane) { return kHalf * kLanes / 2 + lane / 2 + lane % 2 * kLanes; }
};
template <int kDistance>
struct Swapped {
  static constexpr int of(int lane) { return lane ^ kDistance; }
};

template <int... kLane>
JAXEXEC_INLINE Bits lane_numbers(std::integer_sequence<int, kLane...>) {
  return Bits{kLane...};
}

// `x`, with `fill` after the first `count` lanes.
JAXEXEC_INLINE Vec filled(Vec x, int count, float fill) {
  return count == kLanes ? x : lane_numbers(std::make_integer_sequence<int, kLanes>()) < count ? x : splat(fill);
}

JAXEXEC_INLINE void transpose(Vec (&rows)[kLanes]) {
  JAXEXEC_UNROLL for (int round = 1; round < kLanes; round *= 2) {
    Vec next[kLanes];
    JAXEXEC_UNROLL for (int i = 0; i < kLanes / 2; ++i) {
      next[2 * i] = shuffled<Interleaved<0>>(rows[i], rows[i + kLanes / 2]);
      next[2 * i + 1] = shuffled<Interleaved<1>>(rows[i], rows[i + kLanes / 2]);
    }
    JAXEXEC_UNROLL for (int i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
}

// Either operand's NaN is kept.
JAXEXEC_INLINE Vec maximum(Vec a, Vec b) { return b != b ? b : at_least(a, b); }
JAXEXEC_INLINE Vec minimum(Vec a, Vec b) { return b != b ? b : at_most(a, b); }

template <bool kMaximum, int kDistance = kLanes / 2>
JAXEXEC_INLINE float across_lanes(Vec x) {
  const Vec other = shuffled<Swapped<kDistance>>(x, x), joined = kMaximum ? maximum(x, other) : x + other;
  if constexpr (kDistance > 1) return across_lanes<kMaximum, kDistance / 2>(joined);
  return joined[0];
}
JAXEXEC_INLINE float sum_of(Vec x) { return across_lanes<false>(x); }
JAXEXEC_INLINE float maximum_of(Vec x) { return across_lanes<true>(x); }

}  // namespace jaxexec::JAXEXEC_ISA
