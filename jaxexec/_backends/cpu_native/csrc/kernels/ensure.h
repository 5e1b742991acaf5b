// A copy of the first input, which fails unless the second holds everywhere. It is a rule's `check`.
#pragma once

#include "map.h"

namespace jaxexec::JAXEXEC_ISA {

inline void ensure_tile(const Tiling::Tile& tile) {
  const Cells truths = tile.of(tile.op.in(1));
  for (Index row = 0; row < truths.rows; ++row) {
    if (std::memchr(truths.row<uint8_t>(row), 0, truths.step ? truths.columns : 1)) tile.op.fail();
  }
  copy_cells(tile.of(tile.op.out()), tile.of(tile.op.in()));
}

inline void ensure(const Instruction& op, const Parallel& parallel) { Tiling(op).for_each(parallel, 4, ensure_tile); }

JAXEXEC_KERNEL(ensure, .results = {Type::any}, .inputs = {Type::any, Type::bool_}, .failure = "its input is invalid",
               .locality = Locality::rows, .check = check_map, .run = ensure);

}  // namespace jaxexec::JAXEXEC_ISA
