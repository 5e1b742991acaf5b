// A border around the last four of five axes. numbers[i] is its width before axis i + 1, and may be negative. The width
// after it follows from the result's size. The second input is the value of a constant border.
#pragma once

#include "blocks.h"

namespace jaxexec::JAXEXEC_ISA {

enum class Border { constant, reflect, replicate, circular };

// The place that is shown at one inside or outside an axis, or -1 for the constant.
inline Index place_behind(Border border, Index size, Index place) {
  if (0 <= place && place < size) return place;
  switch (border) {
    case Border::constant:
      return -1;
    case Border::reflect:
      return std::clamp<Index>(place < 0 ? -place : 2 * (size - 1) - place, 0, size - 1);
    case Border::replicate:
      return place < 0 ? 0 : size - 1;
    default:
      return place - floor_div(place, size) * size;
  }
}

inline Index place_behind(const Instruction& op, int axis, Index result) {
  return place_behind(Border(op.mode), op.in().dims[axis], result - Index(op.numbers[axis - 1]));
}

inline void pad(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &in = op.in();
  const Index height = out.dims[3], width = out.dims[4], before = Index(op.numbers[3]), step = in.strides[4];
  const Range inside = Range{before, before + in.dims[4]}.within({0, width});
  const float fill = *op.in(1).at();
  parallel.for_ranges(out.count() / width, 10 + 2 * width / kLanes, [&](Index begin, Index end, Worker&) {
    for (Index plane = begin / height; plane * height < end; ++plane) {
      const Index n = plane / (out.dims[1] * out.dims[2]), a = plane / out.dims[2] % out.dims[1],
                  b = plane % out.dims[2];
      const Index from_a = place_behind(op, 1, a), from_b = place_behind(op, 2, b);
      const Range rows = Range{begin - plane * height, end - plane * height}.within({0, height});
      for (Index row = rows.begin; row < rows.end; ++row) {
        float* const to = out.at(n, a, b) + row * out.strides[3];
        const Index from_row = place_behind(op, 3, row);
        if (std::min({from_a, from_b, from_row}) < 0) {
          fill_floats(to, fill, width);
          continue;
        }
        const float* const from = in.at(n, from_a, from_b) + from_row * in.strides[3];
        if (inside.size()) copy_strided(to + inside.begin, from + (inside.begin - before) * step, step, inside.size());
        for (const Range margin : {Range{0, inside.begin}, Range{inside.end, width}}) {
          for (Index i = margin.begin; i < margin.end; ++i)
            to[i] = Border(op.mode) == Border::constant ? fill : from[place_behind(op, 4, i) * step];
        }
      }
    }
  });
}

inline void check_border(const Instruction& op) {
  for (float width : op.numbers) require(std::abs(width) < 0x1p24f, "its border is too wide");
}

inline void check_pad(const Instruction& op) {
  require(op.out().rank == 5 && op.in().rank == 5 && op.out().is_contiguous(4),
          "it does not have five axes, the last contiguous");
  check_border(op);
}

JAXEXEC_KERNEL(pad, .modes = "constant reflect replicate circular", .inputs = {Type::float32, Type::float32},
               .locality = Locality::samples, .check = check_pad, .run = pad, .cost = 4);

}  // namespace jaxexec::JAXEXEC_ISA
