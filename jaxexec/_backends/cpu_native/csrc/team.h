// The threads of one call: the caller, and helpers borrowed from XLA's pool.
//
// Each thread has a seat with a range of tasks, and steals from the others when its own is empty. So the same thread
// tends to get the same part of each tensor, and nobody waits for a helper that has not arrived.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "memory.h"

namespace jaxexec {

struct Worker {
  int seat = 0;
  Memory arena;       // a program's temporaries
  Memory windows;     // the rows that pass between the instructions of a chain
  Memory shared;      // what the tasks of one kernel share
  Memory transforms;  // Winograd's, which last from task to task
  Memory scratch;     // one task's own
};

// The cores that this process may run on. XLA's pool can have more threads, such as one for each virtual device.
int usable_cores();

class Team {
 public:
  // Has the pool run a function, and says whether it will.
  using Summon = std::function<bool(void (*function)(void*), void* argument)>;
  using Task = void (*)(const void* context, Index number, Worker& worker);

  // Teams are kept for later calls, and never destroyed: a helper may arrive after its call has returned.
  class Lease {
   public:
    // With `lingers`, the helpers stay a moment after the call, for the next trip of a loop or the next call.
    Lease(int size, Summon summon, bool lingers);
    Lease(const Lease&) = delete;
    ~Lease();
    Team& team() const { return *team_; }

   private:
    Team* team_;
    bool lingers_;
  };

  // Frees the memory of the teams that are not in a call.
  static void release_memory();

  Worker& leader() { return seats_[0].worker; }
  void summon_helpers();
  void run(Index count, Task task, const void* context);

 private:
  struct Seat {
    alignas(64) std::atomic<uint64_t> range{0};  // the next task, and in the upper half the end
    std::atomic<uint64_t> loot{0};               // the same, for the tasks that it has stolen
    alignas(64) std::atomic<bool> taken{false};
    Team* team = nullptr;
    Worker worker;
  };

  explicit Team(int size);
  static void trim_idle_memory(Index most);
  static void help(void* seat);
  void work(Seat& own);
  bool steal(Seat& own, uint32_t& first);

  const int size_;
  const std::unique_ptr<Seat[]> seats_;
  Summon summon_;
  alignas(64) std::atomic<uint64_t> jobs_{0};  // counts calls of `run`
  std::atomic<int64_t> patience_{0};           // the nanoseconds for which a helper waits for the next job
  Task task_ = nullptr;
  const void* context_ = nullptr;
  alignas(64) std::atomic<Index> unfinished_{0};
  std::atomic<bool> out_of_memory_{false};
};

// The threads that a kernel may use: a whole team, or only the calling one.
class Crew {
 public:
  // Handing a task to another core costs about this many cycles.
  static constexpr Index kMinTaskCycles = 4096;
  // With several tasks each, threads that run at different speeds still end together.
  static constexpr Index kTasksPerThread = 16;

  explicit Crew(Worker& worker) : worker_(worker) {}
  Crew(Team& team, int size) : worker_(team.leader()), team_(&team), size_(size) {}

  int size() const { return size_; }
  Worker& worker() const { return worker_; }

  // Calls `body(number, worker)` for each number below `count`.
  template <class Body>
  void for_each(Index count, const Body& body) const {
    if (size_ > 1 && count > 1 && count <= INT32_MAX) {
      const auto task = [](const void* context, Index number, Worker& worker) {
        (*static_cast<const Body*>(context))(number, worker);
      };
      return team_->run(count, task, &body);
    }
    for (Index number = 0; number < count; ++number) body(number, worker_);
  }

  // How many tasks are worth making of that much work.
  Index tasks_for(double cycles) const {
    return size_ == 1 ? 1 : Index(std::clamp<double>(cycles / kMinTaskCycles, 1, size_ * kTasksPerThread));
  }

  // Calls `body(begin, end, worker)` on ranges that cover `count` items.
  template <class Body>
  void for_ranges(Index count, double cycles_each, const Body& body) const {
    const Index tasks = std::min(count, tasks_for(count * cycles_each));
    for_each(tasks,
             [&](Index task, Worker& worker) { body(count * task / tasks, count * (task + 1) / tasks, worker); });
  }

 private:
  Worker& worker_;
  Team* team_ = nullptr;
  int size_ = 1;
};

}  // namespace jaxexec
