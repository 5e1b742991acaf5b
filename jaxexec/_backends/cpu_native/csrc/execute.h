#pragma once

#include "profile.h"

namespace jaxexec {

// `buffers` are the program's arguments and results. `timings` is null, or has an entry for each instruction.
void execute(const Plan& plan, ThreadPool& pool, const std::vector<Buffer>& buffers, Timing* timings);

}  // namespace jaxexec
