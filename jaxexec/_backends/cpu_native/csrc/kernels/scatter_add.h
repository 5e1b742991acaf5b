// The gradient of `gather`: out[a, b, index[a, b, r, c], c] is the sum of in[a, b, r, c], in the order of r.
//
// The third input is a list of one index whose terms are left out. Each task owns some rows of the result, and looks
// through all the indices for them. With numbers[0], only the last term of each sum is kept.
#pragma once

#include "gather.h"
#include "indices.h"

namespace jaxexec::JAXEXEC_ISA {

inline bool scatters_rows(const Instruction& op) { return op.in(1).strides[3] == 0 && op.in().is_contiguous(3); }

inline void scatter_into(const Instruction& op, Index a, Index b, Range own, const Worker& worker) {
  const Cells out = cells_at(op.out(), a, b), in = cells_at(op.in(), a, b), index = cells_at(op.in(1), a, b);
  const Index wrap = Negative(op.mode) == Negative::from_end ? out.rows : 0, skipped = *op.in(2).at<int64_t>();
  // The row of the result that a term is added to, if it is this task's.
  const auto target = [&](Index row, Index column) JAXEXEC_LAMBDA -> float* {
    const Index at = column * index.step;
    Index place = index.type == Type::int32 ? index.row<int32_t>(row)[at] : index.row<int64_t>(row)[at];
    if (place == skipped) return nullptr;
    if (place < 0) place += wrap;
    if (place < 0 || place >= out.rows) op.fail();
    return place >= own.begin && place < own.end ? out.row<float>(place) : nullptr;
  };
  if (out.pitch == out.columns) {
    fill_floats(out.row<float>(own.begin), 0, own.size() * out.columns);
  } else {
    for (Index row = own.begin; row < own.end; ++row) fill_floats(out.row<float>(row), 0, out.columns);
  }
  const bool keeps_last = op.numbers[0] != 0, has_rows = !keeps_last && scatters_rows(op) && in.columns > 1;
  for (Index row = 0; row < in.rows; ++row) {
    if (row % 4096 == 4095) worker.stop_if_asked();
    const float* const terms = in.row<float>(row);
    if (!has_rows) {
      for (Index column = 0; column < in.columns; ++column) {
        if (float* const sums = target(row, column))
          sums[column] = (keeps_last ? 0 : sums[column]) + terms[column * in.step];
      }
    } else if (float* const sums = target(row, 0)) {
      for_vectors(in.columns, [&](Index i, int lanes) JAXEXEC_LAMBDA {
        store(sums + i, load(sums + i, lanes) + load(terms + i, lanes), lanes);
      });
    }
  }
}

inline void scatter_add(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &in = op.in();
  const Index count = out.dims[0] * out.dims[1], height = out.dims[2];
  const double adding = 4.0 * (out.count(2) + in.count(2)) / kLanes;
  const double looking = 4.0 * (scatters_rows(op) ? in.dims[2] : in.count(2));
  const Index worthwhile = std::min(ceil_div(parallel.tasks_for(count * adding), count), Index(adding / looking));
  const Index parts = std::clamp<Index>(worthwhile, 1, height);
  parallel.for_items(count * parts, adding / parts + looking, [&](Index number, Worker& worker) {
    const Index table = number / parts, part = number % parts;
    scatter_into(op, table / out.dims[1], table % out.dims[1], {height * part / parts, height * (part + 1) / parts},
                 worker);
  });
}

inline void check_scatter_add(const Instruction& op) {
  const View &out = op.out(), &in = op.in(), &index = op.in(1);
  require(out.rank == 4 && out.is_contiguous(3), "it does not have four axes, the last contiguous");
  require(in.rank == 4 && index.agrees_with(in, 4) && in.dims[3] == out.dims[3], "its shapes do not agree");
  require(holds_indices(index), "an operand has the wrong type");
}

JAXEXEC_KERNEL(scatter_add, .modes = "refused from_end", .inputs = {Type::float32, Type::any, Type::int64},
               .failure = "an index is out of range", .locality = Locality::rows, .check = check_scatter_add,
               .run = scatter_add);

}  // namespace jaxexec::JAXEXEC_ISA
