// The gradients of pools of channels-last images. The first input is the gradient of the pool's result.
#pragma once

#include "adaptive_pool.h"
#include "shares.h"

namespace jaxexec::JAXEXEC_ISA {

enum class MeanOver { padded, inside, adaptive };

inline Shares mean_shares(const Instruction& op, int axis) {
  const Window& window = axis == 1 ? op.y : op.x;
  const Index size = op.out().dims[axis], count = op.in().dims[axis];
  // Paddle counts the leading padding at both ends, whatever the trailing one is.
  const Index margin = MeanOver(op.mode) == MeanOver::padded ? window.padding : 0;
  return Shares(op, axis, [&](Index number, std::vector<Share>& shares) {
    const Range span = MeanOver(op.mode) == MeanOver::adaptive
                           ? adaptive_window(number, count, size)
                           : window.under({number, number + 1}).within({-margin, size + margin});
    const Range inside = span.within({0, size});
    for (Index place = inside.begin; place < inside.end; ++place) shares.push_back({number, place, 1.0f / span.size()});
  });
}

inline void mean_pool_grad(const Instruction& op, const Parallel& parallel) {
  spread_shares(op, parallel, mean_shares(op, 1), mean_shares(op, 2));
}

inline void check_pool_grad(const Instruction& op) {
  check_adaptive_pool(op);
  require(op.y.dilation == 1 && op.x.dilation == 1, "its windows are dilated");
}

JAXEXEC_KERNEL(mean_pool_grad, .modes = "padded inside adaptive", .takes_steps = true, .locality = Locality::samples,
               .check = check_pool_grad, .run = mean_pool_grad);

struct Area {
  Range rows, columns;
};

// Adds some vectors of a window's gradient to the first of its largest elements, if that lies in `tile`. A window that
// holds NaN, or only -inf, passes nothing back.
template <int kVectors>
JAXEXEC_INLINE void add_to_largest(float* out, const View& outs, const float* grad, const float* image,
                                   const View& images, Area window, Area tile, int lanes) {
  Vec largest[kVectors];
  JAXEXEC_UNROLL for (Vec& one : largest) one = splat(-FLT_MAX);
  for (Index y = window.rows.begin; y < window.rows.end; ++y) {
    for (Index x = window.columns.begin; x < window.columns.end; ++x) {
      const float* const seen = image + y * images.strides[1] + x * images.strides[2];
      JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) largest[v] =
          maximum(largest[v], load(seen + v * kLanes, lanes));
    }
  }
  for (Index y = window.rows.begin; y < window.rows.end; ++y) {
    for (Index x = window.columns.begin; x < window.columns.end; ++x) {
      const float* const seen = image + y * images.strides[1] + x * images.strides[2];
      const bool is_inside =
          tile.rows.begin <= y && y < tile.rows.end && tile.columns.begin <= x && x < tile.columns.end;
      JAXEXEC_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Bits wins = load(seen + v * kLanes, lanes) == largest[v];
        largest[v] = wins ? splat(NAN) : largest[v];  // which no later element equals
        if (!is_inside) continue;
        float* const to = out + y * outs.strides[1] + x * outs.strides[2] + v * kLanes;
        store(to, load(to, lanes) + (wins ? load(grad + v * kLanes, lanes) : Vec{}), lanes);
      }
    }
  }
}

inline void max_pool_grad_tile(const Instruction& op, Index n, Area tile) {
  const View out = op.out(), grad = op.in(), image = op.in(1);
  const Index channels = out.dims[3], width = tile.columns.size();
  const auto row_at = [&](Index y) { return Block{out.at(n, y, tile.columns.begin), out.strides[2], width, channels}; };
  for (Index y = tile.rows.begin; y < tile.rows.end; ++y) {
    for (Index x = tile.columns.begin; x < tile.columns.end; ++x) fill_floats(out.at(n, y, x), 0, channels);
  }
  const Range rows = op.y.over(tile.rows).within({0, grad.dims[1]});
  const Range columns = op.x.over(tile.columns).within({0, grad.dims[2]});
  for (Index y = rows.begin; y < rows.end; ++y) {
    for (Index x = columns.begin; x < columns.end; ++x) {
      const Area window{op.y.under({y, y + 1}).within({0, out.dims[1]}),
                        op.x.under({x, x + 1}).within({0, out.dims[2]})};
      const float* const given = grad.at(n, y, x);
      Index c = 0;
      for (; c + 2 * kLanes <= channels; c += 2 * kLanes)
        add_to_largest<2>(out.at(n) + c, out, given + c, image.at(n) + c, image, window, tile, kLanes);
      for (; c < channels; c += kLanes)
        add_to_largest<1>(out.at(n) + c, out, given + c, image.at(n) + c, image, window, tile, lanes_in(channels - c));
    }
  }
  for (Index y = tile.rows.begin; y < tile.rows.end; ++y) Epilogue(op, n, y, tile.columns.begin).apply(row_at(y));
}

// The second input is the image that was pooled.
inline void max_pool_grad(const Instruction& op, const Parallel& parallel) {
  const View& out = op.out();
  // A tile stays in the level 1 cache, unless it would then share many windows with its neighbours.
  const auto least = [](const Window& w) { return round_up(w.size <= w.stride ? 1 : 4 * w.size, w.stride); };
  const Index height = least(op.y);
  const Index width = round_up(std::max(kEpilogueFloats / height / out.dims[3], least(op.x)), op.x.stride);
  const Index down = ceil_div(out.dims[1], height), across = ceil_div(out.dims[2], width);
  const Index count = out.dims[0] * down * across;
  parallel.for_items(count, 6 * op.kernel->work(op) / kLanes / count, [&](Index task, Worker&) {
    const Index y = task / across % down * height, x = task % across * width;
    const Area tile{{y, std::min(y + height, out.dims[1])}, {x, std::min(x + width, out.dims[2])}};
    max_pool_grad_tile(op, task / across / down, tile);
  });
}

inline void check_max_pool_grad(const Instruction& op) {
  check_pool_grad(op);
  require(op.in(1).agrees_with(op.out(), 4) && op.in(1).is_contiguous(3), "its image is unlike its result");
}

JAXEXEC_KERNEL(
    max_pool_grad, .inputs = {Type::float32, Type::float32}, .takes_steps = true, .locality = Locality::samples,
    .check = check_max_pool_grad, .run = max_pool_grad,
    .work = [](const Instruction& op) { return double(op.in().count()) * op.y.size * op.x.size; });

}  // namespace jaxexec::JAXEXEC_ISA
