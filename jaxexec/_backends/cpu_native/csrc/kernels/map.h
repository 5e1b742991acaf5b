// Elementwise steps on a strided view. With no steps it is a copy, of any type: a transpose, a broadcast or part of a
// concatenation.
#pragma once

#include "tiling.h"

namespace jaxexec::JAXEXEC_ISA {

inline void copy_cells(const Cells to, const Cells from) {
  with_integer_type(to.type, [&](auto zero) JAXEXEC_LAMBDA {
    using Element = decltype(zero);
    for (Index row = 0; row < to.rows; ++row) {
      Element* const out = to.row<Element>(row);
      const Element* const in = from.row<Element>(row);
      if (from.step == 1) {
        std::memmove(out, in, to.columns * sizeof zero);
      } else {
        for (Index column = 0; column < to.columns; ++column) out[column] = in[column * from.step];
      }
    }
  });
}

inline void map_tile(const Tiling::Tile& tile) {
  const Cells out = tile.of(tile.op.out()), in = tile.of(tile.op.in());
  out.type == Type::float32 ? tile.epilogue().apply(out.block(), in.source()) : copy_cells(out, in);
}

inline void map(const Instruction& op, const Parallel& parallel) { Tiling(op).for_each(parallel, 4, map_tile); }

inline void check_map(const Instruction& op) {
  check_same_shapes(op);
  require(op.in().type == op.out().type, "its input is unlike its result");
}

JAXEXEC_KERNEL(map, .results = {Type::any}, .inputs = {Type::any}, .takes_steps = true, .in_place = true,
               .locality = Locality::rows, .check = check_map, .run = map);

}  // namespace jaxexec::JAXEXEC_ISA
