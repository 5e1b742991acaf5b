// Depthwise convolutions of channels-last images. The weights are [row][column][channel].
#pragma once

#include "rows.h"

namespace jaxexec::JAXEXEC_ISA {

// Some channels of one row of the result.
struct DepthwiseRow {
  Block out;             // pixels by channels
  Range channels;        // at least a vector of them, or all
  const float* in;       // the first row of the input that lies under the window
  const float* weights;  // for that row
  Index taps;            // the rows under the window
  Index weight_row, weight_pitch;
  Index in_row, in_pitch, in_width;
  Window x;
  bool is_cold;  // whether the input is too large to be in the cache
};

// A tile of neighbouring pixels, for one vector of channels. Each input is loaded once and used by all the windows that
// cover it. Only the outer half window of columns may lie outside the image. With a kWidth of 0, the window is any.
template <int kPixels, int kWidth, int kStride>
JAXEXEC_INLINE void depthwise_tile(const DepthwiseRow& row, const Epilogue& epilogue, Index pixel, Index channel) {
  constexpr int kColumns = (kPixels - 1) * kStride + kWidth;
  const Index channels = row.out.columns, left = row.x.start(pixel), pitch = row.in_pitch;
  const int lanes = kWidth == 0 || kLanes == 16 ? lanes_in(channels) : kLanes;
  Vec sums[kPixels][1] = {};
  const float* weights = row.weights + channel;
  for (Index tap = 0; tap < row.taps; ++tap, weights += row.weight_row) {
    const Index line = tap * row.in_row + channel + left * pitch;
    if constexpr (kWidth == 0) {
      for (Index column = 0; column < row.x.size; ++column) {
        const Vec weight = load(weights + column * row.weight_pitch, lanes);
        JAXEXEC_UNROLL for (int i = 0; i < kPixels; ++i) {
          const Index at = i * row.x.stride + column * row.x.dilation;
          if (size_t(left + at) < size_t(row.in_width))
            sums[i][0] = fma(load(row.in + (line + at * pitch), lanes), weight, sums[i][0]);
        }
      }
    } else {
      Vec own[kWidth];
      JAXEXEC_UNROLL for (int i = 0; i < kWidth; ++i) own[i] = in_register(load(weights + i * row.weight_pitch, lanes));
      JAXEXEC_UNROLL for (int column = 0; column < kColumns; ++column) {
        if (column < kWidth / 2 && left + column < 0) continue;
        if (column >= kColumns - kWidth / 2 && left + column >= row.in_width) continue;
        const Vec x = in_register(load(row.in + (line + column * pitch), lanes));
        JAXEXEC_UNROLL for (int i = 0; i < kWidth; ++i) {
          const int at = column - i;
          if (at >= 0 && at % kStride == 0 && at / kStride < kPixels) {
            sums[at / kStride][0] = fma(x, own[i], sums[at / kStride][0]);
          }
        }
      }
    }
  }
  epilogue.begin(sums, pixel, channel, lanes);
  float* const out = row.out.data + pixel * row.out.pitch + channel;
  const Index out_pitch = row.out.pitch;
  JAXEXEC_UNROLL for (int i = 0; i < kPixels; ++i) store(out + i * out_pitch, sums[i][0], lanes);
}

// The last tile and the last vector move back to fit, and compute a few results again. So it cannot run in place.
template <int kPixels, int kWidth, int kStride>
JAXEXEC_NOINLINE void depthwise_row(const DepthwiseRow& given, const Epilogue& epilogue) {
  const DepthwiseRow row = given;
  const Index width = row.out.rows, last_channel = std::max<Index>(row.channels.end - kLanes, 0);
  for (Index next = 0; next < width; next += kPixels) {
    // A tile reads across the pixels, which the CPU cannot foresee. So the next tile's are fetched, in order.
    const float* ahead = row.in + (row.x.start(next + kPixels) + kWidth - 1) * row.in_pitch;
    for (Index channel = row.channels.begin; channel < row.channels.end;
         channel += kLanes, ahead += kPixels * kStride * kLanes) {
      for (Index tap = 0; row.is_cold && tap < row.taps; ++tap)
        prefetch_tile<1, kPixels * kStride>(ahead + tap * row.in_row, 0);
      depthwise_tile<kPixels, kWidth, kStride>(row, epilogue, std::min(next, width - kPixels),
                                               std::min(channel, last_channel));
    }
  }
}

using DepthwiseFunction = void (*)(const DepthwiseRow&, const Epilogue&);

// Whether that many windows reach at most half their size beyond a row of that length.
inline bool overhangs_little(const Window& x, Index count, Index length) {
  return std::max(x.padding, x.under({0, count}).end - length) <= x.size / 2;
}

template <int kPixels>
inline DepthwiseFunction depthwise_function(const Window& x) {
  if (x.dilation == 1 && x.stride == 1) {
    if (x.size == 1) return depthwise_row<kPixels, 1, 1>;
    if (x.size == 2) return depthwise_row<kPixels, 2, 1>;
    if (x.size == 3) return depthwise_row<kPixels, 3, 1>;
    if (x.size == 5) return depthwise_row<kPixels, 5, 1>;
    if (x.size == 7) return depthwise_row<kPixels, 7, 1>;
    if (x.size == 9) return depthwise_row<kPixels, 9, 1>;
  } else if (x.dilation == 1 && x.stride == 2) {
    if (x.size == 3) return depthwise_row<kPixels, 3, 2>;
    if (x.size == 5) return depthwise_row<kPixels, 5, 2>;
    if (x.size == 7) return depthwise_row<kPixels, 7, 2>;
  }
  return depthwise_row<kPixels, 0, 0>;
}

// For `width` windows `x` on a row of `in`.
inline DepthwiseFunction depthwise_function(const Window& x, Index width, const View& in) {
  if (width < 7) return depthwise_row<1, 0, 0>;
  // Eight sums hide the latency of two FMA units. Seven nearly do, and are taken where fewer pixels are then repeated.
  const bool takes_seven = round_up(width, 7) < round_up(width, 8);
  if (!overhangs_little(x, width, in.dims[2]) || (kLanes < 16 && in.dims[3] < kLanes))
    return takes_seven ? depthwise_row<7, 0, 0> : depthwise_row<8, 0, 0>;
  return takes_seven ? depthwise_function<7>(x) : depthwise_function<8>(x);
}

// Whether the rows under a window must be fetched ahead. The cache also holds the next rows, and the results.
inline bool has_cold_rows(const Instruction& op) {
  return op.in().is_cold || op.y.size * op.in().strides[1] > cache_floats() / 3;
}

inline void depthwise(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &in = op.in();
  const Index width = out.dims[2], channels = out.dims[3];
  const DepthwiseFunction function = depthwise_function(op.x, width, in);
  const double cycles = double(out.count() / channels) * ceil_div(channels, kLanes) * (op.y.size * op.x.size + 4);
  const Index rows = out.dims[0] * out.dims[1], lines = channels / kLineFloats,
              pieces = parallel.pieces_for(rows, lines / 2);
  const bool is_cold = pieces == 1 && has_cold_rows(op);
  parallel.for_items(rows * pieces, cycles / (rows * pieces), [&](Index task, Worker&) {
    Index number = task;
    Range own{0, channels};
    if (pieces > 1) {  // on a short row, the divisions would take a twentieth of its time
      const Index piece = task % pieces;
      number = task / pieces, own.begin = lines * piece / pieces * kLineFloats;
      if (piece + 1 < pieces) own.end = lines * (piece + 1) / pieces * kLineFloats;
    }
    const Index n = number / out.dims[1], y = number % out.dims[1];
    const Range taps = op.y.taps_inside(y, in.dims[1]);
    const DepthwiseRow row{{out.at(n, y), out.strides[2], width, channels},
                           own,
                           taps.size() ? in.at(n, op.y.start(y) + taps.begin * op.y.dilation) : in.at(),
                           op.in(1).at() + taps.begin * op.x.size * channels,
                           taps.size(),
                           op.x.size * channels,
                           channels,
                           in.strides[1] * op.y.dilation,
                           in.strides[2],
                           in.dims[2],
                           op.x,
                           is_cold};
    const Epilogue epilogue(op, n, y, 0);
    function(row, epilogue);
    epilogue.finish({row.out.data + own.begin, row.out.pitch, width, own.size()}, own.begin);
  });
}

inline void check_depthwise(const Instruction& op) {
  check_channels(op);
  require(op.in(1).is_list_of(double(op.y.size) * op.x.size * op.out().dims[3]), "its weights have the wrong size");
}

JAXEXEC_KERNEL(depthwise, .inputs = {Type::float32, Type::float32}, .takes_steps = true, .locality = Locality::window,
               .check = check_depthwise, .run = depthwise, .work = work_of_windows, .cost = 2);

}  // namespace jaxexec::JAXEXEC_ISA
