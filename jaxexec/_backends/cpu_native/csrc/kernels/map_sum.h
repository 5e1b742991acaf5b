// `map` and then the sum or mean of [a, b, r, c] over r, so that the terms are never stored. The gradient of a factor
// that is broadcast is one, as is the mean of a loss. The first numbers[0] steps make the terms.
#pragma once

#include "reduce.h"

namespace jaxexec::JAXEXEC_ISA {

inline size_t steps_on_terms(const Instruction& op) {
  return op.numbers[0] >= 1 ? size_t(std::min<float>(op.numbers[0], kMaxSteps)) : 0;
}

// The terms are cut into parts of a fixed size, so the result does not depend on the number of threads.
class MapSum {
 public:
  explicit MapSum(const Instruction& op) : op_(op), in_(op.in()), steps_{0, Index(steps_on_terms(op))} {}

  void run(const Parallel& parallel) const {
    const View& out = op_.out();
    const Index rows = in_.dims[2], columns = in_.dims[3];
    const Index height = columns == 1 ? kSummedFloats : kSummedTogether, parts = ceil_div(rows, height);
    const Index width = std::min(columns, kMaxColumns), strips = ceil_div(columns, width);
    const Index count = out.dims[0] * out.dims[1] * strips;
    const auto corner_of = [&](Index number, Index row) {
      return Corner{number / strips / out.dims[1], number / strips % out.dims[1], row, number % strips * width};
    };
    float* const partials = parallel.caller().shared.get(count * parts * width);
    const double cycles = (2.0 + 2 * steps_.end) * std::min(rows, height) * width / kLanes + 60;
    parallel.for_items(count * parts, cycles, [&](Index task, Worker&) {
      const Corner at = corner_of(task / parts, task % parts * height);
      const Index length = std::min(height, rows - at.row);
      if (columns == 1) {
        partials[task] = sum_of_run(at, length);
      } else {
        sum_of_rows(partials + task * width, at, length, std::min(width, columns - at.column));
      }
    });
    parallel.for_items(count, 2.0 * parts * ceil_div(width, kLanes) + 40, [&](Index number, Worker&) {
      const Corner at = corner_of(number, 0);
      const Block result{at.of(out), 0, 1, std::min(width, columns - at.column)};
      float* const own = partials + number * parts * width;
      if (columns == 1) {
        *result.data = Sum::of_run(own, parts);
      } else {
        Sum::of_many_rows(result.data, own, width, parts, result.columns);
      }
      if (Reduction(op_.mode) == Reduction::mean)
        transform(result, {result.data, 0, 1}, [&](Vec x) JAXEXEC_LAMBDA { return x / float(rows); });
      const auto locate = [&](const View& view) { return Source{at.of(view), 0, view.strides[3]}; };
      Epilogue(op_, locate, {steps_.end, Index(op_.steps.size())}).apply(result);
    });
  }

 private:
  using Sum = Reducer<false>;
  static constexpr Index kMaxColumns = kEpilogueFloats / 4;  // so that a block has several rows
  static_assert(kSummedFloats <= kEpilogueFloats);

  struct Corner {
    Index a, b, row, column;

    float* of(const View& view) const { return view.at(a, b, row) + column * view.strides[3]; }
  };

  // A block of terms, in `room` if steps make them. Its columns run along that axis.
  Source terms(const Block& room, const Corner& at, int axis) const {
    const auto locate = [&](const View& view) { return Source{at.of(view), view.strides[2], view.strides[axis]}; };
    if (!steps_.end) return locate(in_);
    Epilogue(op_, locate, steps_).apply(room, locate(in_));
    return {room.data, room.pitch, 1};
  }

  float sum_of_run(const Corner& at, Index length) const {
    alignas(kLineBytes) float room[kEpilogueFloats];
    return Sum::of_run(terms({room, length, 1, length}, at, 2).data, length);
  }

  void sum_of_rows(float* totals, Corner at, Index rows, Index columns) const {
    alignas(kLineBytes) float room[kEpilogueFloats], sums[kMaxColumns];
    fill_floats(totals, 0, columns);
    for (const Index end = at.row + rows, most = kEpilogueFloats / columns; at.row < end; at.row += most) {
      const Block block{room, columns, std::min(most, end - at.row), columns};
      const Source found = terms(block, at, 3);
      Sum::of_rows(sums, found.data, found.pitch, block.rows, columns);
      add_to({totals, 0, 1, columns}, {sums, 0, 1});
    }
  }

  const Instruction& op_;
  const View& in_;
  const Range steps_;
};

inline void map_sum(const Instruction& op, const Parallel& parallel) { MapSum(op).run(parallel); }

inline void check_map_sum(const Instruction& op) {
  check_reduce(op);
  require(steps_on_terms(op) <= op.steps.size(), "it lacks the steps that make its terms");
  for (size_t number = 0; number < steps_on_terms(op); ++number) {
    const Step& step = op.steps[number];
    for (int place = step.operand; step.operand && place < step.operand + step.operands(); ++place) {
      const View& view = op.views[place];
      require(view.rank == 4 && view.agrees_with(op.in(), 4), "a step's operand is unlike the terms");
      require(view.dims[3] > 1 || view.strides[2] <= 1, "a step's operand is not contiguous");
    }
  }
}

JAXEXEC_KERNEL(map_sum, .modes = "sum mean", .takes_steps = true, .locality = Locality::rows, .check = check_map_sum,
               .run = map_sum, .inner_steps = steps_on_terms);

}  // namespace jaxexec::JAXEXEC_ISA
