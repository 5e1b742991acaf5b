// Elementwise arithmetic in float64, in which Paddle 2 builds a mask when `where` is given Python's numbers.
// `choose` takes the first input where the third, of bool, holds. The other modes do not read that.
#pragma once

#include "tiling.h"

namespace jaxexec::JAXEXEC_ISA {

enum class Float64Op { add, subtract, multiply, divide, choose };

inline void float64_tile(const Tiling::Tile& tile) {
  const Instruction& op = tile.op;
  const Cells out = tile.of(op.out()), left = tile.of(op.in(0)), right = tile.of(op.in(1)), mask = tile.of(op.in(2));
  const Float64Op kind = Float64Op(op.mode);
  for (Index row = 0; row < out.rows; ++row) {
    for (Index column = 0; column < out.columns; ++column) {
      const double x = left.row<double>(row)[column * left.step], y = right.row<double>(row)[column * right.step];
      out.row<double>(row)[column] = kind == Float64Op::add                       ? x + y
                                     : kind == Float64Op::subtract                ? x - y
                                     : kind == Float64Op::multiply                ? x * y
                                     : kind == Float64Op::divide                  ? x / y
                                     : mask.row<uint8_t>(row)[column * mask.step] ? x
                                                                                  : y;
    }
  }
}

inline void float64(const Instruction& op, const Parallel& parallel) {
  Tiling(op).for_each(parallel, 3 * kLanes, float64_tile);
}

JAXEXEC_KERNEL(float64, .modes = "add subtract multiply divide choose", .results = {Type::float64},
               .inputs = {Type::float64, Type::float64, Type::bool_}, .locality = Locality::rows,
               .check = check_same_shapes, .run = float64);

}  // namespace jaxexec::JAXEXEC_ISA
