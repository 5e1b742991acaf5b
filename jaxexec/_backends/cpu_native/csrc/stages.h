// Cutting a program into stages: which instructions run together in strips, and on how many threads.
#pragma once

#include "plan.h"

namespace jaxexec {

// Times are in multiply-adds of a product.
constexpr double kCostOfWeightByte = 2;    // that comes from memory
constexpr double kMaxRepeatedWork = 0.08;  // the share that threads may compute twice, to keep out of each other's way

double cost_of(const Instruction& op);
// The bytes that its weights take in the cache.
Index weights_of(const Instruction& op);

// The instructions of a schedule, and the buffers that pass between them.
struct Dataflow {
  const Program& program;
  std::vector<Instruction> ops;
  std::vector<Index> bytes;                // of each buffer
  std::vector<std::vector<size_t>> users;  // of each buffer, the instructions that write or read it
};

std::vector<Stage> stages_of(const Dataflow& flow, int threads);

}  // namespace jaxexec
