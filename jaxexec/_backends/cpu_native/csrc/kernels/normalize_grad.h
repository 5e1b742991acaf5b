// The gradients of layer norm and RMS norm. The modes and numbers[0] are those of `normalize`.
//
// The inputs are the result's gradient and the input, both [rows, length], and the scale. The results are the gradients
// of the input, the scale and the bias. Each row's statistics are computed again, while it is in the cache.
#pragma once

#include "normalize.h"

namespace jaxexec::JAXEXEC_ISA {

// Adds the terms of those rows to `sums`: the scale's, and then the bias's.
inline void normalize_grad_rows(const Instruction& op, Range rows, const Block sums) {
  constexpr Index kTogether = 4;  // rows that each pass takes, so that their sums do not wait for each other
  const Index length = sums.columns;
  const bool centers = op.mode;
  const float* const scale = op.in(2).at();
  float *const of_scale = sums.data, *const of_bias = sums.data + sums.pitch;
  for (Index first = rows.begin; first < rows.end; first += kTogether) {
    const Index count = std::min(kTogether, rows.end - first);
    float means[kTogether], factors[kTogether], levels[kTogether], slopes[kTogether];
    for (Index r = 0; r < count; ++r) means[r] = centers ? mean_of(op.in(1).at(first + r), length) : 0;
    for (Index r = 0; r < count; ++r)
      factors[r] = 1 / std::sqrt(mean_square(op.in(1).at(first + r), length, means[r]) + op.numbers[0]);
    for (Index r = 0; r < count; ++r) {
      const float *const grad = op.in(0).at(first + r), *const x = op.in(1).at(first + r);
      const Vec mean = splat(means[r]), factor = splat(factors[r]);
      const auto add_level = [&](Vec sum, Index i, int lanes)
                                 JAXEXEC_LAMBDA { return fma(load(grad + i, lanes), load(scale + i, lanes), sum); };
      const auto add_slope = [&](Vec sum, Index i, int lanes) JAXEXEC_LAMBDA {
        const Vec g = load(grad + i, lanes), term = g * filled((load(x + i, lanes) - mean) * factor, lanes, 0);
        store(of_scale + i, load(of_scale + i) + term);
        store(of_bias + i, load(of_bias + i) + g);
        return fma(term, load(scale + i, lanes), sum);
      };
      levels[r] = centers ? long_sum(length, add_level) / float(length) : 0;
      slopes[r] = long_sum(length, add_slope) / float(length);
    }
    for (Index r = 0; r < count; ++r) {
      const float *const grad = op.in(0).at(first + r), *const x = op.in(1).at(first + r);
      const Vec mean = splat(means[r]), factor = splat(factors[r]), level = splat(levels[r]), slope = splat(slopes[r]);
      float* const out = op.out().at(first + r);
      for_vectors(length, [&](Index i, int lanes) JAXEXEC_LAMBDA {
        const Vec normal = (load(x + i, lanes) - mean) * factor;
        store(out + i, (load(grad + i, lanes) * load(scale + i, lanes) - fma(normal, slope, level)) * factor, lanes);
      });
    }
  }
}

// The rows are summed in parts that follow from their number, so the result does not depend on the threads.
inline void normalize_grad(const Instruction& op, const Parallel& parallel) {
  constexpr Index kParts = 64, kMinRows = 16;
  const Index rows = op.out().dims[0], length = op.out().dims[1], pitch = round_up(length, kLineFloats);
  const Index height = std::clamp(ceil_div(rows, kParts), kMinRows, kSummedTogether), parts = ceil_div(rows, height);
  float* const sums = parallel.caller().shared.get(parts * 2 * pitch);
  parallel.for_items(parts, height * (12.0 * pitch / kLanes + 60), [&](Index part, Worker&) {
    fill_floats(sums + part * 2 * pitch, 0, 2 * pitch);
    normalize_grad_rows(op, {part * height, std::min((part + 1) * height, rows)},
                        {sums + part * 2 * pitch, pitch, 2, length});
  });
  parallel.for_items(2, double(parts) * pitch / kLanes, [&](Index which, Worker&) {
    Reducer<false>::of_many_rows(op.out(1 + which).at(), sums + which * pitch, 2 * pitch, parts, length);
  });
}

inline void check_normalize_grad(const Instruction& op) {
  for (const View& view : {op.out(), op.in(0), op.in(1)})
    require(view.rank == 2 && view.agrees_with(op.out(), 2) && view.is_contiguous(1), "its rows differ");
  for (const View& view : {op.out(1), op.out(2), op.in(2)})
    require(view.is_list_of(op.out().dims[1]), "its scale is not one row");
}

JAXEXEC_KERNEL(normalize_grad, .modes = "plain centered", .results = {Type::float32, Type::float32, Type::float32},
               .inputs = {Type::float32, Type::float32, Type::float32}, .in_place = true, .check = check_normalize_grad,
               .run = normalize_grad, .cost = 24);

}  // namespace jaxexec::JAXEXEC_ISA
