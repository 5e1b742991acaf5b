// Batched products [a, b, m, k] by [a, b, k, n] whose right operand is not packed ahead, as in attention and in
// training. Either operand may be transposed. The second mode lets a single product sum its depth in parts.
#pragma once

#include "gemm.h"
#include "reduce.h"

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

inline Source moved(const Source& matrix, Index row, Index column) {
  return {matrix.data + row * matrix.pitch + column * matrix.step, matrix.pitch, matrix.step};
}

// How much of the depth a block takes at a time. With narrow panels `depth_for` is more, and would leave room in the
// cache for too few rows.
inline Index matmul_depth() { return std::min<Index>(depth_for(kMaxPanel), 256); }

constexpr Index kCopiedColumns = 64;  // that are read together, so that each row gives several lines at once

// Lays out some columns as [panel][depth][column]. The last vector is filled with zeros.
inline void copy_panels(float* to, const Source from, Index depth, Index columns, Index panel) {
  const Index whole = from.step == 1 && panel < kCopiedColumns ? columns / panel : 0;
  for (Index k = 0; whole && k < depth; ++k) {
    for (Index i = 0; i < whole; ++i)
      copy_floats(to + (i * depth + k) * panel, from.data + k * from.pitch + i * panel, panel);
  }
  for (Index first = whole * panel; first < columns; first += panel) {
    const Block own{to + first * depth, panel, depth, std::min(panel, columns - first)};
    if (own.columns % kLanes) fill_floats(own.data, 0, depth * panel);
    copy(own, moved(from, 0, first));
  }
}

// The columns of a transposed matrix may lie a large power of two apart, and drive each other out of the cache. A panel
// that is only one line wide does too little work with each element to hide that.
inline bool is_worth_copying(const Source& a, Index depth, Index columns) {
  return kMaxPanel <= kLineFloats && columns > 2 * kMaxPanel && a.pitch == 1 &&
         (a.step & -a.step) * depth >= cache_floats();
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
  const Index panel = panel_for(c.columns), group = kCopiedColumns / panel * panel,
              most = std::min(depth, matmul_depth());
  const Index rows_pitch = is_worth_copying(a, most, c.columns) ? spread(c.rows) : 0;
  float *const panels = memory.get(most * (kCopiedColumns + rows_pitch)), *const rows = panels + most * kCopiedColumns;
  // A copy of a panel pays if several tiles read it, and is needed unless it has whole vectors.
  const bool copies_all = b.step != 1 || b.pitch == 0 || (c.rows > 2 * tile_rows(1) && b.pitch > panel);
  for (Index k = 0; k < depth; k += most) {
    const Index length = std::min(most, depth - k);
    if (rows_pitch) copy({rows, rows_pitch, length, c.rows}, {a.data + k * a.step, a.step, 1});
    const Source left = rows_pitch ? Source{rows, 1, rows_pitch} : moved(a, 0, k);
    for (Index first = 0; first < c.columns; first += panel) {
      const Index columns = std::min(panel, c.columns - first), within = copies_all ? first % group : 0;
      const bool is_copied = copies_all || columns % kLanes;
      const Source right = moved(b, k, first);
      if (is_copied && !within)
        copy_panels(panels, right, length, copies_all ? std::min(group, c.columns - first) : columns, panel);
      multiply({{c.data + first, c.pitch, c.rows, columns},
                left,
                is_copied ? panels + within * length : right.data,
                is_copied ? panel : right.pitch,
                length,
                accumulates || k > 0,
                k + length == depth ? &epilogue : nullptr,
                column + first});
    }
  }
}

inline Source matrix_at(const View& view, Index i = 0, Index j = 0, Index row = 0) {
  return {view.at(i, j, row), view.strides[2], view.strides[3]};
}

enum class MatmulMode { whole, in_parts };

// A result that is small beside its depth has few blocks for the threads, so the depth is summed in parts. Their number
// follows from the shapes alone, and so does the order of the sums.
inline Index parts_of_depth(const Instruction& op) {
  constexpr Index kMinParts = 4, kMaxParts = 32, kMinDepth = 512;
  const Index least = std::max({2 * op.out().dims[2], 2 * op.out().dims[3], kMinDepth});
  const Index parts = std::min(op.in().dims[3] / least, kMaxParts);
  return MatmulMode(op.mode) == MatmulMode::in_parts && parts >= kMinParts ? parts : 1;
}

// How each of `count` equal products is cut for the threads. Each block copies its panels of `b`, and each panel reads
// the block's rows of `a` again. So the blocks are few, and those rows fit in a quarter of the cache. A block is about
// square if it copies them too, and otherwise higher.
struct MatmulCuts {
  Index height, width, down, across;
  double cycles;  // of a block

  MatmulCuts(Index count, Index rows, Index columns, Index depth, bool copies_rows, const Parallel& parallel) {
    const double all = double(count) * depth * (rows + 4) * ceil_div(columns, kLanes) / 2;  // copying is like 4 rows
    const Index for_threads = std::min<Index>(parallel.tasks_for(all), 2 * parallel.threads());
    const Index cuts = ceil_div(std::max(for_threads, Index(all / (8 * Parallel::kMaxTaskCycles))), count);
    const Index cached_rows = cache_floats() / 4 / std::min(depth, matmul_depth());
    down = std::clamp(Index(std::sqrt(double(cuts) * rows / columns / (copies_rows ? 1 : 4)) + 0.5), Index{1}, cuts);
    down = std::max(down, ceil_div(rows, round_up(cached_rows, kRowMultiple)));
    across = ceil_div(cuts, down);
    if (count == 1 && across == 1 && cuts > 1) down = round_up(down, parallel.threads());
    height = round_up(ceil_div(rows, down), tile_rows(kMaxVectors));
    width = round_up(ceil_div(columns, across), kLanes);
    down = ceil_div(rows, height), across = ceil_div(columns, width);
    cycles = all / (count * down * across);
  }
};

// Calls `body(c, column, a, b, depth, epilogue, worker)` for each block that the threads cut the product into.
template <class Body>
inline void for_matmul_blocks(const Instruction& op, const Parallel& parallel, const Body& body) {
  const View& out = op.out();
  const Index rows = out.dims[2], columns = out.dims[3], depth = op.in().dims[3], parts = parts_of_depth(op);
  const Index count = out.dims[0] * out.dims[1] * parts, pitch = round_up(columns, kLineFloats);
  const MatmulCuts cuts(count, rows, columns, depth / parts, op.dot, parallel);
  float* const sums = parts > 1 ? parallel.caller().shared.get(parts * rows * pitch) : nullptr;
  parallel.for_items(count * cuts.down * cuts.across, cuts.cycles, [&](Index task, Worker& worker) {
    const Index product = task / (cuts.down * cuts.across), part = product % parts;
    const Index i = product / parts / out.dims[1], j = product / parts % out.dims[1];
    const Index row = task / cuts.across % cuts.down * cuts.height, column = task % cuts.across * cuts.width;
    const Index k = even_cut(depth, kLineFloats, part, parts), end = even_cut(depth, kLineFloats, part + 1, parts);
    const Block c{(sums ? sums + (part * rows + row) * pitch : out.at(i, j, row)) + column,
                  sums ? pitch : out.strides[2], std::min(cuts.height, rows - row),
                  std::min(cuts.width, columns - column)};
    const auto locate = [&](const View& view) { return matrix_at(view, i, j, row); };
    body(c, column, moved(locate(op.in(0)), 0, k), moved(matrix_at(op.in(1), i, j), k, column), end - k,
         Epilogue(op, locate, {0, sums ? 0 : Index(op.steps.size())}), worker);
  });
  if (!sums) return;
  parallel.for_ranges(rows, 2.0 * parts * pitch / kLanes, [&](Index begin, Index end, Worker&) {
    for (Index row = begin; row < end; ++row)
      Reducer<false>::of_rows(out.at(0, 0, row), sums + row * pitch, rows * pitch, parts, columns);
    Epilogue(op, 0, 0, 0).apply_to_rows({out.at(), out.strides[2], rows, columns}, {begin, end}, 0);
  });
}

// With one or two rows or columns, a tile would leave most of its lanes or registers unused.
inline bool goes_by_dots(Index rows, Index columns, const Source& a, const Source& b) {
  return a.step == 1 && b.pitch == 1 && std::min(rows, columns) <= 2;
}

inline void matmul(const Instruction& op, const Parallel& parallel) {
  const bool by_dots = goes_by_dots(op.out().dims[2], op.out().dims[3], matrix_at(op.in()), matrix_at(op.in(1)));
  for_matmul_blocks(
      op, parallel,
      [&](const Block& c, Index column, const Source& a, const Source& b, Index depth, const Epilogue& epilogue,
          Worker& worker) { matmul_block(c, column, a, b, depth, by_dots, epilogue, worker.scratch); });
}

inline double work_of_matmul(const Instruction& op) { return double(op.out().count()) * op.in().dims[3]; }

inline void check_matmul(const Instruction& op) {
  const View &out = op.out(), &a = op.in(), &b = op.in(1);
  require(out.rank == 4 && out.is_contiguous(3), "its result does not have four axes, the last contiguous");
  require(a.agrees_with(out, 3) && b.agrees_with(out, 2) && b.dims[2] == a.dims[3] && b.dims[3] == out.dims[3],
          "its shapes do not agree");
  require(MatmulMode(op.mode) == MatmulMode::whole || (out.dims[0] == 1 && out.dims[1] == 1), "it is a batch");
}

JAXEXEC_KERNEL(matmul, .modes = "whole in_parts", .inputs = {Type::float32, Type::float32}, .takes_steps = true,
               .locality = Locality::rows, .check = check_matmul, .run = matmul, .work = work_of_matmul, .cost = 1);

}  // namespace jaxexec::JAXEXEC_ISA
