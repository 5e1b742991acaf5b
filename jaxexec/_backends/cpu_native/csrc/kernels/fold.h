// The second half of a transposed convolution. Each input pixel holds a patch [row][column][channel] of the result, and
// the patches are added up where they overlap.
#pragma once

#include "rows.h"

namespace jaxexec::JAXEXEC_ISA {

inline bool tiles(const Window& w) { return w.size == w.stride && w.dilation == 1; }

// Adds one row of the patches of some pixels to `to`, which starts where the first does. Without dilation, a stride of
// taps at a time are one run in both.
inline void add_patches(float* to, const Window& x, Source patches, Index pixels, Index channels) {
  const Index together = x.dilation == 1 ? x.stride : 1;
  for (Index tap = 0; tap < x.size; tap += together) {
    add_to({to + tap * x.dilation * channels, x.stride * channels, pixels, std::min(together, x.size - tap) * channels},
           {patches.data + tap * channels, patches.pitch, 1});
  }
}

inline void fold_piece(const Instruction& op, Index n, Index y, Range columns, Memory& memory) {
  const View &out = op.out(), &in = op.in();
  const Index channels = out.dims[3], run = op.x.size * channels, position = y + op.y.padding;
  const Block piece{out.at(n, y, columns.begin), out.strides[2], columns.size(), channels};
  const Epilogue epilogue(op, n, y, columns.begin);
  const Range pixels = op.x.over(columns).within({0, in.dims[2]}), covered = op.x.under(pixels);
  if (tiles(op.y) && tiles(op.x) && covered.begin == columns.begin && covered.end == columns.end &&
      piece.pitch == channels && position >= 0 && position < in.dims[1] * op.y.size) {
    copy({piece.data, run, pixels.size(), run},
         {in.at(n, position / op.y.size, pixels.begin) + position % op.y.size * run, in.strides[2], 1});
    return epilogue.apply(piece);
  }
  // The sums reach as far as the patches do.
  const Range all =
      pixels.size() ? Range{std::min(covered.begin, columns.begin), std::max(covered.end, columns.end)} : columns;
  float* const sums = memory.get(all.size() * channels);
  fill_floats(sums, 0, all.size() * channels);
  for (Index i = 0; pixels.size() && i < op.y.size; ++i) {
    const Index above = position - i * op.y.dilation;
    if (above < 0 || above % op.y.stride || above / op.y.stride >= in.dims[1]) continue;
    const Source patches{in.at(n, above / op.y.stride, pixels.begin) + i * run, in.strides[2], 1};
    add_patches(sums + (covered.begin - all.begin) * channels, op.x, patches, pixels.size(), channels);
  }
  const float* const from = sums + (columns.begin - all.begin) * channels;
  if (piece.pitch != channels) return epilogue.apply(piece, {from, channels, 1});
  copy_floats(piece.data, from, piece.rows * channels);
  epilogue.apply(piece);
}

inline void fold(const Instruction& op, const Parallel& parallel) {
  const View& out = op.out();
  const Index length = round_up(std::max(2 * kEpilogueFloats / out.dims[3], 4 * op.x.reach()), op.x.stride);
  const Index pieces = ceil_div(out.dims[2], length), count = out.dims[0] * out.dims[1] * pieces;
  parallel.for_items(count, 4 * op.kernel->work(op) / kLanes / count, [&](Index task, Worker& worker) {
    const Index row = task / pieces, x = task % pieces * length;
    fold_piece(op, row / out.dims[1], row % out.dims[1], {x, std::min(x + length, out.dims[2])}, worker.scratch);
  });
}

inline void check_fold(const Instruction& op) {
  check_channels(op, double(op.y.size) * op.x.size);
  require(op.x.reach() <= 1 << 16, "its window is too wide");
}

JAXEXEC_KERNEL(fold, .takes_steps = true, .locality = Locality::transposed, .check = check_fold, .run = fold);

}  // namespace jaxexec::JAXEXEC_ISA
