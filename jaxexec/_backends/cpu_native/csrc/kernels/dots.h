// The table of dot products. In each lane, one adds to a sum the products of the numbers in two words.
//
// Those that not every CPU of an instruction set has are written in assembly, so that nothing else is compiled for
// them.
#pragma once

#include "narrow_gemm.h"

namespace jaxexec::JAXEXEC_ISA {

struct Bfloat16 {
  static constexpr Type kType = Type::bfloat16;
  static constexpr int kPack = 2;
  static constexpr bool kIsSigned = true;
  static JAXEXEC_INLINE Words weights(const Word* row, int vector) { return load_words(row + vector * kLanes); }
  static JAXEXEC_INLINE Words rounded(Vec a, Vec b) { return halved<16>(nearest_bfloat16(a), nearest_bfloat16(b)); }
};

// The weights are signed. The pixels are not, unless `kIsSigned`.
struct Int8 : Bfloat16 {
  static constexpr Type kType = Type::int8;
  static constexpr int kPack = 4;
  static constexpr bool kIsSigned = false;
};

#define JAXEXEC_DOT(name, Base, instruction, constraint)                               \
  struct name : Base {                                                                 \
    static JAXEXEC_INLINE Vec add(Vec sum, Words pixel, Words weights) {               \
      asm(instruction : "+" constraint(sum) : constraint(pixel), constraint(weights)); \
      return sum;                                                                      \
    }                                                                                  \
  }

#if defined(JAXEXEC_TARGET)

// Without VNNI, the instruction for bytes would saturate. So a word holds two pixels' levels, and weights are widened.
struct Int16Pairs : Int8 {
  static constexpr int kPack = 2;
#if defined(JAXEXEC_AVX512)
  static JAXEXEC_INLINE Words weights(const Word* row, int vector) {
    return Words(_mm512_cvtepi8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(row) + vector)));
  }
#else
  static JAXEXEC_INLINE Words weights(const Word* row, int vector) {
    return Words(_mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(row) + vector)));
  }
#endif
  static JAXEXEC_INLINE Vec add(Vec sum, Words pixel, Words weights) {
    Words products;  // as one statement, since the compiler would take all the products first and run out of registers
    asm("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(pixel), "v"(weights));
    return sum;
  }
};

#endif

#if defined(JAXEXEC_AVX512)

struct ConvertedBfloat16 : Bfloat16 {
  static JAXEXEC_INLINE Words rounded(Vec a, Vec b) {
    Words both;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(a), "v"(b));
    return both;
  }
};
JAXEXEC_DOT(Avx512Bf16, ConvertedBfloat16, "vdpbf16ps %2, %1, %0", "v");
JAXEXEC_DOT(Avx512Vnni, Int8, "vpdpbusd %2, %1, %0", "v");
const DotCode kDots[] = {dot<Avx512Bf16>("avx512_bf16", Feature::avx512_bf16),
                         dot<Avx512Vnni>("avx512_vnni", Feature::avx512_vnni),
                         dot<Int16Pairs>("int16_pairs", Feature::int16_pairs)};

#elif defined(JAXEXEC_AVX2)

JAXEXEC_DOT(AvxVnni, Int8, "%{vex%} vpdpbusd %2, %1, %0", "x");
const DotCode kDots[] = {dot<AvxVnni>("avx_vnni", Feature::avx_vnni),
                         dot<Int16Pairs>("int16_pairs", Feature::int16_pairs)};

#elif defined(JAXEXEC_NEON)

struct SignedInt8 : Int8 {
  static constexpr bool kIsSigned = true;
};
// Not every assembler knows BFDOT and SDOT, so they are spelt as numbers, with a symbol for each register's.
asm(".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
    ".set jaxexec_v\\n, \\n\n"
    ".endr");
#define JAXEXEC_ARM(code) ".inst " #code " + jaxexec_%0 + (jaxexec_%1 << 5) + (jaxexec_%2 << 16)"
JAXEXEC_DOT(ArmBf16, Bfloat16, JAXEXEC_ARM(0x6e40fc00), "w");
JAXEXEC_DOT(ArmDotprod, SignedInt8, JAXEXEC_ARM(0x4e809400), "w");
const DotCode kDots[] = {dot<ArmBf16>("arm_bf16", Feature::arm_bf16),
                         dot<ArmDotprod>("arm_dotprod", Feature::arm_dotprod)};

#else

// The twins that the tests hold the others to. A product of two bfloat16 is exact, so only the sums round, as on x86.
struct PortableBfloat16 : Bfloat16 {
  static JAXEXEC_NOINLINE Vec add(Vec sum, Words pixel, Words weights) {
    for (int place : {1, 0}) sum += widened<16>(pixel, place) * widened<16>(weights, place);
    return sum;
  }
};
struct PortableInt8 : Int8 {
  static JAXEXEC_NOINLINE Vec add(Vec sum, Words pixel, Words weights) {
    for (int shift = 0; shift < 32; shift += 8)
      sum = Vec(Words(sum) + (pixel >> shift & 255) * Words(Bits(weights << (24 - shift)) >> 24));
    return sum;
  }
};
const DotCode kDots[] = {dot<PortableBfloat16>("portable_bfloat16", Feature::none),
                         dot<PortableInt8>("portable_int8", Feature::none)};

#endif

const DeclaredDots dots(isa, kDots);

}  // namespace jaxexec::JAXEXEC_ISA
