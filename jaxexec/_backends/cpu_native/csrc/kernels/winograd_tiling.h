// How Winograd's F(4, 3) covers one axis of a convolution, whatever its window.
//
// The window is cut into parts of up to three taps, a stride apart. Each part is a convolution of its own, of every
// stride-th pixel. The parts are added up while they are transformed, so a tile is transformed back only once. In a
// dilated convolution, a tile's results and pixels are as far apart as the taps.
#pragma once

#include "patches.h"
#include "winograd_transforms.h"

namespace jaxexec::JAXEXEC_ISA {

struct TiledAxis {
  // Where the three taps of F(4, 3) begin in the window, and which of them it has. The others are zeros, so that a
  // part of two taps needs only five pixels and points, and a part of one tap four.
  struct Part {
    Index tap;
    Range taps, points;
  };

  Window window;
  Index results;
  // Neighbouring windows share pixels. If not, a tile has one result, and each tap is a part with one point.
  bool is_filtered = filters(window);
  int tile = is_filtered ? kTile : 1;
  Index spacing = is_filtered ? window.dilation : 1;  // of a tile's results

  static bool filters(const Window& w) { return w.size > w.stride && (w.stride == 1 || w.dilation == 1); }

  Index tiles() const { return results / (tile * spacing) * spacing + std::min(results % (tile * spacing), spacing); }
  Index first_of(Index number) const {
    return spacing == 1 ? number * tile : number / spacing * tile * spacing + number % spacing;
  }
  // The results of the tile that starts there.
  int count_from(Index first) const {
    return first + (tile - 1) * spacing < results ? tile : int(ceil_div(results - first, spacing));
  }
  // With those that the last tiles have beyond the end.
  Index covered() const { return round_up(results, tile * spacing); }

  // The place of a part's first pixel, for the tile that starts at that result, and the distance to the next.
  Index start(Index first, const Part& part) const { return window.start(first) + part.tap * window.dilation; }
  Index step() const { return window.stride * window.dilation; }

  std::vector<Part> parts() const {
    std::vector<Part> found;
    for (Index tap = 0; tap < window.size; ++tap) {
      const Index count = std::min<Index>(ceil_div(window.size - tap, window.stride), 3), lead = count == 1;
      if (!is_filtered) {
        found.push_back({tap, {0, 1}, {0, 1}});
      } else if (tap / window.stride % 3 == 0) {
        found.push_back({tap - lead * window.stride, {lead, lead + count}, {lead, lead + count + kTile - 1}});
      }
    }
    return found;
  }

  // The multiplications for one tile, and the number of parts.
  Index points() const { return window.size + (tile - 1) * count_parts(); }
  Index count_parts() const {
    const Index taps = window.size / window.stride, longer = window.size % window.stride;
    return is_filtered ? longer * ceil_div(taps + 1, 3) + (window.stride - longer) * ceil_div(taps, 3) : window.size;
  }
};

// A convolution whose columns are filtered. If only its rows are, the two axes have changed places.
struct TiledConvolution {
  Instruction op;
  Index tap_down, tap_across;  // how the taps are numbered in the weights
  TiledAxis y, x;

  explicit TiledConvolution(const Instruction& given) : op(given), tap_down(op.x.size), tap_across(1), y{}, x{} {
    if (!TiledAxis::filters(op.x)) {
      for (View& view : op.views) {
        if (view.rank > 1) std::swap(view.dims[1], view.dims[2]), std::swap(view.strides[1], view.strides[2]);
      }
      std::swap(op.y, op.x);
      std::swap(tap_down, tap_across);
    }
    y = {op.y, op.out().dims[1]}, x = {op.x, op.out().dims[2]};
    // A stride may leave pixels that no window reads. A strip would not have them, so they must not reach a tile.
    View& in = op.views[op.results];
    in.dims[1] = std::clamp<Index>(op.y.under({0, y.results}).end, 0, in.dims[1]);
    in.dims[2] = std::clamp<Index>(op.x.under({0, x.results}).end, 0, in.dims[2]);
  }

  Index inputs() const { return op.in().dims[3]; }

  // Null in the padding.
  JAXEXEC_INLINE const float* pixel(Index n, Index row, Index column) const {
    const View& in = op.in();
    return size_t(row) < size_t(in.dims[1]) && size_t(column) < size_t(in.dims[2]) ? in.at(n, row, column) : nullptr;
  }
  JAXEXEC_INLINE const float* pixel_under(Corner result, Index i, Index j) const {
    return pixel(result.n, op.y.start(result.y) + i * op.y.dilation, op.x.start(result.x) + j * op.x.dilation);
  }

  // The weights for one tap, from that column and input channel `k` on. Those of each channel lie `op.panel` apart.
  const float* weights(Index column, Index i, Index j, Index k) const {
    const Index tap = i * tap_down + j * tap_across, panel = column / op.panel;
    return op.in(1).at() + ((panel * op.y.size * op.x.size + tap) * inputs() + k) * op.panel + column % op.panel;
  }
};

}  // namespace jaxexec::JAXEXEC_ISA
