// Where the first maximum or minimum lies along the last of four axes. As in Paddle, NaN is passed over.
#pragma once

#include "blocks.h"
#include "indices.h"

namespace jaxexec::JAXEXEC_ISA {

// In each lane, the greatest value so far and its place.
struct Leaders {
  Vec values;
  Bits places;

  JAXEXEC_INLINE Leaders() : values(splat(-INFINITY)), places{} {}

  JAXEXEC_INLINE void see(Vec x, Bits where) {
    places = x > values ? where : places;
    values = x > values ? x : values;
  }
};

// Of one contiguous row.
inline Index first_maximum(const float* in, Index length, float sign) {
  const Bits lanes = lane_numbers(std::make_integer_sequence<int, kLanes>());
  Leaders leaders;
  for_vectors(length, [&](Index i, int count) JAXEXEC_LAMBDA {
    leaders.see(filled(load(in + i, count) * sign, count, -INFINITY), lanes + int32_t(i));
  });
  const float greatest = maximum_of(leaders.values);
  int32_t first = INT32_MAX;
  for (int lane = 0; lane < kLanes; ++lane) {
    if (leaders.values[lane] == greatest) first = std::min(first, leaders.places[lane]);
  }
  return first;
}

// Of up to a vector of rows, each in a lane.
inline Bits first_maxima(const Source in, int rows, Index length, float sign) {
  Leaders leaders;
  if (in.pitch == 1) {
    for (int32_t i = 0; i < length; ++i) leaders.see(load(in.data + i * in.step, rows) * sign, Bits{} + i);
    return leaders.places;
  }
  for (int32_t start = 0; start < length; start += kLanes) {
    const int count = lanes_in(length - start);
    Vec tile[kLanes];
    JAXEXEC_UNROLL for (int i = 0; i < kLanes; ++i) tile[i] =
        load(in.data + std::min(i, rows - 1) * in.pitch + start, count);
    transpose(tile);
    JAXEXEC_UNROLL for (int i = 0; i < kLanes; ++i) {
      if (i < count) leaders.see(tile[i] * sign, Bits{} + (start + i));
    }
  }
  return leaders.places;
}

inline void argmax(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &in = op.in();
  const Index length = in.dims[3], width = out.dims[2];
  const float sign = op.mode ? -1 : 1;
  const bool is_long = in.strides[3] == 1 && length > 4 * kLanes;
  const Index together = is_long ? 1 : kLanes, parts = ceil_div(width, together);
  const double cycles = 30 + 4.0 * length * together / kLanes;
  parallel.for_items(out.dims[0] * out.dims[1] * parts, cycles, [&](Index task, Worker&) {
    const Index a = task / parts / out.dims[1], b = task / parts % out.dims[1], c = task % parts * together;
    if (is_long) return set_index(out, a, b, c, first_maximum(in.at(a, b, c), length, sign));
    const int rows = lanes_in(width - c);
    const Bits places = first_maxima({in.at(a, b, c), in.strides[2], in.strides[3]}, rows, length, sign);
    for (int row = 0; row < rows; ++row) set_index(out, a, b, c + row, places[row]);
  });
}

inline void check_argmax(const Instruction& op) {
  const View& in = op.in();
  require(in.rank == 4 && op.out().has_shape({in.dims[0], in.dims[1], in.dims[2]}), "its shapes do not agree");
  require(in.strides[2] == 1 || in.is_contiguous(3), "neither its rows nor their elements lie side by side");
  require(holds_indices(op.out()) && in.dims[3] < INT32_MAX - kLanes, "its result cannot hold its places");
}

JAXEXEC_KERNEL(argmax, .modes = "argmax argmin", .results = {Type::any}, .locality = Locality::rows,
               .check = check_argmax, .run = argmax);

}  // namespace jaxexec::JAXEXEC_ISA
