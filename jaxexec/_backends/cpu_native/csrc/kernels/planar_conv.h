// Convolutions with so few outputs in a group that a vector of them would be mostly empty. Here a vector holds
// neighbouring pixels instead. The views are [sample, row, channel, column], and the weights are packed as for `conv`.
#pragma once

#include "gemm.h"
#include "rows.h"

namespace jaxexec::JAXEXEC_ISA {

// What one row of the window adds to some pixels of a few outputs.
struct PlanarProduct {
  float* sums;  // a row for each output, in whole vectors
  Index pitch, pixels;
  const float* planes;
  const Index* places;  // in `planes`, for each place of the depth
  const float* weights;
  Index depth, panel;
  bool accumulates;
};

template <int kOutputs, int kVectors>
JAXEXEC_INLINE void multiply_planes_at(const PlanarProduct& p, Index x) {
  Vec sums[kOutputs][kVectors];
  JAXEXEC_UNROLL for (int i = 0; i < kOutputs; ++i) {
    JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) sums[i][v] =
        p.accumulates ? load(p.sums + i * p.pitch + x + v * kLanes) : Vec{};
  }
  const float* weights = p.weights;
  for (Index k = 0; k < p.depth; ++k, weights += p.panel) {
    const float* const pixels = p.planes + p.places[k] + x;
    Vec own[kOutputs];
    JAXEXEC_UNROLL for (int i = 0; i < kOutputs; ++i) own[i] = in_register(splat(weights[i]));
    JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec seen = in_register(load(pixels + v * kLanes));
      JAXEXEC_UNROLL for (int i = 0; i < kOutputs; ++i) sums[i][v] = fma(seen, own[i], sums[i][v]);
    }
  }
  JAXEXEC_UNROLL for (int i = 0; i < kOutputs; ++i) {
    JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) store(p.sums + i * p.pitch + x + v * kLanes, sums[i][v]);
  }
}

template <int kOutputs>
JAXEXEC_NOINLINE void multiply_planes(const PlanarProduct p) {
  constexpr int kVectors = kOutputs == 4 && kRegisters == 16 ? 2 : 4;
  Index x = 0;
  for (; x + (kVectors - 1) * kLanes < p.pixels; x += kVectors * kLanes) multiply_planes_at<kOutputs, kVectors>(p, x);
  if (x + kLanes < p.pixels) multiply_planes_at<kOutputs, 2>(p, x), x += 2 * kLanes;
  if (x < p.pixels) multiply_planes_at<kOutputs, 1>(p, x);
}

// A task takes a piece of one row of the result. For each row of the window, it copies what that sees into planes: one
// for each channel and each remainder of the stride.
class PlanarConvolution {
 public:
  explicit PlanarConvolution(const Instruction& op)
      : op_(op),
        out_(op.out()),
        in_(op.in()),
        inputs_(in_.dims[2] / op.groups),
        outputs_(out_.dims[2] / op.groups),
        overlap_((op.x.reach() - 1) / op.x.stride) {
    constexpr Index kGrain = 4 * kLanes;
    const Index fitting = std::max(depth_for(1) / 2 / (inputs_ * op.x.stride + outputs_) / kGrain, Index{1}) * kGrain;
    piece_ = std::min(fitting, round_up(out_.dims[3], kLanes));
    pitch_ = spread(piece_ + overlap_);
    for (Index tap = 0; tap < op.x.size; ++tap) {
      const Index shift = tap * op.x.dilation;
      for (Index c = 0; c < inputs_; ++c)
        places_.push_back((shift % op.x.stride * inputs_ + c) * pitch_ + shift / op.x.stride);
    }
  }

  void run(const Parallel& parallel) const {
    const Index pieces = ceil_div(out_.dims[3], piece_), count = out_.dims[0] * out_.dims[1] * pieces * op_.groups;
    parallel.for_items(count, op_.kernel->work(op_) / kLanes / count, [&](Index task, Worker& worker) {
      const Index piece = task / op_.groups, row = piece / pieces, x = piece % pieces * piece_;
      run_piece(row / out_.dims[1], row % out_.dims[1], task % op_.groups, {x, std::min(x + piece_, out_.dims[3])},
                worker);
    });
  }

 private:
  void run_piece(Index n, Index y, Index group, Range pixels, Worker& worker) const {
    const Index depth = places_.size(), planes = op_.x.stride * inputs_ * pitch_;
    float* const room = worker.scratch.get(planes + round_up(outputs_, 4) * piece_);
    float* const sums = room + planes;
    const Range taps = op_.y.taps_inside(y, in_.dims[1]);
    if (!taps.size()) fill_floats(sums, 0, outputs_ * piece_);
    for (Index tap = taps.begin; tap < taps.end; ++tap) {
      copy_planes(room, in_.at(n, op_.y.start(y) + tap * op_.y.dilation, group * inputs_), pixels);
      const float* const weights = op_.in(1).at() + (group * op_.y.size + tap) * depth * op_.panel;
      for (Index i = 0; i < outputs_; i += 4) {
        const PlanarProduct product{sums + i * piece_, piece_,      pixels.size(), room,
                                    places_.data(),    weights + i, depth,         op_.panel,
                                    tap > taps.begin};
        outputs_ - i == 1   ? multiply_planes<1>(product)
        : outputs_ - i == 2 ? multiply_planes<2>(product)
                            : multiply_planes<4>(product);
      }
    }
    const auto at = [&](const View& view) { return view.at(n, y, group * outputs_) + pixels.begin * view.strides[3]; };
    const Epilogue epilogue(op_, [&](const View& view) { return Source{at(view), view.strides[2], view.strides[3]}; });
    epilogue.apply({at(out_), out_.strides[2], outputs_, pixels.size()}, {sums, piece_, 1});
  }

  void copy_planes(float* to, const float* row, Range pixels) const {
    const Index stride = op_.x.stride, length = pixels.size() + overlap_,
                end = round_up(pixels.size(), kLanes) + overlap_;
    for (Index phase = 0; phase < stride; ++phase, to += inputs_ * pitch_) {
      const Window pixel{1, stride, 1, -op_.x.start(pixels.begin) - phase};
      const Range inside = pixel.windows_inside(0, in_.dims[3]).within({0, length});
      for (Index c = 0; c < inputs_; ++c) {
        fill_floats(to + c * pitch_, 0, inside.begin);
        fill_floats(to + c * pitch_ + inside.end, 0, end - inside.end);
      }
      if (!inside.size()) continue;
      copy({to + inside.begin, pitch_, inputs_, inside.size()},
           {row + pixel.start(inside.begin) * in_.strides[3], in_.strides[2], stride * in_.strides[3]});
    }
  }

  const Instruction& op_;
  const View &out_, &in_;
  const Index inputs_, outputs_;  // of one group
  const Index overlap_;           // the places that a plane has beyond its piece
  Index piece_, pitch_;
  std::vector<Index> places_;
};

inline void conv_planar(const Instruction& op, const Parallel& parallel) { PlanarConvolution(op).run(parallel); }

inline void check_conv_planar(const Instruction& op) {
  const View &out = op.out(), &in = op.in();
  require(out.rank == 4 && in.rank == 4 && out.is_contiguous(3), "it does not have four axes, the last contiguous");
  require(op.groups >= 1 && in.dims[2] % op.groups == 0 && out.dims[2] % op.groups == 0, "its groups are uneven");
  check_panel(op);
  require(out.dims[2] / op.groups <= op.panel, "it has too many outputs");
  require(op.x.reach() <= 4096 && op.x.stride <= 16, "its window is too wide");
  require(op.in(1).is_list_of(double(op.y.size) * op.x.size * in.dims[2] * op.panel),
          "its weights have the wrong size");
}

JAXEXEC_KERNEL(
    conv_planar, .inputs = {Type::float32, Type::float32}, .takes_steps = true, .locality = Locality::window,
    .check = check_conv_planar, .run = conv_planar,
    .work = [](const Instruction& op) { return work_of_windows(op) * (op.in().dims[2] / op.groups); }, .cost = 1.5);

}  // namespace jaxexec::JAXEXEC_ISA
