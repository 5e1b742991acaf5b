// Batch norm in training: one pass for the statistics, and one for the result, which is (x - mean) * factor + shift.
// Those three lists, one after another, are its terms.
#pragma once

#include "channels.h"
#include "parts.h"

namespace jaxexec::JAXEXEC_ISA {

// Of some rows: each channel's mean, its sum of squares about that, and its sum, which tells an infinite mean from NaN.
struct Moments {
  float *mean, *squares, *total;
};

// Welford's method, a tile at a time. Differences are taken from the mean so far, so that little cancels.
inline void take_moments(const View& x, Range rows, const Moments found) {
  const Index channels = x.dims[3];
  const Source matrix = matrix_of(x);
  for_vectors(channels, [&](Index c, int lanes) JAXEXEC_LAMBDA {
    store(found.mean + c, load(x.at(0, 0, rows.begin) + c, lanes));
    store(found.squares + c, Vec{});
    store(found.total + c, Vec{});
  });
  for_channel_tiles(rows, channels, [&](auto tile) JAXEXEC_LAMBDA {
    Vec values[tile.kRows], total{}, sum{}, squares{};
    tile.read(matrix, values);
    const Index c = tile.channel;
    const Vec mean = load(found.mean + c);
    JAXEXEC_UNROLL for (const Vec value : values) {
      const Vec difference = value - mean;
      total += value, sum += difference, squares = fma(difference, difference, squares);
    }
    const Vec move = sum * (1.0f / float(tile.row + tile.kRows - rows.begin));
    store(found.mean + c, mean + move);
    store(found.squares + c, load(found.squares + c) + (squares < INFINITY ? fma(-sum, move, squares) : squares));
    store(found.total + c, load(found.total + c) + total);
  });
}

// From x, the running mean and variance, the scale and the bias. The numbers are the momentum and epsilon.
// It gives the new running mean and variance, the mean, the inverse deviation, and the terms.
inline void batch_statistics(const Instruction& op, const Parallel& parallel) {
  const View& x = op.in();
  const Index rows = x.dims[2], channels = x.dims[3], pitch = round_up(channels, kLineFloats), parts = parts_of(rows);
  float* const room = parallel.caller().scratch.get(3 * parts * pitch);
  const auto moments = [&](Index part) {
    return Moments{room + 3 * part * pitch, room + (3 * part + 1) * pitch, room + (3 * part + 2) * pitch};
  };
  parallel.for_items(parts, 3.0 * x.count() / kLanes / parts,
                     [&](Index part, Worker&) { take_moments(x, share_of(rows, part, parts), moments(part)); });
  std::vector<float> counts(parts);
  for (Index part = 0; part < parts; ++part) counts[part] = float(share_of(rows, part, parts).size());

  const float kept = op.numbers[0], epsilon = op.numbers[1];
  for (Index c = 0; c < channels; c += kLanes) {
    const ChannelTile<1> own{0, c, lanes_in(channels - c)};
    const Vec first = load(moments(0).mean + c);
    Vec total{}, beyond{}, squares{};
    for (Index part = 0; part < parts; ++part) {
      total += load(moments(part).total + c);
      beyond += (load(moments(part).mean + c) - first) * counts[part];
    }
    const Vec mean = abs(total) < INFINITY ? first + beyond / float(rows) : total;
    for (Index part = 0; part < parts; ++part) {
      const Vec difference = load(moments(part).mean + c) - mean;
      squares += fma(difference * counts[part], difference, load(moments(part).squares + c));
    }
    const Vec variance = squares / float(rows), inverse = 1.0f / sqrt(variance + epsilon);
    own.set(op.out(0).at(), own.of(op.in(1).at()) * kept + mean * (1 - kept));
    own.set(op.out(1).at(), own.of(op.in(2).at()) * kept + variance * (1 - kept));
    own.set(op.out(2).at(), mean);
    own.set(op.out(3).at(), inverse);
    float* const terms = op.out(4).at();
    own.set(terms, mean);
    own.set(terms + channels, inverse * own.of(op.in(3).at()));
    own.set(terms + 2 * channels, own.of(op.in(4).at()));
  }
}

JAXEXEC_KERNEL(
    batch_statistics, .results = floats(5), .inputs = floats(5),
    .check = [](const Instruction& op) { check_channel_lists(op, {1, 1, 1, 1, 3, 0, 1, 1, 1, 1}); },
    .run = batch_statistics);

constexpr int kMaxBranches = 4;

// The sum of `groups` results, from the x and the terms of each. Any further inputs are not read.
inline void normalize_rows(const Instruction& op, Range rows) {
  const Index channels = op.out().dims[3], branches = op.groups;
  Source matrices[kMaxBranches];
  const float* terms[kMaxBranches];
  for (int k = 0; k < branches; ++k) matrices[k] = matrix_of(op.in(2 * k)), terms[k] = op.in(2 * k + 1).at();
  map_channel_tiles(op, rows, [&](auto tile, auto& sums) JAXEXEC_LAMBDA {
    const auto normalized = [&](int k, auto& values) JAXEXEC_LAMBDA {
      const Vec mean = tile.of(terms[k]), factor = tile.of(terms[k] + channels);
      const Vec shift = tile.of(terms[k] + 2 * channels);
      tile.read(matrices[k], values);
      JAXEXEC_UNROLL for (Vec& value : values) value = fma(value - mean, factor, shift);
    };
    normalized(0, sums);
    for (int k = 1; k < branches; ++k) {
      Vec values[tile.kRows];
      normalized(k, values);
      JAXEXEC_UNROLL for (int i = 0; i < tile.kRows; ++i) sums[i] += values[i];
    }
  });
}

inline void batch_norm(const Instruction& op, const Parallel& parallel) {
  for_shares(op, parallel, 2.0 + 3 * op.groups + op.steps.size(), normalize_rows);
}

inline void check_batch_norm(const Instruction& op) {
  require(op.groups >= 1 && 2 * op.groups <= op.inputs, "it has the wrong number of branches");
  op.inputs == 2 ? check_channel_lists(op, {0, 0, 3}) : check_channel_lists(op, {0, 0, 3, 0, 3, 0, 3, 0, 3});
}

JAXEXEC_KERNEL(batch_norm, .inputs = floats(2), .takes_steps = true, .check = check_batch_norm, .run = batch_norm);
JAXEXEC_KERNEL(batch_norm_sum, .inputs = floats(2 * kMaxBranches), .takes_steps = true, .check = check_batch_norm,
               .run = batch_norm);

}  // namespace jaxexec::JAXEXEC_ISA
