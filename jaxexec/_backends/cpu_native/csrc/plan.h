// How a program runs at given sizes on a given number of threads: its stages, and where its temporaries lie.
#pragma once

#include <optional>

#include "kernel.h"

namespace jaxexec {

// Consecutive instructions. Several make a chain: each thread takes strips of rows through all of them, so that what
// passes between two never leaves the cache. It is kept in a line buffer, which holds a few rows at a time.
struct Stage {
  size_t begin, end;
  Index strip = 0;           // the rows of the last instruction that make one task
  std::vector<Index> lines;  // for each instruction but the last, the rows in the line buffer of its result
};

struct Schedule {
  std::vector<Instruction> instructions;
  std::vector<Stage> stages;
  std::vector<Index> places;  // of each temporary in the arena, in bytes; -1 for any other buffer
  Index arena = 0;
};

struct Plan {
  Program program;
  int threads;
  Index samples = 1;              // if above 1, the schedules are for one sample and run once for each
  Schedule together;              // for all the threads
  std::optional<Schedule> alone;  // for a thread that has a sample to itself
};

// Of one instruction in one call, over all its threads.
struct Timing {
  std::atomic<int64_t> nanoseconds{0};
  std::atomic<const Kernel*> kernel{nullptr};  // that the planner chose
};

Plan make_plan(Program program, const Isa& isa, int threads);

// `buffers` are the program's arguments and results. `timings` is null, or has an entry for each instruction.
void execute(const Plan& plan, ThreadPool& pool, const std::vector<Buffer>& buffers, Timing* timings);

}  // namespace jaxexec
