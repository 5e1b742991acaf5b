// A channels-last image at the points of a grid, which is [sample, row, column, 2] and lists x first. From -1 to 1 they
// span the image. The mode says what lies beyond. numbers[0] says whether the corners are aligned, numbers[1] whether
// the nearest pixel is taken, and numbers[2] whether a tie then goes to the even one.
#pragma once

#include "between_pixels.h"
#include "rows.h"

namespace jaxexec::JAXEXEC_ISA {

enum class Beyond { zeros, border, reflection };

// In place, for a vector of coordinates along an axis of that size. It returns the slope of that function.
inline Vec to_pixels(const Instruction& op, float* points, float size) {
  const bool aligns = op.numbers[0] != 0;
  const float extent = size - aligns, margin = aligns ? 0 : 0.5f;
  Vec point = (load(points) + 1) * (extent / 2) - margin, slope = splat(extent / 2);
  if (Beyond(op.mode) == Beyond::reflection) {
    const float span = std::max(extent, 1.0f);
    Vec rest = abs(point + margin);
    for (int lane = 0; lane < kLanes; ++lane) {
      if (rest[lane] >= 2 * span) rest[lane] = std::fmod(rest[lane], 2 * span);
    }
    slope = (point + margin < 0) != (rest > span) ? -slope : slope;
    point = (rest > span ? 2 * span - rest : rest) - margin;
  }
  if (Beyond(op.mode) != Beyond::zeros) {
    const Vec inside = clamp(point, 0, size - 1);
    slope = inside == point ? slope : Vec{};
    point = inside;
  }
  if (op.numbers[1] != 0) point = op.numbers[2] != 0 ? round_even(point) : round_away(point);
  store(points, point);
  return slope;
}

inline void grid_sample(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &image = op.in(), &grid = op.in(1);
  const Index height = out.dims[1], width = out.dims[2], channels = out.dims[3];
  // Short rows share their vectors of points.
  const Index together = ceil_div(kEpilogueFloats, width * channels), bands = ceil_div(height, together);
  const double cycles = together * width * (20.0 + 8 * ceil_div(channels, kLanes));
  parallel.for_items(out.dims[0] * bands, cycles, [&](Index band, Worker& worker) {
    const Index n = band / bands, first = band % bands * together, end = std::min(first + together, height);
    const PointReader reader(image, channels, worker.scratch);
    Points points{};
    const Index to_y = grid.strides[3], grid_step = grid.strides[2], out_step = out.strides[2];
    for (Index row = first; row < end; ++row) {
      const float* point = grid.at(n, row);
      float* to = out.at(n, row);
      for (Index left = width; left;) {
        for (; left && points.count < kLanes; --left, point += grid_step, to += out_step)
          points.add(point[to_y], *point, 1, to);
        if (points.count < kLanes && row + 1 < end) break;
        to_pixels(op, points.y, image.dims[1]);
        to_pixels(op, points.x, image.dims[2]);
        op.numbers[1] != 0 ? reader.read_at(image.at(n), points) : reader.read_between(image.at(n), points);
        points.count = 0;
      }
    }
    for (Index row = first; row < end && !op.steps.empty(); ++row)
      Epilogue(op, n, row, 0).apply({out.at(n, row), out.strides[2], width, channels});
  });
}

inline void check_grid_sample(const Instruction& op) {
  check_channels(op);
  check_read_between(op.in());
  require(op.in(1).agrees_with(op.out(), 3) && op.in(1).dims[3] == 2, "its grid is unlike its result");
}

JAXEXEC_KERNEL(
    grid_sample, .modes = "zeros border reflection", .inputs = {Type::float32, Type::float32}, .takes_steps = true,
    .locality = Locality::samples, .check = check_grid_sample, .run = grid_sample,
    .work = [](const Instruction& op) { return 4.0 * op.out().count(); });

}  // namespace jaxexec::JAXEXEC_ISA
