// Cross entropy along the last of four axes, and its gradient. As in Paddle, the loss is taken of the probabilities.
//
// A hard label is an index, with size 1 on the last axis. The last input is a list of the one label that is ignored.
#pragma once

#include "indices.h"
#include "rows.h"
#include "sums.h"

namespace jaxexec::JAXEXEC_ISA {

enum class Labels { hard, soft, hard_of_logarithms };

constexpr Index kNoClass = -1;

// The class of one row, unless it is ignored or out of range.
JAXEXEC_INLINE Index class_of(const Instruction& op, Index a, Index b, Index c) {
  const Index label = index_at(op.in(1), a, b, c);
  if (label == *op.in(op.inputs - 1).at<int64_t>()) return kNoClass;
  if (label >= 0 && label < op.in().dims[3]) return label;
  op.fail();
  return kNoClass;
}

// Calls `body(a, b, c, rows)` for blocks of at most `most` rows of the first input.
template <class Body>
void for_row_blocks(const View& view, const Parallel& parallel, Index most, double cycles_per_row, const Body& body) {
  const Index blocks = ceil_div(view.dims[2], most);
  const double cycles = cycles_per_row * std::min(most, view.dims[2]);
  parallel.for_items(view.dims[0] * view.dims[1] * blocks, cycles, [&](Index number, Worker&) {
    const Index row = number / blocks, c = number % blocks * most;
    body(row / view.dims[1], row % view.dims[1], c, std::min(most, view.dims[2] - c));
  });
}

JAXEXEC_INLINE Vec finite_log(Vec x) { return clamp(log(x), -1e20f, 1e20f); }

// Of probabilities, labels and the ignored label.
inline void cross_entropy(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &in = op.in();
  const Index classes = in.dims[3];
  if (Labels(op.mode) == Labels::soft) {
    return for_row_blocks(in, parallel, 1, 16.0 * ceil_div(classes, kLanes) + 60,
                          [&](Index a, Index b, Index c, Index) {
                            const float *probabilities = in.at(a, b, c), *labels = op.in(1).at(a, b, c);
                            *out.at(a, b, c) = -long_sum(classes, [&](Vec sum, Index i, int lanes) JAXEXEC_LAMBDA {
                              return fma(load(labels + i, lanes), finite_log(load(probabilities + i, lanes)), sum);
                            });
                          });
  }
  const bool takes_log = Labels(op.mode) == Labels::hard;
  for_row_blocks(in, parallel, kLanes, 20, [&](Index a, Index b, Index c, Index rows) {
    Vec picked = splat(takes_log);  // which gives no loss
    for (Index i = 0; i < rows; ++i) {
      if (const Index label = class_of(op, a, b, c + i); label != kNoClass) picked[i] = in.at(a, b, c + i)[label];
    }
    const Vec losses = 0.0f - (takes_log ? finite_log(picked) : picked);
    for (Index i = 0; i < rows; ++i) *out.at(a, b, c + i) = losses[i];
  });
}

// The gradient of the logits, from their softmax, hard labels, the gradients of the losses and the ignored label.
inline void cross_entropy_grad(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &in = op.in();
  const Index classes = in.dims[3], together = std::max<Index>(1, kEpilogueFloats / classes);
  for_row_blocks(in, parallel, together, 4.0 * classes / kLanes + 20, [&](Index a, Index b, Index first, Index rows) {
    for (Index c = first; c < first + rows; ++c) {
      float* const to = out.at(a, b, c);
      const Index label = class_of(op, a, b, c);
      if (label == kNoClass) {
        fill_floats(to, 0, classes);
        continue;
      }
      const float *softmax = in.at(a, b, c), grad = *op.in(2).at(a, b, c), of_class = (softmax[label] - 1) * grad;
      for_vectors(classes,
                  [&](Index i, int lanes) JAXEXEC_LAMBDA { store(to + i, load(softmax + i, lanes) * grad, lanes); });
      to[label] = of_class;
    }
    Epilogue(op, a, b, first).apply({out.at(a, b, first), out.strides[2], rows, classes});
  });
}

inline void check_labels(const Instruction& op, bool are_soft) {
  check_rows(op);
  const View &labels = op.in(1), &in = op.in();
  require(op.out().agrees_with(in, 3) && labels.agrees_with(in, 3 + are_soft), "its shapes do not agree");
  require(are_soft ? labels.type == Type::float32 && labels.is_contiguous(3) : holds_indices(labels),
          "its labels have the wrong type or layout");
}

inline void check_cross_entropy(const Instruction& op) {
  check_labels(op, Labels(op.mode) == Labels::soft);
  require(op.out().dims[3] == 1, "its result is not a column");
}

inline void check_cross_entropy_grad(const Instruction& op) {
  check_labels(op, false);
  require(op.out().agrees_with(op.in(), 4) && op.in(2).agrees_with(op.in(), 3), "its shapes do not agree");
}

constexpr char kBadLabel[] = "a label is out of range: it must be at least 0 and less than the number of classes";

JAXEXEC_KERNEL(cross_entropy, .modes = "hard soft hard_of_logarithms",
               .inputs = {Type::float32, Type::any, Type::int64}, .failure = kBadLabel, .locality = Locality::rows,
               .check = check_cross_entropy, .run = cross_entropy);
JAXEXEC_KERNEL(cross_entropy_grad, .inputs = {Type::float32, Type::any, Type::float32, Type::int64},
               .takes_steps = true, .in_place = true, .failure = kBadLabel, .locality = Locality::rows,
               .check = check_cross_entropy_grad, .run = cross_entropy_grad);

}  // namespace jaxexec::JAXEXEC_ISA
