#pragma once

#include "isa.h"
#include "plan.h"

namespace jaxexec {

// The nanoseconds that all threads together have spent on each instruction, and the kernel that ran it.
struct Timing {
  std::atomic<int64_t> nanoseconds{0};
  std::atomic<Kernel> kernel{Kernel::map};
};

// `buffers` are the program's arguments and results. `timings` is null, or has an entry for each instruction.
void execute(const Plan& plan, const Isa& isa, Team& team, float* const* buffers, Timing* timings);

}  // namespace jaxexec
