// The gradients of batch norm and of an activation after it: one pass for two sums, and one for the input's gradient.
#pragma once

#include "activations.h"
#include "channels.h"
#include "parts.h"

namespace jaxexec::JAXEXEC_ISA {

// The first two inputs of either pass: the gradient of the activation's result, and x.
struct NormGradient {
  Source grad, x;
  const float *mean, *factor, *shift;
  Activation activation;
  float slope;

  NormGradient(const Instruction& op, const float* mean, const float* factor, const float* shift)
      : grad(matrix_of(op.in(0))),
        x(matrix_of(op.in(1))),
        mean(mean),
        factor(factor),
        shift(shift),
        activation(Activation(op.mode)),
        slope(op.numbers[0]) {}

  // The gradient of the batch norm's own result, and x less its mean.
  template <int kRows>
  JAXEXEC_INLINE void read(ChannelTile<kRows> tile, Vec (&grads)[kRows], Vec (&centered)[kRows]) const {
    tile.read(grad, grads);
    tile.read(x, centered);
    const Vec center = tile.of(mean), times = tile.of(factor), plus = tile.of(shift);
    JAXEXEC_UNROLL for (Vec& value : centered) value -= center;
    with_activation(activation, slope, [&](auto, auto chain) JAXEXEC_LAMBDA {
      JAXEXEC_UNROLL for (int i = 0; i < kRows; ++i) grads[i] = chain(fma(centered[i], times, plus), grads[i]);
    });
  }
};

inline void take_norm_sums(const Instruction& op, Range rows, float* products, float* totals) {
  const NormGradient gradient(op, op.in(2).at(), op.in(3).at(), op.in(4).at());
  for_channel_tiles(rows, op.in().dims[3], [&](auto tile) JAXEXEC_LAMBDA {
    Vec grads[tile.kRows], centered[tile.kRows], product{}, total{};
    gradient.read(tile, grads, centered);
    JAXEXEC_UNROLL for (int i = 0; i < tile.kRows; ++i) product = fma(grads[i], centered[i], product),
                                                        total += grads[i];
    store(products + tile.channel, load(products + tile.channel) + product);
    store(totals + tile.channel, load(totals + tile.channel) + total);
  });
}

// The further inputs are the three terms, the inverse deviation and the scale. It gives the gradients of the scale and
// the bias, and six lists for the second pass: the terms, and the slope, level and gain that are below.
inline void batch_norm_sums(const Instruction& op, const Parallel& parallel) {
  const Index rows = op.in().dims[2], channels = op.in().dims[3];
  const Index pitch = round_up(channels, kLineFloats), parts = parts_of(rows);
  float* const sums = parallel.caller().scratch.get(2 * parts * pitch);
  parallel.for_items(parts, 6.0 * op.in().count() / kLanes / parts, [&](Index part, Worker&) {
    float* const own = sums + 2 * part * pitch;
    fill_floats(own, 0, 2 * pitch);
    take_norm_sums(op, share_of(rows, part, parts), own, own + pitch);
  });
  add_up_parts(sums, parts, 2 * pitch);
  float* const lists = op.out(2).at();
  for (Index c = 0; c < channels; c += kLanes) {
    const ChannelTile<1> own{0, c, lanes_in(channels - c)};
    const Vec inverse = own.of(op.in(5).at()), scale_grad = own.of(sums) * inverse, bias_grad = own.of(sums + pitch);
    own.set(op.out(0).at(), scale_grad);
    own.set(op.out(1).at(), bias_grad);
    for (int term = 0; term < 3; ++term) own.set(lists + term * channels, own.of(op.in(2 + term).at()));
    own.set(lists + 3 * channels, scale_grad * inverse / float(rows));
    own.set(lists + 4 * channels, bias_grad / float(rows));
    own.set(lists + 5 * channels, inverse * own.of(op.in(6).at()));
  }
}

JAXEXEC_KERNEL(
    batch_norm_sums, .modes = kActivations, .results = floats(3), .inputs = floats(7),
    .check = [](const Instruction& op) { check_channel_lists(op, {1, 1, 6, 0, 0, 1, 1, 1, 1, 1}); },
    .run = batch_norm_sums);

// What is left of the gradient after the line that fits it best.
inline void norm_grad_rows(const Instruction& op, Range rows) {
  const Index channels = op.out().dims[3];
  const float* const lists = op.in(2).at();
  const NormGradient gradient(op, lists, lists + channels, lists + 2 * channels);
  map_channel_tiles(op, rows, [&](auto tile, auto& grads) JAXEXEC_LAMBDA {
    Vec centered[tile.kRows];
    gradient.read(tile, grads, centered);
    const Vec slope = tile.of(lists + 3 * channels), level = tile.of(lists + 4 * channels);
    const Vec gain = tile.of(lists + 5 * channels);
    JAXEXEC_UNROLL for (int i = 0; i < tile.kRows; ++i) grads[i] = (grads[i] - fma(centered[i], slope, level)) * gain;
  });
}

inline void batch_norm_grad(const Instruction& op, const Parallel& parallel) {
  for_shares(op, parallel, 8.0 + op.steps.size(), norm_grad_rows);
}

JAXEXEC_KERNEL(
    batch_norm_grad, .modes = kActivations, .inputs = floats(3), .takes_steps = true, .in_place = true,
    .check = [](const Instruction& op) { check_channel_lists(op, {0, 0, 0, 6}); }, .run = batch_norm_grad);

}  // namespace jaxexec::JAXEXEC_ISA
