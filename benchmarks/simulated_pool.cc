// Stands in for `thread_pool.cc` in `scaling.py`. One real thread runs and times every task, and a model of the pool's
// ranges and stealing says when each job would have ended on as many cores.
#include <algorithm>
#include <ctime>

#include "call.h"

namespace jaxexec {
namespace {

// Assumed nanoseconds for cache lines that pass between cores. A job costs about 1.2 us on 16 threads, and 3.5 on 64.
constexpr double kStart = 250, kStartForEachThread = 30, kEnd = 100, kEndForEachThread = 20;
constexpr double kClaim = 20, kSteal = 100, kStealForEachSlot = 15;

double cpu_nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1e9 + now.tv_nsec;
}

const double kClockCost = [] {
  double least = 1e9;
  for (int trial = 0; trial < 1000; ++trial) {
    const double start = cpu_nanoseconds();
    least = std::min(least, cpu_nanoseconds() - start);
  }
  return least;
}();

struct Thread {
  Index begin, end;  // the tasks that it has yet to start
  double clock;
  std::vector<Index> done;
};

// Whichever thread is the earliest takes its next task, or steals half of the first range that it finds.
std::vector<Thread> share_out(const std::vector<double>& durations, int width) {
  const Index count = durations.size();
  std::vector<Thread> threads;
  for (int slot = 0; slot < width; ++slot) {
    const double start = kStartForEachThread * width + (slot ? kStart : 0);
    threads.push_back({ceil_div(count * slot, width), ceil_div(count * (slot + 1), width), start, {}});
  }
  for (Index left = count; left > 0; --left) {
    const auto own =
        std::min_element(threads.begin(), threads.end(), [](auto& a, auto& b) { return a.clock < b.clock; });
    for (int distance = 1; own->begin == own->end; ++distance) {
      Thread& victim = threads[(own - threads.begin() + distance) % width];
      if (victim.begin == victim.end) continue;
      own->end = victim.end;
      own->begin = victim.end = (victim.begin + victim.end) / 2;
      own->clock += kSteal + kStealForEachSlot * distance;
    }
    own->clock += kClaim + durations[own->begin];
    own->done.push_back(own->begin++);
  }
  return threads;
}

std::vector<std::vector<double>> durations;  // of each job's tasks, in the last call
size_t next_job = 0;
double saved = 0;       // since the call began: the time that its jobs took, less what they would have taken
double in_kernels = 0;  // the time that they really took, with all that lies between them

}  // namespace

ThreadPool::ThreadPool(int size) : size_(size), slots_(new Slot[1]) {}

ThreadPool::Lease::Lease(int size, int, Submit, Stopper& stopper, bool keep_alive) : keep_alive_(keep_alive) {
  static std::unique_ptr<ThreadPool> kept;
  if (!kept || kept->size_ != size) kept.reset(new ThreadPool(size));
  pool_ = kept.get();
  pool_->caller().stopper = &stopper;
  in_kernels -= cpu_nanoseconds();
}

ThreadPool::Lease::~Lease() { in_kernels += cpu_nanoseconds(); }
Index ThreadPool::idle_bytes() { return 0; }
void ThreadPool::release_memory() {}
void ThreadPool::wake_workers(int) {}

// The last call's times decide who takes which tasks. Each thread's then run in a row, so that it pays for starting
// afresh after a steal, and finds its own scratch memory in the cache.
void ThreadPool::run(Index count, int width, Task task, const void* context) {
  const double begun = cpu_nanoseconds();
  if (next_job == durations.size()) durations.emplace_back();
  std::vector<double>& times = durations[next_job++];
  times.resize(count, 1e4);
  for (const Thread& thread : share_out(times, width)) {
    double start = cpu_nanoseconds();
    for (const Index number : thread.done) {
      task(context, number, caller());
      const double end = cpu_nanoseconds();
      times[number] = end - start - kClockCost, start = end;
    }
    ++caller().slot;
  }
  caller().slot = 0;
  double last = 0;
  for (const Thread& thread : share_out(times, width)) last = std::max(last, thread.clock);
  saved += cpu_nanoseconds() - begun + kClockCost - (last + kEnd + kEndForEachThread * width);
}

JAXEXEC_EXPORT void start_call() { next_job = 0, saved = in_kernels = 0; }
JAXEXEC_EXPORT double seconds_saved() { return saved / 1e9; }
JAXEXEC_EXPORT double seconds_in_kernels() { return in_kernels / 1e9; }

}  // namespace jaxexec
