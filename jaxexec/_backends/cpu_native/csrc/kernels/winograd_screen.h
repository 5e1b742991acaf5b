// The filters and results on which Winograd's rounding would show.
//
// A direct convolution computes each result from its own window, and all in the same way. So equal windows give equal
// results, zeros and whole numbers are exact, and an error is small beside its own window. Winograd's transforms mix
// all the pixels under a tile, in another way for each result, and keep none of that.
#pragma once

#include "winograd_transforms.h"

namespace jaxexec::JAXEXEC_ISA {

// Whether many weights are zeros, whole numbers or simple fractions, as in a filter that counts, takes differences or
// has been pruned. Its results are then often exact. A sample will do, as other filters have next to no such weight.
inline bool has_round_weights(const Instruction& op) {
  constexpr uint32_t kSamples = 32, kScatter = 13;  // coprime, so that the vectors spread over rows and columns alike
  const uint32_t vectors = op.out().dims[3] / kLanes, per_panel = op.panel / kLanes;
  const Index depth = 9 * op.in().dims[3];
  Vec found{};
  for (uint32_t i = 0; i < kSamples; ++i) {
    const uint32_t vector = i * kScatter % kSamples * vectors / kSamples;
    const Index row = vector / per_panel * depth + i * depth / kSamples;
    const Vec scaled = 256 * load(op.in(1).at() + row * op.panel + vector % per_panel * kLanes);
    found += scaled == round_even(scaled) ? splat(1) : Vec{};
  }
  return sum_of(found) > kSamples * kLanes / 8;
}

// The energy, or sum of squares, of each pixel under a tile. Equal pixels have equal energies, and the padding has 0.
struct Energies {
  // A result's error grows with the root of the tile's energy. In an even image that is 4 times the energy of the
  // result's own window, and the largest errors are 1e-5 of a typical result. This bound lets them grow a few times.
  static constexpr float kMaxContrast = 32;
  static constexpr float kMaxTotal = 0x1p80f;  // far from where the transforms would overflow

  float of[kSide][kSide];

  // Those of the tile's first `height` by `width` results that need their plain sums, as a bit for each, row by row.
  JAXEXEC_INLINE uint32_t plain_results(int height, int width) const {
    Row across[kSide];
    JAXEXEC_UNROLL for (int i = 0; i < kSide; ++i) across[i] = at(i, 0) + at(i, 1) + at(i, 2);
    const Row columns = across[0] + across[1] + across[2] + across[3] + across[4] + across[5];
    const float total = columns[0] + columns[kTile - 1], least = total <= kMaxTotal ? total / kMaxContrast : NAN;
    Mask found{};
    JAXEXEC_UNROLL for (int i = 0; i < kTile; ++i) {
      const Mask is_faint = ~(across[i] + across[i + 1] + across[i + 2] >= least);
      const Mask is_plain = is_faint | repeats<0, 1>(i) | repeats<1, 0>(i) | repeats<1, 1>(i) | repeats<1, -1>(i);
      if (i < height) found |= is_plain & (Mask{1, 2, 4, 8} << (i * kTile));
    }
    found &= Mask{0, 1, 2, 3} < width;
    return found[0] | found[1] | found[2] | found[3];
  }

  uint8_t hash_of_window(int top, int left) const {
    constexpr uint32_t kGoldenRatio = 0x9e3779b9;
    uint32_t hash = 0, bits;
    for (int tap = 0; tap < 9; ++tap) {
      std::memcpy(&bits, &of[top + tap / 3][left + tap % 3], sizeof bits);
      hash = (hash + bits) * kGoldenRatio;
    }
    return uint8_t(hash >> 24);
  }

 private:
  // A lane for each result in a row of the tile.
  using Row = float __attribute__((vector_size(kTile * sizeof(float))));
  using Mask = int32_t __attribute__((vector_size(kTile * sizeof(float))));

  JAXEXEC_INLINE Row at(int i, int j) const {
    Row found;
    std::memcpy(&found, &of[i][j], sizeof found);
    return found;
  }

  // Whether a window is constant in that direction, as in a blank area or along a ruled line. Only then can it equal
  // the next window there.
  template <int kDown, int kAcross>
  JAXEXEC_INLINE Mask repeats(int top) const {
    Mask found = ~Mask{};
    JAXEXEC_UNROLL for (int i = top; i < top + 3 - kDown; ++i) {
      constexpr int kFirst = kAcross < 0, kEnd = 3 - (kAcross > 0);
      JAXEXEC_UNROLL for (int j = kFirst; j < kEnd; ++j) found &= at(i, j) == at(i + kDown, j + kAcross);
    }
    return found;
  }
};

}  // namespace jaxexec::JAXEXEC_ISA
