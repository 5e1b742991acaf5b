// The gradient of a convolution's filter, as the product of what the windows see with the gradient of the result.
#pragma once

#include "filter_parts.h"
#include "narrow_matmul.h"

namespace jaxexec::JAXEXEC_ISA {

class FilterProducts {
 public:
  FilterProducts(const Instruction& op, const Parallel& parallel)
      : op_(op),
        in_(op.in()),
        grad_(op.in(1)),
        pixels_(grad_.count() / grad_.dims[3]),
        panel_(panel_for(grad_.dims[3] / op.groups)),
        block_(kSummedPixels * (op.dot ? 2 : 1)),
        bands_(ceil_div(op.out().dims[1], kMaxRows)),
        slices_(ceil_div(grad_.dims[3] / op.groups, kMaxColumns / panel_ * panel_)),
        parts_(op, parallel, op.groups * bands_ * slices_, kMinPixels) {
    const auto is_point = [](const Window& w) { return w.size == 1 && w.stride == 1 && w.padding == 0; };
    has_rows_ =
        is_point(op.y) && is_point(op.x) && in_.agrees_with(grad_, 3) && in_.is_contiguous(3) && has_even_pixels(in_);
  }

  void run(const Parallel& parallel) const {
    const Index count = parts_.count * op_.groups * bands_ * slices_, panels = ceil_div(parts_.outputs, panel_);
    parallel.for_items(count, op_.kernel->work(op_) / (2 * kLanes) / count, [&](Index task, Worker& worker) {
      const Index slice = task % slices_, band = task / slices_ % bands_, rest = task / slices_ / bands_;
      const auto row = [&](Index number) { return even_cut(op_.out().dims[1], kRowMultiple, number, bands_); };
      const auto column = [&](Index number) { return std::min(panels * number / slices_ * panel_, parts_.outputs); };
      run_task(rest / op_.groups, rest % op_.groups, {row(band), row(band + 1)}, {column(slice), column(slice + 1)},
               worker);
    });
    parts_.add_up(parallel);
  }

 private:
  static constexpr Index kMaxRows = 288, kMaxColumns = 256;  // of a task's sums, which stay in the level 2 cache
  static constexpr Index kSummedPixels = 128;                // or pairs, whose panel stays in the level 1 cache
  static constexpr Index kMinPixels = 384;                   // of a part

  void run_task(Index part, Index group, Range rows, Range columns, Worker& worker) const {
    const Index begin = pixels_ * part / parts_.count, size = pixels_ * (part + 1) / parts_.count - begin;
    const Index blocks = ceil_div(size, block_), pitch = pixel_pitch(grad_);
    const Block sums{parts_.row(part, group, rows.begin) + columns.begin, parts_.pitch, rows.size(), columns.size()};
    float* const patches = worker.operand.get(Patches::room(block_, rows.size()));
    for (Index block = 0; block < blocks; ++block) {
      worker.stop_if_asked();
      const Index first = begin + size * block / blocks, count = begin + size * (block + 1) / blocks - first;
      const Source seen = windows(first, count, group, rows, patches), left{seen.data, seen.step, seen.pitch};
      const Source grads{grad_.at() + first * pitch + group * parts_.outputs + columns.begin, pitch, 1};
      if (op_.dot) {
        matmul_block_bfloat16(dot_of(op_), sums, 0, left, grads, count, Epilogue(op_, 0, 0, 0), worker, block > 0);
      } else {
        multiply_panels({sums, left, grads.data, pitch, count, block > 0}, worker.scratch);
      }
    }
  }

  // A row for each pixel, with that part of the depth.
  Source windows(Index first, Index count, Index group, Range depth, float* room) const {
    if (!has_rows_) return Patches(op_, grad_).gather({grad_, first}, count, group, depth.begin, depth.size(), room);
    const Source rows{in_.at() + first * pixel_pitch(in_) + group * parts_.inputs + depth.begin, pixel_pitch(in_), 1};
    // Rows that lie a large power of two apart would drive each other out of the cache.
    if (op_.dot || rows.pitch % (8 * kLineFloats)) return rows;
    copy({room, spread(depth.size()), count, depth.size()}, rows);
    return {room, spread(depth.size()), 1};
  }

  // Each panel of the gradients is copied first, unless it is dense already.
  void multiply_panels(const Product& whole, Memory& memory) const {
    for (Index column = 0; column < whole.c.columns; column += panel_) {
      Product product = whole;
      product.c.data += column, product.c.columns = std::min(panel_, whole.c.columns - column);
      // With few outputs, the product would otherwise wait for memory.
      if (parts_.outputs <= panel_) product.next = {whole.b + whole.depth * whole.b_pitch, whole.depth * whole.b_pitch};
      if (whole.b_pitch != panel_ || product.c.columns != panel_) {
        float* const packed = memory.get(block_ * panel_);
        if (product.c.columns % kLanes) fill_floats(packed, 0, whole.depth * panel_);
        copy({packed, panel_, whole.depth, product.c.columns}, {whole.b + column, whole.b_pitch, 1});
        product.b = packed, product.b_pitch = panel_;
      }
      multiply(product);
    }
  }

  const Instruction& op_;
  const View &in_, &grad_;
  const Index pixels_, panel_;
  const Index block_;           // the pixels of one product
  const Index bands_, slices_;  // into which the tasks cut the rows and the columns of a part
  const FilterParts parts_;
  bool has_rows_;  // each window is the pixel of the same number
};

inline void filter_grad(const Instruction& op, const Parallel& parallel) { FilterProducts(op, parallel).run(parallel); }

JAXEXEC_KERNEL(
    filter_grad, .inputs = {Type::float32, Type::float32},
    .check = [](const Instruction& op) { check_filter_grad(op), require(!op.dot, "it takes no dot product"); },
    .run = filter_grad, .work = work_of_filter_grad, .cost = 1);

inline void check_filter_grad_bfloat16(const Instruction& op) {
  check_filter_grad(op);
  require_dot(op, Type::bfloat16);
}

JAXEXEC_KERNEL(filter_grad_bfloat16, .inputs = {Type::float32, Type::float32}, .check = check_filter_grad_bfloat16,
               .run = filter_grad, .work = work_of_filter_grad, .cost = 0.6);

}  // namespace jaxexec::JAXEXEC_ISA
