// Convolutions and dense layers in bfloat16 and in int8. Their input and their result are float32.
//
// The weights are words, packed as [group][panel][tap][word][column]. Those of int8 are followed by the sums of their
// columns, as [group][panel][tap][column] if it is dynamic and otherwise with one tap. If it is dynamic, the scale of
// each column then follows likewise, and last the factor of each input channel.
#pragma once

#include "conv.h"
#include "narrow_image.h"

namespace jaxexec::JAXEXEC_ISA {

// Where each of those starts, in words.
template <class Number>
struct NarrowLayout {
  Number row, panel, sums, scales, factors, end;  // `row` and `panel` are lengths

  // `inputs` and `outputs` are those of one group.
  NarrowLayout(const Instruction& op, Number groups, Number taps, Index inputs, Index outputs, bool is_dynamic) {
    const bool is_integer = op.dot->type == Type::int8;
    const Number panels = groups * ceil_div(outputs, op.panel);
    row = bytes_of(op.dot->type, op.panel * op.dot->pack) / Index(sizeof(Word));
    panel = row * taps * ceil_div(inputs, op.dot->pack);
    sums = panels * panel;
    scales = sums + panels * op.panel * (is_dynamic ? taps : is_integer);
    factors = scales + panels * op.panel * is_dynamic;
    end = factors + groups * inputs * is_dynamic;
  }

  explicit NarrowLayout(const Instruction& op)
      : NarrowLayout(op, op.groups, op.y.size * op.x.size, op.in().dims[3] / op.groups, op.out().dims[3] / op.groups,
                     quantizes_each_pixel(op)) {}
};

class NarrowConvolution {
 public:
  NarrowConvolution(const Instruction& op, const Parallel& parallel)
      : op_(op),
        out_(op.out()),
        layout_(op),
        weights_(op.in(1).at<Word>()),
        image_(op, weights_ + layout_.factors),
        outputs_(out_.dims[3] / op.groups),
        panels_(ceil_div(outputs_, op.panel)),
        pixels_(out_.count() / out_.dims[3]),
        run_(even_run(op)),
        tile_(tile_rows(op.panel / kLanes)) {
    cut_depth();
    choose_blocks(parallel.threads());
  }

  void run(const Parallel& parallel) const {
    if (!converts_first_) return run_tasks({0, op_.groups}, nullptr, parallel);
    for (Index group = 0; group < op_.groups; ++group) {
      const Converted converted = convert_all(group, parallel);
      run_tasks({group, group + 1}, &converted, parallel);
    }
  }

 private:
  static constexpr Index kMaxBlockRows = 10 * kRowMultiple;
  static constexpr Index kFewStretches = 3;         // for each thread, which even the threads out
  static constexpr Index kMaxRepeatedWords = 8192;  // that each thread converts sooner than it waits for the others

  struct Converted {
    Index first;  // the place at which it starts
    Word* words;
    Scale* scales;
    bool lost_nan;
  };

  // What a thread has converted for its last task.
  struct Held {
    Index stretch = -1;  // counted through the groups
    Converted converted;
  };

  // What one product takes of the depth: some words of each of some runs.
  struct Part {
    Range runs, words;
  };

  // A run is a row of the window if that lies side by side and has one scale, or else a tap.
  void cut_depth() {
    const Index together = op_.x.dilation == 1 && !image_.is_dynamic ? op_.x.size : 1, length = together * image_.words;
    for (Index i = 0; i < op_.y.size; ++i) {
      for (Index j = 0; j < op_.x.size; j += together)
        runs_.push_back((i * op_.y.dilation * image_.width + j * op_.x.dilation) * image_.words);
    }
    const Index count = runs_.size(), most = 2 * depth_for(op_.panel), pieces = ceil_div(length, most);
    const Index parts = image_.is_dynamic ? count : ceil_div(count, std::max<Index>(most / length, 1));
    for (Index part = 0; part < parts; ++part) {
      for (Index piece = 0; piece < pieces; ++piece)
        parts_.push_back({{count * part / parts, count * (part + 1) / parts},
                          {length * piece / pieces, length * (piece + 1) / pieces}});
    }
  }

  // A product takes a block of pixels. A task takes a stretch of blocks through a slice of the panels.
  void choose_blocks(Index threads) {
    const Index columns = panels_ * op_.panel, resident = cache_floats() / 4, weights = panels_ * layout_.panel;
    const Index own = image_.words * (image_.is_pointwise ? 1 : op_.y.stride * op_.x.stride);  // for each result
    keeps_weights_ = weights <= resident;
    // A thread that has its own pixels finds them in its cache, but needs enough to hide fetching all the weights.
    const Index enough = keeps_weights_ ? kRowMultiple / 2 : 2 * kRowMultiple;
    const bool by_panels = threads > 1 && panels_ > 1 && pixels_ * op_.groups < enough * threads;
    // As for `conv`: a block is low if the weights are resident, and otherwise as high as can be.
    Index rows = keeps_weights_ ? depth_for(1) / (2 * own + columns) : 2 * resident / own;
    const Index sharers = by_panels ? 1 : ceil_div(threads, op_.groups);
    rows = std::clamp(round_up(std::min(rows, ceil_div(pixels_, sharers)), kRowMultiple), kRowMultiple, kMaxBlockRows);
    blocks_per_run_ = std::min(round_up(ceil_div(run_, rows), run_ == pixels_ ? sharers : 1), ceil_div(run_, tile_));
    blocks_ = pixels_ / run_ * blocks_per_run_;
    // Where windows overlap, so do the places of two stretches. These are then as long as can be resident.
    const Index overlap = image_.is_pointwise ? 0 : (op_.y.reach() - 1) * image_.width * image_.words;
    const Index fewest =
        round_up(ceil_div(pixels_ * own, resident), sharers * (sharers > 1 && keeps_weights_ ? kFewStretches : 1));
    stretches_ = overlap ? std::min(blocks_, fewest) : blocks_;
    const Index tasks = threads == 1 ? 1 : ceil_div(Parallel::kTasksPerThread / 2 * threads, op_.groups);
    slices_ = std::min(panels_, ceil_div(tasks, stretches_));
    const bool repeats_much = by_panels ? pixels_ * own > kMaxRepeatedWords : overlap > 2 * pixels_ * own / stretches_;
    converts_first_ = repeats_much && (by_panels || stretches_ > 1);
  }

  void run_tasks(Range groups, const Converted* all, const Parallel& parallel) const {
    // A core does two vectors of dot products in a cycle, and gets about four words from memory.
    const double cycles = op_.kernel->work(op_) / (2 * kLanes * op_.dot->pack) + double(layout_.sums) / 4;
    const Index count = groups.size() * stretches_ * slices_;
    const Index tasks = std::min(count, parallel.tasks_for(cycles / op_.groups * groups.size()));
    parallel.for_each_with<Held>(tasks, [&](Index task, Worker& worker, Held& held) {
      for (Index item = count * task / tasks; item < count * (task + 1) / tasks; ++item) {
        const Index stretch = item / slices_, slice = item % slices_, group = groups.begin + stretch / stretches_;
        const Range blocks = blocks_of(stretch % stretches_);
        if (!all && held.stretch != stretch) {
          const Range places = image_.places_under(results_of(blocks));
          held.stretch = -1;  // in case memory runs out
          held = {stretch, room_for(places, worker.scratch)};
          held.converted.lost_nan = image_.convert(places, group, held.converted.words, held.converted.scales);
        }
        run_blocks(group, blocks, {panels_ * slice / slices_, panels_ * (slice + 1) / slices_},
                   all ? *all : held.converted);
      }
    });
  }

  Range blocks_of(Index stretch) const {
    return {blocks_ * stretch / stretches_, blocks_ * (stretch + 1) / stretches_};
  }
  Index start_of(Index block) const {
    return block / blocks_per_run_ * run_ + even_cut(run_, tile_, block % blocks_per_run_, blocks_per_run_);
  }
  Range results_of(Range blocks) const { return {start_of(blocks.begin), start_of(blocks.end)}; }

  Converted room_for(Range places, Memory& memory) const {
    const Index words = round_up(places.size() * image_.words, kLineFloats);
    Word* const room = memory.get<Word>(words + 2 * places.size());
    return {places.begin, room, reinterpret_cast<Scale*>(room + words), false};
  }

  Converted convert_all(Index group, const Parallel& parallel) const {
    const Range places = image_.places_under({0, pixels_});
    Converted all = room_for(places, parallel.caller().shared);
    std::atomic<bool> lost_nan{false};
    parallel.for_ranges(places.size(), double(image_.words) / 2, [&](Index begin, Index end, Worker&) {
      if (image_.convert({begin, end}, group, all.words + begin * image_.words, all.scales + begin)) lost_nan = true;
    });
    all.lost_nan = lost_nan;
    return all;
  }

  void run_blocks(Index group, Range blocks, Range panels, const Converted& converted) const {
    for (Index block = blocks.begin, start = start_of(block); block < blocks.end; ++block) {
      const Range results{start, start_of(block + 1)};
      start = results.end;
      const Pixel first(out_, results.begin);
      Index places[kMaxBlockRows];
      image_.list_places(places, first, results.size(), converted.first);
      const Epilogue epilogue(op_, [&](const View& view) { return pixels_from(view, first); });
      NarrowProduct product;
      product.pixels = places;
      product.b_pitch = layout_.row;
      product.zero = image_.zero();
      product.is_cold = out_.is_cold;
      float* const result = out_.at(first.n, first.y, first.x);
      const Index pitch = Spacing(out_).pitch;
      Upcoming pixels_ahead = pixels_after(first, results.size(), panels.size() * parts_.size());
      for (Index panel = panels.begin; panel < panels.end; ++panel) {
        const Index number = group * panels_ + panel;
        product.column = group * outputs_ + panel * op_.panel;
        product.c = {result + product.column, pitch, results.size(), std::min(op_.panel, outputs_ - panel * op_.panel)};
        product.b = weights_ + number * layout_.panel;
        for (const Part& part : parts_) {
          describe(product, part, number, converted);
          product.epilogue = &part == &parts_.back() ? &epilogue : nullptr;
          product.next = {product.b + product.depth * layout_.row, product.depth * layout_.row};
          if (pixels_ahead.count) product.next = pixels_ahead, pixels_ahead.data += pixels_ahead.count;
          dot_of(op_).multiply(product);
          product.b += product.depth * layout_.row;
        }
        if (converted.lost_nan) restore_nans(product, epilogue, first, group);
      }
    }
  }

  // Once the weights are in the cache, it is the next block's pixels that are worth fetching, a share in each product.
  Upcoming pixels_after(Pixel first, Index rows, Index products) const {
    if (!keeps_weights_ || converts_first_ || !op_.in().is_cold || !image_.is_pointwise || op_.x.stride > 1) return {};
    const Source from = pixels_from(op_.in(), first);
    return {from.data + rows * from.pitch, rows * from.pitch / products};
  }

  void describe(NarrowProduct& product, const Part& part, Index panel, const Converted& converted) const {
    product.a = {converted.words + part.words.begin, image_.words, 1};
    product.runs = runs_.data() + part.runs.begin;
    product.run_count = part.runs.size();
    product.run_words = part.words.size();
    product.depth = part.runs.size() * part.words.size();
    product.accumulates = &part != &parts_.front();
    if (image_.is_dynamic) {
      const Index tap = panel * runs_.size() + part.runs.begin;
      product.pixel_scales = converted.scales + *product.runs / image_.words;
      product.column_sums = part.words.begin ? nullptr : weights_ + layout_.sums + tap * op_.panel;
      product.column_scales = &part == &parts_.back() ? weights_ + layout_.scales + panel * op_.panel : nullptr;
    } else if (op_.dot->type == Type::int8) {
      product.column_sums = product.accumulates ? nullptr : weights_ + layout_.sums + panel * op_.panel;
    }
  }

  // No level stands for a NaN, so the results that one reaches are written again.
  JAXEXEC_NOINLINE void restore_nans(const Product& product, const Epilogue& epilogue, Pixel pixel, Index group) const {
    for (Index row = 0; row < product.c.rows; ++row, pixel.advance(out_, 1)) {
      if (!image_.window_has_nan(pixel, group)) continue;
      fill_floats(product.c.data + row * product.c.pitch, NAN, product.c.columns);
      epilogue.apply_to_rows(product.c, {row, row + 1}, product.column);
    }
  }

  const Instruction& op_;
  const View& out_;
  const NarrowLayout<Index> layout_;
  const Word* const weights_;
  const NarrowImage image_;
  const Index outputs_, panels_;  // of one group
  const Index pixels_, run_;      // of the result: all, and those that are evenly spaced in every view
  const Index tile_;              // its rows
  std::vector<Index> runs_;
  std::vector<Part> parts_;
  bool keeps_weights_, converts_first_;
  Index blocks_per_run_, blocks_, stretches_, slices_;
};

inline void narrow_conv(const Instruction& op, const Parallel& parallel) {
  NarrowConvolution(op, parallel).run(parallel);
}

template <Type kType>
void check_narrow_conv(const Instruction& op) {
  check_windows_and_groups(op);
  require_dot(op, kType);
  const View &in = op.in(), &out = op.out();
  require(op.in(1).is_list_of(NarrowLayout<double>(op).end), "its weights have the wrong size");
  const Index words = ceil_div(in.dims[3] / op.groups, op.dot->pack);
  require(in.is_contiguous(3) || (words <= kMaxPlanarWords && !quantizes_each_pixel(op) && in.strides[3] > 1),
          "its channels are apart");
  const auto covered = [&](const Window& w, int axis) { return double(out.dims[axis]) * w.stride + w.reach(); };
  require(out.dims[0] * covered(op.y, 1) * covered(op.x, 2) * words < kMaxElements, "its padded input is too large");
  if (kType == Type::int8) require(op.in(2).is_list_of(1) && op.in(3).is_list_of(1), "it has no single scale");
}

JAXEXEC_KERNEL(conv_bfloat16, .inputs = {Type::float32, Type::int32}, .takes_steps = true, .locality = Locality::window,
               .check = check_narrow_conv<Type::bfloat16>, .run = narrow_conv, .work = work_of_conv, .cost = 0.5,
               .row_grain = conv_rows);

// For `levels`, the last two inputs and the numbers are those of the step `quantize`.
JAXEXEC_KERNEL(conv_int8, .modes = "levels dynamic",
               .inputs = {Type::float32, Type::int32, Type::float32, Type::float32}, .takes_steps = true,
               .locality = Locality::window, .check = check_narrow_conv<Type::int8>, .run = narrow_conv,
               .work = work_of_conv, .cost = 0.3, .row_grain = conv_rows);

}  // namespace jaxexec::JAXEXEC_ISA
