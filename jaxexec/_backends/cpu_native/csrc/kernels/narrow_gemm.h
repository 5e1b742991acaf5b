// The product of rows of narrow numbers with one panel of columns, by a dot product. Its sums end as float32.
#pragma once

#include "gemm.h"
#include "narrow_tiles.h"
#include "narrowing.h"

namespace jaxexec::JAXEXEC_ISA {

// `a` holds pixels of `a.pitch` words. A row of the product is some runs of words, from the start of one of them.
struct NarrowProduct : Product {
  const Index* pixels;  // for each row, that pixel's number
  const Index* runs;    // where each starts
  Index run_count, run_words;

  // Only for integers. Each pixel has its own scale and zero, or else all have the scale 1 and the same `zero`.
  const Scale* pixel_scales = nullptr;
  int32_t zero = 0;
  const Word* column_sums = nullptr;  // of the weights, to take the zeros out. Null if another part of the depth does
  const float* column_scales = nullptr;
};

template <class Dot>
struct NarrowTile {
  using Operands = NarrowProduct;
  static constexpr bool kIsInteger = Dot::kType == Type::int8;

  template <int kRows, int kVectors>
  static JAXEXEC_INLINE void multiply(const NarrowProduct& p, Index row, Prefetcher& ahead) {
    Vec sums[kRows][kVectors];  // integers too pass for floats, or the compiler would move them between registers
    const Word* a[kRows];
    JAXEXEC_UNROLL for (int r = 0; r < kRows; ++r) a[r] = p.a.data + p.pixels[row + r] * p.a.pitch;
    start(p, row, sums);
    prefetch_results<kRows, kVectors>(p, row);
    const Index b_pitch = p.b_pitch, run_words = p.run_words;
    const Word* b = p.b;
    const Index *run = p.runs, *const last_run = run + p.run_count;
    do {
      Index k = *run;
      const Index end = k + run_words;
      do {
        Words weights[kVectors];
        JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = Dot::weights(b, v);
        JAXEXEC_UNROLL for (int r = 0; r < kRows; ++r) {
          const Words x = splat_word(a[r] + k);
          JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = Dot::add(sums[r][v], x, weights[v]);
        }
        ahead.next();
        b += b_pitch;
      } while (++k != end);
    } while (++run != last_run);

    if constexpr (kIsInteger) {
      JAXEXEC_UNROLL for (auto& line : sums) { JAXEXEC_UNROLL for (Vec& sum : line) sum = to_floats(Words(sum)); }
    }
    if (kIsInteger && p.pixel_scales) {
      JAXEXEC_UNROLL for (int r = 0; r < kRows; ++r) {
        const Vec scale = splat(p.pixel_scales[p.pixels[row + r]].step);
        JAXEXEC_UNROLL for (Vec& sum : sums[r]) sum *= scale;
      }
    }
    accumulate(p, row, sums);
    if (kIsInteger && p.column_scales) {
      JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vec scale = load(p.column_scales + v * kLanes);
        JAXEXEC_UNROLL for (auto& line : sums) line[v] *= scale;
      }
    }
    store_tile<kRows >= kMinRowsWithSteps>(p, row, sums);
  }

 private:
  template <int kRows, int kVectors>
  static JAXEXEC_INLINE void start(const NarrowProduct& p, Index row, Vec (&sums)[kRows][kVectors]) {
    if (kIsInteger && p.column_sums && p.pixel_scales) {
      JAXEXEC_UNROLL for (int r = 0; r < kRows; ++r) {
        const uint32_t offset = -p.pixel_scales[p.pixels[row + r]].zero;
        JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] =
            Vec(offset * load_words(p.column_sums + v * kLanes));
      }
      return;
    }
    JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Words first =
          kIsInteger && p.column_sums ? uint32_t(-p.zero) * load_words(p.column_sums + v * kLanes) : Words{};
      JAXEXEC_UNROLL for (auto& line : sums) line[v] = Vec(first);
    }
  }
};

// The code that goes with a row of the table.
struct DotCode : Dot {
  bool is_signed;
  void (*multiply)(const NarrowProduct&);
  void (*round)(const Block& to, const Source& from, Index channels) = nullptr;  // these two are for bfloat16
  void (*round_tile)(Word* to, Index apart, const TilePixels& pixels, Index channels) = nullptr;

  LevelFormat format() const { return {pack, is_signed}; }
};

template <class Own>
constexpr DotCode dot(const char* name, Feature needs) {
  DotCode code{{name, needs, Own::kType, Own::kPack}, Own::kIsSigned, multiply_by<NarrowTile<Own>>};
  if constexpr (Own::kType == Type::bfloat16) code.round = round_pixels<Own>, code.round_tile = round_small_tile<Own>;
  return code;
}

inline void require_dot(const Instruction& op, Type type) {
  require(op.dot && op.dot->type == type, "its dot product is of another type");
}

inline const DotCode& dot_of(const Instruction& op) { return static_cast<const DotCode&>(*op.dot); }

}  // namespace jaxexec::JAXEXEC_ISA
