// The second half of a transposed convolution. Each input pixel holds a patch [row][column][channel] of the result, and
// the patches are added up where they overlap.
#pragma once

#include "rows.h"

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
      const auto [begin, end] = op.x.windows_inside(j, width).within({0, in.dims[2]});
      if (begin >= end) continue;
      const Block part{row.data + (op.x.start(begin) + j * op.x.dilation) * row.pitch, op.x.stride * row.pitch,
                       end - begin, channels};
      const Source patches{in.at(n, above / op.y.stride, begin) + (i * op.x.size + j) * channels, in.strides[2], 1};
      add_to(part, patches);
    }
  }
  epilogue.apply(row);
}

inline void fold(const Instruction& op, const Parallel& parallel) {
  parallel.for_rows(op.out(), 4 * op.kernel->work(op) / kLanes, [&](Index n, Index y, Worker&) { fold_row(op, n, y); });
}

JAXEXEC_KERNEL(
    fold, .takes_steps = true, .locality = Locality::transposed,
    .check = [](const Instruction& op) { check_channels(op, double(op.y.size) * op.x.size); }, .run = fold);

}  // namespace jaxexec::JAXEXEC_ISA
