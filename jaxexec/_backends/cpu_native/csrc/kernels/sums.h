// Sums whose rounding error does not grow with their length.
#pragma once

#include "simd.h"

namespace jaxexec::JAXEXEC_ISA {

// The most terms that are added one after another in float32. The error is then under 4e-6 of their sum.
constexpr Index kSummedTogether = 128, kSummedFloats = kSummedTogether * kLanes;

// The sum over `count` floats. `add(sum, index, lanes)` adds the terms of one vector, and zeros in its other lanes.
template <class Add>
JAXEXEC_INLINE float long_sum(Index count, const Add& add) {
  double total = 0;
  for (Index first = 0; first < count; first += kSummedFloats) {
    Vec sum{};
    for_vectors(std::min(kSummedFloats, count - first),
                [&](Index i, int lanes) JAXEXEC_LAMBDA { sum = add(sum, first + i, lanes); });
    total += sum_of(sum);
  }
  return float(total);
}

// Lane i is the sum of vector i.
template <int kCount = kLanes>
JAXEXEC_INLINE Vec sums_of(const Vec* vectors) {
  if constexpr (kCount == 1) {
    return *vectors;
  } else {
    const Vec low = sums_of<kCount / 2>(vectors), high = sums_of<kCount / 2>(vectors + kCount / 2);
    return shuffled<Evens>(low, high) + shuffled<Odds>(low, high);
  }
}

}  // namespace jaxexec::JAXEXEC_ISA
