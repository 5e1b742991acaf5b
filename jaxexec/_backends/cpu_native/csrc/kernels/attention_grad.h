// The gradients of attention's queries, keys and values. It computes the weights again, a block of queries at a time.
//
// The inputs are [batch, head, position, width]: queries, keys, values and the result's gradient. Then come a bias that
// is shaped as the scores, and for `attention_dropout_grad` a random key. The numbers are the floor of `softmax`, the
// factor of the scores, and two for `drop_weights`.
//
// Neighbouring heads of queries may share one head of keys and values. Their gradients are [batch, head, part,
// position, width], for the caller to sum: each head of queries has its own, and each part has a share of the queries.
#pragma once

#include "attention.h"
#include "softmax_grad.h"

namespace jaxexec::JAXEXEC_ISA {

class AttentionGrad {
 public:
  explicit AttentionGrad(const Instruction& op)
      : op_(op),
        queries_(op.in(0)),
        keys_(op.in(1)),
        values_(op.in(2)),
        grad_(op.in(3)),
        rows_(queries_.dims[2]),
        parts_(op.out(1).dims[2]),
        pitch_(spread(keys_.dims[2])),
        is_causal_(AttentionMode(op.mode) == AttentionMode::causal) {
    // A block has two matrices of scores. The sums over the queries follow the blocks, so no thread may decide those.
    const Index resident = std::max(cache_floats() / 6 / pitch_, 2 * kRowMultiple);
    blocks_ = round_up(ceil_div(rows_, is_causal_ ? std::min(resident, 3 * kRowMultiple) : resident), parts_);
  }

  void run(const Parallel& parallel) const {
    const Index heads = queries_.dims[1], count = queries_.dims[0] * heads * parts_;
    parallel.for_items(count, op_.kernel->work(op_) / (2 * kLanes) / count, [&](Index task, Worker& worker) {
      run_part(task / parts_ / heads, task / parts_ % heads, task % parts_, worker);
    });
  }

 private:
  static constexpr Index kRows = tile_rows(kMaxVectors);

  static Source transposed(const Source& matrix) { return {matrix.data, matrix.step, matrix.pitch}; }

  // The parts take blocks in turns, since later ones see more keys under a causal mask.
  void run_part(Index sample, Index head, Index part, Worker& worker) const {
    const auto sums_in = [&](const View& view) {
      const Block sums{view.at(sample, head, part), view.strides[3], view.dims[3], view.dims[4]};
      for (Index row = 0; row < sums.rows; ++row) fill_floats(sums.data + row * sums.pitch, 0, sums.columns);
      return sums;
    };
    const Block of_keys = sums_in(op_.out(1)), of_values = sums_in(op_.out(2));
    for (Index block = part; block < blocks_; block += parts_) {
      worker.stop_if_asked();
      const Range rows{even_cut(rows_, kRows, block, blocks_), even_cut(rows_, kRows, block + 1, blocks_)};
      if (rows.size()) run_block(sample, head, rows, of_keys, of_values, worker);
    }
  }

  void run_block(Index sample, Index head, Range rows, Block of_keys, Block of_values, Worker& worker) const {
    const Index shared_head = head / (queries_.dims[1] / keys_.dims[1]), height = rows.size();
    const Index length = of_keys.rows = of_values.rows = is_causal_ ? std::min(rows.end, keys_.dims[2]) : keys_.dims[2];
    const Source queries = matrix_at(queries_, sample, head, rows.begin), keys = matrix_at(keys_, sample, shared_head);
    const Source grad = matrix_at(grad_, sample, head, rows.begin), values = matrix_at(values_, sample, shared_head);
    const Block weights{worker.shared.get(2 * height * pitch_), pitch_, height, length};
    const Block slopes{weights.data + height * pitch_, pitch_, height, length};
    const Source from_weights{weights.data, pitch_, 1}, from_slopes{slopes.data, pitch_, 1};
    multiply(weights, queries, transposed(keys), keys_.dims[3], false, worker);
    multiply(slopes, grad, transposed(values), values_.dims[3], false, worker);
    for (Index row = 0; row < height; row += kLanes) {
      const Index count = lanes_in(height - row);
      differentiate(sample, head, rows.begin + row, {weights.data + row * pitch_, pitch_, count, length},
                    {slopes.data + row * pitch_, pitch_, count, length});
    }
    const View& out = op_.out();
    multiply({out.at(sample, head, rows.begin), out.strides[2], height, out.dims[3]}, from_slopes, keys, length, false,
             worker);
    multiply(of_keys, transposed(from_slopes), queries, height, true, worker);
    multiply(of_values, transposed(from_weights), grad, height, true, worker);
  }

  // Turns products into the weights that the values got, and the gradient of those into that of the products.
  void differentiate(Index sample, Index head, Index first, const Block weights, const Block slopes) const {
    const Source from_weights{weights.data, pitch_, 1}, from_slopes{slopes.data, pitch_, 1};
    const float factor = op_.numbers[1];
    transform(
        weights, from_weights, [&](Vec x, Vec bias) JAXEXEC_LAMBDA { return x * factor + bias; },
        matrix_at(op_.in(4), sample, head, first));
    if (is_causal_) hide_later_keys(weights, first);
    softmax_rows(weights, from_weights, op_.numbers[0]);
    drop(slopes, sample, head, first);
    softmax_grad_rows(slopes, from_slopes, from_weights, false);
    if (factor != 1) transform(slopes, from_slopes, [&](Vec x) JAXEXEC_LAMBDA { return x * factor; });
    drop(weights, sample, head, first);
  }

  void drop(const Block block, Index sample, Index head, Index first) const {
    if (op_.inputs > 5) drop_weights(op_, block, sample, head, first, keys_.dims[2]);
  }

  void multiply(const Block& c, const Source& a, const Source& b, Index depth, bool accumulates, Worker& worker) const {
    const Epilogue no_steps(op_, 0, 0, 0);
    op_.dot&& suits_bfloat16(rows_, a, b)
        ? matmul_block_bfloat16(dot_of(op_), c, 0, a, b, depth, no_steps, worker, accumulates)
        : matmul_block(c, 0, a, b, depth, false, no_steps, worker.scratch, accumulates);
  }

  const Instruction& op_;
  const View &queries_, &keys_, &values_, &grad_;
  const Index rows_, parts_, pitch_;
  const bool is_causal_;
  Index blocks_;  // of each matrix
};

inline void attention_grad(const Instruction& op, const Parallel& parallel) { AttentionGrad(op).run(parallel); }

inline void check_attention_grad(const Instruction& op) {
  const View &queries = op.in(0), &keys = op.in(1), &values = op.in(2), &grad = op.in(3);
  if (op.dot) require_dot(op, Type::bfloat16);
  require(queries.rank == 4 && op.out().agrees_with(queries, 4) && op.out().is_contiguous(3) &&
              keys.agrees_with(queries, 1) && queries.dims[1] % keys.dims[1] == 0 && keys.dims[3] == queries.dims[3] &&
              values.agrees_with(keys, 3) && grad.agrees_with(queries, 3) && grad.dims[3] == values.dims[3],
          "its shapes do not agree");
  for (int number : {1, 2}) {
    const View &sums = op.out(number), &like = op.in(number);
    require(sums.has_shape({queries.dims[0], queries.dims[1], op.out(1).dims[2], like.dims[2], like.dims[3]}) &&
                sums.is_contiguous(4),
            "its sums are not a list of parts");
  }
  const View& bias = op.in(4);
  require(bias.agrees_with(queries, 3) && bias.dims[3] == keys.dims[2], "its bias is unlike the scores");
  require(bias.strides[3] <= 1, "its bias is strided");
  if (op.inputs > 5) check_key(op.in(5));
}

inline double work_of_attention_grad(const Instruction& op) {
  return (3.0 * op.in(0).count() + 2.0 * op.in(3).count()) * op.in(1).dims[2];
}

JAXEXEC_KERNEL(attention_grad, .modes = "all causal", .results = {Type::float32, Type::float32, Type::float32},
               .inputs = {Type::float32, Type::float32, Type::float32, Type::float32, Type::float32},
               .locality = Locality::samples, .check = check_attention_grad, .run = attention_grad,
               .work = work_of_attention_grad, .cost = 1.2);
JAXEXEC_KERNEL(attention_dropout_grad, .modes = "all causal", .results = {Type::float32, Type::float32, Type::float32},
               .inputs = {Type::float32, Type::float32, Type::float32, Type::float32, Type::float32, Type::int32},
               .check = check_attention_grad, .run = attention_grad, .work = work_of_attention_grad, .cost = 1.2);

}  // namespace jaxexec::JAXEXEC_ISA
