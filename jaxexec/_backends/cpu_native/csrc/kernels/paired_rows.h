// The rows of a product, prepared for Winograd's inner product.
#pragma once

#include "blocks.h"
#include "functions.h"
#include "sums.h"

namespace jaxexec::JAXEXEC_ISA {

constexpr Index kMaxSpan = 384;

// One span of one row, scaled by a power of two to the size of the balanced weights.
struct alignas(kLineBytes) PairedRow {
  float places[kMaxSpan];
  float own_sum;  // of the products of its pairs
  float scale;    // that undoes the scaling. It is 0 if the places are all zeros
  bool is_plain;  // it is not finite, or too large or small to scale. Its places then hold zeros

  void clear(Index count) {
    fill_floats(places, 0, count);
    own_sum = scale = is_plain = 0;
  }
};

struct Previous {
  static constexpr int of(int lane) { return kLanes - 1 + lane; }
};

// Multiplies a row by `scales`, which are those of the weights' rows, and sums its squares and its pairs' products.
JAXEXEC_INLINE void measure_row(float* to, const float* from, const float* scales, Index count, Vec& squares,
                                Vec& products) {
  // After three vectors, the pairs lie in the same lanes again.
  struct Third {
    Bits ends_pair;
    Vec squares, products;
  };
  const Bits lanes = lane_numbers(std::make_integer_sequence<int, kLanes>());
  Third a{lanes % 3 == 1, {}, {}}, b{(lanes + kLanes) % 3 == 1, {}, {}}, c{(lanes + 2 * kLanes) % 3 == 1, {}, {}};
  Vec before{};
  Index k = 0;
  const auto add = [&](Third& third, bool is_last) JAXEXEC_LAMBDA {
    const int some = is_last ? lanes_in(count - k) : kLanes;
    const Vec x = load(from + k, some) * load(scales + k, some);
    const Bits is_paired = is_last ? third.ends_pair & (lanes < int(count - k - 1)) : third.ends_pair;
    store(to + k, x);
    third.squares = fma(x, x, third.squares);
    third.products = fma(Vec(Bits(x) & is_paired), shuffled<Previous>(before, x), third.products);
    before = x, k += kLanes;
  };
  while (k + 3 * kLanes <= count) add(a, false), add(b, false), add(c, false);
  if (k < count) add(a, true);
  if (k < count) add(b, true);
  if (k < count) add(c, true);
  squares = a.squares + b.squares + c.squares, products = a.products + b.products + c.products;
}

// At most a vector of rows. Says whether any is plain.
JAXEXEC_INLINE bool prepare_rows(PairedRow* to, Source from, int rows, const float* scales, Index count) {
  Vec squares[kLanes], products[kLanes];
  JAXEXEC_UNROLL for (int row = 0; row < kLanes; ++row) squares[row] = products[row] = in_register(Vec{});
  for (int row = 0; row < rows; ++row)
    measure_row(to[row].places, from.data + row * from.pitch, scales, count, squares[row], products[row]);
  const Vec energies = sums_of(squares) / float(count);
  const Bits suits = (energies > 0x1p-80f) & (energies < 0x1p80f);
  // A power of two near the root of the energy, and its inverse.
  const Bits roots = ((Bits(suits ? energies : splat(1)) >> 23) + 128) >> 1 << 23;
  const Vec factors = Vec((254 << 23) - roots) * kBalancedSize, undoing = Vec(roots) / kBalancedSize;
  const Vec own_sums = sums_of(products) * factors * factors;
  bool has_plain_rows = false;
  for (int row = 0; row < rows; ++row) {
    PairedRow& one = to[row];
    if (suits[row]) {
      const Vec factor = splat(factors[row]);
      for (Index k = 0; k < count; k += kLanes) store(one.places + k, load(one.places + k) * factor);
      one.own_sum = own_sums[row], one.scale = undoing[row], one.is_plain = false;
      continue;
    }
    one.clear(count);
    Bits bits{};
    for_vectors(
        count, [&](Index k, int lanes) JAXEXEC_LAMBDA { bits |= Bits(load(from.data + row * from.pitch + k, lanes)); });
    has_plain_rows |= one.is_plain = any(bits & INT32_MAX);
  }
  return has_plain_rows;
}

}  // namespace jaxexec::JAXEXEC_ISA
