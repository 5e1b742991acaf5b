// Non-maximum suppression of boxes [sample, box, 4] that all classes share, by scores [sample, class, box].
//
// The results have a fixed capacity, and are in the order of the classes: rows of class, score and box, [sample,
// capacity, 6], and each one's index among the boxes. Spare rows are 0. The third has, for each sample, how many boxes
// it kept and how many it had. The numbers are the least score, the greatest overlap, the factor by which that falls
// with each survivor, and 1 if a box includes its last pixel. The last input has two integers: the class to leave out,
// and how many candidates a class may have. Either may be negative.
#pragma once

#include "ranking.h"

namespace jaxexec::JAXEXEC_ISA {

struct Box {
  float left, top, right, bottom;

  float area(float pixel) const {
    return right < left || bottom < top ? 0 : (right - left + pixel) * (bottom - top + pixel);
  }

  // Intersection over union. It is NaN if any corner is.
  float overlap(const Box& other, float pixel) const {
    const auto least = [](float a, float b) JAXEXEC_LAMBDA { return a < b || a != a ? a : b; };
    const auto most = [](float a, float b) JAXEXEC_LAMBDA { return a > b || a != a ? a : b; };
    const float width = least(right, other.right) - most(left, other.left);
    const float height = least(bottom, other.bottom) - most(top, other.top);
    if (least(width, height) < 0) return 0;
    const float shared = (width + pixel) * (height + pixel);
    return shared / (area(pixel) + other.area(pixel) - shared);
  }
};

// One sample's candidates go through it from the best down, so it can stop as soon as it is full.
class Suppressor {
 public:
  Suppressor(const Instruction& op, Index sample)
      : op_(op), sample_(sample), boxes_(op.in().dims[1]), classes_(op.in(1).dims[1], {op.numbers[1], 0, {}}) {}

  void run(Memory& memory) {
    const Index capacity = op_.out().dims[1], all = classes_.size() * boxes_, background = *op_.in(2).at<int32_t>(0);
    // The best few are often enough.
    for (Index seen = 0, wanted = std::min(4 * capacity, all);; wanted = std::min(8 * wanted, all)) {
      Ranking ranking(Ranking::Order::largest_number, wanted, memory);
      ranking.set_bar(op_.numbers[0]);
      for (Index label = 0; label < Index(classes_.size()); ++label) {
        if (label != background) ranking.offer(op_.in(1).at(sample_, label), boxes_, label * boxes_);
      }
      for (const Index found = ranking.finish(); seen < found && kept_ < capacity; ++seen) see(ranking.index(seen));
      if (seen < wanted || wanted == all || kept_ == capacity) return write();
    }
  }

 private:
  struct Class {
    float threshold;
    Index candidates;
    std::vector<Index> survivors;
  };

  Box box(Index number) const {
    const auto side = [&](Index i) { return *op_.in().at(sample_, number, i); };
    return {side(0), side(1), side(2), side(3)};
  }

  void see(Index candidate) {
    Class& own = classes_[candidate / boxes_];
    if (const Index most = *op_.in(2).at<int32_t>(1); ++own.candidates > most && most >= 0) return;
    const Box seen = box(candidate % boxes_);
    for (Index survivor : own.survivors) {
      if (!(box(survivor).overlap(seen, op_.numbers[3]) <= own.threshold)) return;
    }
    own.survivors.push_back(candidate % boxes_);
    ++kept_;
    if (op_.numbers[2] < 1 && own.threshold > 0.5f) own.threshold *= op_.numbers[2];
  }

  void write() const {
    Index row = 0;
    const auto add = [&](Index label, float score, const Box& found, Index number) {
      const float fields[] = {float(label), score, found.left, found.top, found.right, found.bottom};
      std::memcpy(op_.out().at(sample_, row), fields, sizeof fields);
      *op_.out(1).at<int32_t>(sample_, row++) = int32_t(number);
    };
    for (size_t label = 0; label < classes_.size(); ++label) {
      for (Index number : classes_[label].survivors)
        add(label, *op_.in(1).at(sample_, label, number), box(number), number);
    }
    while (row < op_.out().dims[1]) add(0, 0, {}, 0);
    *op_.out(2).at<int32_t>(sample_, 0) = int32_t(kept_);
    *op_.out(2).at<int32_t>(sample_, 1) = int32_t(boxes_);
  }

  const Instruction& op_;
  const Index sample_, boxes_;
  std::vector<Class> classes_;
  Index kept_ = 0;
};

inline void suppress(const Instruction& op, const Parallel& parallel) {
  parallel.for_each(op.out().dims[0], [&](Index n, Worker& worker) { Suppressor(op, n).run(worker.scratch); });
}

inline void check_suppress(const Instruction& op) {
  const View& scores = op.in(1);
  const Index samples = scores.dims[0], capacity = op.out().dims[1];
  require(scores.rank == 3 && scores.is_contiguous(2) && op.in().has_shape({samples, scores.dims[2], 4}),
          "its scores do not fit its boxes");
  require(scores.count(1) < INT32_MAX && op.in(2).has_shape({2}), "it cannot number its candidates");
  require(op.out().has_shape({samples, capacity, 6}) && op.out().is_contiguous(2) &&
              op.out(1).has_shape({samples, capacity}) && op.out(2).has_shape({samples, 2}),
          "its results have the wrong shapes");
}

JAXEXEC_KERNEL(
    suppress, .results = {Type::float32, Type::int32, Type::int32},
    .inputs = {Type::float32, Type::float32, Type::int32}, .locality = Locality::samples, .check = check_suppress,
    .run = suppress, .work = [](const Instruction& op) { return double(op.in(1).count()); });

}  // namespace jaxexec::JAXEXEC_ISA
