// Layer norm and RMS norm along the last of four axes, and the statistics that layer norm's gradient takes.
#pragma once

#include "reduce.h"

namespace jaxexec::JAXEXEC_ISA {

inline float mean_of(const float* row, Index length) { return Reducer<false>::of_run(row, length) / float(length); }

JAXEXEC_INLINE float mean_square(const float* row, Index length, float center) {
  const auto add = [&](Vec sum, Index i, int lanes) JAXEXEC_LAMBDA {
    const Vec deviation = filled(load(row + i, lanes) - center, lanes, 0);
    return fma(deviation, deviation, sum);
  };
  return long_sum(length, add) / float(length);
}

// Divides each row by its root mean square, after subtracting its mean in the second mode. numbers[0] is epsilon.
inline void normalize(const Instruction& op, const Parallel& parallel) {
  const Index length = op.out().dims[3];
  const bool centers = op.mode;
  const float epsilon = op.numbers[0];
  map_rows(op, parallel, 10, [=](float* out, const float* in) {
    const float mean = centers ? mean_of(in, length) : 0,
                factor = 1 / std::sqrt(mean_square(in, length, mean) + epsilon);
    for_vectors(length, [&](Index i, int lanes)
                            JAXEXEC_LAMBDA { store(out + i, (load(in + i, lanes) - mean) * factor, lanes); });
  });
}

JAXEXEC_KERNEL(normalize, .modes = "plain centered", .takes_steps = true, .in_place = true, .locality = Locality::rows,
               .check = check_same_rows, .run = normalize);

// Each row's mean and variance.
inline void moments(const Instruction& op, const Parallel& parallel) {
  const View& in = op.in();
  const Index length = in.dims[3];
  parallel.for_items(in.count() / length, 6.0 * ceil_div(length, kLanes) + 60, [&](Index row, Worker&) {
    const Index a = row / (in.dims[1] * in.dims[2]), b = row / in.dims[2] % in.dims[1], c = row % in.dims[2];
    const float mean = *op.out(0).at(a, b, c) = mean_of(in.at(a, b, c), length);
    *op.out(1).at(a, b, c) = mean_square(in.at(a, b, c), length, mean);
  });
}

inline void check_moments(const Instruction& op) {
  check_rows(op);
  require(op.in().agrees_with(op.out(0), 3) && op.in().agrees_with(op.out(1), 3), "its shapes do not agree");
}

JAXEXEC_KERNEL(moments, .results = {Type::float32, Type::float32}, .locality = Locality::rows, .check = check_moments,
               .run = moments);

}  // namespace jaxexec::JAXEXEC_ISA
