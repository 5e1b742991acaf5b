// What this CPU has beyond its instruction set.
#pragma once

namespace jaxexec {

// The instructions that multiply several narrow numbers in each lane, and `adders` that work beside the multipliers on
// vectors of 512 bits. A CPU may have any of them without the others.
enum class Feature { none, adders, avx512_bf16, avx512_vnni, avx_vnni, int16_pairs, arm_dotprod, arm_bf16 };

// How many times float32's multiply-adds it does in the same time, roughly. 0 if this CPU lacks it.
double rate_of(Feature feature);

#if defined(__x86_64__)
// Of the widest vectors that both the CPU and the system handle: 512 with AVX-512, 256 with AVX2 and FMA, or else 128.
int vector_bits();
#endif

}  // namespace jaxexec
