// `matmul` in bfloat16: both operands are rounded as they are read.
#pragma once

#include "dots.h"
#include "matmul.h"

namespace jaxexec::JAXEXEC_ISA {

constexpr Index kPieceWords = 64;  // along the longer side of what is rounded and then transposed

// Each two rows of floats become a row of words.
inline void pair_rows(const Block to, const float* from, Index pitch, Index depth) {
  for (Index k = 0; k < depth; k += 2, from += 2 * pitch) {
    Word* const words = to.data + k / 2 * to.pitch;
    for_vectors(to.columns, [&](Index i, int lanes) JAXEXEC_LAMBDA {
      const Vec low = load(from + i, lanes), high = k + 1 < depth ? load(from + pitch + i, lanes) : Vec{};
      store(words + i, Vec(nearest_bfloat16(low) | nearest_bfloat16(high) << 16), lanes);
    });
  }
}

// Some rows of `a`, as [row][word].
inline void pack_rows_bfloat16(const DotCode& dot, const Block to, const Source a, Index depth) {
  if (a.step == 1) return dot.round(to, a, depth);
  alignas(kLineBytes) Word piece[kLanes * kPieceWords];
  for (Index k = 0; k < depth; k += 2 * kLanes) {
    const Index count = std::min<Index>(2 * kLanes, depth - k), words = ceil_div(count, 2);
    for (Index row = 0; row < to.rows; row += kPieceWords) {
      const Index rows = std::min(kPieceWords, to.rows - row);
      pair_rows({piece, kPieceWords, words, rows}, moved(a, row, k).data, a.step, count);
      copy({to.data + row * to.pitch + k / 2, to.pitch, rows, words}, {piece, 1, kPieceWords});
    }
  }
}

// A panel of `b`, as [word][column].
inline void pack_panel_bfloat16(const DotCode& dot, const Block to, const Source b, Index depth) {
  if (to.columns % kLanes) fill_floats(to.data, 0, to.rows * to.pitch);
  if (b.step == 1) return pair_rows(to, b.data, b.pitch, depth);
  alignas(kLineBytes) Word piece[kMaxPanel * kPieceWords];
  for (Index k = 0; k < depth; k += 2 * kPieceWords) {
    const Index count = std::min(2 * kPieceWords, depth - k), words = ceil_div(count, 2);
    dot.round({piece, words, to.columns, words}, {b.data + k, b.step, 1}, count);
    copy({to.data + k / 2 * to.pitch, to.pitch, words, to.columns}, {piece, 1, words});
  }
}

inline void matmul_block_bfloat16(const DotCode& dot, const Block c, Index column, const Source a, const Source b,
                                  Index depth, const Epilogue& epilogue, Worker& worker, bool accumulates = false) {
  const Index panel = panel_for(c.columns), block_depth = 2 * matmul_depth(), start = 0;
  Index* const rows = worker.kept.get<Index>(c.rows);
  for (Index row = 0; row < c.rows; ++row) rows[row] = row;
  for (Index k = 0; k < depth; k += block_depth) {
    const Index count = std::min(block_depth, depth - k), words = ceil_div(count, 2);
    Word* const packed = worker.scratch.get<Word>((panel + c.rows) * words);
    Word* const left = packed + panel * words;
    pack_rows_bfloat16(dot, {left, words, c.rows, words}, moved(a, 0, k), count);
    for (Index first = 0; first < c.columns; first += panel) {
      const Index columns = std::min(panel, c.columns - first);
      pack_panel_bfloat16(dot, {packed, panel, words, columns}, moved(b, k, first), count);
      Product product{{c.data + first, c.pitch, c.rows, columns}, {left, words, 1}, packed, panel, words};
      product.accumulates = accumulates || k > 0;
      product.epilogue = k + count == depth ? &epilogue : nullptr;
      product.column = column + first;
      dot.multiply({product, rows, &start, 1, words});
    }
  }
}

// With one row, as when a decoder reads its cache, rounding `b` takes longer than the products in float32 would.
inline bool suits_bfloat16(Index rows, const Source& a, const Source& b) {
  return rows > 1 && (a.step == 1 || a.pitch == 1) && std::min(b.pitch, b.step) == 1 && b.pitch != b.step;
}

inline void matmul_bfloat16(const Instruction& op, const Parallel& parallel) {
  if (!suits_bfloat16(op.out().dims[2], matrix_at(op.in()), matrix_at(op.in(1)))) return matmul(op, parallel);
  for_matmul_blocks(
      op, parallel,
      [&](const Block& c, Index column, const Source& a, const Source& b, Index depth, const Epilogue& epilogue,
          Worker& worker) { matmul_block_bfloat16(dot_of(op), c, column, a, b, depth, epilogue, worker); });
}

inline void check_matmul_bfloat16(const Instruction& op) {
  check_matmul(op);
  require_dot(op, Type::bfloat16);
}

JAXEXEC_KERNEL(matmul_bfloat16, .modes = "whole in_parts", .inputs = {Type::float32, Type::float32},
               .takes_steps = true, .locality = Locality::rows, .check = check_matmul_bfloat16, .run = matmul_bfloat16,
               .work = work_of_matmul, .cost = 0.6);

}  // namespace jaxexec::JAXEXEC_ISA
