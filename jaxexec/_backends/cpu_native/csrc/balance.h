// Weights for Winograd's inner product, which `kernels/paired_gemm.h` explains.
//
// It adds inputs to weights, and is accurate only if all are about equally large. So each row and each column of the
// matrix is divided by a power of two, which loses nothing.
#pragma once

#include "view.h"

namespace jaxexec {

constexpr float kBalancedSize = 0x1p30f;  // of a typical weight; so large that no weight has to shrink

// The floats of a balanced matrix, part after part. `paired_packing.py` knows the first three parts and the size.
struct Balanced {
  Index depth, columns;  // the latter with the spare ones of the last panel
  Index span;            // places of the depth that are summed at a time: a pair, a single one, a pair, and so on
  float* weights;        // [panel][depth][column]

  float* column_scales() const { return weights + depth * columns; }
  float* row_scales() const { return column_scales() + columns; }
  // For each span and column, the sum of the products of its pairs.
  float* own_sums() const { return row_scales() + round_up(depth, 16); }
  // 0 if the matrix does not suit. It is then as it was, and its scales are 1.
  float* is_balanced() const { return own_sums() + ceil_div(depth, span) * columns; }

  static double size(double depth, double columns, Index span) {
    return (depth + 1 + ceil_div(Index(depth), span)) * columns + round_up(Index(depth), 16) + 1;
  }
};

}  // namespace jaxexec
