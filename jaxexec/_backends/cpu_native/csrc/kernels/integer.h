// Elementwise arithmetic, logic and comparisons on two tensors of integers or bool. They are exact in int64, and the
// result is cast to its own type.
#pragma once

#include "convert.h"

namespace jaxexec::JAXEXEC_ISA {

enum class IntegerOp { add, subtract, multiply, maximum, minimum, bit_and, bit_or, bit_xor, less, less_equal, equal };
enum class Division { truncated, floored, remainder };

inline void combine_integers(IntegerOp kind, int64_t* __restrict left, const int64_t* __restrict right, Index count) {
#define JAXEXEC_INTEGER(name, result)                                \
  case IntegerOp::name:                                              \
    for (Index done = 0; done < count; done += kLanes) {             \
      for (int lane = 0; lane < kLanes; ++lane) {                    \
        const int64_t x = left[done + lane], y = right[done + lane]; \
        left[done + lane] = int64_t(result);                         \
      }                                                              \
    }                                                                \
    return
  switch (kind) {
    JAXEXEC_INTEGER(add, uint64_t(x) + uint64_t(y));  // unsigned, so that it may wrap around
    JAXEXEC_INTEGER(subtract, uint64_t(x) - uint64_t(y));
    JAXEXEC_INTEGER(multiply, uint64_t(x) * uint64_t(y));
    JAXEXEC_INTEGER(maximum, x < y ? y : x);
    JAXEXEC_INTEGER(minimum, x < y ? x : y);
    JAXEXEC_INTEGER(bit_and, x & y);
    JAXEXEC_INTEGER(bit_or, x | y);
    JAXEXEC_INTEGER(bit_xor, x ^ y);
    JAXEXEC_INTEGER(less, x < y);
    JAXEXEC_INTEGER(less_equal, x <= y);
    JAXEXEC_INTEGER(equal, x == y);
  }
}

inline void integer_tile(const Tiling::Tile& tile) {
  const Cells out = tile.of(tile.op.out());
  const Index count = out.rows * out.columns;
  Integers operands[2];
  for (int number = 0; number < 2; ++number) {
    operands[number].read(tile.of(tile.op.in(number)));
    std::fill(operands[number].values + count, operands[number].values + round_up(count, kLanes), 0);
  }
  combine_integers(IntegerOp(tile.op.mode), operands[0].values, operands[1].values, count);
  operands[0].write(out);
}

// The remainder has the sign of the divisor.
inline int64_t divided(Division kind, int64_t x, int64_t y) {
  if (y == -1) return kind == Division::remainder ? 0 : int64_t(-uint64_t(x));  // the CPU would trap on the least `x`
  const int64_t quotient = x / y, rest = x % y;
  const bool was_rounded_up = rest && (rest < 0) != (y < 0);
  if (kind == Division::remainder) return was_rounded_up ? rest + y : rest;
  return quotient - (kind == Division::floored && was_rounded_up);
}

inline void division_tile(const Tiling::Tile& tile) {
  const Cells out = tile.of(tile.op.out());
  Integers x, y;
  x.read(tile.of(tile.op.in(0)));
  y.read(tile.of(tile.op.in(1)));
  for (Index i = 0; i < out.rows * out.columns; ++i) {
    if (y.values[i]) {
      x.values[i] = divided(Division(tile.op.mode), x.values[i], y.values[i]);
    } else {
      tile.op.fail();
    }
  }
  x.write(out);
}

inline void integer(const Instruction& op, const Parallel& parallel) {
  Tiling(op).for_each(parallel, 12, integer_tile);
}

inline void integer_division(const Instruction& op, const Parallel& parallel) {
  Tiling(op).for_each(parallel, 16 * kLanes, division_tile);
}

inline void check_integers(const Instruction& op) {
  check_same_shapes(op);
  for (const View& view : op.views) require(is_whole(view.type), "an operand has the wrong type");
}

JAXEXEC_KERNEL(integer, .modes = "add subtract multiply maximum minimum and or xor less less_equal equal",
               .results = {Type::any}, .inputs = {Type::any, Type::any}, .locality = Locality::rows,
               .check = check_integers, .run = integer);
JAXEXEC_KERNEL(integer_division, .modes = "truncated floored remainder", .results = {Type::any},
               .inputs = {Type::any, Type::any}, .failure = "integer division by zero", .locality = Locality::rows,
               .check = check_integers, .run = integer_division);

}  // namespace jaxexec::JAXEXEC_ISA
