// Softmax and normalization along the last of four axes.
#pragma once

#include "reduce.h"

namespace jaxexec::JAXEXEC_ISA {

// Calls `function(out, in)` for each row, and then applies the epilogue.
template <class Function>
JAXEXEC_INLINE void for_rows(const Instruction& op, const Crew& crew, double cycles_per_vector,
                             const Function& function) {
  const View &out = op.out(), &in = op.in();
  const Index length = out.dims[3], together = std::max<Index>(1, 2048 / length);  // they stay in the level 1 cache
  const double cycles = cycles_per_vector * ceil_div(length, kLanes) + 60;
  crew.for_ranges(out.count() / length, cycles, [&](Index begin, Index end, Worker&) {
    for (Index row = begin, rows; row < end; row += rows) {
      const Index a = row / (out.dims[1] * out.dims[2]), b = row / out.dims[2] % out.dims[1], c = row % out.dims[2];
      rows = std::min({together, end - row, out.dims[2] - c});
      for (Index i = c; i < c + rows; ++i) function(out.at(a, b, i), in.at(a, b, i));
      Epilogue(op, a, b, c).apply({out.at(a, b, c), out.strides[2], rows, length});
    }
  });
}

// numbers[0] is how far below the largest a logit may lie, as a negative number.
inline void softmax(const Instruction& op, const Crew& crew) {
  const Index length = op.out().dims[3];
  const float floor = op.numbers[0];
  for_rows(op, crew, 12, [=](float* out, const float* in) {
    // A NaN may be missed here. It still reaches the total, and so every result.
    Vec highest = splat(-INFINITY);
    for_vectors(length, [&](Index i, int lanes) JAXEXEC_LAMBDA {
      highest = at_least(filled(load(in + i, lanes), lanes, -INFINITY), highest);
    });
    const float largest = maximum_of(highest);
    const float total = long_sum(length, [&](Vec sum, Index i, int lanes) JAXEXEC_LAMBDA {
      const Exponential e(at_least(load(in + i, lanes) - largest, splat(floor)));
      const Vec weight = e.scale(e.fraction + 1.0f);
      store(out + i, weight, lanes);
      return sum + filled(weight, lanes, 0);
    });
    const float factor = 1 / total;
    for_vectors(length,
                [&](Index i, int lanes) JAXEXEC_LAMBDA { store(out + i, load(out + i, lanes) * factor, lanes); });
  });
}

// Divides each row by its root mean square, after subtracting its mean if the mode is `centered`. numbers[0] is
// epsilon.
inline void normalize(const Instruction& op, const Crew& crew) {
  const Index length = op.out().dims[3];
  const bool centers = op.mode == Mode::centered;
  const float epsilon = op.numbers[0];
  for_rows(op, crew, 10, [=](float* out, const float* in) {
    const float mean = centers ? Reducer<false>::of_run(in, length) / float(length) : 0;
    const float squares = long_sum(length, [&](Vec sum, Index i, int lanes) JAXEXEC_LAMBDA {
      const Vec deviation = filled(load(in + i, lanes) - mean, lanes, 0);
      return fma(deviation, deviation, sum);
    });
    const float factor = 1 / std::sqrt(squares / float(length) + epsilon);
    for_vectors(length, [&](Index i, int lanes)
                            JAXEXEC_LAMBDA { store(out + i, (load(in + i, lanes) - mean) * factor, lanes); });
  });
}

}  // namespace jaxexec::JAXEXEC_ISA
