// The gradients of a depthwise convolution.
#pragma once

#include "depthwise.h"
#include "parts.h"

namespace jaxexec::JAXEXEC_ISA {

// The places of a transposed convolution's result that are a stride apart get the same taps. So they are a plain
// convolution of its input by those taps, from the last to the first.
struct Phase {
  Window window;  // its size may be 0
  Index last_tap = 0, tap_step = 1;

  Phase(const Window& whole, Index place) {
    while (tap_step < whole.size && tap_step * whole.dilation % whole.stride) ++tap_step;
    const auto distance = [&](Index tap) { return place + whole.padding - tap * whole.dilation; };
    for (last_tap = whole.size - 1; last_tap >= 0 && distance(last_tap) % whole.stride;) --last_tap;
    window = {last_tap < 0 ? 0 : last_tap / tap_step + 1, 1, ceil_div(tap_step * whole.dilation, whole.stride),
              -distance(last_tap) / whole.stride};
  }
};

// The gradient of the input, from that of the result. The weights are those of `depthwise`.
inline void depthwise_transposed(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &in = op.in();
  const Index channels = out.dims[3], stride = op.x.stride;
  const bool is_cold = has_cold_rows(op);
  const double taps_each = double(op.y.size) * op.x.size / op.y.stride / stride;
  parallel.for_rows(out, (taps_each + 4) * out.count() / kLanes, [&](Index n, Index y, Worker&) {
    const Phase down(op.y, y);
    for (Index x = 0; x < std::min(stride, out.dims[2]); ++x) {
      const Phase across(op.x, x);
      const Range taps = across.window.size ? down.window.taps_inside(0, in.dims[1]) : Range{0, 0};
      const Index first_tap = (down.last_tap - taps.begin * down.tap_step) * op.x.size + across.last_tap;
      const DepthwiseRow row{{out.at(n, y, x), stride * out.strides[2], ceil_div(out.dims[2] - x, stride), channels},
                             {0, channels},
                             taps.size() ? in.at(n, down.window.start(0) + taps.begin * down.window.dilation) : in.at(),
                             op.in(1).at() + (taps.size() ? first_tap * channels : 0),
                             taps.size(),
                             -down.tap_step * op.x.size * channels,
                             -across.tap_step * channels,
                             in.strides[1] * down.window.dilation,
                             in.strides[2],
                             in.dims[2],
                             across.window,
                             is_cold && x == 0};
      const Epilogue epilogue(
          op, [&](const View& view) { return Source{view.at(n, y, x), stride * view.strides[2], view.strides[3]}; });
      depthwise_function(across.window, row.out.rows, in)(row, epilogue);
      epilogue.finish(row.out);
    }
  });
}

JAXEXEC_KERNEL(
    depthwise_transposed, .inputs = {Type::float32, Type::float32}, .takes_steps = true,
    .locality = Locality::transposed, .check = check_depthwise, .run = depthwise_transposed,
    .work = [](const Instruction& op) { return double(op.in().count()) * op.y.size * op.x.size; }, .cost = 2);

// What one row of the result's gradient adds to the filter's.
struct FilterRow {
  float* sums;        // [row][column][channel], from the first row of the window that lies in the image
  const float* in;    // that row of the input
  const float* grad;  // of the result
  Index taps;         // the rows under the window
  Index in_row, in_pitch, in_width, grad_pitch, channels;
  Window x;
};

// Some neighbouring pixels, for any window.
inline void add_any_windows(const FilterRow& row, Range pixels) {
  for (Index column = 0; column < row.x.size; ++column) {
    const Range inside = row.x.windows_inside(column, row.in_width).within(pixels);
    const Index count = inside.size(), step = row.x.stride * row.in_pitch, pitch = row.grad_pitch;
    for (Index tap = 0; count && tap < row.taps; ++tap) {
      const float* const in =
          row.in + tap * row.in_row + (row.x.start(inside.begin) + column * row.x.dilation) * row.in_pitch;
      const float* const grad = row.grad + inside.begin * pitch;
      float* const sums = row.sums + (tap * row.x.size + column) * row.channels;
      for_vectors(row.channels, [&](Index c, int lanes) JAXEXEC_LAMBDA {
        Vec sum{};
        for (Index i = 0; i < count; ++i)
          sum = fma(load(in + i * step + c, lanes), load(grad + i * pitch + c, lanes), sum);
        store(sums + c, load(sums + c, lanes) + sum, lanes);
      });
    }
  }
}

// As in `depthwise_tile`, each input is loaded once, and only the outer half window of columns may lie outside.
template <int kPixels, int kWidth, int kStride>
JAXEXEC_NOINLINE void add_windows(const FilterRow& given, Range pixels) {
  constexpr int kColumns = (kPixels - 1) * kStride + kWidth;
  const FilterRow row = given;
  const Index left = row.x.start(pixels.begin);
  const float* const grad = row.grad + pixels.begin * row.grad_pitch;
  // The CPU cannot foresee reads across the pixels. So those of the next tile that are new are fetched, in order.
  const float* const in_ahead = row.in + (row.taps - 1) * row.in_row + (left + kColumns) * row.in_pitch;
  for (Index c = 0; c < row.channels; c += kLanes) {
    const int lanes = lanes_in(row.channels - c);
    prefetch_tile<1, kPixels>(grad + kPixels * (row.grad_pitch + c), 0);
    prefetch_tile<1, kPixels * kStride>(in_ahead + kPixels * kStride * c, 0);
    Vec grads[kPixels];
    JAXEXEC_UNROLL for (int i = 0; i < kPixels; ++i) grads[i] = load(grad + i * row.grad_pitch + c, lanes);
    for (Index tap = 0; tap < row.taps; ++tap) {
      const Index line = tap * row.in_row + c + left * row.in_pitch;
      Vec own[kWidth] = {};
      JAXEXEC_UNROLL for (int column = 0; column < kColumns; ++column) {
        if (column < kWidth / 2 && left + column < 0) continue;
        if (column >= kColumns - kWidth / 2 && left + column >= row.in_width) continue;
        const Vec x = in_register(load(row.in + (line + column * row.in_pitch), lanes));
        JAXEXEC_UNROLL for (int i = 0; i < kWidth; ++i) {
          const int at = column - i;
          if (at >= 0 && at % kStride == 0 && at / kStride < kPixels) own[i] = fma(x, grads[at / kStride], own[i]);
        }
      }
      JAXEXEC_UNROLL for (int i = 0; i < kWidth; ++i) {
        float* const sum = row.sums + (tap * kWidth + i) * row.channels + c;
        store(sum, load(sum, lanes) + own[i], lanes);
      }
    }
  }
}

using AddWindows = void (*)(const FilterRow&, Range);

template <int kPixels>
inline AddWindows add_windows_for(const Window& x) {
  if (x.dilation == 1 && x.stride == 1) {
    if (x.size == 3) return add_windows<kPixels, 3, 1>;
    if (x.size == 5) return add_windows<kPixels, 5, 1>;
    if (x.size == 7) return add_windows<kPixels, 7, 1>;
  } else if (x.dilation == 1 && x.stride == 2) {
    if (x.size == 3) return add_windows<kPixels, 3, 2>;
    if (x.size == 5) return add_windows<kPixels, 5, 2>;
  }
  return add_any_windows;
}

inline void add_filter_rows(const Instruction& op, Range rows, float* sums) {
  const View &in = op.in(), &grad = op.in(1);
  const Index width = grad.dims[2], channels = grad.dims[3], tile = width % 7 < width % 8 ? 7 : 8;
  const AddWindows add = !overhangs_little(op.x, width, in.dims[2]) ? add_any_windows
                         : tile == 7                                ? add_windows_for<7>(op.x)
                                                                    : add_windows_for<8>(op.x);
  for (Index number = rows.begin; number < rows.end; ++number) {
    const Index n = number / grad.dims[1], y = number % grad.dims[1];
    const Range taps = op.y.taps_inside(y, in.dims[1]);
    if (!taps.size()) continue;
    const FilterRow row{sums + taps.begin * op.x.size * channels,
                        in.at(n, op.y.start(y) + taps.begin * op.y.dilation),
                        grad.at(n, y),
                        taps.size(),
                        in.strides[1] * op.y.dilation,
                        in.strides[2],
                        in.dims[2],
                        grad.strides[2],
                        channels,
                        op.x};
    Index x = 0;
    for (; x + tile <= width; x += tile) add(row, {x, x + tile});
    if (x < width) add_any_windows(row, {x, width});
  }
}

// The gradient of the filter, as [channel][tap], from the input and the gradient of the result.
inline void depthwise_filter_grad(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &grad = op.in(1);
  const Index rows = grad.dims[0] * grad.dims[1], size = round_up(out.count(), kLineFloats);
  const Index parts = std::min(rows, parts_of(rows * grad.dims[2]));
  float* const sums = parallel.caller().scratch.get(parts * size);
  parallel.for_items(parts, op.kernel->work(op) / kLanes / parts, [&](Index part, Worker&) {
    fill_floats(sums + part * size, 0, size);
    add_filter_rows(op, {rows * part / parts, rows * (part + 1) / parts}, sums + part * size);
  });
  add_up_parts(sums, parts, size);
  copy({out.at(), out.strides[0], out.dims[0], out.dims[1]}, {sums, 1, out.dims[0]});
}

inline void check_depthwise_filter_grad(const Instruction& op) {
  const View &out = op.out(), &in = op.in(), &grad = op.in(1);
  for (const View& view : {in, grad})
    require(view.rank == 4 && view.is_contiguous(3), "it does not have four axes, the last contiguous");
  require(out.rank == 2 && out.is_contiguous(1) && out.dims[1] == double(op.y.size) * op.x.size &&
              out.dims[0] == in.dims[3] && grad.dims[3] == in.dims[3] && grad.dims[0] == in.dims[0],
          "its shapes do not agree");
}

JAXEXEC_KERNEL(
    depthwise_filter_grad, .inputs = {Type::float32, Type::float32}, .check = check_depthwise_filter_grad,
    .run = depthwise_filter_grad,
    .work = [](const Instruction& op) { return double(op.in(1).count()) * op.y.size * op.x.size; }, .cost = 2);

}  // namespace jaxexec::JAXEXEC_ISA
