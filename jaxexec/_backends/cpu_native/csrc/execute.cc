// Running a plan: sample by sample, stage by stage, and in a chain strip by strip.
#include <chrono>
#include <cstring>

#include "plan.h"

namespace jaxexec {
namespace {

// One run of a schedule.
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

// The rows of its first input that an instruction reads for some rows of its result. Its window is moved to suit both.
Range cut_rows(Instruction& op, Range rows) {
  const Locality locality = op.kernel->locality;
  if (locality == Locality::rows) return rows;
  const bool is_transposed = locality == Locality::transposed;
  const Range read = (is_transposed ? op.y.over(rows) : op.y.under(rows)).within({0, op.in().dims[1]});
  op.y.padding += is_transposed ? rows.begin - read.begin * op.y.stride : read.begin - rows.begin * op.y.stride;
  return read;
}

// One thread's progress through a chain.
class ChainRunner {
 public:
  ChainRunner(const Frame& frame, const Stage& stage, Worker& worker)
      : frame_(frame), stage_(stage), parallel_(worker) {
    Index bytes = 0;
    for (size_t link = 0; link < stage.lines.size(); ++link) {
      lines_.push_back({bytes, 0, 0});
      bytes += round_up(result_of(link).bytes(stage.lines[link] * result_of(link).strides[1]), kLineBytes);
    }
    memory_ = worker.lines.get<std::byte>(bytes);
  }

  // Runs the chain's instruction `position` on some of its rows, after those before it have made what it reads.
  void run(size_t position, Range rows) {
    Instruction op = frame_.bind(stage_.begin + position);
    const Range read = cut_rows(op, rows);
    for (View& view : op.views) {
      if (view.rank == 1) continue;
      const Range own = &view == &op.in() ? read : rows;
      const Index begin = own.size() ? own.begin * view.strides[1] : 0;
      view.dims[1] = own.size();
      if (view.address) {
        view.address += view.bytes(begin);
        continue;
      }
      const size_t link = &view == &op.out() ? position : position - 1;
      const Index pitch = result_of(link).strides[1];
      view.address = memory_ + lines_[link].place;
      if (!own.size()) continue;
      if (link != position) provide(link, {begin / pitch, ceil_div(own.end * view.strides[1], pitch)});
      view.address += view.bytes(begin - lines_[link].begin * pitch + view.offset);
    }
    frame_.launch(stage_.begin + position, op, parallel_);
  }

 private:
  struct LineBuffer {
    Index place;
    Index begin, end;  // the rows that it holds
  };

  const View& result_of(size_t position) const { return frame_.schedule.instructions[stage_.begin + position].out(); }

  // Makes the line buffer of instruction `position` hold those rows. Rows that it has already are kept.
  void provide(size_t position, Range rows) {
    LineBuffer& held = lines_[position];
    const Instruction& op = frame_.schedule.instructions[stage_.begin + position];
    if (rows.begin < held.begin || rows.begin >= held.end)
      held.begin = held.end = rows.begin - rows.begin % op.kernel->row_alignment;
    if (rows.end <= held.end) return;
    const Index end = std::min(held.end + round_up(rows.end - held.end, op.kernel->row_grain(op)), op.out().dims[1]);
    if (end - held.begin > stage_.lines[position]) {
      std::byte* const data = memory_ + held.place;
      const Index pitch = op.out().bytes(op.out().strides[1]);
      std::memmove(data, data + (rows.begin - held.begin) * pitch, (held.end - rows.begin) * pitch);
      held.begin = rows.begin;
    }
    run(position, {held.end, end});
    held.end = end;
  }

  const Frame& frame_;
  const Stage& stage_;
  const Parallel parallel_;
  std::vector<LineBuffer> lines_;
  std::byte* memory_;
};

void run_stage(const Frame& frame, const Stage& stage, const Parallel& parallel) {
  if (stage.lines.empty()) return frame.launch(stage.begin, frame.bind(stage.begin), parallel);
  // Each thread starts with an equal share of the rows, whose last strip may be lower than the others.
  const Instruction& last = frame.schedule.instructions[stage.end - 1];
  const Index height = last.out().dims[1];
  const Index share = round_up(ceil_div(height, parallel.threads()), last.kernel->row_alignment),
              strips = ceil_div(share, stage.strip);
  using Runner = std::unique_ptr<ChainRunner>;
  parallel.for_each_with<Runner>(ceil_div(height, share) * strips, [&](Index task, Worker& worker, Runner& runner) {
    const Index first = task / strips * share, begin = first + task % strips * stage.strip;
    const Range rows{begin, std::min({begin + stage.strip, first + share, height})};
    if (rows.size() <= 0) return;
    if (!runner) runner = std::make_unique<ChainRunner>(frame, stage, worker);
    runner->run(stage.lines.size(), rows);
  });
}

}  // namespace

void execute(const Plan& plan, ThreadPool& pool, const std::vector<Buffer>& buffers, Timing* timings) {
  const Parallel everyone(pool, plan.threads);
  const auto frame_for = [&](const Schedule& schedule, Index sample, Worker& worker) {
    return Frame{plan.program, schedule, buffers, timings, sample, worker.arena.get<std::byte>(schedule.arena)};
  };
  const auto finish = [&](const Frame& frame, size_t next) {
    for (; next < frame.schedule.stages.size(); ++next) run_stage(frame, frame.schedule.stages[next], everyone);
  };
  if (plan.threads > 1) pool.wake_workers();
  if (plan.program.can_fail) std::memset(buffers.back().address, 0, sizeof(int32_t));

  // Threads take whole samples. The last one that is unfinished stops between two stages, and all finish it together.
  const Index spare = plan.samples % plan.threads, whole = plan.alone ? plan.samples - (spare > 1 ? spare : 0) : 0;
  std::atomic<Index> unfinished{whole};
  std::optional<Frame> straggler;
  size_t resumed = 0;
  everyone.for_each(whole, [&](Index sample, Worker& worker) {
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
  if (straggler && resumed) finish(*straggler, resumed);
  if (straggler && !resumed) finish(frame_for(plan.together, straggler->sample, pool.caller()), 0);
  for (Index sample = whole; sample < plan.samples; ++sample)
    finish(frame_for(plan.together, sample, pool.caller()), 0);
}

}  // namespace jaxexec
