// softmax(queries * keys * numbers[1] + bias) * values, with both products as in `matmul_bfloat16`. The scores of only
// a block of queries exist at a time, so they stay in the cache. numbers[0] is that of `softmax`.
#pragma once

#include "narrow_matmul.h"
#include "softmax.h"

namespace jaxexec::JAXEXEC_ISA {

inline void attention_bfloat16(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &queries = op.in(0), &keys = op.in(1), &values = op.in(2), &bias = op.in(3);
  const Index matrices = out.dims[0] * out.dims[1], rows = out.dims[2], length = keys.dims[3], pitch = spread(length);
  Instruction scoring = op;
  scoring.steps.clear();
  if (op.numbers[1] != 1) scoring.steps.push_back({StepKind::multiply, 0, {op.numbers[1]}});
  if (bias.extent() > 1 || *bias.at() != 0) scoring.steps.push_back({StepKind::add, int(&bias - &out), {}});
  const bool scores_narrow = suits_bfloat16(rows, matrix_at(queries), matrix_at(keys));
  const bool mixes_narrow = suits_bfloat16(rows, {nullptr, pitch, 1}, matrix_at(values));
  // Each block packs the keys and the values again, so it is as high as its scores can be resident.
  const Index tile = tile_rows(kMaxVectors), highest = std::max(cache_floats() / 3 / pitch, 2 * kRowMultiple);
  const Index blocks =
      std::min(std::max(ceil_div(rows, highest), ceil_div(parallel.threads(), matrices)), ceil_div(rows, tile));
  const double cycles = op.kernel->work(op) / (2 * kLanes) / (matrices * blocks);
  parallel.for_items(matrices * blocks, cycles, [&](Index task, Worker& worker) {
    const Index i = task / blocks / out.dims[1], j = task / blocks % out.dims[1];
    const Index row = even_cut(rows, tile, task % blocks, blocks),
                count = even_cut(rows, tile, task % blocks + 1, blocks) - row;
    const auto multiply = [&](bool is_narrow, const Block& c, const Source& a, const Source& b, Index depth,
                              const Epilogue& epilogue) {
      is_narrow ? matmul_block_bfloat16(dot_of(op), c, 0, a, b, depth, epilogue, worker)
                : matmul_block(c, 0, a, b, depth, goes_by_dots(rows, c.columns, a, b), epilogue, worker.scratch);
    };
    const Block scores{worker.shared.get(count * pitch), pitch, count, length};
    multiply(scores_narrow, scores, matrix_at(queries, i, j, row), matrix_at(keys, i, j), keys.dims[2],
             Epilogue(scoring, i, j, row));
    for (float* line = scores.data; line < scores.data + count * pitch; line += pitch)
      softmax_row(line, line, length, op.numbers[0]);
    multiply(mixes_narrow, {out.at(i, j, row), out.strides[2], count, out.dims[3]}, {scores.data, pitch, 1},
             matrix_at(values, i, j), length, Epilogue(op, i, j, row));
  });
}

inline void check_attention_bfloat16(const Instruction& op) {
  const View &out = op.out(), &queries = op.in(0), &keys = op.in(1), &values = op.in(2), &bias = op.in(3);
  require_dot(op, Type::bfloat16);
  require(out.rank == 4 && out.is_contiguous(3), "its result does not have four axes, the last contiguous");
  require(queries.agrees_with(out, 3) && keys.agrees_with(out, 2) && values.agrees_with(out, 2) &&
              bias.agrees_with(out, 3) && keys.dims[2] == queries.dims[3] && values.dims[2] == keys.dims[3] &&
              bias.dims[3] == keys.dims[3] && values.dims[3] == out.dims[3],
          "its shapes do not agree");
  require(bias.strides[3] <= 1, "its bias is not contiguous");
}

JAXEXEC_KERNEL(
    attention_bfloat16, .inputs = {Type::float32, Type::float32, Type::float32, Type::float32}, .takes_steps = true,
    .locality = Locality::samples, .check = check_attention_bfloat16, .run = attention_bfloat16,
    .work = [](const Instruction& op) { return double(op.in(3).count()) * (op.in().dims[3] + op.out().dims[3]); },
    .cost = 0.8);

}  // namespace jaxexec::JAXEXEC_ISA
