// The gradients of `grid_sample`, `displaced_taps` and `roi_align`. The first input is the gradient of the result, and
// the modes and numbers are the forward kernel's.
#pragma once

#include "displaced_taps.h"
#include "grid_sample.h"
#include "roi_align.h"

namespace jaxexec::JAXEXEC_ISA {

// Calls `body(points, first)` for vectors of some of a sample's points, counted along its rows. The second input is the
// grid. `outs` are the points' gradients, from that channel on.
template <class Body>
void for_grid_points(const Instruction& op, Index n, Range places, Index channel, Worker& worker, const Body& body) {
  const View &grad = op.in(), &grid = op.in(1);
  Index row = places.begin / grid.dims[2], column = places.begin % grid.dims[2];
  Points points{};
  for (Index first = places.begin; first < places.end; first += kLanes) {
    worker.stop_if_asked();
    for (points.count = 0; points.count < lanes_in(places.end - first);) {
      const float* const point = grid.at(n, row, column);
      points.add(point[grid.strides[3]], *point, 1, grad.at(n, row, column) + channel);
      if (++column == grid.dims[2]) column = 0, ++row;
    }
    body(points, first);
  }
}

// That of the image.
inline void grid_sample_grad(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &grid = op.in(1);
  for_image_parts(out, 1, parallel, [&](Index n, Range channels, Worker& worker) {
    const PointReader reader(out, channels.size(), worker.scratch);
    float* const pixels = out.at(n) + channels.begin;
    for_grid_points(op, n, {0, grid.dims[1] * grid.dims[2]}, channels.begin, worker, [&](Points& points, Index) {
      to_pixels(op, points.y, out.dims[1]), to_pixels(op, points.x, out.dims[2]);
      op.numbers[1] != 0 ? reader.add_at(pixels, points) : reader.add_between(pixels, points);
    });
  });
}

// That of the grid, which is [sample, point, 2]. The third input is the image, which is read bilinearly.
inline void grid_grad(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &image = op.in(2);
  const Index together = 8 * kLanes, runs = ceil_div(out.dims[1], together), channels = image.dims[3];
  parallel.for_items(
      out.dims[0] * runs, together * (20.0 + 8 * ceil_div(channels, kLanes)), [&](Index task, Worker& worker) {
        const Index n = task / runs, begin = task % runs * together;
        const PointReader reader(image, channels, worker.scratch);
        for_grid_points(
            op, n, {begin, std::min(begin + together, out.dims[1])}, 0, worker, [&](Points& points, Index first) {
              const Vec down = to_pixels(op, points.y, image.dims[1]), across = to_pixels(op, points.x, image.dims[2]);
              const auto slopes = reader.slopes_between(image.at(n), points);
              const Vec y = down != 0 ? slopes.y * down : Vec{}, x = across != 0 ? slopes.x * across : Vec{};
              for (int i = 0; i < points.count; ++i) *out.at(n, first + i, 0) = x[i], *out.at(n, first + i, 1) = y[i];
            });
      });
}

inline void check_grid_and_image(const Instruction& op, const View& image) {
  const View &grad = op.in(), &grid = op.in(1);
  check_read_between(image);
  require(grad.agrees_with(image, 1) && grad.dims[3] == image.dims[3] && grad.is_contiguous(3),
          "its gradient is unlike its image");
  require(grid.agrees_with(grad, 3) && grid.dims[3] == 2, "its grid is unlike its gradient");
}

inline void check_grid_grad(const Instruction& op) {
  check_grid_and_image(op, op.in(2));
  require(op.out().has_shape({op.in().dims[0], op.in().dims[1] * op.in().dims[2], 2}), "its result is unlike its grid");
}

inline double work_of_corners(const Instruction& op) { return 4.0 * op.in().count(); }

JAXEXEC_KERNEL(
    grid_sample_grad, .modes = "zeros border reflection", .inputs = {Type::float32, Type::float32},
    .locality = Locality::samples, .check = [](const Instruction& op) { check_grid_and_image(op, op.out()); },
    .run = grid_sample_grad, .work = work_of_corners);
JAXEXEC_KERNEL(grid_grad, .modes = "zeros border reflection", .inputs = {Type::float32, Type::float32, Type::float32},
               .locality = Locality::samples, .check = check_grid_grad, .run = grid_grad, .work = work_of_corners);

// That of the image.
inline void displaced_taps_grad(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &grad = op.in();
  for_image_parts(out, op.groups, parallel, [&](Index n, Range channels, Worker& worker) {
    const PointReader reader(out, channels.size(), worker.scratch);
    const Index group = channels.begin / (out.dims[3] / op.groups);
    for (Index row = 0; row < grad.dims[1]; ++row) {
      worker.stop_if_asked();
      for_displaced_taps(op, grad, n, row, group, channels.begin,
                         [&](const Points& points) { reader.add_between(out.at(n) + channels.begin, points); });
    }
  });
}

// Those of the offsets and the factors, as [sample, row, group, tap of the row, 3]. The fourth input is the image.
inline void displacements_grad(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &grad = op.in(), &image = op.in(3);
  const Index channels = image.dims[3] / op.groups;
  parallel.for_rows(grad, 8.0 * grad.count() / kLanes, [&](Index n, Index row, Worker& worker) {
    const PointReader reader(image, channels, worker.scratch);
    for (Index group = 0; group < op.groups; ++group) {
      float* to = out.at(n, row, group);
      for_displaced_taps(op, grad, n, row, group, group * channels, [&](const Points& points) {
        const auto [y, x, factor] = reader.slopes_between(image.at(n) + group * channels, points);
        for (int i = 0; i < points.count; ++i, to += out.strides[3]) {
          const float inside = points.y[i] > -1 && points.x[i] > -1;  // in Paddle, the padding's edge has no slope
          to[0] = y[i] * points.factors[i] * inside, to[1] = x[i] * points.factors[i] * inside, to[2] = factor[i];
        }
      });
    }
  });
}

inline void check_displacements_grad(const Instruction& op) {
  const Index* const dims = op.in().dims;
  check_taps(op, op.in(), op.in(3));
  require(op.out().has_shape({dims[0], dims[1], op.groups, dims[2] * dims[3], 3}) && op.out().is_contiguous(4),
          "its result does not have three numbers for each tap");
}

JAXEXEC_KERNEL(
    displaced_taps_grad, .inputs = {Type::float32, Type::float32, Type::float32}, .locality = Locality::samples,
    .check = [](const Instruction& op) { check_taps(op, op.in(), op.out()); }, .run = displaced_taps_grad,
    .work = work_of_corners);
JAXEXEC_KERNEL(displacements_grad, .inputs = {Type::float32, Type::float32, Type::float32, Type::float32},
               .locality = Locality::samples, .check = check_displacements_grad, .run = displacements_grad,
               .work = work_of_corners);

// Paddle's gradient widens a box to one pixel even if it is aligned.
inline void roi_align_grad(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &grad = op.in();
  const BoxOwners owners(op, out);
  for_image_parts(out, 1, parallel, [&](Index n, Range channels, Worker& worker) {
    BinShares rows(out, grad, true);
    std::vector<BinShares> columns(grad.dims[2], rows);
    for (Index box = 0; box < grad.dims[0]; ++box) {
      if (owners.image_of(box) != n) continue;
      worker.stop_if_asked();
      for (Index x = 0; x < grad.dims[2]; ++x) columns[x].find(op, box, 2, x);
      for (Index y = 0; y < grad.dims[1]; ++y) {
        rows.find(op, box, 1, y);
        for (Index x = 0; x < grad.dims[2]; ++x) {
          for (const auto& row : rows.shares) {
            for (const auto& column : columns[x].shares)
              add_scaled(out.at(n, row.place, column.place) + channels.begin, grad.at(box, y, x) + channels.begin,
                         row.weight * column.weight, channels.size());
          }
        }
      }
    }
  });
}

JAXEXEC_KERNEL(
    roi_align_grad, .inputs = {Type::float32, Type::float32, Type::any}, .failure = kMiscountedBoxes,
    .check = [](const Instruction& op) { check_boxes(op, op.out(), op.in()); }, .run = roi_align_grad,
    .work = [](const Instruction& op) { return 9.0 * op.in().count(); }, .cost = 2);

}  // namespace jaxexec::JAXEXEC_ISA
