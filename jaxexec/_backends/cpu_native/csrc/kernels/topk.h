// The largest or smallest few along the last of four axes, in order, and their indices.
#pragma once

#include "ranking.h"
#include "rows.h"

namespace jaxexec::JAXEXEC_ISA {

inline void topk(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &in = op.in();
  const Index wanted = out.dims[3], length = in.dims[3];
  parallel.for_items(out.count() / wanted, length + 100.0 * wanted, [&](Index row, Worker& worker) {
    const Index a = row / (out.dims[1] * out.dims[2]), b = row / out.dims[2] % out.dims[1], c = row % out.dims[2];
    Ranking ranking(Ranking::Order(op.mode), wanted, worker.scratch);
    ranking.offer(in.at(a, b, c), length, 0);
    ranking.finish();
    for (Index rank = 0; rank < wanted; ++rank) {
      op.out(1).at<int64_t>(a, b, c)[rank] = ranking.index(rank);
      out.at(a, b, c)[rank] = in.at(a, b, c)[ranking.index(rank)];
    }
  });
}

inline void check_topk(const Instruction& op) {
  const View &out = op.out(), &in = op.in();
  check_rows(op);
  require(in.agrees_with(out, 3) && out.dims[3] <= in.dims[3] && in.dims[3] < Ranking::kMaxIndices,
          "its shapes do not agree");
  require(op.out(1).agrees_with(out, 4) && op.out(1).is_contiguous(3), "its indices are unlike its values");
}

JAXEXEC_KERNEL(topk, .modes = "largest smallest", .results = {Type::float32, Type::int64}, .locality = Locality::rows,
               .check = check_topk, .run = topk, .cost = 32);

}  // namespace jaxexec::JAXEXEC_ISA
