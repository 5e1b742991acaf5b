// Sums, means and maxima of [a, b, r, c] over r. A global pool is one of them.
#pragma once

#include "epilogue.h"

namespace jaxexec::JAXEXEC_ISA {

// Rows are added in parts of this many. So rounding errors grow slowly, and do not depend on the number of threads.
constexpr Index kReducedTogether = 128;

template <bool kMaximum>
struct Reducer {
  static constexpr float kStart = kMaximum ? -INFINITY : 0;

  static JAXEXEC_INLINE Vec join(Vec a, Vec b) { return kMaximum ? maximum(a, b) : a + b; }

  static float of_run(const float* in, Index count) {
    constexpr Index kPart = kReducedTogether * kLanes;
    Vec total = splat(kStart);
    for (Index first = 0; first < count; first += kPart) {
      Vec part = splat(kStart);
      for_vectors(std::min(kPart, count - first), [&](Index i, int lanes) JAXEXEC_LAMBDA {
        part = join(part, filled(load(in + first + i, lanes), lanes, kStart));
      });
      total = join(total, part);
    }
    return kMaximum ? maximum_of(total) : sum_of(total);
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

  static void run(const Instruction& op, const Crew& crew) {
    const View &out = op.out(), &in = op.in();
    const Index count = out.dims[0] * out.dims[1], rows = in.dims[2], columns = in.dims[3];
    const Index parts = columns == 1 ? 1 : ceil_div(rows, kReducedTogether), pitch = round_up(columns, kLineFloats);
    const double cycles = 2.0 * rows * columns / kLanes + 20;
    float* const partials = parts > 1 ? crew.worker().shared.get(count * parts * pitch) : nullptr;
    if (partials) {
      crew.for_ranges(count * parts, cycles / parts, [&](Index begin, Index end, Worker&) {
        for (Index task = begin; task < end; ++task) {
          const Index number = task / parts, row = task % parts * kReducedTogether;
          of_rows(partials + task * pitch, in.at(number / out.dims[1], number % out.dims[1], row), in.strides[2],
                  std::min(kReducedTogether, rows - row), columns);
        }
      });
    }
    crew.for_ranges(count, partials ? cycles / kReducedTogether : cycles, [&](Index begin, Index end, Worker&) {
      for (Index number = begin; number < end; ++number) {
        const Index a = number / out.dims[1], b = number % out.dims[1];
        const Block result{out.at(a, b, 0), 0, 1, columns};
        if (partials) {
          of_rows(result.data, partials + number * parts * pitch, pitch, parts, columns);
        } else if (columns > 1) {
          of_rows(result.data, in.at(a, b, 0), in.strides[2], rows, columns);
        } else {
          *result.data = of_run(in.at(a, b, 0), rows);
        }
        if (op.mode == Mode::mean)
          transform(result, {result.data, 0, 1}, [&](Vec x) JAXEXEC_LAMBDA { return x / float(rows); });
        Epilogue(op, a, b, 0).apply(result);
      }
    });
  }
};

inline void reduce(const Instruction& op, const Crew& crew) {
  op.mode == Mode::max ? Reducer<true>::run(op, crew) : Reducer<false>::run(op, crew);
}

}  // namespace jaxexec::JAXEXEC_ISA
