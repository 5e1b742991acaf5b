// Softmax along the last of four axes. numbers[0] is how far below the largest a logit may lie, as a negative number.
#pragma once

#include "rows.h"
#include "sums.h"

namespace jaxexec::JAXEXEC_ISA {

constexpr Index kShortRow = 24;  // such as a pixel's classes, or the bins of a box's side

// At most a vector of short rows, each in a lane of its own, so that nothing is summed across lanes.
JAXEXEC_NOINLINE inline void softmax_short_rows(const Block out, const Source in, float floor) {
  Vec columns[round_up(kShortRow, kLanes) / kLanes][kLanes];
  Vec largest = splat(-INFINITY), total{};
  const auto each = [&](const auto& body) JAXEXEC_LAMBDA {
    for (Index i = 0; i < out.columns; ++i) body(columns[i / kLanes][i % kLanes]);
  };
  for_vectors(out.columns, [&](Index first, int lanes) JAXEXEC_LAMBDA {
    Vec(&tile)[kLanes] = columns[first / kLanes];
    JAXEXEC_UNROLL for (int i = 0; i < kLanes; ++i) tile[i] =
        i < out.rows ? load(in.data + i * in.pitch + first, lanes) : Vec{};
    transpose(tile);
  });
  each([&](Vec x) JAXEXEC_LAMBDA { largest = at_least(x, largest); });
  each([&](Vec& x) JAXEXEC_LAMBDA {
    const Exponential e(at_least(x - largest, splat(floor)));
    total += x = e.scale(e.fraction + 1.0f);
  });
  each([factor = 1 / total](Vec& x) JAXEXEC_LAMBDA { x *= factor; });
  for_vectors(out.columns, [&](Index first, int lanes) JAXEXEC_LAMBDA {
    Vec(&tile)[kLanes] = columns[first / kLanes];
    transpose(tile);
    JAXEXEC_UNROLL for (int i = 0; i < kLanes; ++i) {
      if (i < out.rows) store(out.data + i * out.pitch + first, tile[i], lanes);
    }
  });
}

// At most a vector of rows. Each pass takes them all, so that their sums across lanes do not wait for each other.
JAXEXEC_NOINLINE inline void softmax_rows(const Block out, const Source in, float floor) {
  const Index length = out.columns;
  float largest[kLanes], totals[kLanes];
  for (Index row = 0; row < out.rows; ++row) {
    // A NaN may be missed here. It still reaches the total, and so every result.
    const float* const logits = in.data + row * in.pitch;
    Vec highest = splat(-INFINITY), other = highest;  // taken in turns, so that neither waits for itself
    for_vectors(length, [&](Index i, int lanes) JAXEXEC_LAMBDA {
      const Vec next = at_least(filled(load(logits + i, lanes), lanes, -INFINITY), highest);
      highest = other, other = next;
    });
    largest[row] = maximum_of(at_least(highest, other));
  }
  for (Index row = 0; row < out.rows; ++row) {
    const float* const logits = in.data + row * in.pitch;
    float* const weights = out.data + row * out.pitch;
    const Vec shift = splat(largest[row]);
    totals[row] = long_sum(length, [&](Vec sum, Index i, int lanes) JAXEXEC_LAMBDA {
      const Exponential e(at_least(load(logits + i, lanes) - shift, splat(floor)));
      const Vec weight = e.scale(e.fraction + 1.0f);
      store(weights + i, weight, lanes);
      return sum + filled(weight, lanes, 0);
    });
  }
  for (Index row = 0; row < out.rows; ++row) {
    float* const weights = out.data + row * out.pitch;
    const Vec factor = splat(1 / totals[row]);
    for_vectors(length, [&](Index i, int lanes)
                            JAXEXEC_LAMBDA { store(weights + i, load(weights + i, lanes) * factor, lanes); });
  }
}

inline void softmax(const Instruction& op, const Parallel& parallel) {
  const bool fills_lanes = 2 * op.out().dims[2] >= kLanes;
  const auto of_rows = fills_lanes && op.out().dims[3] <= kShortRow ? softmax_short_rows : softmax_rows;
  map_blocks(op, parallel, 12, [&](const Block& out, const Source& in) { of_rows(out, in, op.numbers[0]); });
}

JAXEXEC_KERNEL(softmax, .takes_steps = true, .in_place = true, .locality = Locality::rows, .check = check_same_rows,
               .run = softmax);

}  // namespace jaxexec::JAXEXEC_ISA
