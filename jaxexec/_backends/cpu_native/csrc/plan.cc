#include "plan.h"

#include <numeric>

namespace jaxexec {
namespace {

// Winograd's transforms cost about as much as products with 16 channels would, and its filters are transformed on the
// fly, which takes as long as the products of some 6 tiles.
constexpr Index kMinWinogradChannels = 16, kMinWinogradTiles = 12;
constexpr Index kWinogradTilesPerStrip = 32, kPixelsPerStrip = 48;
constexpr double kMinThreadedWork = 2e6;   // in multiply-adds: about as long as it takes to wake a thread
constexpr double kMinWorkPerWeight = 32;   // with less, a core waits for its weights unless they stay in its cache
constexpr double kMinWorkPerSample = 1e5;  // for each instruction, which hides the cost of starting it
constexpr double kMaxRepeatedWork = 0.08;  // the share of a chain that threads may compute twice where they meet

bool slides(const Instruction& op) {
  return op.kernel == Kernel::conv || op.kernel == Kernel::winograd || op.kernel == Kernel::depthwise ||
         op.kernel == Kernel::pool;
}

Index weights_of(const Instruction& op) {
  if (op.kernel == Kernel::winograd) return op.views[2].count() * 4;
  return op.views.size() > 2 && op.views[2].rank == 1 ? op.views[2].count() : 0;
}

// An estimate of the time, in multiply-adds of a product.
double cost_of(const Instruction& op) {
  const bool is_product = op.kernel == Kernel::conv || op.kernel == Kernel::matmul || op.kernel == Kernel::recurrent ||
                          op.kernel == Kernel::filter_grad;
  const double each = op.kernel == Kernel::winograd ? 0.4 : is_product ? 1 : op.kernel == Kernel::depthwise ? 2 : 8;
  return each * work_of(op) + 4.0 * op.out().count() * (1 + op.steps.size());
}

bool suits_winograd(const Instruction& op) {
  const View &out = op.out(), &in = op.in();
  const auto is_plain = [](const Window& w) { return w.size == 3 && w.stride == 1 && w.dilation == 1; };
  if (op.kernel != Kernel::conv || op.mode == Mode::direct || op.groups != 1) return false;
  if (!is_plain(op.y) || !is_plain(op.x)) return false;
  const Index tiles = out.dims[0] * ceil_div(out.dims[1], kWinogradTile) * ceil_div(out.dims[2], kWinogradTile);
  const bool fills_tiles = 2 * out.count() / out.dims[3] > kWinogradTile * kWinogradTile * tiles;
  return in.is_contiguous(3) && std::min(in.dims[3], out.dims[3]) >= kMinWinogradChannels &&
         tiles >= kMinWinogradTiles && fills_tiles;
}

// The batch of a program whose samples never meet and are large enough to be run one by one; or else 1.
Index separate_samples(const Program& program) {
  const Index samples = program.instructions[0].out().dims[0];
  std::vector<Index> pitches(program.sizes.size());
  double cost = 0, weights = 0;
  for (const Instruction& op : program.instructions) {
    if (op.kernel == Kernel::recurrent) return 1;
    for (const View& view : op.views) {
      if (view.rank > 1 && view.dims[0] != samples) return 1;
      if (view.buffer < program.arguments) continue;
      Index& pitch = pitches[view.buffer];
      if (view.rank == 1 || (pitch && pitch != view.strides[0])) return 1;
      if (view.offset + view.extent(1) > (pitch = view.strides[0])) return 1;
    }
    cost += cost_of(op) / samples;
    weights += weights_of(op);
  }
  const bool hides_weights =
      cost >= kMinWorkPerWeight * weights || (weights < cache_floats() / 2 && cost >= 8 * weights);
  return hides_weights && cost >= kMinWorkPerSample * program.instructions.size() ? samples : 1;
}

class Scheduler {
 public:
  Scheduler(const Program& program, bool one_sample, int threads)
      : program_(program), threads_(threads), sizes_(program.sizes), users_(program.sizes.size()) {
    ops_ = program.instructions;
    for (size_t number = 0; number < ops_.size(); ++number) {
      Instruction& op = ops_[number];
      for (View& view : op.views) {
        if (one_sample && view.rank > 1) {
          view.dims[0] = 1;
          sizes_[view.buffer] = view.strides[0];
        }
        std::vector<size_t>& users = users_[view.buffer];
        if (users.empty() || users.back() != number) users.push_back(number);
      }
      if (suits_winograd(op)) op.kernel = Kernel::winograd;
    }
  }

  Schedule finish() && {
    Schedule schedule;
    for (size_t begin = 0; begin < ops_.size(); begin = schedule.stages.back().end) {
      schedule.stages.push_back(longest_stage(begin));
    }
    place_temporaries(schedule);
    for (Instruction& op : ops_) {
      for (View& view : op.views) {
        const bool is_window = program_.is_temporary(view.buffer) && schedule.places[view.buffer] < 0;
        view.is_cold = !is_window && view.extent() > threads_ * cache_floats() / 4;
      }
    }
    schedule.instructions = std::move(ops_);
    return schedule;
  }

 private:
  static bool runs_by_rows(const Instruction& op) {
    const bool sums_in_parts = op.kernel == Kernel::filter_grad || op.kernel == Kernel::comoment;
    return op.kernel != Kernel::resize && op.kernel != Kernel::recurrent && !sums_in_parts && op.out().dims[0] == 1;
  }

  // Whether only the next instruction reads this one's result, row by row, and it is too large to stay in the cache.
  bool can_link(size_t number) const {
    const Instruction &writer = ops_[number], &reader = ops_[number + 1];
    const int buffer = writer.out().buffer;
    if (!program_.is_temporary(buffer) || users_[buffer] != std::vector<size_t>{number, number + 1}) return false;
    if (!runs_by_rows(writer) || !runs_by_rows(reader) || reader.out().buffer == buffer) return false;
    const auto keeps_to_rows = [](const View& view) {
      return view.rank > 1 && view.offset + view.extent(2) <= view.strides[1];
    };
    const View* first = nullptr;
    for (const View& view : reader.views) {
      if (view.buffer != buffer) continue;
      if (!keeps_to_rows(view) || (first && view.strides[1] != first->strides[1])) return false;
      if (&view != &reader.in() && (slides(reader) || reader.kernel == Kernel::fold) && first) return false;
      if (view.dims[1] * view.strides[1] > writer.out().dims[1] * writer.out().strides[1]) return false;
      first = &view;
    }
    return keeps_to_rows(writer.out()) && sizes_[buffer] > threads_ * cache_floats() / 8;
  }

  // How many rows of the instruction before it an instruction may need for `rows` rows of its own.
  Index rows_needed(size_t number, Index rows) const {
    const Instruction& op = ops_[number];
    const View& link = ops_[number - 1].out();
    const auto is_link = [&](const View& view) { return view.buffer == link.buffer; };
    const View& view = *std::find_if(op.views.begin(), op.views.end(), is_link);
    if (&view == &op.in() && slides(op)) rows = (rows - 1) * op.y.stride + op.y.reach();
    if (&view == &op.in() && op.kernel == Kernel::fold) rows = (rows - 2 + op.y.reach()) / op.y.stride + 1;
    return ceil_div(rows * view.strides[1], link.strides[1]) + (view.strides[1] % link.strides[1] != 0);
  }

  // The chain with strips of that many rows, unless it overflows the cache or repeats too much work.
  std::optional<Stage> chain(size_t begin, size_t end, Index strip) const {
    Stage stage{begin, end, strip, std::vector<Index>(end - begin - 1)};
    const Index height = ops_[end - 1].out().dims[1];
    Index rows = strip, least = strip, floats = weights_of(ops_[end - 1]);
    double cost = cost_of(ops_[end - 1]), repeated = 0;
    for (size_t number = end - 1; number > begin; --number) {
      const Instruction& writer = ops_[number - 1];
      const Index all = writer.out().dims[1], grain = row_grain(writer);
      // A window either moves on by whole grains, or starts afresh at an aligned row.
      const Index needed = rows_needed(number, rows), afresh = round_up(needed + row_alignment(writer) - 1, grain);
      rows = stage.windows[number - 1 - begin] = std::min(std::max(needed + grain - 1, afresh), all);
      least = std::min(rows_needed(number, least), all);
      floats += rows * writer.out().strides[1] + weights_of(writer);
      cost += cost_of(writer);
      repeated += cost_of(writer) * std::max(double(least) / all - double(strip) / height, 0.0) * (threads_ - 1);
    }
    if (floats > cache_floats() * 3 / 4 || repeated > kMaxRepeatedWork * cost) return std::nullopt;
    return stage;
  }

  Stage longest_stage(size_t begin) const {
    Stage best{begin, begin + 1, 0, {}};
    for (size_t end = begin + 2; end <= ops_.size() && can_link(end - 2); ++end) {
      const Index height = ops_[end - 1].out().dims[1], grain = row_grain(ops_[end - 1]);
      const Index longest = threads_ == 1 ? height / 2 : height / (3 * threads_);
      std::optional<Stage> found;
      for (Index strip = grain; strip <= longest; strip *= 2) {
        std::optional<Stage> longer = chain(begin, end, strip);
        if (!longer) break;
        found = std::move(longer);
      }
      if (!found) break;
      best = std::move(*found);
    }
    return best;
  }

  // Each goes to the lowest free address, which is the likeliest to be in the cache.
  void place_temporaries(Schedule& schedule) const {
    std::vector<Index>& places = schedule.places;
    places.assign(sizes_.size(), -1);
    std::vector<int> live;  // by address
    for (const Stage& stage : schedule.stages) {
      const auto is_dead = [&](int buffer) { return users_[buffer].back() < stage.begin; };
      live.erase(std::remove_if(live.begin(), live.end(), is_dead), live.end());
      const int buffer = ops_[stage.end - 1].out().buffer;
      if (!program_.is_temporary(buffer) || places[buffer] >= 0) continue;
      Index place = 0;
      auto next = live.begin();
      for (; next != live.end() && places[*next] < place + sizes_[buffer]; ++next) {
        place = round_up(places[*next] + sizes_[*next], kLineFloats);
      }
      live.insert(next, buffer);
      places[buffer] = place;
      schedule.arena = std::max(schedule.arena, place + sizes_[buffer]);
    }
  }

  const Program& program_;
  const int threads_;
  std::vector<Instruction> ops_;
  std::vector<Index> sizes_;
  std::vector<std::vector<size_t>> users_;  // of each buffer, the instructions that write or read it
};

Index floor_div(Index a, Index b) { return a >= 0 ? a / b : -ceil_div(-a, b); }

}  // namespace

Rows rows_read(const Instruction& op, Rows rows) {
  const Window& y = op.y;
  if (slides(op)) return {y.start(rows.begin), y.start(rows.end - 1) + y.reach()};
  if (op.kernel != Kernel::fold) return rows;
  return {floor_div(rows.begin + y.padding - y.reach(), y.stride) + 1,
          floor_div(rows.end - 1 + y.padding, y.stride) + 1};
}

Index row_alignment(const Instruction& op) { return op.kernel == Kernel::winograd ? kWinogradTile : 1; }

Index row_grain(const Instruction& op) {
  const Index width = op.out().dims[2];
  if (op.kernel == Kernel::winograd)
    return kWinogradTile * ceil_div(kWinogradTilesPerStrip, ceil_div(width, kWinogradTile));
  return op.kernel == Kernel::conv ? ceil_div(kPixelsPerStrip, width) : 1;
}

Plan make_plan(Program program, int threads) {
  require(!program.instructions.empty(), "it has no instruction");
  double cost = 0;
  for (const Instruction& op : program.instructions) cost += cost_of(op) + 8.0 * weights_of(op);
  if (cost < kMinThreadedWork) threads = 1;
  Plan plan{std::move(program), threads, 1, {}, {}};
  plan.samples = separate_samples(plan.program);
  plan.together = Scheduler(plan.program, plan.samples > 1, threads).finish();
  if (plan.samples >= threads && threads > 1) plan.alone = Scheduler(plan.program, true, 1).finish();
  return plan;
}

}  // namespace jaxexec
