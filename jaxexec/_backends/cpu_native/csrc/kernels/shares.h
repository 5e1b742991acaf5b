// What the gradients of mean pools, resizing and borders share. Each of those ops takes weighted sums along the rows
// and the columns of a channels-last image, so its gradient spreads each pixel back by the same weights.
#pragma once

#include "rows.h"

namespace jaxexec::JAXEXEC_ISA {

struct Share {
  Index source, target;  // places along an axis of the kernel's input and of its result
  float weight;
};

// The shares of one axis by their targets, so that each result is a sum in a fixed order.
class Shares {
 public:
  // `list(source, shares)` appends those of one source.
  template <class List>
  Shares(const Instruction& op, int axis, const List& list) : ends_(op.out().dims[axis] + 1) {
    std::vector<Share> listed;
    for (Index source = 0; source < op.in().dims[axis]; ++source) list(source, listed);
    sort(listed);
  }

  const Share* begin(Index target) const { return shares_.data() + (target ? ends_[target - 1] : 0); }
  const Share* end(Index target) const { return shares_.data() + ends_[target]; }
  double per_target() const { return double(shares_.size()) / (ends_.size() - 1); }

 private:
  void sort(const std::vector<Share>& listed) {
    for (const Share& share : listed) ++ends_[share.target + 1];
    for (size_t target = 1; target < ends_.size(); ++target) ends_[target] += ends_[target - 1];
    shares_.resize(listed.size());
    for (const Share& share : listed) shares_[ends_[share.target]++] = share;
  }

  std::vector<Index> ends_;
  std::vector<Share> shares_;
};

template <int kVectors>
JAXEXEC_INLINE void add_shares(float* to, const float* from, const View& in, const Share* const (&rows)[2],
                               const Share* const (&columns)[2], int lanes) {
  const auto lanes_of = [&](int v) JAXEXEC_LAMBDA { return v + 1 < kVectors ? kLanes : lanes; };
  Vec totals[kVectors] = {};
  for (const Share* row = rows[0]; row != rows[1]; ++row) {
    Vec sums[kVectors] = {};  // a sum of each row's own keeps the rounding errors small
    for (const Share* column = columns[0]; column != columns[1]; ++column) {
      const float* const pixel = from + row->source * in.strides[1] + column->source * in.strides[2];
      JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[v] = fma(load(pixel + v * kLanes, lanes_of(v)), splat(column->weight), sums[v]);
      }
    }
    JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) totals[v] = fma(sums[v], splat(row->weight), totals[v]);
  }
  JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) store(to + v * kLanes, totals[v], lanes_of(v));
}

JAXEXEC_NOINLINE inline void spread_shares(const Instruction& op, const Parallel& parallel, const Shares& down,
                                           const Shares& across) {
  const View &out = op.out(), in = op.in();
  const Index height = out.dims[1], width = out.dims[2], channels = out.dims[3];
  const Index together = std::max<Index>(1, kEpilogueFloats / channels);
  const double cycles = 10 + ceil_div(channels, kLanes) * (2 + 2 * down.per_target() * across.per_target());
  parallel.for_ranges(out.count() / channels, cycles, [&](Index begin, Index end, Worker&) {
    for (Index pixel = begin, count; pixel < end; pixel += count) {
      const Index n = pixel / (height * width), y = pixel / width % height, first = pixel % width;
      count = std::min({together, end - pixel, width - first});
      const Share* const rows[] = {down.begin(y), down.end(y)};
      for (Index x = first; x < first + count; ++x) {
        const Share* const columns[] = {across.begin(x), across.end(x)};
        float* const to = out.at(n, y, x);
        Index c = 0;
        for (; c + 4 * kLanes <= channels; c += 4 * kLanes)
          add_shares<4>(to + c, in.at(n) + c, in, rows, columns, kLanes);
        for (; c + kLanes < channels; c += 2 * kLanes)
          add_shares<2>(to + c, in.at(n) + c, in, rows, columns, lanes_in(channels - c - kLanes));
        if (c < channels) add_shares<1>(to + c, in.at(n) + c, in, rows, columns, int(channels - c));
      }
      Epilogue(op, n, y, first).apply({out.at(n, y, first), out.strides[2], count, channels});
    }
  });
}

}  // namespace jaxexec::JAXEXEC_ISA
