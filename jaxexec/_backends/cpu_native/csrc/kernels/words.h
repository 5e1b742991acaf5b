// Words of 32 bits that hold several narrow numbers, the first in the lowest bits.
#pragma once

#include "simd.h"

namespace jaxexec::JAXEXEC_ISA {

// In memory a word passes for a float, so that blocks and copies serve both. Nothing computes with it as one.
using Word = float;
using Words = uint32_t __attribute__((vector_size(sizeof(Vec))));

JAXEXEC_INLINE Words load_words(const Word* from) { return Words(load(from)); }
JAXEXEC_INLINE Words splat_word(const Word* from) {
  uint32_t word;
  std::memcpy(&word, from, sizeof word);
  return word + Words{};
}
JAXEXEC_INLINE Vec to_floats(Words signed_integers) { return __builtin_convertvector(Bits(signed_integers), Vec); }

// The number at that place in each word: a bfloat16 if it has 16 bits, or else a signed integer.
template <int kBits>
JAXEXEC_INLINE Vec widened(Words words, int place) {
  if constexpr (kBits == 16) return Vec(place ? words & 0xffff0000 : words << 16);
  return to_floats(Words(Bits(words << (32 - kBits * (place + 1))) >> (32 - kBits)));
}

// The nearest bfloat16, in the lower half of each lane. A NaN stays one.
JAXEXEC_INLINE Words nearest_bfloat16(Vec x) {
  const Words bits = Words(x);
  return (x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// The numbers of `a` and then those of `b`, each in half the room. They must fit in `kBits` bits without a sign.
template <int kBits>
JAXEXEC_INLINE Words halved(Words a, Words b) {
#if defined(JAXEXEC_AVX512)
  const __m512i x = __m512i(a), y = __m512i(b), order = _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7);
  const __m512i packed = kBits == 16 ? _mm512_packus_epi32(x, y) : _mm512_packus_epi16(x, y);
  return Words(_mm512_maskz_permutexvar_epi64(0xff, order, packed));
#elif defined(JAXEXEC_AVX2)
  const __m256i x = __m256i(a), y = __m256i(b);
  return Words(_mm256_permute4x64_epi64(kBits == 16 ? _mm256_packus_epi32(x, y) : _mm256_packus_epi16(x, y), 0xd8));
#else
  if constexpr (kBits == 8) a = (a | a >> 8) & 0xffff, b = (b | b >> 8) & 0xffff;
  return Words(shuffled<Evens>(Vec(a), Vec(b))) | Words(shuffled<Odds>(Vec(a), Vec(b))) << 16;
#endif
}

}  // namespace jaxexec::JAXEXEC_ISA
