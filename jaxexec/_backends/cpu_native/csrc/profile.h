// The time that each instruction has taken, over all calls while profiling is on.
#pragma once

#include <string>
#include <string_view>

#include "plan.h"

namespace jaxexec {

// Of one instruction in one call, over all its threads.
struct Timing {
  std::atomic<int64_t> nanoseconds{0};
  std::atomic<const Kernel*> kernel{nullptr};  // that the planner chose
};

bool is_profiling();

void add_to_profile(const std::vector<Index>& key, const Plan& plan, std::string_view labels, const Timing* timings);

// Turns profiling on or off, and hands over the totals. Each line is an instruction: its label, kernel, input shape,
// result shape, window, multiply-adds and nanoseconds, separated by tabs.
std::string take_profile(bool goes_on);

}  // namespace jaxexec
