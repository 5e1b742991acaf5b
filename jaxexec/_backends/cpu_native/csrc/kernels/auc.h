// The area under the ROC curve, from histograms of the predictions for positive and for negative labels.
//
// The results are the area and the two new states. The inputs are a column of predictions, one of labels, the two
// old states, and a weight that is 0 for a batch of filler.
// A state is one histogram; or with a window, one for each of its steps, their sum, and the steps so far.
// The numbers are the thresholds and the steps of the window.
#pragma once

#include "simd.h"

namespace jaxexec::JAXEXEC_ISA {

// Writes the new state, and returns the histogram that it stands for. Counts may wrap around.
inline const uint64_t* tally(const Instruction& op, bool positive) {
  const Index buckets = Index(op.numbers[0]) + 1, window = Index(op.numbers[1]);
  const View &chances = op.in(), &labels = op.in(1), &old = op.in(positive ? 2 : 3);
  const bool is_real = *op.in(4).at() != 0;
  uint64_t* const state = op.out(positive ? 1 : 2).at<uint64_t>();
  std::copy_n(old.at<uint64_t>(), old.dims[0], state);
  uint64_t *const total = state + window * buckets, *batch = nullptr;
  if (window) {
    const int64_t steps = total[buckets]++;
    batch = state + (steps % window + window) % window * buckets;  // in place of the oldest
    for (Index bucket = 0; bucket < buckets; ++bucket) total[bucket] -= batch[bucket];
    std::fill_n(batch, buckets, 0);
  }
  for (Index row = 0; row < chances.dims[0]; ++row) {
    const float chance = *chances.at(row);
    const int64_t label = *labels.at<int64_t>(row);
    if (!(chance >= 0 && chance <= 1)) {
      op.fail();
    } else if (positive ? label > 0 : label == 0) {
      const Index bucket = Index(chance * float(buckets - 1));
      total[bucket] += is_real;
      if (batch) ++batch[bucket];
    }
  }
  return total;
}

inline void auc(const Instruction& op, const Parallel&) {
  const uint64_t *const positives = tally(op, true), *const negatives = tally(op, false);
  double area = 0, all_positives = 0, all_negatives = 0;
  for (Index bucket = Index(op.numbers[0]); bucket >= 0; --bucket) {
    const double positive = int64_t(positives[bucket]), negative = int64_t(negatives[bucket]);
    all_positives += positive;
    all_negatives += negative;
    area += negative * (all_positives - positive / 2);
  }
  *op.out().at<double>() = area / std::max(all_positives * all_negatives, 1.0);
}

inline void check_auc(const Instruction& op) {
  const double thresholds = op.numbers[0], window = op.numbers[1];
  for (const double number : {thresholds, window})
    require(number >= 0 && number < 1 << 24 && number == Index(number), "it has too many buckets");
  const double size = window ? (window + 1) * (thresholds + 1) + 1 : thresholds + 1;
  for (const View* state : {&op.out(1), &op.out(2), &op.in(2), &op.in(3)})
    require(state->is_list_of(size), "a state does not fit its buckets");
  require(op.in().rank == 2 && op.in().dims[1] == 1 && op.in(1).agrees_with(op.in(), 2), "its shapes do not agree");
}

JAXEXEC_KERNEL(auc, .results = {Type::float64, Type::int64, Type::int64},
               .inputs = {Type::float32, Type::int64, Type::int64, Type::int64, Type::float32},
               .failure = "a prediction is out of range: it must be between 0 and 1", .check = check_auc, .run = auc);

}  // namespace jaxexec::JAXEXEC_ISA
