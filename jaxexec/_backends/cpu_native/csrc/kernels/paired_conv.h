// `conv` by Winograd's inner product, on weights that `balancer.h` has prepared. numbers[0] is their span.
//
// Each result depends only on its own window and filter, and all are computed alike. So equal windows give equal
// results, and a window or a filter of zeros gives 0.
#pragma once

#include "conv.h"
#include "paired_gemm.h"

namespace jaxexec::JAXEXEC_ISA {

inline Balanced balanced_weights(const Instruction& op) {
  return {op.y.size * op.x.size * op.in().dims[3], round_up(op.out().dims[3], kPairedPanel), Index(op.numbers[0]),
          op.in(1).at()};
}

// A thread prepares a block of pixels for a part of the depth, and then multiplies it by slices of the panels.
class PairedConvolution {
 public:
  PairedConvolution(const Instruction& op, const Parallel& parallel)
      : op_(op),
        out_(op.out()),
        in_(op.in()),
        weights_(balanced_weights(op)),
        panels_(weights_.columns / kPairedPanel),
        run_(even_run(op)) {
    reads_in_place_ = can_read_in_place(op);
    if (reads_in_place_) run_ = std::min(run_, Spacing(in_).run);
    choose_blocks(parallel.threads());
  }

  void run(const Parallel& parallel) const {
    // A core does three vectors of multiply-adds in a cycle, and gets about four weights from memory.
    const double cycles = op_.kernel->work(op_) / (3 * kLanes) + double(op_.in(1).count()) / 4;
    const Index count = blocks_ * slices_, tasks = std::min(count, parallel.tasks_for(cycles));
    for (Index k = 0; k < weights_.depth; k += spans_ * weights_.span) {
      const Range part{k, std::min(k + spans_ * weights_.span, weights_.depth)};
      parallel.for_each_with<Held>(tasks, [&](Index task, Worker& worker, Held& held) {
        for (Index item = count * task / tasks; item < count * (task + 1) / tasks; ++item) {
          const Index slice = item % slices_;
          run_block(item / slices_, part, {panels_ * slice / slices_, panels_ * (slice + 1) / slices_}, held, worker);
        }
      });
    }
  }

 private:
  // What a thread has prepared for its last task.
  struct Held {
    Index block = -1;
    bool has_plain_rows;
  };

  void choose_blocks(Index threads) {
    constexpr Index kLowBlock = 12 * kPairedRows, kHighBlock = 30 * kPairedRows, kMinSpans = 2;
    const Index pixels = out_.count() / out_.dims[3], weights = weights_.depth * weights_.columns;
    const Index spans = ceil_div(weights_.depth, weights_.span), resident = cache_floats() / 2;  // for a prepared block
    // Weights that stay in the cache can be read again for each low block. Others should come from memory seldom.
    keeps_weights_ = weights <= resident / 2;
    const Index most = keeps_weights_ ? spans : std::max(kMinSpans, resident / 2 / (pixels * weights_.span));
    spans_ = ceil_div(spans, ceil_div(spans, most));
    Index rows = keeps_weights_ ? kLowBlock : std::clamp<Index>(resident / (spans_ * weights_.span), 1, kHighBlock);
    // Threads divide whichever operand is the larger, and each reads all of the other.
    const bool shares_weights = pixels * (in_.dims[3] + out_.dims[3]) > weights;
    const Index tasks = threads == 1 ? 1 : Parallel::kTasksPerThread * threads;
    if (shares_weights || panels_ < threads)
      rows = std::min(rows, ceil_div(pixels, keeps_weights_ ? ceil_div(tasks, 2) : threads));
    blocks_per_run_ = ceil_div(run_, round_up(rows, kPairedRows));
    if (shares_weights && run_ == pixels && blocks_per_run_ > 1) blocks_per_run_ = round_up(blocks_per_run_, threads);
    blocks_per_run_ = std::min(blocks_per_run_, ceil_div(run_, kPairedRows));
    blocks_ = pixels / run_ * blocks_per_run_;
    slices_ = std::min(ceil_div(tasks, blocks_), panels_);
  }

  Source read(Pixel pixel, Index rows, Index k, Index depth, Worker& worker) const {
    if (!reads_in_place_)
      return Patches(op_, out_).gather_rows(pixel, rows, k, depth, worker.scratch.get(rows * spread(depth)));
    return {in_.at(pixel.n, pixel.y, pixel.x) + k, Spacing(in_).pitch, 1};
  }

  // `to` gets the rows span by span, each up to the end of its last tile.
  JAXEXEC_NOINLINE bool prepare(PairedRow* to, Pixel pixel, Index rows, Range part, Worker& worker) const {
    const Index height = round_up(rows, kPairedRows);
    bool has_plain_rows = false;
    for (Index k = part.begin; k < part.end; k += weights_.span, to += height) {
      const Index depth = std::min(weights_.span, part.end - k);
      const Source from = read(pixel, rows, k, depth, worker);
      for (Index row = 0; row < rows; row += kLanes)
        has_plain_rows |= prepare_rows(to + row, {from.data + row * from.pitch, from.pitch, 1}, lanes_in(rows - row),
                                       weights_.row_scales() + k, depth);
      for (Index row = rows; row < height; ++row) to[row].clear(depth);
    }
    return has_plain_rows;
  }

  // Adds the plain sums of the rows that need them to the result, to which the tiles will then add. In training these
  // are not rare: the gradients of masked tokens are tiny.
  JAXEXEC_NOINLINE void add_plain_rows(PairedProduct& p, Pixel pixel, Index k, Worker& worker) const {
    const Source from = read(pixel, p.c.rows, k, p.depth, worker);
    float* const panel = worker.shared.get(kMaxSpan * kPairedPanel);
    transform(
        {panel, kPairedPanel, p.depth, kPairedPanel}, {p.b, kPairedPanel, 1},
        [&](Vec weight, Vec of_row, Vec of_column) JAXEXEC_LAMBDA { return weight * of_row * of_column; },
        Source{weights_.row_scales() + k, 1, 0}, Source{p.scales, 0, 1});
    for (Index row = 0, end; row < p.c.rows; row = end) {
      for (end = row + 1; p.rows[row].is_plain && end < p.c.rows && p.rows[end].is_plain;) ++end;
      const Block c{p.c.data + row * p.c.pitch, p.c.pitch, end - row, p.c.columns};
      if (p.rows[row].is_plain) {
        multiply({c, {from.data + row * from.pitch, from.pitch, 1}, panel, kPairedPanel, p.depth, p.accumulates});
      } else if (!p.accumulates) {
        fill_floats(c.data, 0, c.columns);
      }
    }
    p.accumulates = true;
  }

  void run_block(Index block, Range part, Range panels, Held& held, Worker& worker) const {
    const Index start = even_cut(run_, kPairedRows, block % blocks_per_run_, blocks_per_run_);
    const Index rows = even_cut(run_, kPairedRows, block % blocks_per_run_ + 1, blocks_per_run_) - start;
    const Index height = round_up(rows, kPairedRows), span = weights_.span;
    const Pixel pixel(out_, block / blocks_per_run_ * run_ + start);
    PairedRow* const prepared = worker.kept.get<PairedRow>(spans_ * height);
    if (held.block != block) held = {block, prepare(prepared, pixel, rows, part, worker)};
    const Epilogue epilogue(op_, [&](const View& view) { return pixels_from(view, pixel); });
    float* const result = out_.at(pixel.n, pixel.y, pixel.x);
    const Index pitch = Spacing(out_).pitch;
    const auto weights = [&](Index panel, Index k) {
      return weights_.weights + (panel * weights_.depth + k) * kPairedPanel;
    };
    // Once the weights are in the cache, it is the next block's pixels that are worth fetching.
    const Index floats = keeps_weights_ && reads_in_place_ && in_.is_cold ? rows * Spacing(in_).pitch : 0;
    Upcoming pixels{floats ? in_.at(pixel.n, pixel.y, pixel.x) + floats : nullptr, floats / (panels_ * spans_)};
    pixels.data += panels.begin * spans_ * pixels.count;
    PairedProduct product;
    for (Index panel = panels.begin; panel < panels.end; ++panel) {
      product.column = panel * kPairedPanel;
      product.c = {result + product.column, pitch, rows, std::min(kPairedPanel, out_.dims[3] - product.column)};
      product.scales = weights_.column_scales() + product.column;
      product.own_sums = weights_.own_sums() + part.begin / span * weights_.columns + product.column;
      product.rows = prepared;
      for (Index k = part.begin; k < part.end; k += span) {
        product.depth = std::min(span, part.end - k);
        product.b = weights(panel, k);
        product.accumulates = k > 0;
        product.is_cold = k == part.begin && (out_.is_cold || k);
        product.epilogue = k + span >= weights_.depth ? &epilogue : nullptr;
        product.next = floats
                           ? pixels
                           : Upcoming{k + span < part.end ? weights(panel, k + span) : weights(panel + 1, part.begin),
                                      span * kPairedPanel};
        if (held.has_plain_rows) add_plain_rows(product, pixel, k, worker);
        multiply_paired(product);
        product.rows += height;
        product.own_sums += weights_.columns;
        pixels.data += pixels.count;
      }
    }
  }

  const Instruction& op_;
  const View &out_, &in_;
  const Balanced weights_;
  const Index panels_;
  Index run_;    // pixels that are evenly spaced in every view
  Index spans_;  // in a part of the depth
  bool reads_in_place_, keeps_weights_;
  Index blocks_per_run_, blocks_, slices_;
};

inline void conv_paired(const Instruction& op, const Parallel& parallel) {
  *balanced_weights(op).is_balanced() ? PairedConvolution(op, parallel).run(parallel) : conv(op, parallel);
}

inline void check_conv_paired(const Instruction& op) {
  check_windows_and_groups(op);
  require(op.groups == 1 && op.in().is_contiguous(3), "it has groups, or its channels are apart");
  const float span = op.numbers[0];
  require(op.panel == kPairedPanel && span >= 1 && span <= kMaxSpan, "its weights are packed for another CPU");
  const double depth = double(op.y.size) * op.x.size * op.in().dims[3];
  require(depth < kMaxElements &&
              op.in(1).is_list_of(Balanced::size(depth, round_up(op.out().dims[3], kPairedPanel), Index(span))),
          "its weights have the wrong size");
}

JAXEXEC_KERNEL(conv_paired, .inputs = {Type::float32, Type::float32}, .takes_steps = true, .locality = Locality::window,
               .check = check_conv_paired, .run = conv_paired, .work = work_of_conv, .cost = 0.8,
               .row_grain = conv_rows);

}  // namespace jaxexec::JAXEXEC_ISA
