// Batched products [a, b, m, k] by [a, b, k, n] whose right operand is not packed ahead, as in attention.
// In the second mode the batch is a single product, which is then free to choose another order for its sums.
#pragma once

#include "packed_matmul.h"
#include "sums.h"

namespace jaxexec::JAXEXEC_ISA {

// The dot products of one vector with `count` others, all contiguous.
inline void dot_products(float* out, Index out_step, const float* one, const float* many, Index pitch, Index count,
                         Index depth) {
  constexpr int kTogether = 4;  // so that their latencies overlap
  for (Index first = 0; first < count; first += kTogether) {
    double totals[kTogether] = {};
    const float* rows[kTogether];
    JAXEXEC_UNROLL for (int i = 0; i < kTogether; ++i) rows[i] = many + std::min(first + i, count - 1) * pitch;
    for (Index start = 0; start < depth; start += kSummedFloats) {
      Vec sums[kTogether] = {};
      for_vectors(std::min(kSummedFloats, depth - start), [&](Index k, int lanes) JAXEXEC_LAMBDA {
        const Vec x = load(one + start + k, lanes);
        JAXEXEC_UNROLL for (int i = 0; i < kTogether; ++i) sums[i] = fma(x, load(rows[i] + start + k, lanes), sums[i]);
      });
      JAXEXEC_UNROLL for (int i = 0; i < kTogether; ++i) totals[i] += sum_of(sums[i]);
    }
    JAXEXEC_UNROLL for (int i = 0; i < kTogether; ++i) out[std::min(first + i, count - 1) * out_step] =
        float(totals[i]);
  }
}

// Some rows and columns of one matrix of the batch. The block starts at that column of the result. How the threads
// have cut the matrix must not change the order of a sum, so nothing here that decides it looks at the block's size.
inline void matmul_block(const Block c, Index column, const Source a, const Source b, Index depth, bool by_dots,
                         const Epilogue& epilogue, Memory& memory, bool accumulates = false) {
  if (by_dots && !accumulates) {
    if (c.rows <= c.columns) {
      for (Index i = 0; i < c.rows; ++i)
        dot_products(c.data + i * c.pitch, 1, a.data + i * a.pitch, b.data, b.step, c.columns, depth);
    } else {
      for (Index j = 0; j < c.columns; ++j)
        dot_products(c.data + j, c.pitch, b.data + j * b.step, a.data, a.pitch, c.rows, depth);
    }
    return epilogue.apply(c, column);
  }
  const Index panel = panel_for(c.columns), block_depth = depth_for(kMaxPanel);
  for (Index first = 0; first < c.columns; first += panel) {
    const Index columns = std::min(panel, c.columns - first);
    for (Index k = 0; k < depth; k += block_depth) {
      Product product{{c.data + first, c.pitch, c.rows, columns},
                      {a.data + k * a.step, a.pitch, a.step},
                      b.data + k * b.pitch + first * b.step,
                      b.pitch,
                      std::min(block_depth, depth - k),
                      accumulates || k > 0,
                      k + block_depth >= depth ? &epilogue : nullptr,
                      column + first};
      // A copy of the panel pays if several tiles read it, and is needed unless it has whole vectors.
      if (b.step != 1 || b.pitch == 0 || columns % kLanes || (c.rows > 2 * tile_rows(1) && b.pitch > panel)) {
        float* const packed = memory.get(product.depth * panel);
        if (columns % kLanes) fill_floats(packed, 0, product.depth * panel);
        copy({packed, panel, product.depth, columns}, {product.b, b.pitch, b.step});
        product.b = packed;
        product.b_pitch = panel;
      }
      multiply(product);
    }
  }
}

inline Source matrix_at(const View& view, Index i = 0, Index j = 0, Index row = 0) {
  return {view.at(i, j, row), view.strides[2], view.strides[3]};
}

// Calls `body(c, column, a, b, epilogue, worker)` for each block that the threads cut the result into.
template <class Body>
inline void for_matmul_blocks(const Instruction& op, const Parallel& parallel, const Body& body) {
  const View &out = op.out(), &a = op.in(), &b = op.in(1);
  const Index matrices = out.dims[0] * out.dims[1], rows = out.dims[2], columns = out.dims[3], depth = a.dims[3];
  const double cycles =
      double(depth) * (rows + 4) * ceil_div(columns, kLanes) / 2;  // of one matrix; copying `b` is like 4 rows
  // With few matrices, each is cut along its longer side, into at most two blocks for each thread, since each
  // copies its panels. Its rows are also cut to a quarter of the cache, since each panel reads them again.
  const Index cuts = ceil_div(std::min<Index>(parallel.tasks_for(matrices * cycles), 2 * parallel.threads()), matrices);
  const Index cached_rows = cache_floats() / 4 / std::min(depth, depth_for(kMaxPanel));
  const Index height =
      round_up(std::min(ceil_div(rows, rows > columns ? cuts : 1), cached_rows), tile_rows(kMaxVectors));
  const Index width = round_up(ceil_div(columns, rows > columns ? 1 : cuts), kLanes);
  const Index down = ceil_div(rows, height), across = ceil_div(columns, width);
  parallel.for_items(matrices * down * across, cycles / (down * across), [&](Index task, Worker& worker) {
    const Index matrix = task / (down * across), i = matrix / out.dims[1], j = matrix % out.dims[1];
    const Index row = task / across % down * height, column = task % across * width;
    const Block c{out.at(i, j, row) + column, out.strides[2], std::min(height, rows - row),
                  std::min(width, columns - column)};
    body(c, column, matrix_at(a, i, j, row), {b.at(i, j) + column * b.strides[3], b.strides[2], b.strides[3]},
         Epilogue(op, i, j, row), worker);
  });
}

// With one or two rows or columns, a tile would leave most of its lanes or registers unused.
inline bool goes_by_dots(Index rows, Index columns, const Source& a, const Source& b) {
  return a.step == 1 && b.pitch == 1 && std::min(rows, columns) <= 2;
}

inline void matmul(const Instruction& op, const Parallel& parallel) {
  if (is_worth_packing(op)) return PackedMatmul(op, Float32Factors()).run(parallel);
  const bool by_dots = goes_by_dots(op.out().dims[2], op.out().dims[3], matrix_at(op.in()), matrix_at(op.in(1)));
  for_matmul_blocks(
      op, parallel,
      [&](const Block& c, Index column, const Source& a, const Source& b, const Epilogue& epilogue, Worker& worker) {
        matmul_block(c, column, a, b, op.in().dims[3], by_dots, epilogue, worker.scratch);
      });
}

inline double work_of_matmul(const Instruction& op) { return double(op.out().count()) * op.in().dims[3]; }

inline void check_matmul(const Instruction& op) {
  const View &out = op.out(), &a = op.in(), &b = op.in(1);
  require(out.rank == 4 && out.is_contiguous(3), "its result does not have four axes, the last contiguous");
  require(a.agrees_with(out, 3) && b.agrees_with(out, 2) && b.dims[2] == a.dims[3] && b.dims[3] == out.dims[3],
          "its shapes do not agree");
  require(MatmulMode(op.mode) == MatmulMode::batched || (out.dims[0] == 1 && out.dims[1] == 1), "it is a batch");
}

JAXEXEC_KERNEL(matmul, .modes = "batched single", .inputs = {Type::float32, Type::float32}, .takes_steps = true,
               .locality = Locality::rows, .check = check_matmul, .run = matmul, .work = work_of_matmul, .cost = 1);

}  // namespace jaxexec::JAXEXEC_ISA
