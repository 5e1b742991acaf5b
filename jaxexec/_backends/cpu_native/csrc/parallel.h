// Parallel loops, which are all that a kernel knows of threads.
#pragma once

#include "thread_pool.h"

namespace jaxexec {

// The threads that a kernel may use: the first few of a pool, or only the calling one.
class Parallel {
 public:
  // Handing a task to another core costs about this many cycles.
  static constexpr Index kMinTaskCycles = 4096;
  // A call can stop only between tasks, and one that touches fresh pages takes many times its estimate.
  static constexpr Index kMaxTaskCycles = 2'000'000;
  // With several tasks each, threads that run at different speeds still end together.
  static constexpr Index kMinTasksPerThread = 3, kTasksPerThread = 16;

  explicit Parallel(Worker& worker) : worker_(worker) {}
  Parallel(ThreadPool& pool, int threads) : worker_(pool.caller()), pool_(&pool), threads_(threads) {}

  int threads() const { return threads_; }
  Worker& caller() const { return worker_; }

  // Calls `body(number, worker)` for each number below `count`.
  template <class Body>
  void for_each(Index count, const Body& body) const {
    if (threads_ > 1 && count > 1 && count <= INT32_MAX) {
      const auto task = [](const void* context, Index number, Worker& worker) {
        (*static_cast<const Body*>(context))(number, worker);
      };
      return pool_->run(count, int(std::min<Index>(count, threads_)), task, &body);
    }
    for (Index number = 0; number < count; ++number) {
      worker_.stop_if_asked();
      body(number, worker_);
    }
  }

  // Calls `body(number, worker, state)`, where each thread has a `State` that lasts from task to task.
  template <class State, class Body>
  void for_each_with(Index count, const Body& body) const {
    std::vector<State> states(pool_ ? pool_->size() : 1);
    for_each(count, [&](Index number, Worker& worker) { body(number, worker, states[pool_ ? worker.slot : 0]); });
  }

  // How many tasks are worth making of that much work.
  Index tasks_for(double cycles) const {
    const double most = std::max<double>(threads_ == 1 ? 1 : threads_ * kTasksPerThread, cycles / kMaxTaskCycles);
    return Index(std::clamp<double>(cycles / kMinTaskCycles, 1, most));
  }

  // Into how many pieces to cut each of `count` items, so that a few of them still keep every thread busy.
  Index pieces_for(Index count, Index most) const {
    return threads_ == 1
               ? 1
               : std::clamp<Index>(ceil_div(kMinTasksPerThread * threads_, count), 1, std::max<Index>(most, 1));
  }

  // Calls `body(begin, end, worker)` on ranges that cover `count` items.
  template <class Body>
  void for_ranges(Index count, double cycles_each, const Body& body) const {
    const Index tasks = std::min(count, tasks_for(count * cycles_each));
    for_each(tasks,
             [&](Index task, Worker& worker) { body(count * task / tasks, count * (task + 1) / tasks, worker); });
  }

  // Calls `body(number, worker)` for each of `count` items, which may be too short to be a task each.
  template <class Body>
  void for_items(Index count, double cycles_each, const Body& body) const {
    for_ranges(count, cycles_each, [&](Index begin, Index end, Worker& worker) {
      for (Index number = begin; number < end; ++number) body(number, worker);
    });
  }

  // Calls `body(sample, row, worker)` for each index of a view's first two axes.
  template <class Body>
  void for_rows(const View& view, double cycles, const Body& body) const {
    const Index height = view.dims[1], rows = view.dims[0] * height;
    for_items(rows, cycles / rows, [&](Index row, Worker& worker) { body(row / height, row % height, worker); });
  }

 private:
  Worker& worker_;
  ThreadPool* pool_ = nullptr;
  int threads_ = 1;
};

}  // namespace jaxexec
