#include "library.h"

#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>

#include "execute.h"

namespace jaxexec {
namespace {

constexpr size_t kMaxPlannedInstructions = 4096;  // over all the plans that are kept; each takes about a kilobyte

struct Profiled {
  std::string description;
  double work;
  int64_t nanoseconds;
};

struct State {
  std::atomic<const Isa*> isa{&portable::isa};
  std::atomic<bool> profiling{false};
  std::mutex mutex;
  std::map<std::vector<Index>, std::shared_ptr<const Plan>> plans;
  size_t planned_instructions = 0;
  std::map<std::vector<Index>, std::vector<Profiled>> profile;
  std::string text;  // the last that was handed to Python
};

State& state() {
  static State* const kept = new State;  // a call may still be running when the process exits
  return *kept;
}

// Best first.
std::vector<const Isa*> supported() {
  std::vector<const Isa*> found;
#if defined(__x86_64__)
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
    found.push_back(&avx512::isa);
  if (has_avx2) found.push_back(&avx2::isa);
#elif defined(__aarch64__)
  found.push_back(&neon::isa);
#endif
  found.push_back(&portable::isa);
  return found;
}

std::shared_ptr<const Plan> plan_for(const Call& call, const std::vector<Index>& key, const Isa& isa) {
  State& s = state();
  {
    const std::lock_guard<std::mutex> lock(s.mutex);
    if (const auto found = s.plans.find(key); found != s.plans.end()) return found->second;
  }
  Program program = decode(call.program, call.sizes, isa.lanes, isa.max_panel);
  auto plan = std::make_shared<const Plan>(make_plan(std::move(program), call.threads));
  const std::lock_guard<std::mutex> lock(s.mutex);
  if (s.planned_instructions > kMaxPlannedInstructions) {
    s.plans.clear();
    s.planned_instructions = 0;
  }
  s.planned_instructions += plan->program.instructions.size();
  return s.plans[key] = plan;
}

std::string shape_of(const View& view) {
  std::string text;
  for (int axis = 0; axis < view.rank; ++axis) text += (axis ? "x" : "") + std::to_string(view.dims[axis]);
  return text;
}

void record(const std::vector<Index>& key, const Plan& plan, std::string_view labels, const Timing* timings) {
  const std::lock_guard<std::mutex> lock(state().mutex);
  std::vector<Profiled>& entries = state().profile[key];
  for (size_t number = 0; number < plan.program.instructions.size(); ++number) {
    if (number == entries.size()) {
      const Instruction& op = plan.program.instructions[number];
      const std::string_view label = labels.substr(0, labels.find('\n'));
      labels.remove_prefix(std::min(label.size() + 1, labels.size()));
      const std::string window = std::to_string(op.y.size) + "x" + std::to_string(op.x.size);
      entries.push_back({std::string(label) + "\t" + name_of(timings[number].kernel) + "\t" + shape_of(op.in()) + "\t" +
                             shape_of(op.out()) + "\t" + window,
                         0, 0});
    }
    entries[number].work += work_of(plan.program.instructions[number]);
    entries[number].nanoseconds += timings[number].nanoseconds / plan.threads;
  }
}

}  // namespace

void run(Call call) {
  const Isa& isa = *state().isa;
  std::vector<Index> key = key_of(call.program, call.sizes);
  key.push_back(call.threads);
  const std::shared_ptr<const Plan> plan = plan_for(call, key, isa);
  const Program& program = plan->program;
  require(call.arguments == program.arguments && call.buffers.size() == size_t(program.arguments + program.results),
          "the call has the wrong number of buffers");
  std::vector<float*> buffers;
  buffers.reserve(call.buffers.size());
  for (const Buffer& buffer : call.buffers) {
    require(buffer.size >= program.sizes[buffers.size()], "a buffer is smaller than the program needs");
    buffers.push_back(buffer.data);
  }
  const std::unique_ptr<Timing[]> timings(state().profiling ? new Timing[program.instructions.size()] : nullptr);
  const Team::Lease lease(call.threads, std::move(call.summon), program.lingers);
  execute(*plan, isa, lease.team(), buffers.data(), timings.get());
  if (timings) record(key, *plan, call.labels, timings.get());
}

// The functions that `library.py` calls. A text lasts until the next of these calls.

// Chooses the best instruction set of this CPU, or `name` if it has that. Returns a description in JSON.
JAXEXEC_EXPORT const char* jaxexec_start(const char* name) {
  const std::lock_guard<std::mutex> lock(state().mutex);
  const Isa* chosen = supported()[0];
  std::string names;
  for (const Isa* isa : supported()) {
    if (!std::strcmp(isa->name, name)) chosen = isa;
    names += std::string(isa->name) + " ";
  }
  state().isa = chosen;
  state().plans.clear();
#define JAXEXEC_WORD(name) #name " "
  state().text = std::string("{\"isa\": \"") + chosen->name + "\", \"supported\": \"" + names +
                 "\", \"lanes\": " + std::to_string(chosen->lanes) +
                 ", \"max_panel\": " + std::to_string(chosen->max_panel) +
                 ", \"kernels\": \"" JAXEXEC_KERNELS(JAXEXEC_WORD) "\", \"steps\": \"" JAXEXEC_STEPS(
                     JAXEXEC_WORD) "\", \"modes\": \"" JAXEXEC_MODES(JAXEXEC_WORD) "\"}";
#undef JAXEXEC_WORD
  return state().text.c_str();
}

// Why `run` would refuse a program that reads no run-time size, or an empty text. The text is the thread's own.
JAXEXEC_EXPORT const char* jaxexec_refusal(const int64_t* words, size_t count) {
  static thread_local char reason[128];
  try {
    const Isa& isa = *state().isa;
    decode({words, count}, {}, isa.lanes, isa.max_panel);
    return "";
  } catch (const std::exception& error) {
    std::snprintf(reason, sizeof reason, "%s", error.what());
    return reason;
  }
}

// Turns timing on or off, and returns what was timed since the last call. Each line is an instruction: its label,
// kernel, input shape, result shape, window, multiply-adds and nanoseconds, separated by tabs.
JAXEXEC_EXPORT const char* jaxexec_profile(int on) {
  const std::lock_guard<std::mutex> lock(state().mutex);
  state().profiling = on;
  std::string& text = state().text = "";
  for (const auto& [key, entries] : state().profile) {
    for (const Profiled& entry : entries) {
      text += entry.description + "\t" + std::to_string(Index(entry.work)) + "\t" + std::to_string(entry.nanoseconds) +
              "\n";
    }
  }
  state().profile.clear();
  return text.c_str();
}

JAXEXEC_EXPORT double jaxexec_peak() { return state().isa.load()->peak(); }

JAXEXEC_EXPORT void jaxexec_release_memory() { Team::release_memory(); }

}  // namespace jaxexec
