// The three transforms of Winograd's F(4, 3) along one axis.
//
// They evaluate and interpolate polynomials at 0, +-kNear, +-kFar and infinity. The textbook's 1 and 2 take as many
// instructions as these two, and give three times the largest rounding error.
#pragma once

#include "simd.h"

namespace jaxexec::JAXEXEC_ISA {

constexpr int kTile = 4, kSide = kTile + 2;  // the results, and the pixels under them
constexpr float kNear = 0.75f, kFar = 1.5f, kNear2 = kNear * kNear, kFar2 = kFar * kFar;

JAXEXEC_INLINE Vec fma(float a, Vec b, Vec c) { return fma(splat(a), b, c); }

JAXEXEC_INLINE void transform_input(const Vec (&d)[kSide], Vec (&to)[kSide]) {
  const Vec a = fma(-kFar2, d[2], d[4]), b = fma(-kFar2, d[1], d[3]);
  const Vec c = fma(-kNear2, d[2], d[4]), e = fma(-kNear2, d[1], d[3]);
  to[0] = fma(-kNear2, fma(-kFar2, d[0], d[2]), a);
  to[1] = fma(kNear, b, a);
  to[2] = fma(-kNear, b, a);
  to[3] = fma(kFar, e, c);
  to[4] = fma(-kFar, e, c);
  to[5] = fma(-kNear2, b, fma(-kFar2, d[3], d[5]));
}

// The interpolation's denominators are left to `transform_sums`, which runs less often.
JAXEXEC_INLINE void transform_filter(Vec g0, Vec g1, Vec g2, Vec (&to)[kSide]) {
  const Vec a = fma(kNear2, g2, g0), b = fma(kFar2, g2, g0);
  to[0] = g0;
  to[1] = fma(kNear, g1, a);
  to[2] = fma(-kNear, g1, a);
  to[3] = fma(kFar, g1, b);
  to[4] = fma(-kFar, g1, b);
  to[5] = g2;
}

JAXEXEC_INLINE void transform_sums(const Vec (&m)[kSide], Vec (&to)[kTile]) {
  constexpr float kGap = 2 * (kFar2 - kNear2);
  const Vec a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], d = m[3] - m[4];
  to[0] = fma(1 / (kNear2 * kFar2), m[0], fma(1 / (kFar2 * kGap), c, a * (-1 / (kNear2 * kGap))));
  to[1] = fma(1 / (kFar * kGap), d, b * (-1 / (kNear * kGap)));
  to[2] = (c - a) * (1 / kGap);
  to[3] = fma(kFar / kGap, d, fma(-kNear / kGap, b, m[5]));
}

}  // namespace jaxexec::JAXEXEC_ISA
