// Adds each row of a matrix to the first that has the same id, and leaves zeros in its place.
#pragma once

#include "simd.h"

namespace jaxexec::JAXEXEC_ISA {

inline void merge_rows(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &in = op.in(), &ids = op.in(1);
  const Index count = out.dims[0], width = out.dims[1];
  int bits = 1;
  while (Index{1} << bits < 2 * count) ++bits;
  std::vector<Index> firsts(size_t{1} << bits, -1);  // a hash table of rows, at most half full
  for (Index row = 0; row < count; ++row) {
    if (row % 4096 == 4095) parallel.caller().stop_if_asked();
    const int64_t id = *ids.at<int64_t>(row);
    size_t slot = uint64_t(id) * 0x9E3779B97F4A7C15u >> (64 - bits);
    while (firsts[slot] >= 0 && *ids.at<int64_t>(firsts[slot]) != id) slot = (slot + 1) & (firsts.size() - 1);
    if (firsts[slot] < 0) firsts[slot] = row;
    float *const own = out.at(row), *const sums = out.at(firsts[slot]);
    const float* const terms = in.at(row);
    for_vectors(width, [&](Index i, int lanes) JAXEXEC_LAMBDA {
      const Vec term = load(terms + i, lanes);
      if (sums != own) store(sums + i, load(sums + i, lanes) + term, lanes);
      store(own + i, sums == own ? term : Vec{}, lanes);
    });
  }
}

inline void check_merge_rows(const Instruction& op) {
  const View &out = op.out(), &in = op.in();
  require(out.rank == 2 && in.agrees_with(out, 2) && op.in(1).has_shape({out.dims[0], 1}), "its shapes do not agree");
  require(out.is_contiguous(1) && in.is_contiguous(1), "its rows are not contiguous");
}

JAXEXEC_KERNEL(merge_rows, .inputs = {Type::float32, Type::int64}, .check = check_merge_rows, .run = merge_rows);

}  // namespace jaxexec::JAXEXEC_ISA
