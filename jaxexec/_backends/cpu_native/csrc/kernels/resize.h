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

// The result is channels-last, or else has planes, as a model's output does.
class Resizer {
 public:
  Resizer(const Instruction& op, Memory& memory)
      : op_(op),
        out_(op.out()),
        in_(op.in()),
        has_planes_(!out_.is_contiguous(3)),
        size_(out_.count(2)),
        room_(memory.get(3 * size_)) {}

  void run_row(Index n, Index y) {
    const Block row = has_planes_ ? Block{out_.at(n, y), out_.strides[3], out_.dims[3], out_.dims[2]}
                                  : Block{out_.at(n, y), out_.strides[2], out_.dims[2], out_.dims[3]};
    const Sampler::Sample down = Sampler(op_, 1).at(y);
    if (std::equal(in_.dims, in_.dims + 3, out_.dims)) {
      copy(row, has_planes_ ? Source{in_.at(n, y), 1, in_.strides[2]} : Source{in_.at(n, y), in_.strides[2], 1});
    } else if (Sampling(op_.mode) == Sampling::nearest) {
      copy(row, {line(n, down.low), row.columns, 1});
    } else {
      const Source above{line(n, down.low), row.columns, 1}, below{line(n, down.high), row.columns, 1};
      transform(
          row, above, [&](Vec top, Vec bottom) JAXEXEC_LAMBDA { return top * (1 - down.part) + bottom * down.part; },
          below);
    }
    if (!has_planes_) Epilogue(op_, n, y, 0).apply(row);
  }

 private:
  // A row of the input at the result's width and in its layout. Two neighbouring ones are kept.
  const float* line(Index n, Index y) {
    float* const kept = room_ + y % 2 * size_;
    const Index number = n * in_.dims[1] + y, width = out_.dims[2], channels = out_.dims[3];
    if (std::exchange(held_[y % 2], number) == number) return kept;
    float* const pixels = has_planes_ ? room_ + 2 * size_ : kept;
    const Sampler across(op_, 2);
    for (Index x = 0; x < width; ++x) {
      const Sampler::Sample side = across.at(x);
      const float *left = in_.at(n, y, side.low), *right = in_.at(n, y, side.high);
      const bool is_nearest = Sampling(op_.mode) == Sampling::nearest;
      for_vectors(channels, [&](Index c, int lanes) JAXEXEC_LAMBDA {
        const Vec first = load(left + c, lanes);
        store(pixels + x * channels + c,
              is_nearest ? first : first * (1 - side.part) + load(right + c, lanes) * side.part, lanes);
      });
    }
    if (has_planes_) copy({kept, width, channels, width}, {pixels, 1, channels});
    return kept;
  }

  const Instruction& op_;
  const View &out_, &in_;
  const bool has_planes_;
  const Index size_;  // of a line
  float* const room_;
  Index held_[2] = {-1, -1};
};

inline void resize(const Instruction& op, const Parallel& parallel) {
  const View& out = op.out();
  const double cycles = out.dims[2] * (4.0 + 3 * ceil_div(out.dims[3], kLanes));
  parallel.for_ranges(out.dims[0] * out.dims[1], cycles, [&](Index begin, Index end, Worker& worker) {
    Resizer resizer(op, worker.scratch);
    for (Index row = begin; row < end; ++row) resizer.run_row(row / out.dims[1], row % out.dims[1]);
  });
}

inline void check_resize(const Instruction& op) {
  const View &out = op.out(), &in = op.in();
  require(out.rank == 4 && in.rank == 4 && in.is_contiguous(3) && in.dims[3] == out.dims[3],
          "its input is no such image");
  require(out.is_contiguous(3) || (out.is_contiguous(2) && op.steps.empty()), "its result has no contiguous rows");
}

JAXEXEC_KERNEL(resize, .modes = "nearest bilinear centered", .takes_steps = true, .locality = Locality::samples,
               .check = check_resize, .run = resize);

}  // namespace jaxexec::JAXEXEC_ISA
