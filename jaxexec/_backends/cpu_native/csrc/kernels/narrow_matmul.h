// `matmul` in bfloat16: both operands are rounded as they are read.
#pragma once

#include "dots.h"
#include "matmul.h"

namespace jaxexec::JAXEXEC_ISA {

// One axis of each factor must be contiguous.
struct Bfloat16Factors {
  static constexpr Index kPack = 2;
  const DotCode& dot;

  void pack_rows(const Block& to, const Source& from, Index depth) const {
    if (from.step == 1) return dot.round(to, from, depth);
    alignas(kLineBytes) Word piece[kLanes * kPiece];
    for (Index k = 0; k < depth; k += kPack * kLanes) {
      const Index count = std::min(kPack * kLanes, depth - k), words = ceil_div(count, kPack);
      for (Index row = 0; row < to.rows; row += kPiece) {
        const Index rows = std::min(kPiece, to.rows - row);
        pair_rows({piece, kPiece, words, rows}, moved(from, row, k).data, from.step, count);
        copy({to.data + row * to.pitch + k / kPack, to.pitch, rows, words}, {piece, 1, kPiece});
      }
    }
  }

  void pack_columns(const Block& to, const Source& from, Index depth) const {
    if (from.step == 1) return pair_rows(to, from.data, from.pitch, depth);
    alignas(kLineBytes) Word piece[kMaxPanel * kPiece];
    for (Index k = 0; k < depth; k += kPack * kPiece) {
      const Index count = std::min(kPack * kPiece, depth - k), words = ceil_div(count, kPack);
      dot.round({piece, words, to.columns, words}, {from.data + k, from.step, 1}, count);
      copy({to.data + k / kPack * to.pitch, to.pitch, words, to.columns}, {piece, 1, words});
    }
  }

  void multiply(const Product& product, Worker& worker) const {
    const Index start = 0;
    Index* const rows = worker.kept.get<Index>(product.c.rows);
    for (Index row = 0; row < product.c.rows; ++row) rows[row] = row;
    dot.multiply({product, rows, &start, 1, product.depth});
  }

 private:
  static constexpr Index kPiece = 64;  // words along the longer side of what is rounded before it is transposed

  // Each two rows of floats become a row of words.
  static void pair_rows(const Block to, const float* from, Index pitch, Index depth) {
    for (Index k = 0; k < depth; k += kPack, from += kPack * pitch) {
      Word* const words = to.data + k / kPack * to.pitch;
      for_vectors(to.columns, [&](Index i, int lanes) JAXEXEC_LAMBDA {
        const Vec low = load(from + i, lanes), high = k + 1 < depth ? load(from + pitch + i, lanes) : Vec{};
        store(words + i, Vec(nearest_bfloat16(low) | nearest_bfloat16(high) << 16), lanes);
      });
    }
  }
};

// With one row, as when a decoder reads its cache, rounding `b` takes longer than the products in float32 would.
inline bool suits_bfloat16(Index rows, const Source& a, const Source& b) {
  return rows > 1 && (a.step == 1 || a.pitch == 1) && std::min(b.pitch, b.step) == 1 && b.pitch != b.step;
}

inline void matmul_bfloat16(const Instruction& op, const Parallel& parallel) {
  if (!suits_bfloat16(op.out().dims[2], matrix_at(op.in()), matrix_at(op.in(1)))) return matmul(op, parallel);
  const Bfloat16Factors factors{dot_of(op)};
  if (is_worth_packing(op)) return PackedMatmul(op, factors).run(parallel);
  for_matmul_blocks(
      op, parallel,
      [&](const Block& c, Index column, const Source& a, const Source& b, const Epilogue& epilogue, Worker& worker) {
        pack_and_multiply(factors, c, column, a, b, op.in().dims[3], &epilogue, false, worker);
      });
}

inline void check_matmul_bfloat16(const Instruction& op) {
  check_matmul(op);
  require_dot(op, Type::bfloat16);
}

JAXEXEC_KERNEL(matmul_bfloat16, .modes = "batched single", .inputs = {Type::float32, Type::float32},
               .takes_steps = true, .locality = Locality::rows, .check = check_matmul_bfloat16, .run = matmul_bfloat16,
               .work = work_of_matmul, .cost = 0.6);

}  // namespace jaxexec::JAXEXEC_ISA
