// Products in float32 with weights that are stored narrow, which saves memory and its bandwidth but no arithmetic.
#pragma once

#include "gemm.h"
#include "words.h"

namespace jaxexec::JAXEXEC_ISA {

// One panel, as [word][column]. A word holds the numbers of `kBits` bits for consecutive places of the depth.
template <int kBits>
struct StoredPanel {
  static constexpr int kPack = 32 / kBits;

  const Word* words;
  Index width;
  const float* scales = nullptr;  // for integers: a row for each `span` places of the depth, a multiple of `kPack`
  Index span = 1;

  // Calls `body(k, v, weights)` for each place of a range that starts a word, and each vector of columns.
  template <int kVectors, class Body>
  JAXEXEC_INLINE void for_each(Range depth, const Body& body) const {
    for (Index k = depth.begin; k < depth.end;) {
      const Index end = kBits == 16 ? depth.end : std::min(depth.end, (k / span + 1) * span);
      Vec own[kVectors] = {};
      if constexpr (kBits < 16) {
        JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) own[v] = load(scales + k / span * width + v * kLanes);
      }
      for (const Word* row = words + k / kPack * width; k < end; k += kPack, row += width) {
        Words read[kVectors];
        JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) read[v] = load_words(row + v * kLanes);
        prefetch_tile<1, kVectors>(row + kWordsAhead, 0);
        JAXEXEC_UNROLL for (int place = 0; place < kPack; ++place) {
          if (place && k + place >= end) break;
          JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) {
            const Vec weights = widened<kBits>(read[v], place);
            body(k + place - depth.begin, v, kBits == 16 ? weights : weights * own[v]);
          }
        }
      }
    }
  }

 private:
  static constexpr Index kWordsAhead = 1024;
};

constexpr Index kMaxDecodingRows = 4;  // more share a widened copy of the panel

template <int kRows, int kVectors, int kBits>
JAXEXEC_NOINLINE void multiply_decoding(const Product& p, const StoredPanel<kBits> panel, Index first, Index row) {
  Vec sums[kRows][kVectors] = {};
  const Source a = p.a;
  panel.template for_each<kVectors>({first, first + p.depth}, [&](Index k, int v, Vec weights) JAXEXEC_LAMBDA {
    JAXEXEC_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] =
        fma(splat(a.data[(row + r) * a.pitch + k * a.step]), weights, sums[r][v]);
  });
  accumulate(p, row, sums);
  store_tile<false>(p, row, sums);
}

// `multiply`, with the panel's places from `first` on for `p.b`. Either way gives the same bits.
template <int kBits, int kVectors = kMaxVectors>
inline void multiply_widened(Product p, const StoredPanel<kBits> panel, Index first, Memory& memory) {
  if constexpr (kVectors > 1) {
    if (p.c.columns <= (kVectors - 1) * kLanes) return multiply_widened<kBits, kVectors - 1>(p, panel, first, memory);
  }
  if (p.c.rows <= kMaxDecodingRows) {
    for (Index row = 0; row + 1 < p.c.rows; row += 2) multiply_decoding<2, kVectors>(p, panel, first, row);
    if (p.c.rows % 2) multiply_decoding<1, kVectors>(p, panel, first, p.c.rows - 1);
    if (p.epilogue) p.epilogue->apply(p.c, p.column);
    return;
  }
  float* const copy = memory.get(p.depth * kVectors * kLanes);
  panel.template for_each<kVectors>({first, first + p.depth}, [&](Index k, int v, Vec weights) JAXEXEC_LAMBDA {
    store(copy + (k * kVectors + v) * kLanes, weights);
  });
  p.b = copy;
  p.b_pitch = kVectors * kLanes;
  multiply(p);
}

}  // namespace jaxexec::JAXEXEC_ISA
