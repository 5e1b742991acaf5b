// softmax(queries * keys) * values. The scores of only a block of queries exist at a time, so they stay in the cache.
//
// The first numbers[1] steps apply to the scores: they scale them, and add biases and masks. numbers[0] is that of
// `softmax`. Neighbouring heads of queries may share one head of keys and values. With a dot product, both products are
// as in `matmul_bfloat16`. `attention_dropout` also takes a random key, and two numbers for `drop_weights`.
#pragma once

#include "narrow_matmul.h"
#include "random.h"
#include "softmax.h"

namespace jaxexec::JAXEXEC_ISA {

enum class AttentionMode { all, causal };  // with `causal`, query i sees only the keys up to i

inline size_t steps_on_scores(const Instruction& op) {
  return op.numbers[1] > 0 ? size_t(std::min<float>(op.numbers[1], kMaxSteps)) : 0;
}

// For scores whose first row is that query's.
inline void hide_later_keys(const Block& scores, Index query) {
  for (Index row = 0; row < scores.rows; ++row) {
    const Index seen = std::min(query + row + 1, scores.columns);
    fill_floats(scores.data + row * scores.pitch + seen, -INFINITY, scores.columns - seen);
  }
}

// Dropout on some rows of weights, which keeps the share numbers[2] of them and multiplies those by numbers[3]. The
// mask is that of `dropout_mask` for all the weights, whose rows have `keys` elements. The key is the last input.
inline void drop_weights(const Instruction& op, const Block block, Index sample, Index head, Index query, Index keys) {
  const Key key(op.in(op.inputs - 1));
  const float keep_rate = op.numbers[2], factor = op.numbers[3];
  const Index first = (sample * op.in().dims[1] + head) * op.in().dims[2] + query;
  for (Index row = 0; row < block.rows; ++row) {
    float* const x = block.data + row * block.pitch;
    for_vectors(block.columns, [&](Index i, int lanes) JAXEXEC_LAMBDA {
      store(x + i, is_kept(key, (first + row) * keys + i, keep_rate) ? load(x + i, lanes) * factor : Vec{}, lanes);
    });
  }
}

class Attention {
 public:
  Attention(const Instruction& op, const Parallel& parallel)
      : op_(op),
        out_(op.out()),
        queries_(op.in(0)),
        keys_(op.in(1)),
        values_(op.in(2)),
        rows_(out_.dims[2]),
        pitch_(spread(keys_.dims[3])),
        is_causal_(AttentionMode(op.mode) == AttentionMode::causal) {
    // Each block packs the keys and the values again, so it is as high as its scores can be resident. A causal block
    // skips the keys that none of its queries sees, and which those are must not depend on the threads.
    const Index highest = std::max(cache_floats() / 3 / pitch_, 2 * kRowMultiple),
                matrices = out_.dims[0] * out_.dims[1];
    const Index for_threads = ceil_div(parallel.threads() > 1 ? 2 * parallel.threads() : 1, matrices);
    blocks_ = is_causal_ ? ceil_div(rows_, 3 * kRowMultiple) : std::max(ceil_div(rows_, highest), for_threads);
    blocks_ = std::min(blocks_, ceil_div(rows_, kRows));
  }

  void run(const Parallel& parallel) const {
    const Index count = out_.dims[0] * out_.dims[1] * blocks_;
    const double cycles = op_.kernel->work(op_) * (1 + 4.0 / rows_) / (2 * kLanes);  // reading the keys is like 4 rows
    parallel.for_items(count, cycles / count, [&](Index task, Worker& worker) {
      const Index matrix = task / blocks_, block = task % blocks_;
      run_block(matrix / out_.dims[1], matrix % out_.dims[1],
                {even_cut(rows_, kRows, block, blocks_), even_cut(rows_, kRows, block + 1, blocks_)}, worker);
    });
  }

 private:
  static constexpr Index kRows = tile_rows(kMaxVectors);

  void run_block(Index sample, Index head, Range rows, Worker& worker) const {
    const Index shared_head = head / (out_.dims[1] / keys_.dims[1]), inner = steps_on_scores(op_);
    const Index length = is_causal_ ? std::min(rows.end, keys_.dims[3]) : keys_.dims[3];
    const auto locate = [&](const View& view) { return matrix_at(view, sample, head, rows.begin); };
    const Block scores{worker.shared.get(rows.size() * pitch_), pitch_, rows.size(), length};
    multiply(scores, locate(queries_), matrix_at(keys_, sample, shared_head), keys_.dims[2], {op_, locate, {0, inner}},
             worker);
    for (Index row = 0; row < scores.rows; row += kLanes) {
      const Block some{scores.data + row * pitch_, pitch_, lanes_in(scores.rows - row), length};
      if (is_causal_) hide_later_keys(some, rows.begin + row);
      softmax_rows(some, {some.data, pitch_, 1}, op_.numbers[0]);
      if (op_.inputs > 3) drop_weights(op_, some, sample, head, rows.begin + row, keys_.dims[3]);
    }
    multiply({out_.at(sample, head, rows.begin), out_.strides[2], rows.size(), out_.dims[3]}, {scores.data, pitch_, 1},
             matrix_at(values_, sample, shared_head), length, {op_, locate, {inner, Index(op_.steps.size())}}, worker);
  }

  void multiply(const Block& c, const Source& a, const Source& b, Index depth, const Epilogue& epilogue,
                Worker& worker) const {
    op_.dot&& suits_bfloat16(rows_, a, b)
        ? matmul_block_bfloat16(dot_of(op_), c, 0, a, b, depth, epilogue, worker)
        : matmul_block(c, 0, a, b, depth, goes_by_dots(rows_, c.columns, a, b), epilogue, worker.scratch);
  }

  const Instruction& op_;
  const View &out_, &queries_, &keys_, &values_;
  const Index rows_, pitch_;
  const bool is_causal_;
  Index blocks_;  // of each matrix
};

inline void attention(const Instruction& op, const Parallel& parallel) { Attention(op, parallel).run(parallel); }

inline void check_attention(const Instruction& op) {
  const View &out = op.out(), &queries = op.in(0), &keys = op.in(1), &values = op.in(2);
  if (op.dot) require_dot(op, Type::bfloat16);
  require(out.rank == 4 && out.is_contiguous(3), "its result does not have four axes, the last contiguous");
  require(queries.agrees_with(out, 3) && keys.agrees_with(out, 1) && values.agrees_with(keys, 2) &&
              out.dims[1] % keys.dims[1] == 0 && keys.dims[2] == queries.dims[3] && values.dims[2] == keys.dims[3] &&
              values.dims[3] == out.dims[3],
          "its shapes do not agree");
  if (op.inputs > 3) check_key(op.in(3));
  require(steps_on_scores(op) <= op.steps.size(), "it lacks the steps on its scores");
  for (size_t number = 0; number < steps_on_scores(op); ++number) {
    const Step& step = op.steps[number];
    for (int i = 0; step.operand && i < step.operands(); ++i) {
      const View& view = op.views[step.operand + i];
      require(view.agrees_with(out, 3) && view.dims[3] == keys.dims[3], "a step's operand is unlike the scores");
    }
  }
}

inline double work_of_attention(const Instruction& op) {
  return double(op.in(0).count() + op.out().count()) * op.in(1).dims[3];
}

JAXEXEC_KERNEL(attention, .modes = "all causal", .inputs = {Type::float32, Type::float32, Type::float32},
               .takes_steps = true, .locality = Locality::samples, .check = check_attention, .run = attention,
               .inner_steps = steps_on_scores, .work = work_of_attention, .cost = 1.2);
// It is never cut, since a weight's place in the whole batch decides whether it is kept.
JAXEXEC_KERNEL(attention_dropout, .modes = "all causal",
               .inputs = {Type::float32, Type::float32, Type::float32, Type::int32}, .takes_steps = true,
               .check = check_attention, .run = attention, .inner_steps = steps_on_scores, .work = work_of_attention,
               .cost = 1.2);

}  // namespace jaxexec::JAXEXEC_ISA
