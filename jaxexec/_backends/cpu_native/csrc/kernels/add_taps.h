// The 3x3 convolution of an image that repeats each pixel `stride` times along both axes. Each input pixel holds its
// products with the filter's nine taps.
#pragma once

#include "rows.h"

namespace jaxexec::JAXEXEC_ISA {

inline void add_taps_row(const Instruction& op, Index n, Index y, Memory& memory) {
  const View &out = op.out(), &in = op.in();
  const Index channels = out.dims[3], width = in.dims[2], run = 3 * channels, repeats = op.x.stride;
  // The sums over the filter's rows, between two pixels of zeros.
  float* const sums = memory.get((width + 2) * run) + run;
  fill_floats(sums - run, 0, (width + 2) * run);
  for (Index i = 0; i < 3; ++i) {
    const Index position = y + op.y.padding - 2 + i;
    if (position < 0 || position / op.y.stride >= in.dims[1]) continue;
    const Source taps{in.at(n, position / op.y.stride, 0) + i * run, in.strides[2], 1};
    add_to({sums, run, width, run}, taps);
  }
  const Block row{out.at(n, y, 0), out.strides[2], out.dims[2], channels};
  for (Index x = 0; x < width; ++x) {
    for_vectors(channels, [&](Index c, int lanes) JAXEXEC_LAMBDA {
      const auto tap = [&](Index pixel, Index j)
                           JAXEXEC_LAMBDA { return load(sums + pixel * run + j * channels + c, lanes); };
      for (Index i = 0; i < repeats; ++i) {
        const Vec total = tap(x - (i == 0), 0) + tap(x, 1) + tap(x + (i + 1 == repeats), 2);
        store(row.data + (x * repeats + i) * row.pitch + c, total, lanes);
      }
    });
  }
  Epilogue(op, n, y, 0).apply(row);
}

inline void add_taps(const Instruction& op, const Parallel& parallel) {
  parallel.for_rows(op.out(), 4 * op.kernel->work(op) / kLanes,
                    [&](Index n, Index y, Worker& worker) { add_taps_row(op, n, y, worker.scratch); });
}

inline void check_add_taps(const Instruction& op) {
  check_channels(op, 9);
  require(op.out().dims[2] == op.in().dims[2] * double(op.x.stride), "its result has the wrong width");
}

JAXEXEC_KERNEL(add_taps, .takes_steps = true, .locality = Locality::transposed, .check = check_add_taps,
               .run = add_taps);

}  // namespace jaxexec::JAXEXEC_ISA
