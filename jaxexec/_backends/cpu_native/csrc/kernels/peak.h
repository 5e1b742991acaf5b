// The most arithmetic that one core can do, against which a benchmark measures the kernels.
#pragma once

#include "simd.h"

namespace jaxexec::JAXEXEC_ISA {

inline double peak() {
  constexpr int kSums = 12, kTurns = 1 << 20;  // enough sums to hide the latency of two FMA units
  volatile float unknown = 0.999f;
  const Vec factor = splat(unknown);
  Vec sums[kSums];
  for (Vec& sum : sums) sum = splat(unknown);
  for (int turn = 0; turn < kTurns; ++turn) {
    JAXEXEC_UNROLL for (Vec& sum : sums) sum = fma(sum, factor, factor);
  }
  JAXEXEC_UNROLL for (const Vec& sum : sums) unknown = sum_of(sum);
  return double(kTurns) * kSums * kLanes;
}

}  // namespace jaxexec::JAXEXEC_ISA
