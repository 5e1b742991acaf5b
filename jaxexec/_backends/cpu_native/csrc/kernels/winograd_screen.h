// The filters and results on which Winograd's rounding would show.
//
// A direct convolution computes each result from its own window, and all in the same way. So equal windows give equal
// results, zeros and whole numbers are exact, and an error is small beside its own window. Winograd's transforms mix
// all the pixels under a tile, in another way for each result, and keep none of that.
#pragma once

#include "sums.h"
#include "winograd_tiling.h"

namespace jaxexec::JAXEXEC_ISA {

// Whether many weights are zeros, whole numbers or simple fractions, as in a filter that counts, takes differences or
// has been pruned. Its results are then often exact. A sample will do, as other filters have next to no such weight.
inline bool has_round_weights(const Instruction& op) {
  constexpr uint32_t kSamples = 32, kScatter = 13;  // coprime, so that the vectors spread over rows and columns alike
  const uint32_t vectors = op.out().dims[3] / kLanes, per_panel = op.panel / kLanes;
  const Index depth = op.y.size * op.x.size * op.in().dims[3];
  Vec found{};
  for (uint32_t i = 0; i < kSamples; ++i) {
    const uint32_t vector = i * kScatter % kSamples * vectors / kSamples;
    const Index row = vector / per_panel * depth + i * depth / kSamples;
    const Vec scaled = 256 * load(op.in(1).at() + row * op.panel + vector % per_panel * kLanes);
    found += scaled == round_even(scaled) ? splat(1) : Vec{};
  }
  return sum_of(found) > kSamples * kLanes / 8;
}

JAXEXEC_INLINE bool same_floats(const float* a, const float* b, Index count) {
  if (!a || !b) return a == b;
  Bits differences{};
  for_vectors(count, [&](Index i, int lanes)
                         JAXEXEC_LAMBDA { differences |= Bits(load(a + i, lanes)) ^ Bits(load(b + i, lanes)); });
  return !any(differences);
}

// Whether a window shares pixels with the next one.
inline bool overlaps(const Window& w) { return w.size > w.stride && w.dilation == 1; }

// It works on energies, which are sums of squares. Equal pixels have equal energies, and the padding has 0.
class Screen {
 public:
  Screen(const TiledConvolution& conv, const Parallel& parallel)
      : conv_(conv),
        op_(conv.op),
        margin_(overlaps(op_.y) ? 0 : op_.y.stride),
        rows_(op_.y.under({0, conv.y.covered()}).size() + 2 * margin_),
        pitch_(round_up(op_.x.under({0, conv.x.covered()}).size(), kLanes) + 2 * kLanes) {
    const Index samples = op_.out().dims[0], height = conv.y.covered(), pixels = samples * rows_ * pitch_;
    pixels_ = parallel.caller().shared.get(2 * pixels + samples * height * pitch_);
    runs_ = reinterpret_cast<int32_t*>(pixels_ + pixels);
    windows_ = pixels_ + 2 * pixels;
    const Index pieces = ceil_div(pitch_, kPiece);
    const auto for_pieces = [&](Index rows, double cycles, const auto& body) {
      parallel.for_items(samples * rows * pieces, cycles * pitch_ / pieces, [&](Index task, Worker&) {
        const Index first = task % pieces * kPiece;
        body(task / pieces / rows, task / pieces % rows, Range{first, std::min(first + kPiece, pitch_)});
      });
    };
    for_pieces(rows_, 4 + 2 * conv.inputs() / kLanes, [&](Index n, Index row, Range span) { measure(n, row, span); });
    for_pieces(height, 1, [&](Index n, Index row, Range span) { judge(n, row, span); });
  }

  // The results of a tile that need their plain sums, as a bit for each, row by row.
  template <int kDown>
  JAXEXEC_INLINE uint32_t plain_results(Corner corner, int height, int width) const {
    using Row = float __attribute__((vector_size(kTile * sizeof(float))));
    using Mask = int32_t __attribute__((vector_size(kTile * sizeof(float))));
    const Index step = conv_.x.step();
    Row energies[kDown], most{};
    Mask repeats[kDown], found{};
    JAXEXEC_UNROLL for (int i = 0; i < kDown; ++i) {
      const float* const row = window({corner.n, corner.y + i * conv_.y.spacing, corner.x});
      const Mask marked = Mask(Row{row[0], row[step], row[2 * step], row[3 * step]});
      repeats[i] = marked < 0;
      energies[i] = Row(marked & INT32_MAX);
      most = energies[i] > most ? energies[i] : most;
    }
    const float brightest = std::max({most[0], most[1], most[2], most[3]});
    const float least = brightest < kMaxEnergy ? brightest / kMaxContrast : INFINITY;
    JAXEXEC_UNROLL for (int i = 0; i < kDown; ++i) {
      if (i < height) found |= (repeats[i] | (energies[i] < least)) & (Mask{1, 2, 4, 8} << (i * kTile));
    }
    found &= Mask{0, 1, 2, 3} < width;
    return found[0] | found[1] | found[2] | found[3];
  }

  // Whether the windows of that result and the next `count`, a tile's spacing apart, are known to be equal.
  JAXEXEC_INLINE bool stays_equal(Corner result, Index count) const {
    const Index span = count * conv_.x.step() + op_.x.reach() - 1;
    const int32_t* run = runs_ + place_of(result) + span;
    for (Index i = 0; i < op_.y.size; ++i, run += op_.y.dilation * pitch_) {
      if (*run < span) return false;
    }
    return true;
  }

  // The same for equal windows.
  uint8_t hash_of(Corner result) const { return __builtin_bit_cast(uint32_t, *window(result)) * 0x9e3779b9 >> 24; }

  // Whether a row of that result's window may hold anything but zeros.
  JAXEXEC_INLINE bool has_ink(Corner result, Index i) const {
    const Index place = place_of(result) + i * op_.y.dilation * pitch_;
    for (Index j = 0; j < op_.x.size; ++j) {
      if (pixels_[place + j * op_.x.dilation]) return true;
    }
    return false;
  }

 private:
  // A result's error grows with the root of its tile's largest energy. In an even image, the largest errors are 1e-5
  // of a typical result. This bound lets them grow a few times.
  static constexpr float kMaxContrast = 16;
  static constexpr float kMaxEnergy = 0x1p80f;  // far from where the transforms would overflow
  static constexpr Index kPiece = 1024;         // of a row, for one task

  Index place_of(Corner result) const {
    return (result.n * rows_ + margin_ + result.y * op_.y.stride) * pitch_ + 1 + result.x * op_.x.stride;
  }
  float* window(Corner result) const {
    return windows_ + (result.n * conv_.y.covered() + result.y) * pitch_ + result.x * op_.x.stride;
  }

  // Each pixel's energy, which is 0 only for zeros, and how many pixels in a row before it are equal to it.
  JAXEXEC_NOINLINE void measure(Index n, Index row, Range span) const {
    const View& in = op_.in();
    const Index y = row - margin_ - op_.y.padding, left = 1 + op_.x.padding, inputs = in.dims[3], pitch = in.strides[2];
    float* const energies = pixels_ + (n * rows_ + row) * pitch_;
    int32_t* const runs = runs_ + (energies - pixels_);
    const Range inside = Range{left, size_t(y) < size_t(in.dims[1]) ? left + in.dims[2] : left}.within(span);
    fill_floats(energies + span.begin, 0, inside.begin - span.begin);
    fill_floats(energies + inside.end, 0, span.end - inside.end);
    for (Index x = inside.begin; x < inside.end; x += kLanes) {
      const int count = lanes_in(inside.end - x);
      const float* from = in.at(n, y, x - left);
      Vec squares[kLanes];
      JAXEXEC_UNROLL for (int i = 0; i < kLanes; ++i) {
        Vec sum{};
        Bits bits{};
        for_vectors(inputs, [&](Index c, int lanes) JAXEXEC_LAMBDA {
          const Vec value = load(from + c, lanes);
          sum = fma(value, value, sum);
          bits |= Bits(value);
        });
        squares[i] = (bits & INT32_MAX) != 0 ? sum + FLT_MIN : sum;
        from += i + 1 < count ? pitch : 0;
      }
      const Vec sums = sums_of(squares);
      store(energies + x, sums < kMaxEnergy ? sums : splat(kMaxEnergy), count);
    }
    // A run starts afresh in each piece, and so only its length is ever lost.
    runs[span.begin] = 0;
    for (Index x = span.begin + 1; x < span.end; x += kLanes) {
      const int count = lanes_in(span.end - x);
      store(reinterpret_cast<float*>(runs + x), Vec{}, count);
      if (!any(filled(load(energies + x, count), count, -1) == load(energies + x - 1, count))) continue;
      for (Index i = x; i < x + count; ++i) {
        if (energies[i] != energies[i - 1]) continue;
        if (!energies[i] || same_floats(in.at(n, y, i - left), in.at(n, y, i - left - 1), inputs))
          runs[i] = runs[i - 1] + 1;
      }
    }
  }

  // The energy of the window at each place of a row. It is negative if the window could equal a neighbour's.
  JAXEXEC_NOINLINE void judge(Index n, Index row, Range span) const {
    const Window wy = op_.y, wx = op_.x;
    const Index end = std::min(span.end, (conv_.x.covered() - 1) * wx.stride + 1);
    for (Index x = span.begin; x < end; x += kLanes) {
      const float* const corner = pixels_ + place_of({n, row, 0}) + x;
      Vec energy{};
      for (Index i = 0; i < wy.size; ++i) {
        for (Index j = 0; j < wx.size; ++j) energy += load(corner + i * wy.dilation * pitch_ + j * wx.dilation);
      }
      Bits found = repeats(corner, 0, 1) | repeats(corner, 1, -1) | repeats(corner, 1, 0) | repeats(corner, 1, 1);
      for (int i = 0; (margin_ || !overlaps(wx)) && i < 4; ++i) found |= repeats(corner, -(i > 0), i ? i - 2 : -1);
      store(window({n, row, 0}) + x, found ? -energy : energy);
    }
  }

  // Whether each window could equal its neighbour in that direction, as in a blank area or along a ruled line. Where
  // the two overlap, it must be constant in that direction.
  JAXEXEC_INLINE Bits repeats(const float* corner, int down, int across) const {
    const Window &wy = op_.y, &wx = op_.x;
    const auto compared = [](const Window& w, int direction) {
      const Index shift = overlaps(w) ? direction * w.stride : 0;
      return Range{std::max<Index>(-shift, 0), w.size - std::max<Index>(shift, 0)};
    };
    const Range rows = compared(wy, down), columns = compared(wx, across);
    const Index next = down * wy.stride * pitch_ + across * wx.stride;
    Bits found = ~Bits{};
    for (Index i = rows.begin; i < rows.end; ++i) {
      for (Index j = columns.begin; j < columns.end; ++j) {
        const float* const energies = corner + i * wy.dilation * pitch_ + j * wx.dilation;
        if (!any(found &= load(energies) == load(energies + next))) return found;
      }
    }
    return found;
  }

  const TiledConvolution& conv_;
  const Instruction& op_;
  const Index margin_;        // rows above and below those that the windows read. At the sides it is one pixel
  const Index rows_, pitch_;  // of the padded image
  float *pixels_, *windows_;
  int32_t* runs_;
};

}  // namespace jaxexec::JAXEXEC_ISA
