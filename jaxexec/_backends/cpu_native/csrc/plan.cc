#include "plan.h"

namespace jaxexec {
namespace {

// Times are in multiply-adds of a product.
constexpr double kCostOfPass = 4;          // over one element of a result: to store it, or for one step
constexpr double kCostOfWeightByte = 2;    // that comes from memory
constexpr double kMinThreadedWork = 2e6;   // about as long as it takes to wake a thread
constexpr double kMinWorkPerByte = 8;      // of weights: with less, a core waits for them unless they stay in its cache
constexpr double kMinWorkPerSample = 1e5;  // for each instruction, which hides the cost of starting it
constexpr double kMaxRepeatedWork = 0.08;  // the share of a chain that threads may compute twice where they meet
constexpr Index kMinStripsPerThread = 3;   // so that threads of different speeds end together

// Shares of one core's cache.
constexpr double kWarmShare = 1.0 / 4;   // a view up to this size is still there after the kernel's other operands
constexpr double kLinkShare = 1.0 / 8;   // a result up to this size stays there without strips
constexpr double kChainShare = 3.0 / 4;  // for line buffers and weights; the rest is for the chain's input and result

// The bytes that its weights take in the cache.
Index weights_of(const Instruction& op) {
  Index bytes = 0;
  for (int number = 0; number < op.inputs; ++number) {
    if (const View& view = op.in(number); view.rank == 1) bytes += view.bytes(view.count());
  }
  return bytes * op.kernel->weight_growth;
}

// An estimate of the time, in multiply-adds of a product.
double cost_of(const Instruction& op) {
  return op.kernel->cost * op.kernel->work(op) + kCostOfPass * op.out().count() * (1 + op.steps.size());
}

// Marks the instructions that make what all the samples share, such as a look-up of positions. Each sample repeats
// them.
void mark_common(Program& program, Index samples) {
  std::vector<bool> is_of_samples(program.buffers.size());
  for (Instruction& op : program.instructions) {
    const auto is_common = [&](const View& view) {
      return view.buffer < program.arguments || (program.is_temporary(view.buffer) && !is_of_samples[view.buffer]);
    };
    op.is_common = (op.out().rank == 1 || op.out().dims[0] != samples || op.kernel->locality == Locality::whole) &&
                   std::all_of(op.views.begin(), op.views.end(), is_common);
    for (int number = 0; number < op.results; ++number)
      is_of_samples[op.out(number).buffer] = is_of_samples[op.out(number).buffer] || !op.is_common;
  }
}

// The batch of a program whose samples never meet and are large enough to be run one by one; or else 1.
Index separate_samples(Program& program) {
  const Index samples = program.instructions.back().out().dims[0];
  if (samples == 1) return 1;
  mark_common(program, samples);
  std::vector<Index> pitches(program.buffers.size(), -1);  // from one sample to the next
  double cost = 0, repeated = 0, weights = 0;
  for (const Instruction& op : program.instructions) {
    if (op.is_common) {
      for (int number = 0; number < op.results; ++number) pitches[op.out(number).buffer] = 0;
      repeated += cost_of(op);
      continue;
    }
    if (op.kernel->locality == Locality::whole) return 1;
    for (const View& view : op.views) {
      if (view.rank > 1 && view.dims[0] != samples) return 1;
      if (view.buffer < program.arguments) continue;
      Index& pitch = pitches[view.buffer];
      if (pitch == 0 && &view >= &op.in() && (view.rank == 1 || view.strides[0] == 0)) continue;
      if (view.rank == 1 || (pitch >= 0 && pitch != view.strides[0])) return 1;
      if (view.offset + view.extent(1) > (pitch = view.strides[0])) return 1;
    }
    cost += cost_of(op) / samples;
    weights += weights_of(op);
  }
  if (repeated > kMaxRepeatedWork * cost) return 1;
  const bool hides_weights =
      cost >= kMinWorkPerByte * weights || (weights < cache_bytes() / 2 && cost >= kCostOfWeightByte * weights);
  return hides_weights && cost >= kMinWorkPerSample * program.instructions.size() ? samples : 1;
}

class Scheduler {
 public:
  Scheduler(const Program& program, const Isa& isa, bool one_sample, int threads)
      : program_(program), threads_(threads), ops_(program.instructions), users_(program.buffers.size()) {
    for (const Buffer& buffer : program.buffers) bytes_.push_back(bytes_of(buffer.type, buffer.size));
    for (size_t number = 0; number < ops_.size(); ++number) {
      Instruction& op = ops_[number];
      for (View& view : op.views) {
        if (one_sample && view.rank > 1 && !op.is_common) {
          view.dims[0] = 1;
          if (view.strides[0]) bytes_[view.buffer] = view.bytes(view.strides[0]);
        }
        std::vector<size_t>& users = users_[view.buffer];
        if (users.empty() || users.back() != number) users.push_back(number);
      }
      for (const Kernel* kernel : isa.kernels) {
        if (kernel->replaces == op.kernel && kernel->suits(op)) op.kernel = kernel;
      }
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
        const bool is_in_chain = program_.is_temporary(view.buffer) && schedule.places[view.buffer] < 0;
        view.is_cold = !is_in_chain && view.bytes(view.extent()) > threads_ * cache_bytes() * kWarmShare;
      }
    }
    schedule.instructions = std::move(ops_);
    return schedule;
  }

 private:
  static bool runs_by_rows(const Instruction& op) {
    return op.kernel->locality >= Locality::rows && op.results == 1 && op.out().dims[0] == 1;
  }

  // Whether only the next instruction reads this one's result, row by row, and it is too large to stay in the cache.
  bool can_link(size_t number) const {
    const Instruction &writer = ops_[number], &reader = ops_[number + 1];
    const int buffer = writer.out().buffer;
    if (!program_.is_temporary(buffer) || users_[buffer] != std::vector<size_t>{number, number + 1}) return false;
    if (writer.is_common != reader.is_common) return false;
    if (!runs_by_rows(writer) || !runs_by_rows(reader) || reader.out().buffer == buffer) return false;
    const auto keeps_to_rows = [](const View& view) {
      return view.rank > 1 && view.offset + view.extent(2) <= view.strides[1];
    };
    const View* first = nullptr;
    for (const View& view : reader.views) {
      if (view.buffer != buffer) continue;
      if (!keeps_to_rows(view) || (first && view.strides[1] != first->strides[1])) return false;
      if (&view != &reader.in() && reader.kernel->locality != Locality::rows && first) return false;
      if (view.dims[1] * view.strides[1] > writer.out().dims[1] * writer.out().strides[1]) return false;
      first = &view;
    }
    return keeps_to_rows(writer.out()) && bytes_[buffer] > threads_ * cache_bytes() * kLinkShare;
  }

  // How many rows of the instruction before it an instruction may need for `rows` rows of its own.
  Index rows_needed(size_t number, Index rows) const {
    const Instruction& op = ops_[number];
    const View& link = ops_[number - 1].out();
    const auto is_link = [&](const View& view) { return view.buffer == link.buffer; };
    const View& view = *std::find_if(op.views.begin(), op.views.end(), is_link);
    const Locality locality = &view == &op.in() ? op.kernel->locality : Locality::rows;
    if (locality == Locality::window) rows = op.y.under({0, rows}).size();
    if (locality == Locality::transposed) rows = op.y.most_over(rows);
    return ceil_div(rows * view.strides[1], link.strides[1]) + (view.strides[1] % link.strides[1] != 0);
  }

  // The chain with strips of that many rows, unless it overflows the cache or repeats too much work.
  std::optional<Stage> chain(size_t begin, size_t end, Index strip) const {
    Stage stage{begin, end, strip, std::vector<Index>(end - begin - 1)};
    const Index height = ops_[end - 1].out().dims[1];
    Index rows = strip, least = strip, bytes = weights_of(ops_[end - 1]);
    double cost = cost_of(ops_[end - 1]), repeated = 0;
    for (size_t number = end - 1; number > begin; --number) {
      const Instruction& writer = ops_[number - 1];
      const Index all = writer.out().dims[1], grain = writer.kernel->row_grain(writer);
      // A line buffer either moves on by whole grains, or starts afresh at an aligned row.
      const Index needed = rows_needed(number, rows),
                  afresh = round_up(needed + writer.kernel->row_alignment - 1, grain);
      rows = stage.lines[number - 1 - begin] = std::min(std::max(needed + grain - 1, afresh), all);
      least = std::min(rows_needed(number, least), all);
      bytes += writer.out().bytes(rows * writer.out().strides[1]) + weights_of(writer);
      cost += cost_of(writer);
      repeated += cost_of(writer) * std::max(double(least) / all - double(strip) / height, 0.0) * (threads_ - 1);
    }
    if (bytes > cache_bytes() * kChainShare || repeated > kMaxRepeatedWork * cost) return std::nullopt;
    return stage;
  }

  Stage longest_stage(size_t begin) const {
    Stage best{begin, begin + 1, 0, {}};
    for (size_t end = begin + 2; end <= ops_.size() && can_link(end - 2); ++end) {
      const Index height = ops_[end - 1].out().dims[1], grain = ops_[end - 1].kernel->row_grain(ops_[end - 1]);
      const Index longest = threads_ == 1 ? height / 2 : height / (kMinStripsPerThread * threads_);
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

  // The buffer of the input that a result may overwrite, since nothing else reads it now or later; or else -1.
  int spent_input(const Stage& stage, int result) const {
    const Instruction& op = ops_[stage.begin];
    if (!stage.lines.empty() || !op.kernel->in_place || result >= op.inputs) return -1;
    const View &in = op.in(result), &out = op.out(result);
    const auto reads_it = [&](const View& view) { return view.buffer == in.buffer; };
    const bool is_spent = users_[in.buffer].back() == stage.begin && program_.is_temporary(in.buffer) &&
                          std::count_if(op.views.begin(), op.views.end(), reads_it) == 1;
    return is_spent && in.coincides_with(out) && bytes_[out.buffer] <= bytes_[in.buffer] ? in.buffer : -1;
  }

  // Each takes the place of a spent input, or else the lowest free address, which is the likeliest to be in the cache.
  void place_temporaries(Schedule& schedule) const {
    std::vector<Index>& places = schedule.places;
    places.assign(bytes_.size(), -1);
    std::vector<int> live;  // by address
    for (const Stage& stage : schedule.stages) {
      const auto is_dead = [&](int buffer) { return users_[buffer].back() < stage.begin; };
      live.erase(std::remove_if(live.begin(), live.end(), is_dead), live.end());
      for (int result = 0; result < ops_[stage.end - 1].results; ++result) {
        const int buffer = ops_[stage.end - 1].out(result).buffer;
        if (!program_.is_temporary(buffer) || places[buffer] >= 0) continue;
        Index place = 0;
        auto next = live.begin();
        if (const int spent = spent_input(stage, result); spent >= 0) {
          place = places[spent];
          next = std::find(live.begin(), live.end(), spent);
        } else {
          for (; next != live.end() && places[*next] < place + bytes_[buffer]; ++next)
            place = std::max(place, round_up(places[*next] + bytes_[*next], kLineBytes));
        }
        live.insert(next, buffer);
        places[buffer] = place;
        schedule.arena = std::max(schedule.arena, place + bytes_[buffer]);
      }
    }
  }

  const Program& program_;
  const int threads_;
  std::vector<Instruction> ops_;
  std::vector<Index> bytes_;                // of each buffer
  std::vector<std::vector<size_t>> users_;  // of each buffer, the instructions that write or read it
};

}  // namespace

Plan make_plan(Program program, const Isa& isa, int threads) {
  double cost = 0;
  for (const Instruction& op : program.instructions) cost += cost_of(op) + kCostOfWeightByte * weights_of(op);
  if (cost < kMinThreadedWork) threads = 1;
  Plan plan{std::move(program), threads, 1, {}, {}};
  plan.samples = separate_samples(plan.program);
  plan.together = Scheduler(plan.program, isa, plan.samples > 1, threads).finish();
  if (plan.samples >= threads && threads > 1) plan.alone = Scheduler(plan.program, isa, true, 1).finish();
  return plan;
}

}  // namespace jaxexec
