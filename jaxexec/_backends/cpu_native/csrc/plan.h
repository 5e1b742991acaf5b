// How a program runs at given sizes on a given number of threads: its stages, and where its temporaries lie.
#pragma once

#include <optional>

#include "memory.h"

namespace jaxexec {

// Consecutive instructions. Several make a chain: each thread takes strips of rows through all of them, so that what
// passes between two never leaves the cache. Only a window of its rows exists at a time.
struct Stage {
  size_t begin, end;
  Index strip = 0;             // the rows of the last instruction that make one task
  std::vector<Index> windows;  // for each instruction but the last, how many rows of its result are kept
};

struct Schedule {
  std::vector<Instruction> instructions;
  std::vector<Stage> stages;
  std::vector<Index> places;  // of each temporary in the arena; -1 for any other buffer
  Index arena = 0;
};

struct Plan {
  Program program;
  int threads;
  Index samples = 1;              // if above 1, the schedules are for one sample and run once for each
  Schedule together;              // for all the threads
  std::optional<Schedule> alone;  // for a thread that has a sample to itself
};

Plan make_plan(Program program, int threads);

// The rows of its input that an instruction reads for the rows [begin, end) of its result. They may lie outside it.
struct Rows {
  Index begin, end;
};
Rows rows_read(const Instruction& op, Rows rows);

// An instruction in a chain starts at a multiple of this row. A result's rounding depends on its place in its tile, and
// must not depend on where a thread happens to begin.
Index row_alignment(const Instruction& op);

// It runs on multiples of this many rows, since fewer would waste its registers. That keeps the alignment.
Index row_grain(const Instruction& op);

}  // namespace jaxexec
