// Copying two-dimensional blocks of floats between layouts.
#pragma once

#include "simd.h"

namespace jaxexec::JAXEXEC_ISA {

// Rows of contiguous floats.
struct Block {
  float* data;
  Index pitch, rows, columns;
};

// The elements data[row * pitch + column * step].
struct Source {
  const float* data;
  Index pitch, step;
};

JAXEXEC_INLINE void copy_floats(float* to, const float* from, Index count) {
  for_vectors(count, [&](Index i, int lanes) JAXEXEC_LAMBDA { store(to + i, load(from + i, lanes), lanes); });
}

JAXEXEC_INLINE void fill_floats(float* to, float value, Index count) {
  for_vectors(count, [&](Index i, int lanes) JAXEXEC_LAMBDA { store(to + i, splat(value), lanes); });
}

JAXEXEC_INLINE void copy_strided(float* to, const float* from, Index step, Index count) {
  if (step == 1) return copy_floats(to, from, count);
  if (step == 0) return count ? fill_floats(to, *from, count) : void();
  if (step != 2) {
    for (Index i = 0; i < count; ++i) to[i] = from[i * step];
    return;
  }
  for_vectors(count, [&](Index i, int lanes) JAXEXEC_LAMBDA {
    const int span = 2 * lanes - 1;  // the float after the last one may not exist
    const Vec low = load(from + 2 * i, lanes_in(span));
    const Vec high = span > kLanes ? load_first(from + 2 * i + kLanes, span - kLanes) : Vec{};
    store(to + i, shuffled<Evens>(low, high), lanes);
  });
}

// For a source whose columns are contiguous.
JAXEXEC_NOINLINE inline void copy_transposed(const Block& to, const Source& from) {
  for (Index row = 0; row < to.rows; row += kLanes) {
    for (Index column = 0; column < to.columns; column += kLanes) {
      const int rows = lanes_in(to.rows - row), columns = lanes_in(to.columns - column);
      Vec tile[kLanes];
      JAXEXEC_UNROLL for (int i = 0; i < kLanes; ++i) {
        tile[i] = i < columns ? load(from.data + row + (column + i) * from.step, rows) : Vec{};
      }
      transpose(tile);
      JAXEXEC_UNROLL for (int i = 0; i < kLanes; ++i) {
        if (i < rows) store(to.data + (row + i) * to.pitch + column, tile[i], columns);
      }
    }
  }
}

JAXEXEC_INLINE void interleave(float* to, const float* evens, const float* odds, Index pairs) {
  for_vectors(pairs, [&](Index i, int lanes) JAXEXEC_LAMBDA {
    const Vec a = load(evens + i, lanes), b = load(odds + i, lanes);
    store(to + 2 * i, shuffled<Interleaved<0>>(a, b), lanes_in(2 * lanes));
    if (2 * lanes > kLanes) store(to + 2 * i + kLanes, shuffled<Interleaved<1>>(a, b), 2 * lanes - kLanes);
  });
}

JAXEXEC_NOINLINE inline void copy(const Block to, const Source from) {
  if (from.pitch == 1 && from.step > 1 && to.rows > 2 && to.columns > 2) return copy_transposed(to, from);
  if (from.pitch == 1 && to.columns == 2 && to.pitch == 2)
    return interleave(to.data, from.data, from.data + from.step, to.rows);
  if (to.columns <= 2) {
    for (Index column = 0; column < to.columns; ++column) {
      const float* source = from.data + column * from.step;
      for (Index row = 0; row < to.rows; ++row) to.data[row * to.pitch + column] = source[row * from.pitch];
    }
    return;
  }
  for (Index row = 0; row < to.rows; ++row) {
    copy_strided(to.data + row * to.pitch, from.data + row * from.pitch, from.step, to.columns);
  }
}

}  // namespace jaxexec::JAXEXEC_ISA
