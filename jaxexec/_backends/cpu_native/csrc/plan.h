// How a program runs at given sizes on a given number of threads: its stages, and where its temporaries lie.
#pragma once

#include <optional>

#include "kernel.h"

namespace jaxexec {

// A line buffer holds a few rows at a time of a result that passes along a chain.
struct Line {
  int buffer;
  Type type;
  Index pitch, height;             // of the whole result
  Index alignment = 1, grain = 1;  // that suit all its writers; see `Kernel`
  Index rows = 0;                  // that it has room for

  Index bytes(Index count) const { return bytes_of(type, count * pitch); }
};

// Consecutive instructions. Several make a chain: each thread takes strips of rows through all of them, so that only
// the last result is stored whole, and the others never leave the cache.
struct Stage {
  size_t begin, end;
  int threads;  // that its work is worth
  Index strip;  // the rows of the last instruction that make one task
  std::vector<Line> lines;

  // -1 if the view is of no line buffer.
  int line_of(const View& view) const {
    for (size_t number = 0; number < lines.size(); ++number) {
      if (lines[number].buffer == view.buffer) return int(number);
    }
    return -1;
  }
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
  Index samples = 1;  // that never meet, so that a schedule can be run for each
  Index apart = 0;    // how many of them go to one thread each, by the schedule `alone`
  Index group = 1;    // how many of the others all the threads take at once, by the schedule `together`
  Schedule together;
  std::optional<Schedule> alone;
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
