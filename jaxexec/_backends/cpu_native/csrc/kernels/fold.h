// The second half of a transposed convolution. Each input pixel holds a patch [row][column][channel] of the result, and
// the patches are added up where they overlap.
#pragma once

#include "epilogue.h"

namespace jaxexec::JAXEXEC_ISA {

inline void fold_row(const Instruction& op, Index n, Index y) {
  const View &out = op.out(), &in = op.in();
  const Index channels = out.dims[3], width = out.dims[2];
  const Block row{out.at(n, y, 0), out.strides[2], width, channels};
  const Epilogue epilogue(op, n, y, 0);
  const auto tiles = [](const Window& w) { return w.size == w.stride && w.dilation == 1; };
  const Index position = y + op.y.padding;
  if (tiles(op.y) && tiles(op.x) && op.x.padding == 0 && width == in.dims[2] * op.x.size && row.pitch == channels &&
      position >= 0 && position < in.dims[1] * op.y.size) {
    const Index run = op.x.size * channels;
    copy({row.data, run, in.dims[2], run},
         {in.at(n, position / op.y.size, 0) + position % op.y.size * run, in.strides[2], 1});
    return epilogue.apply(row);
  }
  const float zero = 0;
  copy(row, {&zero, 0, 0});
  for (Index i = 0; i < op.y.size; ++i) {
    const Index above = position - i * op.y.dilation;
    if (above < 0 || above % op.y.stride || above / op.y.stride >= in.dims[1]) continue;
    for (Index j = 0; j < op.x.size; ++j) {
      const Index shift = j * op.x.dilation - op.x.padding;
      const Index begin = ceil_div(std::max<Index>(-shift, 0), op.x.stride);
      const Index end = std::min(ceil_div(std::max<Index>(width - shift, 0), op.x.stride), in.dims[2]);
      if (begin >= end) continue;
      const Block part{row.data + (begin * op.x.stride + shift) * row.pitch, op.x.stride * row.pitch, end - begin,
                       channels};
      const Source patches{in.at(n, above / op.y.stride, begin) + (i * op.x.size + j) * channels, in.strides[2], 1};
      combine(part, {part.data, part.pitch, 1}, patches, [&](Vec a, Vec b) JAXEXEC_LAMBDA { return a + b; });
    }
  }
  epilogue.apply(row);
}

// In the mode `taps`, each input pixel holds its products with the nine taps of a 3x3 filter. The result is the
// convolution of the image that repeats each pixel `stride` times along both axes.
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
    combine({sums, run, width, run}, {sums, run, 1}, taps, [&](Vec a, Vec b) JAXEXEC_LAMBDA { return a + b; });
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

inline void fold(const Instruction& op, const Crew& crew) {
  const Index height = op.out().dims[1], rows = op.out().dims[0] * height;
  crew.for_ranges(rows, 4 * work_of(op) / kLanes / rows, [&](Index begin, Index end, Worker& worker) {
    for (Index row = begin; row < end; ++row) {
      op.mode == Mode::taps ? add_taps_row(op, row / height, row % height, worker.scratch)
                            : fold_row(op, row / height, row % height);
    }
  });
}

}  // namespace jaxexec::JAXEXEC_ISA
