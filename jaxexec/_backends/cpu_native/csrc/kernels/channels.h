// What the kernels of batch norm share. They take a tensor as [1, 1, rows, channels], a tile of rows at a time.
#pragma once

#include "epilogue.h"

namespace jaxexec::JAXEXEC_ISA {

constexpr int kTileRows = kRegisters / 4;

// One vector of channels, in some rows.
template <int kCount>
struct ChannelTile {
  static constexpr int kRows = kCount;
  Index row, channel;
  int lanes;

  // From a list with a number for each channel.
  JAXEXEC_INLINE Vec of(const float* list) const { return load(list + channel, lanes); }
  JAXEXEC_INLINE void set(float* list, Vec x) const { store(list + channel, x, lanes); }

  // The CPU cannot foresee accesses across the rows. So each tile fetches its share of the rows that follow, in order.
  JAXEXEC_INLINE void fetch_ahead(const float* first, Index pitch) const {
    constexpr Index kAhead = 512;  // floats
    prefetch_tile<1, kRows>(first + kRows * (pitch + channel) + kAhead, 0);
  }

  JAXEXEC_INLINE void read(const Source& matrix, Vec (&to)[kRows]) const {
    const float* const first = matrix.data + row * matrix.pitch;
    fetch_ahead(first, matrix.pitch);
    JAXEXEC_UNROLL for (int i = 0; i < kRows; ++i) to[i] = of(first + i * matrix.pitch);
  }
};

inline Source matrix_of(const View& view) { return {view.at(), view.strides[2], 1}; }

template <class Body>
JAXEXEC_INLINE void for_channel_tiles(Range rows, Index channels, const Body& body) {
  Index row = rows.begin;
  for (; row + kTileRows <= rows.end; row += kTileRows) {
    for (Index c = 0; c < channels; c += kLanes) body(ChannelTile<kTileRows>{row, c, lanes_in(channels - c)});
  }
  for (; row < rows.end; ++row) {
    for (Index c = 0; c < channels; c += kLanes) body(ChannelTile<1>{row, c, lanes_in(channels - c)});
  }
}

// One of that many shares of the rows. All but the last are whole tiles.
inline Range share_of(Index rows, Index number, Index shares) {
  const Index tiles = ceil_div(rows, kTileRows);
  return {tiles * number / shares * kTileRows, std::min(tiles * (number + 1) / shares * kTileRows, rows)};
}

// Sets some rows of the result to what `function(tile, values)` gives, and applies the epilogue.
template <class Function>
JAXEXEC_INLINE void map_channel_tiles(const Instruction& op, Range rows, const Function& function) {
  const Index channels = op.out().dims[3], pitch = op.out().strides[2];
  const Index together = round_up(ceil_div(kEpilogueFloats, channels), kTileRows);
  float* const out = op.out().at();
  const Epilogue epilogue(op, 0, 0, 0);
  for (Index first = rows.begin; first < rows.end; first += together) {
    const Range block{first, std::min(first + together, rows.end)};
    for_channel_tiles(block, channels, [&](auto tile) JAXEXEC_LAMBDA {
      Vec values[tile.kRows], column[tile.kRows][1];
      tile.fetch_ahead(out + tile.row * pitch, pitch);
      function(tile, values);
      JAXEXEC_UNROLL for (int i = 0; i < tile.kRows; ++i) column[i][0] = values[i];
      epilogue.begin(column, tile.row, tile.channel, tile.lanes);
      JAXEXEC_UNROLL for (int i = 0; i < tile.kRows; ++i) tile.set(out + (tile.row + i) * pitch, column[i][0]);
    });
    epilogue.finish({out + first * pitch, pitch, block.size(), channels}, 0, first);
  }
}

// Calls `body` on shares of the result's rows. A vector of the result takes that many cycles.
inline void for_shares(const Instruction& op, const Parallel& parallel, double cycles,
                       void (*body)(const Instruction&, Range)) {
  const Index rows = op.out().dims[2];
  const Index shares = std::min(parallel.tasks_for(cycles * op.out().count() / kLanes), ceil_div(rows, kTileRows));
  parallel.for_each(shares, [&](Index number, Worker&) { body(op, share_of(rows, number, shares)); });
}

constexpr Types floats(int count) {
  Types types{};
  for (int number = 0; number < count; ++number) types[number] = Type::float32;
  return types;
}

// For each result and input, `lists` says how many numbers it has for each channel, or is 0 for a matrix.
inline void check_channel_lists(const Instruction& op, std::initializer_list<int> lists) {
  const View* view = op.views.data();
  const Index rows = op.in().dims[2], channels = op.in().dims[3];
  for (const int count : lists) {
    require(count ? view->is_list_of(double(count) * channels)
                  : view->has_shape({1, 1, rows, channels}) && view->is_contiguous(3),
            "its shapes do not agree");
    ++view;
  }
}

}  // namespace jaxexec::JAXEXEC_ISA
