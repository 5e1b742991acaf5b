// The gradient of a filter by the transpose of Winograd's F(4, 3), along both axes. For each point, the transformed
// tiles of the input are multiplied with those of the result's gradient, and summed. The sums become taps at the end.
//
// A tap's rounding error follows the size of those sums. One that is no larger than that error is taken to be 0, as it
// is for a tap that sees only padding, or for channels that are never active together: an optimizer would magnify the
// noise. If a sum is not finite, or many taps are faint beside an outlier, the plain sums are taken instead.
#pragma once

#include "filter_grad.h"
#include "winograd_tiling.h"

namespace jaxexec::JAXEXEC_ISA {

// The transposes of `transform_sums` and `transform_filter`. The second runs less often, and has the denominators.
JAXEXEC_INLINE void transform_grad(const Vec (&g)[kTile], Vec (&to)[kSide]) {
  const Vec a = fma(kNear2, g[2], g[0]), b = fma(kNear2, g[3], g[1]);
  const Vec c = fma(kFar2, g[2], g[0]), d = fma(kFar2, g[3], g[1]);
  to[0] = g[0];
  to[1] = fma(kNear, b, a);
  to[2] = fma(-kNear, b, a);
  to[3] = fma(kFar, d, c);
  to[4] = fma(-kFar, d, c);
  to[5] = g[3];
}

JAXEXEC_INLINE void transform_to_taps(const Vec (&m)[kSide], Vec (&to)[3]) {
  Vec sums[kTile];
  transform_sums(m, sums);
  to[0] = sums[0], to[1] = sums[1], to[2] = sums[2] + m[5];
}

class FilterWinograd {
 public:
  static constexpr Index kMaxChannels = 64;  // of the input and of the result, in a task

  FilterWinograd(const Instruction& op, const Parallel& parallel)
      : op_(op),
        in_(op.in()),
        grad_(op.in(1)),
        y_{op.y, grad_.dims[1]},
        x_{op.x, grad_.dims[2]},
        tiles_(grad_.dims[0] * y_.tiles() * x_.tiles()),
        height_(block_of(in_.dims[3])),
        width_(block_of(grad_.dims[3])),
        block_(std::max<Index>(cache_floats() * 3 / 4 / kPoints / (height_ + width_), kMinBlock)),
        slices_(slices()),
        parts_(op, parallel, slices_.size(), kMinPixels) {}

  // Returns whether the result is sound.
  bool run(const Parallel& parallel) const {
    const Index count = parts_.count * slices_.size();
    std::atomic<bool> is_sound{true};
    parallel.for_items(count, op_.kernel->work(op_) / (4 * kLanes) / count, [&](Index task, Worker& worker) {
      if (is_sound && !run_task(task / slices_.size(), slices_[task % slices_.size()], worker)) is_sound = false;
    });
    if (is_sound) parts_.add_up(parallel);
    return is_sound;
  }

  static Index block_of(Index channels) {
    return round_up(ceil_div(channels, ceil_div(channels, kMaxChannels)), kLanes);
  }

 private:
  static constexpr int kPoints = kSide * kSide;
  static constexpr Index kMinBlock = 16;     // tiles, which pay for reading and writing their sums
  static constexpr Index kAhead = 4;         // tiles, from the one that is transformed to the one that is fetched
  static constexpr Index kMinPixels = 2048;  // of a part
  // The share of a point's sum that reaches a tap, roughly. Weighted so, they add up to the *size* of two channels.
  static constexpr float kShares[kSide] = {0.5f, 0.45f, 0.45f, 0.2f, 0.2f, 0.5f};
  static constexpr float kNoise = 0x1p-21f, kFaint = 0x1p-16f;  // of that size
  static constexpr float kMaxFaint = 0.003f;                    // of the taps. By chance, a few in 10,000 are

  // One part of the window, for some channels.
  struct Slice {
    TiledAxis::Part y, x;
    Range inputs, outputs;

    bool has(int i, int j) const {
      return y.points.begin <= i && i < y.points.end && x.points.begin <= j && j < x.points.end;
    }
  };

  // One for each point.
  struct Matrices {
    float* data;
    Index pitch, apart;

    Matrices(float* start, Index rows, Index columns) : data(start), pitch(columns), apart(spread(rows * columns)) {}
    float* at(Index point) const { return data + point * apart; }
    Matrices from(Index row) const {
      Matrices rest = *this;
      rest.data += row * pitch;
      return rest;
    }
  };

  // How far the brightest of some tiles outshines the others that are not blank.
  class Contrast {
   public:
    // These five points together see every pixel of a tile.
    void add(const Matrices& tiles, Index count, Index channels) {
      for (Index row = 0; row < count; ++row) {
        Vec peaks{};
        for (Index c = 0; c < channels; c += kLanes) {
          JAXEXEC_UNROLL for (int point : {0, kSide - 1, kSide + 1, kPoints - kSide, kPoints - 1}) {
            peaks = at_least(peaks, abs(load(tiles.from(row).at(point) + c)));
          }
        }
        const int32_t bits = Bits(splat(maximum_of(peaks)))[0];  // of a float, which follow its logarithm
        brightest_ = std::max(brightest_, bits), total_ += bits, count_ += bits != 0;
        if (bits) dimmest_ = std::min(dimmest_, bits);
      }
    }

    bool outshines_usual() const { return count_ && outshines(total_ / count_); }
    bool outshines_any() const { return outshines(dimmest_); }

   private:
    static constexpr Index kMaxOctaves = 8;

    bool outshines(Index bits) const { return brightest_ - bits > kMaxOctaves << (FLT_MANT_DIG - 1); }

    int32_t brightest_ = 0, dimmest_ = INT32_MAX;
    Index total_ = 0, count_ = 0;
  };

  std::vector<Slice> slices() const {
    std::vector<Slice> found;
    for (const TiledAxis::Part& y : y_.parts()) {
      for (const TiledAxis::Part& x : x_.parts()) {
        for (Index k = 0; k < in_.dims[3]; k += height_) {
          for (Index c = 0; c < grad_.dims[3]; c += width_)
            found.push_back({y, x, {k, std::min(k + height_, in_.dims[3])}, {c, std::min(c + width_, grad_.dims[3])}});
        }
      }
    }
    return found;
  }

  bool run_task(Index part, const Slice& slice, Worker& worker) const {
    const Index begin = tiles_ * part / parts_.count, size = tiles_ * (part + 1) / parts_.count - begin;
    const Index room = spread(block_ * height_) + spread(block_ * width_) + spread(height_ * width_);
    const Matrices seen(worker.kept.get(kPoints * room), block_, height_), grads(seen.at(kPoints), block_, width_);
    const Matrices sums(grads.at(kPoints), height_, width_);
    const Index blocks = ceil_div(size, block_);
    Contrast of_seen, of_grads;
    std::vector<Corner> corners(block_ + kAhead);
    const auto window_of = [&](Corner c) { return Corner{c.n, y_.start(c.y, slice.y), x_.start(c.x, slice.x)}; };
    for (Index block = 0; block < blocks; ++block) {
      worker.stop_if_asked();
      const Index first = size * block / blocks, count = size * (block + 1) / blocks - first;
      list_corners(begin + first, corners);
      for (Index row = 0; row < count; ++row) {
        transform<kSide>(in_, window_of(corners[row]), window_of(corners[row + kAhead]), y_.step(), x_.step(),
                         slice.inputs, seen.from(row));
      }
      for (Index row = 0; row < count; ++row)
        transform<kTile>(grad_, corners[row], corners[row + kAhead], y_.spacing, x_.spacing, slice.outputs,
                         grads.from(row));
      of_seen.add(seen, count, slice.inputs.size()), of_grads.add(grads, count, slice.outputs.size());
      multiply_points(slice, seen, grads, sums, count, block > 0);
    }
    const float faint = finish(part, slice, sums);
    // Most of an input may be a large number that stands for missing data. Dim gradients are common, and do no harm.
    return faint <= (of_seen.outshines_any() || of_grads.outshines_usual() ? kMaxFaint : 1);
  }

  // The first results of the tiles from that one on.
  void list_corners(Index first, std::vector<Corner>& corners) const {
    const Index down = y_.tiles(), across = x_.tiles();
    Corner place{first / (down * across), first / across % down, first % across};
    for (Corner& corner : corners) {
      corner = {place.n, y_.first_of(place.y), x_.first_of(place.x)};
      if (++place.x < across) continue;
      place.x = 0;
      if (++place.y == down) place.y = 0, ++place.n;
    }
  }

  // Some channels of a tile, whose pixels lie `down` and `across` apart. It starts to fetch those of a `later` tile.
  template <int kSize>
  static JAXEXEC_NOINLINE void transform(const View& image, Corner corner, Corner later, Index down, Index across,
                                         Range channels, const Matrices to) {
    // In place of a pixel outside the image, another is read and then cleared.
    const float* rows[kSize];
    Index columns[kSize];
    int32_t has_row[kSize], has_column[kSize];
    JAXEXEC_UNROLL for (int i = 0; i < kSize; ++i) {
      const Index y = corner.y + i * down, x = corner.x + i * across;
      has_row[i] = -(size_t(y) < size_t(image.dims[1])), has_column[i] = -(size_t(x) < size_t(image.dims[2]));
      rows[i] = image.at(corner.n, y & has_row[i]) + channels.begin;
      columns[i] = (x & has_column[i]) * image.strides[2];
    }
    const Index row_pitch = down * image.strides[1], pitch = across * image.strides[2];
    const float* const fresh =
        image.at(later.n, later.y, later.x) + (kSize - kTile) * (row_pitch + pitch) + channels.begin;
    const auto to_points = [](const Vec(&line)[kSize], Vec(&points)[kSide]) JAXEXEC_LAMBDA {
      if constexpr (kSize == kSide) transform_input(line, points);
      if constexpr (kSize == kTile) transform_grad(line, points);
    };
    for (Index c = 0; c < channels.size(); c += kLanes) {
      const int lanes = lanes_in(channels.size() - c);
      Vec lines[kSize][kSide], line[kSize], points[kSide];
      JAXEXEC_UNROLL for (int i = 0; i < kSize; ++i) {
        JAXEXEC_UNROLL for (int j = 0; j < kSize; ++j) line[j] =
            Vec(Bits(load(rows[i] + c + columns[j], lanes)) & has_row[i] & has_column[j]);
        to_points(line, lines[i]);
        if (i < kTile) prefetch_tile<kTile, 1>(fresh + i * row_pitch + c, pitch);
      }
      float* out = to.data + c;
      JAXEXEC_UNROLL for (int j = 0; j < kSide; ++j, out += to.apart) {
        JAXEXEC_UNROLL for (int i = 0; i < kSize; ++i) line[i] = lines[i][j];
        to_points(line, points);
        JAXEXEC_UNROLL for (int i = 0; i < kSide; ++i) store(out + i * kSide * to.apart, points[i]);
      }
    }
  }

  void multiply_points(const Slice& slice, const Matrices& seen, const Matrices& grads, const Matrices& sums,
                       Index count, bool accumulates) const {
    const Index width = round_up(slice.outputs.size(), kLanes), panel = panel_for(width);
    for (int point = 0; point < kPoints; ++point) {
      if (!slice.has(point / kSide, point % kSide)) {
        if (!accumulates) fill_floats(sums.at(point), 0, sums.apart);
        continue;
      }
      for (Index column = 0; column < width; column += panel) {
        multiply({{sums.at(point) + column, sums.pitch, slice.inputs.size(), std::min(panel, width - column)},
                  {seen.at(point), 1, seen.pitch},
                  grads.at(point) + column,
                  grads.pitch,
                  count,
                  accumulates});
      }
    }
  }

  // Turns the sums into a part's taps. Returns the share of those that are faint, or NaN if a sum is not finite.
  JAXEXEC_NOINLINE float finish(Index part, const Slice& slice, const Matrices sums) const {
    float* results[3][3] = {};  // null for a tap that the slice lacks
    for (Index i = slice.y.taps.begin; i < slice.y.taps.end; ++i) {
      for (Index j = slice.x.taps.begin; j < slice.x.taps.end; ++j) {
        const Index tap = (slice.y.tap + i * op_.y.stride) * op_.x.size + slice.x.tap + j * op_.x.stride;
        results[i][j] = parts_.row(part, 0, tap * parts_.inputs + slice.inputs.begin) + slice.outputs.begin;
      }
    }
    Vec faint{};
    for (Index k = 0; k < slice.inputs.size(); ++k) {
      for (Index c = 0; c < slice.outputs.size(); c += kLanes) {
        Vec halves[kSide][3], size{};
        const float* column = sums.data + k * sums.pitch + c;
        JAXEXEC_UNROLL for (int j = 0; j < kSide; ++j, column += sums.apart) {
          Vec m[kSide], total{};
          JAXEXEC_UNROLL for (int i = 0; i < kSide; ++i) {
            m[i] = load(column + i * kSide * sums.apart);
            total = fma(kShares[i], abs(m[i]), total);
          }
          size = fma(kShares[j], total, size);
          transform_to_taps(m, halves[j]);
        }
        faint = fma(0.0f, 16 * size, faint);  // NaN if a tap could have overflowed
        JAXEXEC_UNROLL for (int i = 0; i < 3; ++i) {
          Vec taps[3];
          transform_to_taps({halves[0][i], halves[1][i], halves[2][i], halves[3][i], halves[4][i], halves[5][i]}, taps);
          JAXEXEC_UNROLL for (int j = 0; j < 3; ++j) {
            if (!results[i][j]) continue;
            __builtin_prefetch(results[i][j] + (k + 2) * parts_.pitch + c, 1);
            store(results[i][j] + k * parts_.pitch + c, abs(taps[j]) > size * kNoise ? taps[j] : Vec{});
            faint += abs(taps[j]) < size * kFaint ? splat(1) : Vec{};
          }
        }
      }
    }
    return sum_of(faint) / (slice.inputs.size() * slice.outputs.size() * slice.y.taps.size() * slice.x.taps.size());
  }

  const Instruction& op_;
  const View &in_, &grad_;
  const TiledAxis y_, x_;
  const Index tiles_;
  const Index height_, width_;  // the inputs and the outputs of a slice
  const Index block_;           // the tiles that are transformed at a time
  const std::vector<Slice> slices_;
  const FilterParts parts_;
};

inline void winograd_filter_grad(const Instruction& op, const Parallel& parallel) {
  if (!FilterWinograd(op, parallel).run(parallel)) filter_grad(op, parallel);
}

// By an estimate of its time. Transforming a tile takes as long as its products with that many channels, and turning
// the sums into taps as long as the products of that many tiles.
inline bool suits_winograd_filter_grad(const Instruction& op) {
  constexpr double kTransformCost = 15, kFinishCost = 14;
  const View &in = op.in(), &grad = op.in(1);
  if (op.groups != 1 || !in.is_contiguous(3) || !TiledAxis::filters(op.y) || !TiledAxis::filters(op.x)) return false;
  const TiledAxis y{op.y, grad.dims[1]}, x{op.x, grad.dims[2]};
  const double inputs = in.dims[3], outputs = round_up(grad.dims[3], kLanes),
               tiles = grad.dims[0] * y.tiles() * x.tiles();
  const double transforms = kTransformCost * inputs * outputs *
                            (1.0 / FilterWinograd::block_of(in.dims[3]) + 1.0 / FilterWinograd::block_of(grad.dims[3]));
  const double fixed = double(kSide * kSide) * y.count_parts() * x.count_parts();
  const double time = tiles * (y.points() * x.points() * inputs * outputs + fixed * transforms) +
                      fixed * kFinishCost * inputs * outputs;
  return std::min(in.dims[3], grad.dims[3]) >= 16 && time < work_of_filter_grad(op) * outputs / grad.dims[3];
}

JAXEXEC_KERNEL(winograd_filter_grad, .run = winograd_filter_grad, .work = work_of_filter_grad, .cost = 0.4,
               .replaces = &filter_grad_kernel, .suits = suits_winograd_filter_grad);

}  // namespace jaxexec::JAXEXEC_ISA
