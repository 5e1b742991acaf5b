// What the displaced taps of a deformable convolution see of a channels-last image: [sample, row, column, tap,
// channel]. The channels are in `groups`, each with its own offsets, [sample, row, column, group, tap, 2] with y first,
// and its own factors, [sample, row, column, group, tap].
#pragma once

#include "between_pixels.h"

namespace jaxexec::JAXEXEC_ISA {

// Calls `body(points)` for vectors of one group's taps in a row of `seen`. `outs` point into that, at `channel`.
template <class Body>
void for_displaced_taps(const Instruction& op, const View& seen, Index n, Index row, Index group, Index channel,
                        const Body& body) {
  const View &offsets = op.in(1), &factors = op.in(2);
  const Index width = seen.dims[2], taps = seen.dims[3];
  Points points{};
  for (Index column = 0; column < width; ++column) {
    for (Index tap = 0, down = 0, across = 0; tap < taps; ++tap) {
      const float* const offset = offsets.at(n, row, column) + group * offsets.strides[3] + tap * offsets.strides[4];
      points.add(float(op.y.start(row) + down * op.y.dilation) + offset[0],
                 float(op.x.start(column) + across * op.x.dilation) + offset[offsets.strides[5]],
                 factors.at(n, row, column)[group * factors.strides[3] + tap * factors.strides[4]],
                 seen.at(n, row, column) + tap * seen.strides[3] + channel);
      if (++across == op.x.size) across = 0, ++down;
      if (points.count < kLanes && (column + 1 < width || tap + 1 < taps)) continue;
      body(points);
      points.count = 0;
    }
  }
}

inline void displaced_taps(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &image = op.in();
  const Index channels = out.dims[4] / op.groups;
  parallel.for_rows(out, 8.0 * out.count() / kLanes, [&](Index n, Index row, Worker& worker) {
    const PointReader reader(image, channels, worker.scratch);
    for (Index group = 0; group < op.groups; ++group) {
      for_displaced_taps(op, out, n, row, group, group * channels,
                         [&](const Points& points) { reader.read_between(image.at(n) + group * channels, points); });
    }
  });
}

inline void check_taps(const Instruction& op, const View& seen, const View& image) {
  const Index *const dims = seen.dims, taps = op.y.size * op.x.size;
  check_read_between(image);
  require(seen.rank == 5 && seen.is_contiguous(4) && dims[0] == image.dims[0] && dims[3] == taps &&
              dims[4] == image.dims[3],
          "its result does not have a pixel for each tap");
  require(op.in(1).has_shape({dims[0], dims[1], dims[2], op.groups, taps, 2}) &&
              op.in(2).has_shape({dims[0], dims[1], dims[2], op.groups, taps}) && dims[4] % op.groups == 0,
          "its offsets do not fit its result");
}

JAXEXEC_KERNEL(
    displaced_taps, .inputs = {Type::float32, Type::float32, Type::float32}, .locality = Locality::samples,
    .check = [](const Instruction& op) { check_taps(op, op.out(), op.in()); }, .run = displaced_taps,
    .work = [](const Instruction& op) { return 4.0 * op.out().count(); });

}  // namespace jaxexec::JAXEXEC_ISA
