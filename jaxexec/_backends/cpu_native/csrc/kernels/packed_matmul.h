// One large product of two matrices that are not packed ahead, as those of a layer that is being trained.
//
// Either may be transposed. Each is packed once: the smaller by all threads together, and the larger a block at a time,
// by the thread that then multiplies that block.
#pragma once

#include "gemm.h"
#include "reduce.h"

namespace jaxexec::JAXEXEC_ISA {

// The words of the depth that a tile sums at a time.
inline Index span_words() { return depth_for(kMaxPanel); }

inline Source moved(const Source& matrix, Index row, Index column) {
  return {matrix.data + row * matrix.pitch + column * matrix.step, matrix.pitch, matrix.step};
}

// How the factors of a product are packed and multiplied. A word holds `kPack` places of the depth.
struct Float32Factors {
  static constexpr Index kPack = 1;

  // To [row][word], and to [word][column].
  void pack_rows(const Block& to, const Source& from, Index) const { copy(to, from); }
  void pack_columns(const Block& to, const Source& from, Index) const { copy(to, from); }
  void multiply(const Product& product, Worker&) const { JAXEXEC_ISA::multiply(product); }
};

// A panel has whole vectors, whose spare lanes hold zeros.
template <class Factors>
void pack_panel(const Factors& factors, const Block& to, const Source& from, Index depth) {
  if (to.columns % kLanes) fill_floats(to.data, 0, to.rows * to.pitch);
  factors.pack_columns(to, from, depth);
}

// A product for which one thread packs both factors. The block starts at that column of the epilogue's.
template <class Factors>
void pack_and_multiply(const Factors& factors, const Block c, Index column, const Source a, const Source b, Index depth,
                       const Epilogue* epilogue, bool accumulates, Worker& worker) {
  const Index panel = panel_for(c.columns), span = Factors::kPack * span_words();
  for (Index k = 0; k < depth; k += span) {
    const Index count = std::min(span, depth - k), words = ceil_div(count, Factors::kPack);
    float* const right = worker.scratch.get((panel + c.rows) * words);
    float* const left = right + panel * words;
    factors.pack_rows({left, words, c.rows, words}, moved(a, 0, k), count);
    for (Index first = 0; first < c.columns; first += panel) {
      const Index columns = std::min(panel, c.columns - first);
      pack_panel(factors, {right, panel, words, columns}, moved(b, k, first), count);
      factors.multiply({{c.data + first, c.pitch, c.rows, columns},
                        {left, words, 1},
                        right,
                        panel,
                        words,
                        accumulates || k > 0,
                        k + count == depth ? epilogue : nullptr,
                        column + first},
                       worker);
    }
  }
}

template <class Factors>
class PackedMatmul {
 public:
  PackedMatmul(const Instruction& op, const Factors& factors)
      : op_(op),
        factors_(factors),
        c_{op.out().at(), op.out().strides[2], op.out().dims[2], op.out().dims[3]},
        a_{op.in(0).at(), op.in(0).strides[2], op.in(0).strides[3]},
        b_{op.in(1).at(), op.in(1).strides[2], op.in(1).strides[3]},
        depth_(op.in().dims[3]),
        span_(Factors::kPack * span_words()),
        spans_(ceil_div(depth_, span_)),
        panel_(panel_for(c_.columns)),
        panels_(ceil_div(c_.columns, panel_)),
        tile_(tile_rows(panel_ / kLanes)),
        cycles_(double(c_.rows) * panels_ * panel_ * depth_ / (2 * kLanes * Factors::kPack)) {}

  void run(const Parallel& parallel) {
    const Index parts = std::min({kMaxParts, spans_ / 2, depth_ / (2 * std::max(c_.rows, c_.columns))});
    if (parts >= kMinParts) return run_in_parts(parts, parallel);
    blocks_ = std::min(round_up(ceil_div(c_.rows, kBlockRows), parallel.threads()), ceil_div(c_.rows, 4 * tile_));
    height_ = ceil_div(ceil_div(c_.rows, tile_), blocks_) * tile_;
    const Index slabs = ceil_div(spans_, kSlabSpans);
    for (Index slab = 0; slab < slabs; ++slab) {
      slab_ = {spans_ * slab / slabs * span_, std::min(spans_ * (slab + 1) / slabs * span_, depth_)};
      run_slab(parallel);
    }
  }

 private:
  static constexpr Index kBlockRows = 4 * kRowMultiple;
  static constexpr Index kSlabSpans = 4;  // that are packed at a time, so that a thread's own block stays in the cache
  static constexpr Index kMinParts = 4, kMaxParts = 32;

  // A small result has too few blocks for the threads, so each sums a part of the depth. The parts follow from the
  // shapes alone, and so does the order of the sums.
  void run_in_parts(Index parts, const Parallel& parallel) const {
    const Index pitch = round_up(c_.columns, kLineFloats), size = c_.rows * pitch;
    float* const sums = parallel.caller().shared.get(parts * size);
    parallel.for_each(parts, [&](Index part, Worker& worker) {
      const Index words = ceil_div(depth_, Factors::kPack), lines = ceil_div(words, kLineFloats);
      const auto start = [&](Index n) { return std::min(lines * n / parts * kLineFloats * Factors::kPack, depth_); };
      for (Index k = start(part); k < start(part + 1); k += span_) {
        worker.stop_if_asked();
        pack_and_multiply(factors_, {sums + part * size, pitch, c_.rows, c_.columns}, 0, moved(a_, 0, k),
                          moved(b_, k, 0), std::min(span_, start(part + 1) - k), nullptr, k > start(part), worker);
      }
    });
    parallel.for_ranges(c_.rows, 2.0 * parts * pitch / kLanes, [&](Index begin, Index end, Worker&) {
      for (Index row = begin; row < end; ++row)
        Reducer<false>::of_rows(c_.data + row * c_.pitch, sums + row * pitch, size, parts, c_.columns);
      Epilogue(op_, 0, 0, 0).apply_to_rows(c_, {begin, end}, 0);
    });
  }

  // A strip is a block of rows or a panel of columns, packed span after span of the slab.
  struct Held {
    Index strip = -1;
  };

  void run_slab(const Parallel& parallel) const {
    const bool shares_panels = c_.rows >= c_.columns;
    const Index words = ceil_div(slab_.size(), Factors::kPack), spans = ceil_div(slab_.size(), span_);
    const Index shared_strips = shares_panels ? panels_ : blocks_, own_strips = shares_panels ? blocks_ : panels_;
    const Index shared_size = words * (shares_panels ? panel_ : height_);
    const Index own_size = words * (shares_panels ? height_ : panel_);
    float* const shared = parallel.caller().operand.get(shared_strips * shared_size);
    parallel.for_items(shared_strips * spans, 4.0 * shared_size / spans / kLanes, [&](Index item, Worker&) {
      pack(shares_panels, item / spans, slab_.begin + item % spans * span_, shared + item / spans * shared_size);
    });
    const Index count = own_strips * shared_strips;
    const Index tasks = std::min(count, parallel.tasks_for(cycles_ * slab_.size() / depth_));
    parallel.for_each_with<Held>(tasks, [&](Index task, Worker& worker, Held& held) {
      float* const own = worker.scratch.get(own_size);
      for (Index item = count * task / tasks; item < count * (task + 1) / tasks; ++item) {
        const Index strip = item / shared_strips, other = item % shared_strips;
        if (std::exchange(held.strip, strip) != strip) {
          for (Index k = slab_.begin; k < slab_.end; k += span_) pack(!shares_panels, strip, k, own);
        }
        const float* const common = shared + other * shared_size;
        const Upcoming next{shared + (other + 1) % shared_strips * shared_size, shared_size};
        shares_panels ? multiply(strip, own, other, common, next, worker)
                      : multiply(other, common, strip, own, next, worker);
      }
    });
  }

  Range rows_of(Index block) const {
    return {even_cut(c_.rows, tile_, block, blocks_), even_cut(c_.rows, tile_, block + 1, blocks_)};
  }
  Index columns_of(Index panel) const { return std::min(panel_, c_.columns - panel * panel_); }

  // The span of a strip that starts at place `k` of the depth.
  void pack(bool is_panel, Index strip, Index k, float* to) const {
    const Index depth = std::min(span_, slab_.end - k), words = ceil_div(depth, Factors::kPack);
    const Index before = (k - slab_.begin) / Factors::kPack;
    if (is_panel) {
      const Block panel{to + before * panel_, panel_, words, columns_of(strip)};
      return pack_panel(factors_, panel, moved(b_, k, strip * panel_), depth);
    }
    const Range rows = rows_of(strip);
    factors_.pack_rows({to + before * height_, words, rows.size(), words}, moved(a_, rows.begin, k), depth);
  }

  void multiply(Index block, const float* left, Index panel, const float* right, Upcoming next, Worker& worker) const {
    const Range rows = rows_of(block);
    const Epilogue epilogue(op_, 0, 0, rows.begin);
    Product product{{c_.data + rows.begin * c_.pitch + panel * panel_, c_.pitch, rows.size(), columns_of(panel)},
                    {left, 0, 1},
                    right,
                    panel_,
                    0};
    product.column = panel * panel_;
    product.next = {next.data, next.count / ceil_div(slab_.size(), span_)};
    for (Index k = slab_.begin; k < slab_.end; k += span_) {
      product.a.pitch = product.depth = ceil_div(std::min(span_, slab_.end - k), Factors::kPack);
      product.accumulates = k > 0;
      product.is_cold = k == slab_.begin;
      product.epilogue = k + span_ >= depth_ ? &epilogue : nullptr;
      factors_.multiply(product, worker);
      product.a.data += product.depth * height_;
      product.b += product.depth * panel_;
      product.next.data += product.next.count;
    }
  }

  const Instruction& op_;
  const Factors factors_;
  const Block c_;
  const Source a_, b_;
  const Index depth_, span_, spans_, panel_, panels_, tile_;
  const double cycles_;
  Index blocks_ = 0, height_ = 0;  // of the highest block
  Range slab_{};                   // of the depth
};

enum class MatmulMode { batched, single };

// Whether packing pays: several tiles must read each panel.
inline bool is_worth_packing(const Instruction& op) {
  const Index rows = op.out().dims[2], columns = op.out().dims[3];
  return MatmulMode(op.mode) == MatmulMode::single && rows > 2 * tile_rows(1) && columns > 2;
}

}  // namespace jaxexec::JAXEXEC_ISA
