// Running a plan: sample by sample, and stage by stage.
#include <cstring>

#include "frame.h"

namespace jaxexec {
namespace {

void run_stage(const Frame& frame, const Stage& stage, const Parallel& parallel) {
  stage.lines.empty() ? frame.launch(stage.begin, frame.bind(stage.begin), parallel)
                      : run_chain(frame, stage, parallel);
}

}  // namespace

void execute(const Plan& plan, ThreadPool& pool, const std::vector<Buffer>& buffers, Timing* timings) {
  const auto frame_for = [&](const Schedule& schedule, Index sample, Worker& worker) {
    return Frame{plan.program, schedule, buffers, timings, sample, worker.arena.get<std::byte>(schedule.arena)};
  };
  const auto finish = [&](const Frame& frame, size_t next) {
    for (; next < frame.schedule.stages.size(); ++next) {
      const Stage& stage = frame.schedule.stages[next];
      run_stage(frame, stage, Parallel(pool, &frame.schedule == &plan.together ? stage.threads : plan.threads));
    }
  };
  if (plan.threads > 1) pool.wake_workers(plan.threads);
  if (plan.program.can_fail) std::memset(buffers.back().address, 0, sizeof(int32_t));

  // Threads take whole samples. The last one that is unfinished stops between two stages, and all finish it together.
  std::atomic<Index> unfinished{plan.apart};
  std::optional<Frame> straggler;
  size_t resumed = 0;
  Parallel(pool, plan.threads).for_each(plan.apart, [&](Index sample, Worker& worker) {
    const Frame frame = frame_for(*plan.alone, sample, worker);
    for (size_t next = 0; next < frame.schedule.stages.size(); ++next) {
      if (unfinished.load(std::memory_order_relaxed) == 1) {
        straggler.emplace(frame);
        resumed = next;
        return;
      }
      run_stage(frame, frame.schedule.stages[next], Parallel(worker));
    }
    --unfinished;
  });
  if (straggler) {
    const bool starts_afresh = !resumed && plan.group == 1;
    finish(starts_afresh ? frame_for(plan.together, straggler->sample, pool.caller()) : *straggler, resumed);
  }
  for (Index sample = plan.apart; sample < plan.samples; sample += plan.group)
    finish(frame_for(plan.together, sample, pool.caller()), 0);
}

}  // namespace jaxexec
