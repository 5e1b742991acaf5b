// `matmul` in bfloat16: both operands are rounded as they are read.
#pragma once

#include "dots.h"
#include "matmul.h"

namespace jaxexec::JAXEXEC_ISA {

// Some columns of `b`, as [word][column]. `room` has space for as much again.
inline void pack_bfloat16(const DotCode& dot, const Block to, const Source b, Index depth, Word* room) {
  if (to.columns % kLanes) fill_floats(to.data, 0, to.rows * to.pitch);
  if (b.step != 1) {
    dot.round({room, to.rows, to.columns, to.rows}, {b.data, b.step, 1}, depth);
    return copy(to, {room, 1, to.rows});
  }
  for (Index k = 0; k < depth; k += 2)  // two rows are the planes of a row of words
    dot.round({to.data + k / 2 * to.pitch, 1, to.columns, 1}, {b.data + k * b.pitch, 1, b.pitch},
              std::min<Index>(depth - k, 2));
}

inline void matmul_block_bfloat16(const DotCode& dot, const Block c, Index column, const Source a, const Source b,
                                  Index depth, const Epilogue& epilogue, Worker& worker) {
  const Index panel = panel_for(c.columns), block_depth = 2 * depth_for(kMaxPanel), start = 0;
  Index* const rows = worker.kept.get<Index>(c.rows);
  for (Index row = 0; row < c.rows; ++row) rows[row] = row;
  for (Index k = 0; k < depth; k += block_depth) {
    const Index count = std::min(block_depth, depth - k), words = ceil_div(count, 2);
    Word* const packed = worker.scratch.get<Word>((2 * panel + c.rows) * words);
    Word* const left = packed + 2 * panel * words;
    dot.round({left, words, c.rows, words}, {a.data + k, a.pitch, 1}, count);
    for (Index first = 0; first < c.columns; first += panel) {
      const Index columns = std::min(panel, c.columns - first);
      pack_bfloat16(dot, {packed, panel, words, columns}, {b.data + k * b.pitch + first * b.step, b.pitch, b.step},
                    count, packed + panel * words);
      const Product product{{c.data + first, c.pitch, c.rows, columns}, {left, words, 1}, packed, panel, words, k > 0,
                            k + count == depth ? &epilogue : nullptr,   column + first};
      dot.multiply({product, rows, &start, 1, words});
    }
  }
}

// With one row, as when a decoder reads its cache, rounding `b` takes longer than the products in float32 would.
inline bool suits_bfloat16(Index rows, const Source& a, const Source& b) {
  return rows > 1 && a.step == 1 && std::min(b.pitch, b.step) == 1 && b.pitch != b.step;
}

inline void matmul_bfloat16(const Instruction& op, const Parallel& parallel) {
  if (!suits_bfloat16(op.out().dims[2], matrix_at(op.in()), matrix_at(op.in(1)))) return matmul(op, parallel);
  for_matmul_blocks(
      op, parallel,
      [&](const Block& c, Index column, const Source& a, const Source& b, const Epilogue& epilogue, Worker& worker) {
        matmul_block_bfloat16(dot_of(op), c, column, a, b, op.in().dims[3], epilogue, worker);
      });
}

inline void check_matmul_bfloat16(const Instruction& op) {
  check_matmul(op);
  require_dot(op, Type::bfloat16);
}

JAXEXEC_KERNEL(matmul_bfloat16, .inputs = {Type::float32, Type::float32}, .takes_steps = true,
               .locality = Locality::rows, .check = check_matmul_bfloat16, .run = matmul_bfloat16,
               .work = work_of_matmul, .cost = 0.6);

}  // namespace jaxexec::JAXEXEC_ISA
