// One run of a schedule: where its buffers lie, and how an instruction is started.
#pragma once

#include <chrono>

#include "plan.h"

namespace jaxexec {

struct Frame {
  const Program& program;
  const Schedule& schedule;
  const std::vector<Buffer>& buffers;
  Timing* timings;
  Index sample;
  std::byte* arena;

  // The instruction with the addresses of its views. Those that pass along a chain have none yet.
  Instruction bind(size_t number) const {
    Instruction op = schedule.instructions[number];
    for (View& view : op.views) {
      if (!program.is_temporary(view.buffer)) {
        const Index start = view.offset + (view.rank > 1 && !op.is_common ? sample * view.strides[0] : 0);
        view.address = buffers[view.buffer].address + view.bytes(start);
      } else if (schedule.places[view.buffer] >= 0) {
        view.address = arena + schedule.places[view.buffer] + view.bytes(view.offset);
      }
    }
    if (op.kernel->failure) op.failed = reinterpret_cast<int32_t*>(buffers.back().address);
    return op;
  }

  void launch(size_t number, const Instruction& op, const Parallel& parallel) const {
    if (!timings) return op.kernel->run(op, parallel);
    const auto start = std::chrono::steady_clock::now();
    op.kernel->run(op, parallel);
    timings[number].nanoseconds +=
        std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count() * parallel.threads();
    timings[number].kernel = op.kernel;
  }
};

// Threads take strips of the last instruction's rows through the whole of it.
void run_chain(const Frame& frame, const Stage& stage, const Parallel& parallel);

}  // namespace jaxexec
