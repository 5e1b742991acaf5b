#include "stages.h"

namespace jaxexec {
namespace {

// Work is in multiply-adds of a product.
constexpr double kMinThreadedWork = 2e6;   // about as long as it takes to wake a thread
constexpr double kMinWorkPerByte = 8;      // of weights: with less, a core waits for them unless they stay in its cache
constexpr double kMinWorkPerSample = 1e5;  // for each instruction, which hides the cost of starting it
constexpr double kMinWorkPerThread = 4e6;  // of one sample in an average instruction, to keep it busy

// Of one core's cache. A view up to this size is still there after the kernel's other operands.
constexpr double kWarmShare = 1.0 / 4;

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

// Whether samples should run together: if one alone has too few tasks for the threads, or mostly reads weights.
bool are_better_together(const Plan& plan) {
  double cost = 0, weights = 0, results = 0;
  for (const Instruction& op : plan.program.instructions)
    cost += cost_of(op), weights += weights_of(op), results += op.out().bytes(op.out().count());
  const double enough = kMinWorkPerThread * plan.threads * plan.program.instructions.size();
  return cost / plan.samples < enough || results / plan.samples < weights;
}

class Scheduler : Dataflow {
 public:
  // For that many separate samples, or with 0 for the program as it is.
  Scheduler(const Program& program, const Isa& isa, Index samples, int threads)
      : Dataflow{program, program.instructions, {}, {}}, threads_(threads) {
    users.resize(program.buffers.size());
    for (const Buffer& buffer : program.buffers) bytes.push_back(bytes_of(buffer.type, buffer.size));
    for (size_t number = 0; number < ops.size(); ++number) {
      Instruction& op = ops[number];
      for (View& view : op.views) {
        std::vector<size_t>& own = users[view.buffer];
        if (own.empty() || own.back() != number) own.push_back(number);
      }
      // The choice of kernel changes the rounding, and so must not depend on how the threads group the samples.
      if (samples) keep_samples(op, 1);
      for (const Kernel* kernel : isa.kernels) {
        if (kernel->replaces == op.kernel && kernel->suits(op)) op.kernel = kernel;
      }
      if (samples) keep_samples(op, samples);
    }
  }

  Schedule finish() && {
    Schedule schedule;
    schedule.stages = stages_of(*this, threads_);
    place_temporaries(schedule);
    for (const Stage& stage : schedule.stages) {
      for (size_t number = stage.begin; number < stage.end; ++number) {
        for (View& view : ops[number].views) {
          view.line = stage.line_of(view);
          view.is_cold = view.line < 0 && view.bytes(view.extent()) > threads_ * cache_bytes() * kWarmShare;
        }
      }
    }
    schedule.instructions = std::move(ops);
    return schedule;
  }

 private:
  void keep_samples(Instruction& op, Index count) {
    for (View& view : op.views) {
      if (view.rank == 1 || op.is_common) continue;
      view.dims[0] = count;
      if (view.strides[0]) bytes[view.buffer] = view.bytes(count * view.strides[0]);
    }
  }

  // The buffer of the input that a result may overwrite, since nothing else reads it now or later; or else -1.
  int spent_input(const Stage& stage, int result) const {
    const Instruction& op = ops[stage.begin];
    if (!stage.lines.empty() || !op.kernel->in_place || result >= op.inputs) return -1;
    const View &in = op.in(result), &out = op.out(result);
    const auto reads_it = [&](const View& view) { return view.buffer == in.buffer; };
    const bool is_spent = users[in.buffer].back() == stage.begin && program.is_temporary(in.buffer) &&
                          std::count_if(op.views.begin(), op.views.end(), reads_it) == 1;
    return is_spent && in.coincides_with(out) && bytes[out.buffer] <= bytes[in.buffer] ? in.buffer : -1;
  }

  // Each takes the place of a spent input, or else the lowest free address, which is the likeliest to be in the cache.
  void place_temporaries(Schedule& schedule) const {
    std::vector<Index>& places = schedule.places;
    places.assign(bytes.size(), -1);
    std::vector<int> live;  // by address
    for (const Stage& stage : schedule.stages) {
      const auto is_dead = [&](int buffer) { return users[buffer].back() < stage.begin; };
      live.erase(std::remove_if(live.begin(), live.end(), is_dead), live.end());
      for (int result = 0; result < ops[stage.end - 1].results; ++result) {
        const int buffer = ops[stage.end - 1].out(result).buffer;
        if (!program.is_temporary(buffer) || places[buffer] >= 0) continue;
        Index place = 0;
        auto next = live.begin();
        if (const int spent = spent_input(stage, result); spent >= 0) {
          place = places[spent];
          next = std::find(live.begin(), live.end(), spent);
        } else {
          for (; next != live.end() && places[*next] < place + bytes[buffer]; ++next)
            place = std::max(place, round_up(places[*next] + bytes[*next], kLineBytes));
        }
        live.insert(next, buffer);
        places[buffer] = place;
        schedule.arena = std::max(schedule.arena, place + bytes[buffer]);
      }
    }
  }

  const int threads_;
};

}  // namespace

Plan make_plan(Program program, const Isa& isa, int threads) {
  double cost = 0;
  for (const Instruction& op : program.instructions) cost += cost_of(op) + kCostOfWeightByte * weights_of(op);
  if (cost < kMinThreadedWork) threads = 1;
  Plan plan{std::move(program), threads, 1, 0, 1, {}, {}};
  plan.samples = separate_samples(plan.program);
  if (plan.samples >= threads && threads > 1) {
    const Index spare = plan.samples % threads;
    plan.apart = plan.samples - (spare > 1 ? spare : 0);  // one alone is the straggler, which all finish together
    plan.alone = Scheduler(plan.program, isa, 1, 1).finish();
  }
  if (const Index rest = plan.samples - plan.apart; rest > 1 && threads > 1 && are_better_together(plan))
    plan.group = rest;
  plan.together = Scheduler(plan.program, isa, plan.samples > 1 ? plan.group : 0, threads).finish();
  return plan;
}

}  // namespace jaxexec
