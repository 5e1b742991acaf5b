// Nearest, bilinear and bicubic resizing of channels-last images. The arithmetic on positions is Paddle's, in float32.
//
// numbers[0] and numbers[1] are the distances between results along the rows' and the columns' axis, or 0 if the sizes
// give them. If numbers[0] is negative, each row is resized alone. numbers[2] says whether the corners are aligned, and
// numbers[3] whether an image that keeps its size is copied.
#pragma once

#include "rows.h"

namespace jaxexec::JAXEXEC_ISA {

enum class Sampling { nearest, bilinear, centered, bicubic };  // the third is bilinear between the centres of pixels

constexpr Index kFewChannels = 4;  // so few would leave a vector nearly empty, and the input may then have planes
// A result that is this many times the level 2 cache has left every cache before it is read.
constexpr Index kStreamedCaches = 16;

// The places along one axis that a result comes from, and their weights.
struct Taps {
  Index places[4];
  float weights[4];
};

// Keys' cubic convolution kernel.
inline float cubic_weight(float gap) {
  constexpr float a = -0.75f;
  return gap < 1 ? ((a + 2) * gap - (a + 3)) * gap * gap + 1 : a * (((gap - 5) * gap + 8) * gap - 4) * (gap < 2);
}

// For one of `count` results along an axis of that size.
inline Taps taps_of(const Instruction& op, int axis, Index size, Index count, Index result) {
  const Sampling mode = Sampling(op.mode);
  const bool aligns = op.numbers[2] != 0, is_cubic = mode == Sampling::bicubic;
  float ratio = op.numbers[axis - 1];
  if (aligns) ratio = count == 1 ? 0 : float(size - 1) / float(count - 1);
  if (!aligns && ratio == 0) ratio = float(size) / float(count);
  float source = mode >= Sampling::centered && !aligns ? ratio * (result + 0.5f) - 0.5f : ratio * result;
  if (mode == Sampling::nearest && aligns) source += 0.5f;
  source = std::min(std::max(is_cubic ? -1.0f : 0.0f, source), 0x1p40f);
  const Index low = Index(source) - (source < 0);
  const float part = source - float(low);
  Taps taps{{}, {1 - part, part}};
  for (int i = 0; i < 4; ++i) {
    taps.places[i] = std::clamp<Index>(low + i - is_cubic, 0, size - 1);
    if (is_cubic) taps.weights[i] = cubic_weight(std::abs(part - (i - 1)));
  }
  return taps;
}

// The weighted sum of some runs of floats. One run is only copied.
template <int kTaps>
JAXEXEC_INLINE void blend(float* out, const float* const (&runs)[kTaps], const Taps taps, Index count, bool streams) {
  for_vectors(count, [&](Index at, int lanes) JAXEXEC_LAMBDA {
    Vec total = kTaps == 1 ? load(runs[0] + at, lanes) : load(runs[0] + at, lanes) * taps.weights[0];
    JAXEXEC_UNROLL for (int i = 1; i < kTaps; ++i) total += load(runs[i] + at, lanes) * taps.weights[i];
    streams ? stream(out + at, total) : store(out + at, total, lanes);
  });
}

// The result is channels-last, or else has planes, as a model's output does.
template <int kTaps>
class Resizer {
 public:
  static void run(const Instruction& op, const Taps* columns, Range rows, Memory& memory) {
    Resizer resizer(op, columns, memory);
    for (Index row = rows.begin; row < rows.end; ++row) resizer.run_row(row / op.out().dims[1], row % op.out().dims[1]);
    end_streaming();
  }

 private:
  Resizer(const Instruction& op, const Taps* columns, Memory& memory)
      : op_(op),
        out_(op.out()),
        in_(op.in()),
        columns_(columns),
        has_planes_(!out_.is_contiguous(3)),
        streams_(op.steps.empty() && out_.extent() > kStreamedCaches * cache_floats()),
        size_(round_up(out_.count(2), kLineFloats)),
        room_(memory.get((kTaps + 1) * size_)) {
    std::fill_n(held_, kTaps, -1);
  }

  void run_row(Index n, Index y) {
    const Block row = has_planes_ ? Block{out_.at(n, y), out_.strides[3], out_.dims[3], out_.dims[2]}
                                  : Block{out_.at(n, y), out_.strides[2], out_.dims[2], out_.dims[3]};
    const Taps down = taps_of(op_, 1, in_.dims[1], out_.dims[1], y);
    if (op_.numbers[3] != 0 && std::equal(in_.dims, in_.dims + 3, out_.dims)) {
      copy(row, {in_.at(n, y), in_.strides[2 + has_planes_], in_.strides[3 - has_planes_]});
    } else if (op_.numbers[0] < 0 || kTaps == 1) {
      copy(row, {line(n, op_.numbers[0] < 0 ? y : down.places[0]), row.columns, 1});
    } else {
      const float* lines[kTaps];
      JAXEXEC_UNROLL for (int i = 0; i < kTaps; ++i) lines[i] = line(n, down.places[i]);
      const Block runs = row.pitch == row.columns ? Block{row.data, 0, 1, row.rows * row.columns} : row;
      for (Index run = 0; run < runs.rows; ++run) {
        float* const to = runs.data + run * runs.pitch;
        const bool fills_lines = uintptr_t(to) % kLineBytes == 0 && runs.columns % kLineFloats == 0;
        blend(to, lines, down, runs.columns, streams_ && fills_lines);
        JAXEXEC_UNROLL for (const float*& line : lines) line += runs.columns;
      }
    }
    if (!has_planes_) Epilogue(op_, n, y, 0).apply(row);
  }

  // A row of the input at the result's width and in its layout. As many neighbouring ones are kept as a result needs.
  JAXEXEC_NOINLINE const float* line(Index n, Index y) {
    float* const kept = room_ + y % kTaps * size_;
    const Index number = n * in_.dims[1] + y, width = out_.dims[2], channels = out_.dims[3], step = in_.strides[2];
    if (std::exchange(held_[y % kTaps], number) == number) return kept;
    const float* const source = in_.at(n, y);
    if (channels <= kFewChannels) {
      for (Index c = 0; c < channels; ++c)
        widen(kept + (has_planes_ ? c * width : c), has_planes_ ? 1 : channels, source + c * in_.strides[3]);
      return kept;
    }
    float* const pixels = has_planes_ ? room_ + kTaps * size_ : kept;
    for (Index x = 0; x < width; ++x) {
      const float* neighbours[kTaps];
      JAXEXEC_UNROLL for (int i = 0; i < kTaps; ++i) neighbours[i] = source + columns_[x].places[i] * step;
      blend(pixels + x * channels, neighbours, columns_[x], channels, false);
    }
    if (has_planes_) copy({kept, width, channels, width}, {pixels, 1, channels});
    return kept;
  }

  // One channel of a line, a float at a time.
  void widen(float* to, Index to_step, const float* from) const {
    const Index step = in_.strides[2];
    for (const Taps *taps = columns_, *end = taps + out_.dims[2]; taps != end; ++taps, to += to_step) {
      float total = kTaps == 1 ? from[taps->places[0] * step] : from[taps->places[0] * step] * taps->weights[0];
      JAXEXEC_UNROLL for (int i = 1; i < kTaps; ++i) total += from[taps->places[i] * step] * taps->weights[i];
      *to = total;
    }
  }

  const Instruction& op_;
  const View &out_, &in_;
  const Taps* const columns_;
  const bool has_planes_, streams_;
  const Index size_;  // of a line
  float* const room_;
  Index held_[kTaps];
};

inline void resize(const Instruction& op, const Parallel& parallel) {
  const View& out = op.out();
  const Sampling mode = Sampling(op.mode);
  const auto run = mode == Sampling::nearest   ? Resizer<1>::run
                   : mode == Sampling::bicubic ? Resizer<4>::run
                                               : Resizer<2>::run;
  Taps* const columns = parallel.caller().shared.get<Taps>(out.dims[2]);
  for (Index x = 0; x < out.dims[2]; ++x) columns[x] = taps_of(op, 2, op.in().dims[2], out.dims[2], x);
  // Each task starts by widening the lines under its first row, so there are only a few for each thread.
  const Index rows = out.dims[0] * out.dims[1];
  const Index tasks = std::min({rows, parallel.tasks_for(4.0 * out.count() / kLanes), Index{4} * parallel.threads()});
  parallel.for_each(tasks, [&](Index task, Worker& worker) {
    run(op, columns, {rows * task / tasks, rows * (task + 1) / tasks}, worker.scratch);
  });
}

inline void check_resize(const Instruction& op) {
  const View &out = op.out(), &in = op.in();
  require(out.rank == 4 && in.rank == 4 && in.dims[3] == out.dims[3], "its input is no such image");
  require(in.is_contiguous(3) || in.dims[3] <= kFewChannels, "its input is not channels-last");
  require(out.is_contiguous(3) || (out.is_contiguous(2) && op.steps.empty()), "its result has no contiguous rows");
  require(!(op.numbers[0] < 0) || in.dims[1] == out.dims[1], "it does not keep its rows");
}

JAXEXEC_KERNEL(resize, .modes = "nearest bilinear centered bicubic", .takes_steps = true, .transposes = true,
               .locality = Locality::samples, .check = check_resize, .run = resize);

}  // namespace jaxexec::JAXEXEC_ISA
