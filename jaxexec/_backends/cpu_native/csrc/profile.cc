// The time that each instruction has taken, over all calls while profiling is on.
#include <map>
#include <mutex>

#include "call.h"

namespace jaxexec {
namespace {

struct Total {
  std::string description;
  Index work, nanoseconds;
};

std::atomic<bool> profiling{false};
std::mutex mutex;
auto& totals = *new std::map<std::vector<Index>, std::vector<Total>>;  // a call may outlast the process's destructors

std::string shape_of(const View& view) {
  std::string text;
  for (int axis = 0; axis < view.rank; ++axis) text += (axis ? "x" : "") + std::to_string(view.dims[axis]);
  return text;
}

}  // namespace

bool is_profiling() { return profiling; }

void add_to_profile(const std::vector<Index>& key, const Plan& plan, std::string_view labels, const Timing* timings) {
  const std::lock_guard<std::mutex> lock(mutex);
  std::vector<Total>& own = totals[key];
  for (size_t number = 0; number < plan.program.instructions.size(); ++number) {
    const Instruction& op = plan.program.instructions[number];
    if (number == own.size()) {
      const std::string label(labels.substr(0, labels.find('\n')));
      labels.remove_prefix(std::min(label.size() + 1, labels.size()));
      const Kernel* ran = timings[number].kernel;  // null if no strip read its rows
      own.push_back({label + "\t" + (ran ? ran : op.kernel)->name + "\t" + shape_of(op.in()) + "\t" +
                         shape_of(op.out()) + "\t" + std::to_string(op.y.size) + "x" + std::to_string(op.x.size),
                     0, 0});
    }
    own[number].work += Index(op.kernel->work(op));
    own[number].nanoseconds += timings[number].nanoseconds / plan.threads;
  }
}

// Turns profiling on or off, and hands over the totals until the next call. Each line is an instruction: its label,
// kernel, input shape, result shape, window, multiply-adds and nanoseconds, separated by tabs.
JAXEXEC_EXPORT const char* jaxexec_profile(int goes_on) {
  const std::lock_guard<std::mutex> lock(mutex);
  profiling = goes_on;
  static thread_local std::string text;
  text.clear();
  for (const auto& [key, own] : totals) {
    for (const Total& total : own)
      text += total.description + "\t" + std::to_string(total.work) + "\t" + std::to_string(total.nanoseconds) + "\n";
  }
  totals.clear();
  return text.c_str();
}

}  // namespace jaxexec
