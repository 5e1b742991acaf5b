// What the displaced taps of a deformable convolution see of a channels-last image: [sample, row, column, tap,
// channel]. The channels are in `groups`, each with its own offsets, [sample, row, column, group, tap, 2] with y first,
// and its own factors, [sample, row, column, group, tap].
#pragma once

#include "between_pixels.h"

namespace jaxexec::JAXEXEC_ISA {

inline void displaced_taps(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &image = op.in(), &offsets = op.in(1), &factors = op.in(2);
  const Index width = out.dims[2], taps = out.dims[3], channels = out.dims[4] / op.groups;
  parallel.for_rows(out, 8.0 * out.count() / kLanes, [&](Index n, Index row, Worker& worker) {
    const PointReader reader(image, channels, worker.scratch);
    Points points{};
    for (Index group = 0; group < op.groups; ++group) {
      for (Index column = 0; column < width; ++column) {
        for (Index tap = 0, down = 0, across = 0; tap < taps; ++tap) {
          const float* const offset =
              offsets.at(n, row, column) + group * offsets.strides[3] + tap * offsets.strides[4];
          points.add(float(op.y.start(row) + down * op.y.dilation) + offset[0],
                     float(op.x.start(column) + across * op.x.dilation) + offset[offsets.strides[5]],
                     factors.at(n, row, column)[group * factors.strides[3] + tap * factors.strides[4]],
                     out.at(n, row, column) + tap * out.strides[3] + group * channels);
          if (++across == op.x.size) across = 0, ++down;
          if (points.count < kLanes && (column + 1 < width || tap + 1 < taps)) continue;
          reader.read_between(image.at(n) + group * channels, points);
          points.count = 0;
        }
      }
    }
  });
}

inline void check_displaced_taps(const Instruction& op) {
  const View& out = op.out();
  const Index *const dims = out.dims, taps = op.y.size * op.x.size;
  check_read_between(op.in());
  require(out.rank == 5 && out.is_contiguous(4) && dims[3] == taps && dims[4] == op.in().dims[3],
          "its result does not have a pixel for each tap");
  require(op.in(1).has_shape({dims[0], dims[1], dims[2], op.groups, taps, 2}) &&
              op.in(2).has_shape({dims[0], dims[1], dims[2], op.groups, taps}) && dims[4] % op.groups == 0,
          "its offsets do not fit its result");
}

JAXEXEC_KERNEL(
    displaced_taps, .inputs = {Type::float32, Type::float32, Type::float32}, .locality = Locality::samples,
    .check = check_displaced_taps, .run = displaced_taps,
    .work = [](const Instruction& op) { return 4.0 * op.out().count(); });

}  // namespace jaxexec::JAXEXEC_ISA
