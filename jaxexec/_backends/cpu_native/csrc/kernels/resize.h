// Nearest and bilinear resizing of channels-last images. The arithmetic on positions is Paddle's, in float32.
#pragma once

#include "rows.h"

namespace jaxexec::JAXEXEC_ISA {

enum class Sampling { nearest, bilinear, centered };  // the last is bilinear between the centres of pixels

// Where the results along one axis come from.
class Sampler {
 public:
  struct Sample {
    Index low, high;
    float part;  // of the way from low to high
  };

  // numbers[0] and numbers[1] are the distances between results along the two axes, or 0 if the sizes give them.
  // numbers[2] says whether the corners are aligned.
  Sampler(const Instruction& op, int axis)
      : mode_(Sampling(op.mode)), aligns_(op.numbers[2] != 0), size_(op.in().dims[axis]) {
    const Index count = op.out().dims[axis];
    ratio_ = op.numbers[axis - 1];
    if (aligns_) ratio_ = count == 1 ? 0 : float(size_ - 1) / float(count - 1);
    if (!aligns_ && ratio_ == 0) ratio_ = float(size_) / float(count);
  }

  Sample at(Index result) const {
    float source = mode_ == Sampling::centered ? ratio_ * (result + 0.5f) - 0.5f : ratio_ * result;
    if (mode_ == Sampling::nearest && aligns_) source += 0.5f;
    source = source > 0 ? std::min(source, 0x1p40f) : 0;
    const Index low = Index(source);
    return {std::min(low, size_ - 1), std::min(low + 1, size_ - 1), source - float(low)};
  }

 private:
  Sampling mode_;
  bool aligns_;
  Index size_;
  float ratio_;
};

inline void resize_row(const Instruction& op, Index n, Index y) {
  const View out = op.out(), in = op.in();
  const Block row{out.at(n, y, 0), out.strides[2], out.dims[2], out.dims[3]};
  const Epilogue epilogue(op, n, y, 0);
  if (std::equal(in.dims, in.dims + 3, out.dims)) return epilogue.apply(row, {in.at(n, y, 0), in.strides[2], 1});
  const Sampler across(op, 2);
  const Sampler::Sample down = Sampler(op, 1).at(y);
  const float *above = in.at(n, down.low, 0), *below = in.at(n, down.high, 0);
  for (Index x = 0; x < out.dims[2]; ++x) {
    const Sampler::Sample side = across.at(x);
    const Index left = side.low * in.strides[2], right = side.high * in.strides[2];
    float* to = out.at(n, y, x);
    if (Sampling(op.mode) == Sampling::nearest) {
      copy_floats(to, above + left, out.dims[3]);
      continue;
    }
    for_vectors(out.dims[3], [&](Index c, int lanes) JAXEXEC_LAMBDA {
      const Vec top = load(above + left + c, lanes) * (1 - side.part) + load(above + right + c, lanes) * side.part;
      const Vec bottom = load(below + left + c, lanes) * (1 - side.part) + load(below + right + c, lanes) * side.part;
      store(to + c, top * (1 - down.part) + bottom * down.part, lanes);
    });
  }
  epilogue.apply(row);
}

inline void resize(const Instruction& op, const Parallel& parallel) {
  const View& out = op.out();
  const double cycles = out.count() / out.dims[3] * (8.0 + 4 * ceil_div(out.dims[3], kLanes));
  parallel.for_rows(out, cycles, [&](Index n, Index y, Worker&) { resize_row(op, n, y); });
}

JAXEXEC_KERNEL(
    resize, .modes = "nearest bilinear centered", .takes_steps = true, .locality = Locality::samples,
    .check = [](const Instruction& op) { check_channels(op); }, .run = resize);

}  // namespace jaxexec::JAXEXEC_ISA
