// out[a, b, r, c] = in[a, b, index[a, b, r, c], c], of any type. An index that is broadcast along c takes whole rows.
#pragma once

#include "tiling.h"

namespace jaxexec::JAXEXEC_ISA {

enum class Negative { refused, from_end };  // what an index below 0 is

template <size_t kBytes>
void gather_rows(const Instruction& op, Index a, Index b, Range rows) {
  struct Element {
    std::byte bytes[kBytes];
  };
  // These are copies, which the compiler need not read again after each store.
  const Cells out = cells_at(op.out(), a, b), in = cells_at(op.in(), a, b), index = cells_at(op.in(1), a, b);
  const Index wrap = Negative(op.mode) == Negative::from_end ? in.rows : 0;
  const auto source = [&](Index row, Index column) JAXEXEC_LAMBDA {
    const Index at = column * index.step;
    Index place = index.type == Type::int32 ? index.row<int32_t>(row)[at] : index.row<int64_t>(row)[at];
    if (place < 0) place += wrap;
    if (place < 0 || place >= in.rows) {
      op.fail();
      place = 0;
    }
    return in.row<Element>(place) + column * in.step;
  };
  if (out.columns == 1) {
    for (Index row = rows.begin; row < rows.end; ++row) *out.row<Element>(row) = *source(row, 0);
  } else if (index.step == 0 && in.step == 1) {
    for (Index row = rows.begin; row < rows.end; ++row) std::copy_n(source(row, 0), out.columns, out.row<Element>(row));
  } else {
    for (Index row = rows.begin; row < rows.end; ++row) {
      for (Index column = 0; column < out.columns; ++column) out.row<Element>(row)[column] = *source(row, column);
    }
  }
}

inline void gather(const Instruction& op, const Parallel& parallel) {
  const View& out = op.out();
  const Index columns = out.dims[3], together = std::clamp<Index>(kEpilogueFloats / columns, 1, out.dims[2]);
  const Index parts = ceil_div(out.dims[2], together);
  parallel.for_items(out.dims[0] * out.dims[1] * parts, together * (columns + 8.0), [&](Index number, Worker&) {
    const Index a = number / parts / out.dims[1], b = number / parts % out.dims[1], first = number % parts * together;
    const Range rows{first, std::min(first + together, out.dims[2])};
    with_integer_type(out.type, [&](auto zero) JAXEXEC_LAMBDA { gather_rows<sizeof zero>(op, a, b, rows); });
    if (out.type == Type::float32)
      Epilogue(op, a, b, first).apply({out.at(a, b, first), out.strides[2], rows.size(), columns});
  });
}

inline void check_gather(const Instruction& op) {
  const View &out = op.out(), &in = op.in(), &index = op.in(1);
  require(out.rank == 4 && out.is_contiguous(3), "it does not have four axes, the last contiguous");
  require(index.agrees_with(out, 4) && in.rank == 4 && in.dims[3] == out.dims[3], "its shapes do not agree");
  require(in.type == out.type && (index.type == Type::int32 || index.type == Type::int64),
          "an operand has the wrong type");
}

inline double work_of_gather(const Instruction& op) { return double(op.out().count()); }

JAXEXEC_KERNEL(gather, .modes = "refused from_end", .results = {Type::any}, .inputs = {Type::any, Type::any},
               .takes_steps = true, .failure = "an index is out of range", .locality = Locality::rows,
               .check = check_gather, .run = gather, .work = work_of_gather);

}  // namespace jaxexec::JAXEXEC_ISA
