// Running a plan: sample by sample, stage by stage, and in a chain strip by strip.
#include "execute.h"

#include <chrono>
#include <cstring>

namespace jaxexec {
namespace {

// One run of a schedule.
struct Frame {
  const Program& program;
  const Schedule& schedule;
  const Isa& isa;
  float* const* buffers;
  Timing* timings;
  Index sample;
  float* arena;

  // The instruction with the addresses of its views. Those that pass along a chain have none yet.
  Instruction bind(size_t number) const {
    Instruction op = schedule.instructions[number];
    for (View& view : op.views) {
      if (!program.is_temporary(view.buffer)) {
        view.data = buffers[view.buffer] + view.offset + (view.rank > 1 ? sample * view.strides[0] : 0);
      } else if (schedule.places[view.buffer] >= 0) {
        view.data = arena + schedule.places[view.buffer] + view.offset;
      }
    }
    return op;
  }

  void launch(size_t number, const Instruction& op, const Crew& crew) const {
    if (!timings) return isa.kernels[int(op.kernel)](op, crew);
    const auto start = std::chrono::steady_clock::now();
    isa.kernels[int(op.kernel)](op, crew);
    timings[number].nanoseconds +=
        std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count() * crew.size();
    timings[number].kernel = op.kernel;
  }
};

// One thread's progress through a chain.
class ChainRunner {
 public:
  ChainRunner(const Frame& frame, const Stage& stage, Worker& worker) : frame_(frame), stage_(stage), crew_(worker) {
    Index floats = 0;
    for (size_t link = 0; link < stage.windows.size(); ++link) {
      windows_.push_back({floats, 0, 0});
      floats += round_up(stage.windows[link] * result_of(link).strides[1], kLineFloats);
    }
    memory_ = worker.windows.get(floats);
  }

  // Runs the chain's instruction `position` on some of its rows, after those before it have made what it reads.
  void run(size_t position, Rows rows) {
    Instruction op = frame_.bind(stage_.begin + position);
    const Rows wanted = rows_read(op, rows);
    const Index first = std::clamp<Index>(wanted.begin, 0, op.in().dims[1]);
    const Rows inside{first, std::clamp(wanted.end, first, op.in().dims[1])};
    op.y.padding += op.kernel == Kernel::fold ? rows.begin - first * op.y.stride : first - rows.begin * op.y.stride;
    for (View& view : op.views) {
      if (view.rank == 1) continue;
      const Rows own = &view == &op.in() ? inside : rows;
      if (view.data) {
        view.narrow(1, own.begin < own.end ? own.begin : 0, own.begin < own.end ? own.end : 0);
        continue;
      }
      const size_t link = &view == &op.out() ? position : position - 1;
      const Index pitch = result_of(link).strides[1], begin = own.begin * view.strides[1];
      view.dims[1] = own.end - own.begin;
      view.data = memory_ + windows_[link].place;
      if (!view.dims[1]) continue;
      if (link != position) provide(link, {begin / pitch, ceil_div(own.end * view.strides[1], pitch)});
      view.data += begin - windows_[link].begin * pitch + view.offset;
    }
    frame_.launch(stage_.begin + position, op, crew_);
  }

 private:
  struct Window {
    Index place;
    Index begin, end;  // the rows that it holds
  };

  const View& result_of(size_t position) const { return frame_.schedule.instructions[stage_.begin + position].out(); }

  // Makes the window of instruction `position` hold those rows. Rows that it has already are kept.
  void provide(size_t position, Rows rows) {
    Window& window = windows_[position];
    const View& result = result_of(position);
    const Instruction& op = frame_.schedule.instructions[stage_.begin + position];
    if (rows.begin < window.begin || rows.begin >= window.end)
      window.begin = window.end = rows.begin - rows.begin % row_alignment(op);
    if (rows.end <= window.end) return;
    const Index grain = row_grain(op), pitch = result.strides[1];
    const Index end = std::min(window.end + round_up(rows.end - window.end, grain), result.dims[1]);
    if (end - window.begin > stage_.windows[position]) {
      float* const data = memory_ + window.place;
      std::memmove(data, data + (rows.begin - window.begin) * pitch, (window.end - rows.begin) * pitch * sizeof(float));
      window.begin = rows.begin;
    }
    run(position, {window.end, end});
    window.end = end;
  }

  const Frame& frame_;
  const Stage& stage_;
  const Crew crew_;
  std::vector<Window> windows_;
  float* memory_;
};

void run_chain(const Frame& frame, const Stage& stage, const Crew& crew, int seats) {
  const Index height = frame.schedule.instructions[stage.end - 1].out().dims[1];
  std::vector<std::unique_ptr<ChainRunner>> runners(seats);
  crew.for_each(ceil_div(height, stage.strip), [&](Index strip, Worker& worker) {
    auto& runner = runners[worker.seat];
    if (!runner) runner = std::make_unique<ChainRunner>(frame, stage, worker);
    runner->run(stage.windows.size(), {strip * stage.strip, std::min((strip + 1) * stage.strip, height)});
  });
}

void run_stage(const Frame& frame, const Stage& stage, const Crew& crew, int seats) {
  stage.windows.empty() ? frame.launch(stage.begin, frame.bind(stage.begin), crew)
                        : run_chain(frame, stage, crew, seats);
}

}  // namespace

void execute(const Plan& plan, const Isa& isa, Team& team, float* const* buffers, Timing* timings) {
  const auto frame_for = [&](const Schedule& schedule, Index sample, Worker& worker) {
    return Frame{plan.program, schedule, isa, buffers, timings, sample, worker.arena.get(schedule.arena)};
  };
  const auto finish = [&, everyone = Crew(team, plan.threads)](const Frame& frame, size_t next) {
    for (; next < frame.schedule.stages.size(); ++next)
      run_stage(frame, frame.schedule.stages[next], everyone, plan.threads);
  };
  if (plan.threads > 1) team.summon_helpers();

  // Threads take whole samples. The last one that is unfinished stops between two stages, and all finish it together.
  const Index spare = plan.samples % plan.threads, whole = plan.alone ? plan.samples - (spare > 1 ? spare : 0) : 0;
  std::atomic<Index> unfinished{whole};
  std::optional<Frame> straggler;
  size_t resumed = 0;
  Crew(team, plan.threads).for_each(whole, [&](Index sample, Worker& worker) {
    const Frame frame = frame_for(*plan.alone, sample, worker);
    for (size_t next = 0; next < frame.schedule.stages.size(); ++next) {
      if (unfinished.load(std::memory_order_relaxed) == 1) {
        straggler.emplace(frame);
        resumed = next;
        return;
      }
      run_stage(frame, frame.schedule.stages[next], Crew(worker), plan.threads);
    }
    --unfinished;
  });
  if (straggler && resumed) finish(*straggler, resumed);
  if (straggler && !resumed) finish(frame_for(plan.together, straggler->sample, team.leader()), 0);
  for (Index sample = whole; sample < plan.samples; ++sample)
    finish(frame_for(plan.together, sample, team.leader()), 0);
}

}  // namespace jaxexec
