// The state of the library: the chosen instruction set, the recent plans and the profile.
#pragma once

#include <string_view>

#include "team.h"

#define JAXEXEC_EXPORT extern "C" __attribute__((visibility("default")))

namespace jaxexec {

struct Buffer {
  float* data;
  Index size;
};

struct Call {
  Span<int64_t> program;
  std::string_view labels;  // a line for each instruction, for the profile
  Span<int32_t> sizes;
  std::vector<Buffer> buffers;  // the arguments, then the results
  int arguments;
  int threads;
  Team::Summon summon;
};

// Throws InvalidProgram or std::bad_alloc.
void run(Call call);

}  // namespace jaxexec
