// One call of the library, and the plans that are kept from call to call.
#pragma once

#include <string>

#include "plan.h"
#include "system.h"

namespace jaxexec {

struct Call {
  Span<int64_t> program;
  std::string_view labels;  // a line for each instruction, for the profile
  Span<int32_t> sizes;
  std::vector<Buffer> buffers;  // the arguments, of which the last may be updated in place; then the results
  int arguments, threads;
  ThreadPool::Submit submit;
  int cores = 0;                     // that all the calls of the process share
  const int32_t* control = nullptr;  // see `Stopper`
};

// Throws InvalidProgram, Stopped or std::bad_alloc.
void run(Call call);

// The instruction sets that this CPU can run, best first, and the one in use. Choosing one forgets the plans.
std::vector<const Isa*> supported_isas();
const Isa& chosen_isa();
void choose_isa(const Isa& isa);

bool is_profiling();
void add_to_profile(const std::vector<Index>& key, const Plan& plan, std::string_view labels, const Timing* timings);

}  // namespace jaxexec
