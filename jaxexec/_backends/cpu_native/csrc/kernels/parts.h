// Sums over the pixels of a batch. They are taken in parts, which threads share out. The parts follow from the sizes
// alone, so the result does not depend on the number of threads.
#pragma once

#include "simd.h"

namespace jaxexec::JAXEXEC_ISA {

// Enough for the threads, and so many that the rounding error of each stays small.
inline Index parts_of(Index terms) {
  constexpr Index kLeastTerms = 64, kMostTerms = 4096, kEnough = 32;
  return std::max(std::clamp<Index>(terms / kLeastTerms, 1, kEnough), ceil_div(terms, kMostTerms));
}

// Adds them in pairs, and leaves the total in the first. Each is `size` floats, which are whole vectors.
inline void add_up_parts(float* sums, Index parts, Index size) {
  for (Index distance = 1; distance < parts; distance *= 2) {
    for (Index part = 0; part + distance < parts; part += 2 * distance) {
      float* const own = sums + part * size;
      for (Index i = 0; i < size; i += kLanes) store(own + i, load(own + i) + load(own + distance * size + i));
    }
  }
}

}  // namespace jaxexec::JAXEXEC_ISA
