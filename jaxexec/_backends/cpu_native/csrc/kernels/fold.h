// The second half of a transposed convolution. Each input pixel holds a patch [group][row][column][channel] of the
// result, and the patches are added up where they overlap.
#pragma once

#include "rows.h"

namespace jaxexec::JAXEXEC_ISA {

// One tap of the patches of one row: what it adds to the result's pixels of one phase, which are a stride apart.
struct Term {
  const float* first;  // for the first of those pixels that it reaches
  Range reached;
};

inline void fold_phase(const Instruction& op, Index n, Index y, Index x, Index group, const Block pixels,
                       Memory& memory) {
  const View& in = op.in();
  const Index channels = pixels.columns, pitch = in.strides[2];
  Term* const terms = memory.get<Term>(op.y.size * op.x.size);
  Term* end = terms;
  for (Index i = 0; i < op.y.size; ++i) {
    const Index above = y + op.y.padding - i * op.y.dilation;
    if (above < 0 || above % op.y.stride || above / op.y.stride >= in.dims[1]) continue;
    for (Index j = 0; j < op.x.size; ++j) {
      const Index left = x + op.x.padding - j * op.x.dilation, shift = left / op.x.stride;
      const Range reached = Range{-shift, in.dims[2] - shift}.within({0, pixels.rows});
      if (left % op.x.stride || !reached.size()) continue;
      *end++ = {
          in.at(n, above / op.y.stride, reached.begin + shift) + ((group * op.y.size + i) * op.x.size + j) * channels,
          reached};
    }
  }
  for (Index pixel = 0; pixel < pixels.rows; ++pixel) {
    for_vectors(channels, [&](Index c, int lanes) JAXEXEC_LAMBDA {
      Vec sum{};
      for (const Term* term = terms; term != end; ++term) {
        const Index place = pixel - term->reached.begin;
        if (size_t(place) < size_t(term->reached.size())) sum += load(term->first + place * pitch + c, lanes);
      }
      store(pixels.data + pixel * pixels.pitch + c, sum, lanes);
    });
  }
}

inline void fold_piece(const Instruction& op, Index n, Index y, Range columns, Memory& memory) {
  const View &out = op.out(), &in = op.in();
  const Index channels = out.dims[3], run = op.x.size * channels, position = y + op.y.padding;
  const Block piece{out.at(n, y, columns.begin), out.strides[2], columns.size(), channels};
  const auto tiles = [](const Window& w) { return w.size == w.stride && w.dilation == 1; };
  if (op.groups == 1 && tiles(op.y) && tiles(op.x) && op.x.padding == 0 && out.dims[2] == in.dims[2] * op.x.size &&
      piece.pitch == channels && position >= 0 && position < in.dims[1] * op.y.size) {
    const float* const patches = in.at(n, position / op.y.size, columns.begin / op.x.size);
    copy({piece.data, run, piece.rows / op.x.size, run}, {patches + position % op.y.size * run, in.strides[2], 1});
  } else {
    for (Index phase = 0; phase < std::min(op.x.stride, piece.rows); ++phase) {
      Block pixels{piece.data + phase * piece.pitch, op.x.stride * piece.pitch,
                   ceil_div(piece.rows - phase, op.x.stride), channels / op.groups};
      for (Index group = 0; group < op.groups; ++group, pixels.data += pixels.columns)
        fold_phase(op, n, y, columns.begin + phase, group, pixels, memory);
    }
  }
  Epilogue(op, n, y, columns.begin).apply(piece);
}

inline void fold(const Instruction& op, const Parallel& parallel) {
  const View& out = op.out();
  const Index length = op.x.stride * std::max<Index>(2 * kEpilogueFloats / out.dims[3] / op.x.stride, 32);
  const Index pieces = ceil_div(out.dims[2], length), count = out.dims[0] * out.dims[1] * pieces;
  parallel.for_items(count, 4 * op.kernel->work(op) / kLanes / count, [&](Index task, Worker& worker) {
    const Index row = task / pieces, x = task % pieces * length;
    fold_piece(op, row / out.dims[1], row % out.dims[1], {x, std::min(x + length, out.dims[2])}, worker.scratch);
  });
}

inline void check_fold(const Instruction& op) {
  check_channels(op, double(op.y.size) * op.x.size);
  require(op.groups >= 1 && op.out().dims[3] % op.groups == 0, "its groups are uneven");
}

JAXEXEC_KERNEL(fold, .takes_steps = true, .locality = Locality::transposed, .check = check_fold, .run = fold);

}  // namespace jaxexec::JAXEXEC_ISA
