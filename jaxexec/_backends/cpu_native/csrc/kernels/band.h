// A copy of the pixels under some windows, with their padding. A product reads the windows from it where they lie, so a
// pixel is copied once, and not once for each window that sees it.
#pragma once

#include "patches.h"

namespace jaxexec::JAXEXEC_ISA {

class Band {
 public:
  // For blocks of at most that many results, each within one image. A block that is no wider than a row lies in one.
  Band(const Instruction& op, Index results)
      : op_(op),
        out_(op.out()),
        in_(op.in()),
        inputs_(in_.dims[3] / op.groups),
        is_in_row_(results <= out_.dims[2]),
        is_planar_(!in_.is_contiguous(3)) {
    const Index width = op.x.under({0, std::min(results, out_.dims[2])}).size();
    const Index rows = is_in_row_ ? 1 : std::min((results - 2) / out_.dims[2] + 2, out_.dims[1]);
    pixel_ = is_planar_ ? 1 : inputs_;
    channel_ = is_planar_ ? spread(width) : 1;
    row_ = is_planar_ ? channel_ * inputs_ : spread(width * inputs_);
    floats_ = double(op.y.under({0, rows}).size()) * row_;
  }

  double floats() const { return floats_; }

  // Where each place of the depth lies, from the start of its window.
  std::vector<int32_t> places() const {
    std::vector<int32_t> found;
    found.reserve(op_.y.size * op_.x.size * inputs_);
    for (Index i = 0; i < op_.y.size; ++i) {
      for (Index j = 0; j < op_.x.size; ++j) {
        const Index tap = i * op_.y.dilation * row_ + j * op_.x.dilation * pixel_;
        for (Index c = 0; c < inputs_; ++c) found.push_back(int32_t(tap + c * channel_));
      }
    }
    return found;
  }

  // Copies what the windows of `count` results see, and notes where each of them starts.
  void fill(float* to, int32_t* starts, Pixel first, Index count, Index group) const {
    const Index width = out_.dims[2], rows = ceil_div(first.x + count, width);
    const Range results = is_in_row_ ? Range{first.x, first.x + count} : Range{0, width};
    for (Index row = 0, x = first.x, done = 0; row < rows; ++row, x = 0) {
      const Index run = std::min(width - x, count - done), step = op_.x.stride * pixel_;
      const Index start = row * op_.y.stride * row_ + (x - results.begin) * step;
      for (Index i = 0; i < run; ++i) starts[done++] = int32_t(start + i * step);
    }
    const Range down = op_.y.under({first.y, first.y + rows}), across = op_.x.under(results);
    for (Index y = down.begin; y < down.end; ++y, to += row_) {
      const Range inside = Range{0, y >= 0 && y < in_.dims[1] ? in_.dims[2] : 0}.within(across);
      const Index before = inside.begin - across.begin, after = across.end - inside.end;
      const float* const from =
          inside.size() ? in_.at(first.n, y, inside.begin) + group * inputs_ * in_.strides[3] : nullptr;
      for (Index plane = 0; plane < (is_planar_ ? inputs_ : 1); ++plane) {
        float* const line = to + plane * channel_;
        fill_floats(line, 0, before * pixel_);
        fill_floats(line + (before + inside.size()) * pixel_, 0, after * pixel_);
        if (!from) continue;
        if (is_planar_ || in_.strides[2] == inputs_) {
          copy_strided(line + before * pixel_, from + plane * in_.strides[3], is_planar_ ? in_.strides[2] : 1,
                       inside.size() * pixel_);
        } else {
          copy({line + before * pixel_, pixel_, inside.size(), inputs_}, {from, in_.strides[2], 1});
        }
      }
    }
  }

 private:
  const Instruction& op_;
  const View &out_, &in_;
  const Index inputs_;  // of one group
  const bool is_in_row_, is_planar_;
  Index row_, pixel_, channel_;  // how far apart they lie
  double floats_;
};

}  // namespace jaxexec::JAXEXEC_ISA
