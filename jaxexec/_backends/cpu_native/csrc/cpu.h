// What this CPU has beyond its instruction set.
#pragma once

namespace jaxexec {

// The instructions that multiply several narrow numbers in each lane, and `adders` that work beside the multipliers on
// vectors of 512 bits. A CPU may have any of them without the others.
enum class Feature { none, adders, avx512_bf16, avx512_vnni, avx_vnni, int16_pairs, arm_dotprod, arm_bf16 };

// How many times float32's multiply-adds it does in the same time, roughly. 0 if this CPU lacks it.
double rate_of(Feature feature);

}  // namespace jaxexec
