// Convolutions and dense layers, as products of pixels with weights that are packed as [group][panel][depth][column].
// The depth runs over the window's rows, its columns, and a group's channels.
#pragma once

#include "band.h"
#include "rows.h"

namespace jaxexec::JAXEXEC_ISA {

// Of a view's pixels in order, `run` at a time lie `pitch` apart.
struct Spacing {
  Index run = 1, pitch = 0;

  explicit Spacing(const View& view) {
    for (int axis = 2; axis >= 0; --axis) {
      if (view.dims[axis] == 1) continue;
      if (run == 1) pitch = view.strides[axis];
      if (view.strides[axis] != pitch * run) break;
      run *= view.dims[axis];
    }
  }
};

inline Source pixels_from(const View& view, Pixel first) {
  return {view.at(first.n, first.y, first.x), Spacing(view).pitch, view.strides[3]};
}

// The pixels that are evenly spaced in the result, and in every operand of the steps.
inline Index even_run(const Instruction& op) {
  Index run = Spacing(op.out()).run;
  for (size_t number = op.results + op.inputs; number < op.views.size(); ++number)
    run = std::min(run, Spacing(op.views[number]).run);
  return run;
}

// Whether the input's pixels are the rows of the product, so that no patches need be gathered.
inline bool can_read_in_place(const Instruction& op) {
  const View &out = op.out(), &in = op.in();
  const auto is_point = [](const Window& w) { return w.size == 1 && w.stride == 1 && w.padding == 0; };
  // In runs of fewer than two blocks of tiles, more is lost to part-filled tiles than gathering costs.
  return is_point(op.y) && is_point(op.x) && in.dims[1] == out.dims[1] && in.dims[2] == out.dims[2] &&
         Spacing(in).run >= std::min(even_run(op), 2 * kRowMultiple);
}

struct FloatWeights {
  static constexpr Index kPack = 1;  // weights in a word

  const Instruction& op;
  Index depth = op.y.size * op.x.size * (op.in().dims[3] / op.groups);

  const float* at(Index panel, Index k) const { return op.in(1).at() + (panel * depth + k) * op.panel; }
  void multiply(const Product& product, Index, Index, Worker&) const { JAXEXEC_ISA::multiply(product); }
};

template <class Weights>
class Convolution {
 public:
  Convolution(const Instruction& op, const Parallel& parallel, const Weights& weights)
      : op_(op),
        weights_(weights),
        out_(op.out()),
        in_(op.in()),
        inputs_(in_.dims[3] / op.groups),
        outputs_(out_.dims[3] / op.groups),
        depth_(op.y.size * op.x.size * inputs_),
        panels_(ceil_div(outputs_, op.panel)),
        run_(even_run(op)) {
    reads_in_place_ = can_read_in_place(op);
    if (reads_in_place_) run_ = std::min(run_, Spacing(in_).run);
    choose_blocks(parallel);
    if (!reads_in_place_ && Weights::kPack == 1) try_bands(parallel);
  }

  // Bands serve if they are smaller than the patches, and stay in the cache.
  void try_bands(const Parallel& parallel) {
    const Index gathered_run = run_, width = out_.dims[2], image = width * out_.dims[1];
    run_ = std::min(run_, block_rows_ <= width ? width : image);
    choose_blocks(parallel);
    const Band band(op_, std::min(block_rows_, run_));
    const bool keeps_to_rows = run_ <= width || block_rows_ > width,
               has_whole_tiles = run_ >= std::min(gathered_run, kRowMultiple);
    const double patches = double(block_rows_) * depth_;
    if (keeps_to_rows && has_whole_tiles && band.floats() <= std::min(1.25 * patches, cache_floats() / 2.0)) {
      places_ = band_.emplace(band).places();
    } else {
      run_ = gathered_run;
      choose_blocks(parallel);
    }
  }

  void run(const Parallel& parallel) const {
    // A core does two vectors of multiply-adds in a cycle, and gets about four weights from memory.
    const double cycles = op_.kernel->work(op_) / (2 * kLanes) + double(op_.in(1).count()) / 4;
    const Index count = op_.groups * blocks_ * slices_;
    parallel.for_items(count, cycles / count, [&](Index task, Worker& worker) {
      const Index block = shares_weights_ ? task / slices_ % blocks_ : task % blocks_;
      const Index slice = shares_weights_ ? task % slices_ : task / blocks_ % slices_;
      run_block(task / (blocks_ * slices_), block, panels_ * slice / slices_, panels_ * (slice + 1) / slices_, worker);
    });
  }

 private:
  Index pixels() const { return out_.count() / out_.dims[3]; }
  Index tile() const { return tile_rows(op_.panel / kLanes); }

  // A task multiplies a block of pixels by a slice of the panels, a part of the depth at a time.
  void choose_blocks(const Parallel& parallel) {
    const Index columns = panels_ * op_.panel, threads = parallel.threads();
    const Index resident = cache_floats() / 4;  // for each of the pixels, the weights, the sums and what is prefetched
    const Index nearest = depth_for(1);         // stays in the level 1 cache
    // Narrow weights are widened for each block, which is then half as deep and so twice as high.
    const Index deepest = depth_for(op_.panel) / (Weights::kPack > 1 ? 2 : 1);
    block_depth_ = round_up(ceil_div(depth_, ceil_div(depth_, deepest)), Weights::kPack);
    // Threads divide whichever operand is the larger, and each reads all of the other.
    shares_weights_ = pixels() * (in_.dims[3] + out_.dims[3]) > depth_ * columns * op_.groups;
    // If the weights are resident, a block is so low that its pixels and sums stay nearest. If not, each block fetches
    // them all again, and so is as high as can be resident.
    keeps_weights_ = depth_ * columns <= resident && Weights::kPack == 1;
    Index rows = keeps_weights_ ? nearest / (block_depth_ + columns) : resident / block_depth_;
    // Each slice reads its pixels again. That costs little if they need not be gathered, and fit in their own share and
    // that of the weights, which only pass through.
    const bool rereads = reads_in_place_ && std::min(rows, run_) * depth_ <= 2 * resident;
    // Where each further task fetches or gathers an operand again, there are only enough to even the threads out.
    constexpr Index kFewTasks = 3, kFewBlocks = 2;  // for each thread
    const Index each = keeps_weights_ || rereads ? Parallel::kTasksPerThread : kFewTasks;
    const Index tasks = ceil_div(threads == 1 ? 1 : each * threads, op_.groups);
    if (shares_weights_ || panels_ < threads)
      rows = std::min(rows, ceil_div(pixels(), keeps_weights_ ? tasks : kFewBlocks * threads));
    blocks_per_run_ = ceil_div(run_, round_up(std::max<Index>(rows, 1), kRowMultiple));
    // With only a few blocks each, one more would keep all the other threads waiting.
    if (shares_weights_ && run_ == pixels() && blocks_per_run_ > 1 && blocks_per_run_ < kFewTasks * threads)
      blocks_per_run_ = std::min(round_up(blocks_per_run_, threads), ceil_div(run_, tile()));
    block_rows_ = round_up(ceil_div(run_, blocks_per_run_), tile());
    blocks_ = pixels() / run_ * blocks_per_run_;
    slices_ = blocks_ >= threads && shares_weights_ && !rereads ? 1 : ceil_div(tasks, blocks_);
    // Sums that wait for the next part of the depth must be resident.
    if (block_depth_ < depth_) slices_ = std::max(slices_, ceil_div(block_rows_ * columns, resident));
    slices_ = std::min(slices_, panels_);
  }

  void run_block(Index group, Index block, Index begin, Index end, Worker& worker) const {
    const Index start = even_cut(run_, tile(), block % blocks_per_run_, blocks_per_run_);
    const Index rows = even_cut(run_, tile(), block % blocks_per_run_ + 1, blocks_per_run_) - start;
    const Pixel pixel(out_, block / blocks_per_run_ * run_ + start);
    const auto locate = [&](const View& view) { return pixels_from(view, pixel); };
    const Epilogue epilogue(op_, locate);
    float* const result = out_.at(pixel.n, pixel.y, pixel.x);
    const Index pitch = Spacing(out_).pitch;
    const auto weights = [&](Index panel, Index k) { return weights_.at(group * panels_ + panel, k); };
    // Once the weights are in the cache, it is the next block's pixels that are worth fetching.
    const bool fetches_pixels = keeps_weights_ && reads_in_place_ && in_.is_cold;
    Product product;
    if (band_) {
      float* const room = worker.scratch.get(Index(band_->floats()));
      int32_t* const starts = worker.kept.get<int32_t>(rows);
      band_->fill(room, starts, pixel, rows, group);
      product.a = {room, 0, 0}, product.starts = starts;
    }
    for (Index k = 0; k < depth_; k += block_depth_) {
      product.depth = std::min(block_depth_, depth_ - k);
      product.b_pitch = op_.panel;
      product.accumulates = k > 0;
      product.is_cold = out_.is_cold;
      const bool is_last = k + product.depth == depth_;
      product.epilogue = is_last ? &epilogue : nullptr;
      if (reads_in_place_) {
        product.a = locate(in_);
        product.a.data += (group * inputs_ + k) * in_.strides[3];
      } else if (band_) {
        product.places = places_.data() + k;
      } else {
        float* const room = worker.scratch.get(Patches::room(rows, product.depth));
        product.a = Patches(op_, out_).gather(pixel, rows, group, k, product.depth, room);
      }
      for (Index panel = begin; panel < end; ++panel) {
        product.column = group * outputs_ + panel * op_.panel;
        product.c = {result + product.column, pitch, rows, std::min(op_.panel, outputs_ - panel * op_.panel)};
        product.b = weights(panel, k);
        const float* next = panel + 1 < end ? weights(panel + 1, k)
                            : is_last       ? weights(end, 0)
                                            : weights(begin, k + block_depth_);
        product.next = {next, product.depth * op_.panel / Weights::kPack};
        if (fetches_pixels) {
          const Index floats = rows * product.a.pitch, share = floats * product.depth / (depth_ * panels_);
          product.next = {locate(in_).data + floats + floats * k / depth_ + panel * share, share};
        }
        weights_.multiply(product, panel, k, worker);
      }
    }
  }

  const Instruction& op_;
  const Weights weights_;
  const View &out_, &in_;
  const Index inputs_, outputs_, depth_, panels_;  // of one group
  Index run_;                                      // pixels that are evenly spaced in every view
  bool reads_in_place_, shares_weights_, keeps_weights_;
  Index block_depth_, block_rows_, blocks_per_run_, blocks_, slices_;
  std::optional<Band> band_;
  std::vector<int32_t> places_;  // of the depth, in a band
};

inline void conv(const Instruction& op, const Parallel& parallel) {
  Convolution(op, parallel, FloatWeights{op}).run(parallel);
}

inline void check_windows_and_groups(const Instruction& op) {
  const View &out = op.out(), &in = op.in();
  require(out.rank == 4 && in.rank == 4 && out.is_contiguous(3), "it does not have four axes, the last contiguous");
  require(op.groups >= 1 && in.dims[3] % op.groups == 0 && out.dims[3] % op.groups == 0, "its groups are uneven");
  check_panel(op);
}

inline void check_conv(const Instruction& op) {
  check_windows_and_groups(op);
  const double depth = double(op.y.size) * op.x.size * op.in().dims[3];
  require(op.in(1).is_list_of(packed_size(op, depth, op.out().dims[3] / op.groups)), "its weights have the wrong size");
}

inline double work_of_conv(const Instruction& op) { return work_of_windows(op) * (op.in().dims[3] / op.groups); }

inline Index conv_rows(const Instruction& op) { return ceil_div(2 * kRowMultiple, op.out().dims[2]); }

enum class ConvMode { any, direct };  // `direct` forbids the forms that round in another way

JAXEXEC_KERNEL(conv, .modes = "any direct", .inputs = {Type::float32, Type::float32}, .takes_steps = true,
               .locality = Locality::window, .check = check_conv, .run = conv, .work = work_of_conv, .cost = 1,
               .row_grain = conv_rows);

}  // namespace jaxexec::JAXEXEC_ISA
