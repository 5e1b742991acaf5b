// Sums, means and maxima of [a, b, r, c] over r. A global pool is one of them.
#pragma once

#include "rows.h"
#include "sums.h"

namespace jaxexec::JAXEXEC_ISA {

enum class Reduction { sum, mean, max };

template <bool kMaximum>
struct Reducer {
  static constexpr float kStart = kMaximum ? -INFINITY : 0;

  static JAXEXEC_INLINE Vec join(Vec a, Vec b) { return kMaximum ? maximum(a, b) : a + b; }

  static float of_run(const float* in, Index count) {
    const auto add = [&](Vec total, Index i, int lanes)
                         JAXEXEC_LAMBDA { return join(total, filled(load(in + i, lanes), lanes, kStart)); };
    if (!kMaximum) return long_sum(count, add);
    Vec highest = splat(kStart);
    for_vectors(count, [&](Index i, int lanes) JAXEXEC_LAMBDA { highest = add(highest, i, lanes); });
    return maximum_of(highest);
  }

  static void of_rows(float* out, const float* in, Index pitch, Index rows, Index columns) {
    constexpr int kTogether = 4;  // rows, so that their latencies overlap
    for_vectors(columns, [&](Index c, int lanes) JAXEXEC_LAMBDA { store(out + c, splat(kStart), lanes); });
    Index row = 0;
    for (; row + kTogether <= rows; row += kTogether) {
      for_vectors(columns, [&](Index c, int lanes) JAXEXEC_LAMBDA {
        const auto at = [&](int i) JAXEXEC_LAMBDA { return load(in + (row + i) * pitch + c, lanes); };
        store(out + c, join(load(out + c, lanes), join(join(at(0), at(1)), join(at(2), at(3)))), lanes);
      });
    }
    for (; row < rows; ++row) {
      for_vectors(columns, [&](Index c, int lanes) JAXEXEC_LAMBDA {
        store(out + c, join(load(out + c, lanes), load(in + row * pitch + c, lanes)), lanes);
      });
    }
  }

  // Joins rows in pairs, in place, until they are few enough to be added one after another.
  static void of_many_rows(float* out, float* in, Index pitch, Index rows, Index columns) {
    for (; rows > kSummedTogether; rows -= rows / 2) {
      transform(
          {in, pitch, rows / 2, columns}, {in, pitch, 1}, [&](Vec a, Vec b) JAXEXEC_LAMBDA { return join(a, b); },
          Source{in + (rows - rows / 2) * pitch, pitch, 1});
    }
    of_rows(out, in, pitch, rows, columns);
  }

  // Rows are reduced in parts of a fixed length, so the result does not depend on the number of threads.
  static void run(const Instruction& op, const Parallel& parallel) {
    const View &out = op.out(), &in = op.in();
    const Index count = out.dims[0] * out.dims[1], rows = in.dims[2], columns = in.dims[3];
    const Index parts = columns == 1 ? 1 : ceil_div(rows, kSummedTogether), pitch = round_up(columns, kLineFloats);
    const double cycles = 2.0 * rows * columns / kLanes + 20;
    float* const partials = parts > 1 ? parallel.caller().shared.get(count * parts * pitch) : nullptr;
    if (partials) {
      parallel.for_items(count * parts, cycles / parts, [&](Index task, Worker&) {
        const Index number = task / parts, row = task % parts * kSummedTogether;
        of_rows(partials + task * pitch, in.at(number / out.dims[1], number % out.dims[1], row), in.strides[2],
                std::min(kSummedTogether, rows - row), columns);
      });
    }
    parallel.for_items(count, partials ? cycles / kSummedTogether : cycles, [&](Index number, Worker&) {
      const Index a = number / out.dims[1], b = number % out.dims[1];
      const Block result{out.at(a, b, 0), 0, 1, columns};
      if (partials) {
        of_many_rows(result.data, partials + number * parts * pitch, pitch, parts, columns);
      } else if (columns > 1) {
        of_rows(result.data, in.at(a, b, 0), in.strides[2], rows, columns);
      } else {
        *result.data = of_run(in.at(a, b, 0), rows);
      }
      if (Reduction(op.mode) == Reduction::mean)
        transform(result, {result.data, 0, 1}, [&](Vec x) JAXEXEC_LAMBDA { return x / float(rows); });
      Epilogue(op, a, b, 0).apply(result);
    });
  }
};

inline void reduce(const Instruction& op, const Parallel& parallel) {
  Reduction(op.mode) == Reduction::max ? Reducer<true>::run(op, parallel) : Reducer<false>::run(op, parallel);
}

inline void check_reduce(const Instruction& op) {
  check_channels(op);
  require(op.out().dims[2] == 1 && (op.in().dims[3] > 1 || op.in().is_contiguous(2)), "its shapes do not agree");
}

JAXEXEC_KERNEL(reduce, .modes = "sum mean max", .takes_steps = true, .locality = Locality::rows, .check = check_reduce,
               .run = reduce);

}  // namespace jaxexec::JAXEXEC_ISA
