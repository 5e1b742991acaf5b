// An instruction's elementwise steps, applied to a block of its result while that is in registers or in the cache.
#pragma once

#include "blocks.h"
#include "functions.h"

namespace jaxexec::JAXEXEC_ISA {

constexpr Index kEpilogueFloats = 2048;  // that go through all the steps together: a quarter of the level 1 cache

// The operand's step is 0 or 1.
JAXEXEC_INLINE Vec operand_at(const Source& operand, Index row, Index column, int lanes) {
  const float* data = operand.data + row * operand.pitch;
  return operand.step ? load(data + column, lanes) : splat(*data);
}

// Sets each vector of the block to `function` of that of `from`, and of those of any further operands.
template <class Function, class... Sources>
JAXEXEC_INLINE void transform(const Block block, const Source from, const Function& function, const Sources... others) {
  for (Index row = 0; row < block.rows; ++row) {
    const float* in = from.data + row * from.pitch;
    float* out = block.data + row * block.pitch;
    for_vectors(block.columns, [&](Index i, int lanes) JAXEXEC_LAMBDA {
      store(out + i, function(load(in + i, lanes), operand_at(others, row, i, lanes)...), lanes);
    });
  }
}

JAXEXEC_INLINE void add_to(const Block block, const Source terms) {
  transform(block, {block.data, block.pitch, 1}, [&](Vec a, Vec b) JAXEXEC_LAMBDA { return a + b; }, terms);
}

template <int kRows, int kVectors>
JAXEXEC_INLINE void prefetch_tile(const float* data, Index pitch) {
  JAXEXEC_UNROLL for (int row = 0; row < kRows; ++row) {
    JAXEXEC_UNROLL for (int at = 0; at < kVectors * kLanes; at += kLineFloats)
        __builtin_prefetch(data + row * pitch + at);
  }
}

// The steps, with their operands lined up with the first element of a block.
class Epilogue {
 public:
  // `locate` gives the Source for a view.
  template <class Locate>
  JAXEXEC_INLINE Epilogue(const Instruction& op, const Locate& locate)
      : Epilogue(op, locate, {0, Index(op.steps.size())}) {}

  // Only some of the steps.
  template <class Locate>
  JAXEXEC_INLINE Epilogue(const Instruction& op, const Locate& locate, Range chosen) : count_(int(chosen.size())) {
    for (int i = 0; i < count_; ++i) {
      const Step& step = op.steps[chosen.begin + i];
      Bound& bound = steps_[i];
      bound.kind = step.kind;
      bound.numbers = step.numbers;
      bound.first = step.operand ? locate(op.views[step.operand]) : Source{step.numbers, 0, 0};
      bound.second = step.operands() == 2 ? locate(op.views[step.operand + 1]) : bound.first;
      if (cheap_ == i && is_cheap(bound)) ++cheap_;
      if (op.views[step.operand].is_cold && step.operand && bound.first.step) cold_ = bound.first;
    }
  }

  // For a view of four axes, and the block whose first row is at [a, b, c] and whose rows run along axis 2.
  Epilogue(const Instruction& op, Index a, Index b, Index c)
      : Epilogue(op, [&](const View& view) { return Source{view.at(a, b, c), view.strides[2], view.strides[3]}; }) {}

  // The leading steps that are a few instructions each, on a tile at that place in the block. Its last vector has
  // `lanes` lanes. Call `finish` on the block once it is stored.
  template <int kRows, int kVectors>
  JAXEXEC_INLINE void begin(Vec (&tile)[kRows][kVectors], Index row, Index column, int lanes) const {
    const auto operand = [&](const Source& source, Index r, int v) JAXEXEC_LAMBDA {
      return operand_at(source, r, column + v * kLanes, v + 1 < kVectors ? kLanes : lanes);
    };
    for (const Bound* step = steps_; step != steps_ + cheap_; ++step) {
      // Applies a step whose operands are the same in every row.
      const auto by_column = [&](const auto& function) JAXEXEC_LAMBDA {
        JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) {
          const Vec y = operand(step->first, 0, v), z = operand(step->second, 0, v);
          JAXEXEC_UNROLL for (auto& line : tile) line[v] = function(line[v], y, z);
        }
      };
      if (step->kind == StepKind::affine) {
        by_column([&](Vec x, Vec y, Vec z) JAXEXEC_LAMBDA { return fma(x, y, z); });
      } else if (step->kind == StepKind::clamp) {
        const float low = step->numbers[0], high = step->numbers[1];
        JAXEXEC_UNROLL for (auto& line : tile) { JAXEXEC_UNROLL for (Vec& x : line) x = clamp(x, low, high); }
      } else if (step->kind == StepKind::hardswish) {
        const Vec a = splat(step->numbers[0]), b = splat(step->numbers[1]), c = splat(step->numbers[2]);
        JAXEXEC_UNROLL for (auto& line : tile) { JAXEXEC_UNROLL for (Vec& x : line) x = hardswish(x, a, b, c); }
      } else if (step->kind == StepKind::multiply) {
        by_column([&](Vec x, Vec y, Vec) JAXEXEC_LAMBDA { return x * y; });
      } else if (step->kind == StepKind::quantize) {
        const float numbers[] = {step->numbers[0], step->numbers[1], false};
        by_column([&](Vec x, Vec y, Vec z) JAXEXEC_LAMBDA { return Quantizer(y, z, numbers)(x); });
      } else if (step->kind == StepKind::add && step->first.pitch == 0) {
        by_column([&](Vec x, Vec y, Vec) JAXEXEC_LAMBDA { return x + y; });
      } else if (step->kind == StepKind::add) {
        JAXEXEC_UNROLL for (int r = 0; r < kRows; ++r) {
          const Source terms{step->first.data, step->first.pitch, 1};
          JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) tile[r][v] += operand(terms, row + r, v);
        }
      } else {
        __builtin_trap();  // `is_cheap` names a step that has no code here
      }
    }
  }

  // Starts to fetch the operand that is not in the cache, such as a residual.
  template <int kRows, int kVectors>
  JAXEXEC_INLINE void prefetch(Index row, Index column) const {
    if (cold_.pitch) prefetch_tile<kRows, kVectors>(cold_.data + row * cold_.pitch + column, cold_.pitch);
  }

  // The steps that `begin` leaves. The block starts at that column and row.
  void finish(const Block& block, Index column = 0, Index row = 0) const {
    if (cheap_ < count_) apply_from(cheap_, block, {block.data, block.pitch, 1}, column, row);
  }

  // All the steps, in place.
  void apply(const Block& block, Index column = 0) const {
    if (count_) apply_from(0, block, {block.data, block.pitch, 1}, column);
  }

  // All the steps, on some of a block's rows.
  void apply_to_rows(const Block& block, Range rows, Index column) const {
    float* const data = block.data + rows.begin * block.pitch;
    if (count_)
      apply_from(0, {data, block.pitch, rows.size(), block.columns}, {data, block.pitch, 1}, column, rows.begin);
  }

  // What is left to do on a block whose first `begun` rows have been through `begin`, and the others through nothing.
  void complete(const Block& block, Index begun, Index column) const {
    if (begun) finish({block.data, block.pitch, begun, block.columns}, column);
    if (begun < block.rows) apply_to_rows(block, {begun, block.rows}, column);
  }

  // All the steps, on a copy of `from`.
  void apply(const Block& block, const Source& from) const {
    if (count_ && from.step == 1 && block.columns >= kLanes / 2) return apply_from(0, block, from, 0);
    copy(block, from);
    apply(block);
  }

 private:
  struct Bound {
    StepKind kind;
    const float* numbers;
    Source first, second;
  };

  static bool is_cheap(const Bound& step) {
    const bool is_per_column = step.first.pitch == 0 && step.second.pitch == 0;
    if (step.kind == StepKind::affine || step.kind == StepKind::multiply) return is_per_column;
    if (step.kind == StepKind::quantize) return is_per_column && !step.numbers[2];
    if (step.kind == StepKind::add) return is_per_column || step.first.step == 1;
    return step.kind == StepKind::clamp || step.kind == StepKind::hardswish;
  }

  JAXEXEC_NOINLINE void apply_from(int first, const Block& block, Source from, Index column, Index row = 0) const {
    for (int i = first; i < count_; ++i, from = {block.data, block.pitch, 1}) {
      Bound step = steps_[i];
      step.first.data += row * step.first.pitch + column * step.first.step;
      step.second.data += row * step.second.pitch + column * step.second.step;
      const auto is_one_run = [&](const Source& source) { return source.pitch == source.step * block.columns; };
      const bool merges =
          block.pitch == block.columns && is_one_run(from) && is_one_run(step.first) && is_one_run(step.second);
      apply_step(step, merges ? Block{block.data, 0, 1, block.rows * block.columns} : block, from);
    }
  }

  static void apply_step(const Bound& step, const Block block, const Source from) {
    const float a = step.numbers[0], b = step.numbers[1], c = step.numbers[2], numbers[] = {a, b, c};
#define JAXEXEC_UNARY(name, result) \
  case StepKind::name:              \
    return transform(block, from, [&](Vec x) JAXEXEC_LAMBDA { return result; })
#define JAXEXEC_BINARY(name, result) \
  case StepKind::name:               \
    return transform(block, from, [&](Vec x, Vec y) JAXEXEC_LAMBDA { return result; }, step.first)
#define JAXEXEC_TERNARY(name, result) \
  case StepKind::name:                \
    return transform(block, from, [&](Vec x, Vec y, Vec z) JAXEXEC_LAMBDA { return result; }, step.first, step.second)
    switch (step.kind) {
      JAXEXEC_BINARY(add, x + y);
      JAXEXEC_BINARY(subtract, x - y);
      JAXEXEC_BINARY(subtract_from, y - x);
      JAXEXEC_BINARY(multiply, x * y);
      JAXEXEC_BINARY(divide, x / y);
      JAXEXEC_BINARY(divide_into, y / x);
      JAXEXEC_BINARY(maximum, maximum(x, y));
      JAXEXEC_BINARY(minimum, minimum(x, y));
      JAXEXEC_BINARY(leaky, x > 0 ? x : x * y);
      JAXEXEC_UNARY(clamp, clamp(x, a, b));
      JAXEXEC_UNARY(hardswish, hardswish(x, splat(a), splat(b), splat(c)));
      JAXEXEC_UNARY(exp, exp(x));
      JAXEXEC_UNARY(sigmoid, sigmoid(x));
      JAXEXEC_UNARY(tanh, tanh(x));
      JAXEXEC_UNARY(swish, swish(x, a));
      JAXEXEC_UNARY(mish, mish(x));
      JAXEXEC_UNARY(gelu, gelu(x));
      JAXEXEC_UNARY(gelu_tanh, gelu_tanh(x));
      JAXEXEC_UNARY(sqrt, sqrt(x));
      JAXEXEC_UNARY(abs, abs(x));
      JAXEXEC_UNARY(square, x * x);
      JAXEXEC_UNARY(round_even, round_even(x));
      JAXEXEC_UNARY(round_away, round_away(x));
      JAXEXEC_UNARY(floor, floor(x));
      JAXEXEC_UNARY(ceil, -floor(-x));
      JAXEXEC_UNARY(cube, x * x * x);
      JAXEXEC_BINARY(power, by_lanes(powf, x, y));
      JAXEXEC_BINARY(power_of, by_lanes(powf, y, x));
      JAXEXEC_UNARY(log, log(x));
      JAXEXEC_UNARY(sin, by_lanes(sine<false>, x));
      JAXEXEC_UNARY(cos, by_lanes(sine<true>, x));
      JAXEXEC_UNARY(tan, by_lanes(tanf, x));
      JAXEXEC_UNARY(atan, by_lanes(atanf, x));
      JAXEXEC_UNARY(log1p, log1p(x));
      JAXEXEC_UNARY(expm1, x < 20 ? expm1(clamp(x, -20, 20)) : exp(x));
      JAXEXEC_UNARY(sign, abs(x) > 0 ? with_sign_of(x, splat(1)) : x);
      JAXEXEC_UNARY(erf, erf(x));
      JAXEXEC_UNARY(softplus, x * a > b ? x : softplus(x * a) / a);
      JAXEXEC_UNARY(elu, x > 0 ? x : a * expm1(clamp(x / b, -20, 0)));
      JAXEXEC_BINARY(less, one_if(x < y));
      JAXEXEC_BINARY(less_equal, one_if(x <= y));
      JAXEXEC_BINARY(greater, one_if(x > y));
      JAXEXEC_BINARY(greater_equal, one_if(x >= y));
      JAXEXEC_BINARY(equal, x == y ? splat(1) : one_if(abs(x - y) < b));
      JAXEXEC_UNARY(nonzero, one_if(x != 0));
      JAXEXEC_TERNARY(keep, y != 0 ? x : z);
      JAXEXEC_TERNARY(replace, y != 0 ? z : x);
      JAXEXEC_TERNARY(choose, x != 0 ? y : z);
      JAXEXEC_TERNARY(affine, fma(x, y, z));
      JAXEXEC_TERNARY(quantize, Quantizer(y, z, numbers)(x));
      JAXEXEC_BINARY(relu_grad, y > 0 ? x : Vec{});
      JAXEXEC_BINARY(clamp_grad, y > a ? (y < b ? x : Vec{}) : Vec{});
      JAXEXEC_BINARY(leaky_grad, y >= 0 ? x : x * a);
      JAXEXEC_BINARY(hardswish_grad, x * hardswish_slope(y, splat(a), splat(b), splat(c)));
      JAXEXEC_BINARY(sigmoid_grad, x * (y * (1.0f - y)));
      JAXEXEC_BINARY(tanh_grad, x * (1.0f - y * y));
      JAXEXEC_BINARY(swish_grad, x * swish_slope(y, a));
      JAXEXEC_BINARY(mish_grad, x * mish_slope(y));
      JAXEXEC_BINARY(gelu_grad, x * gelu_slope(y));
      JAXEXEC_BINARY(gelu_tanh_grad, x * gelu_tanh_slope(y));
      case StepKind::count:
        return;
    }
  }

  int count_, cheap_ = 0;
  Source cold_{};
  Bound steps_[kMaxSteps];
};

}  // namespace jaxexec::JAXEXEC_ISA
