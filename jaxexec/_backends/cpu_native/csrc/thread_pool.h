// The threads of one call: the caller, and workers that it borrows from XLA.
//
// Each thread has a slot with a range of tasks, and steals from the others when its own is empty. So the same thread
// tends to get the same part of each tensor, and nobody waits for a worker that has not arrived.
#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <vector>

#include "memory.h"
#include "stopping.h"

namespace jaxexec {

// A thread's own memory.
struct Worker {
  int slot = 0;
  Stopper* stopper = nullptr;  // of the current call
  Memory arena;                // a program's temporaries
  Memory lines;                // the rows that pass between the instructions of a chain
  Memory shared;               // what the tasks of one kernel share
  Memory operand;              // an operand that they have transformed together
  Memory kept;                 // what a kernel keeps from task to task
  Memory scratch;              // one task's own

  void stop_if_asked() const { stopper->check(slot == 0); }
};

class ThreadPool {
 public:
  // Has one of XLA's threads run a function, and says whether it will.
  using Submit = std::function<bool(void (*function)(void*), void* argument)>;
  using Task = void (*)(const void* context, Index number, Worker& worker);

  // Pools are kept for later calls, and never destroyed: a worker may arrive after its call has returned.
  class Lease {
   public:
    // Calls at the same time divide the `cores` in proportion to their sizes.
    // With `keep_alive`, the workers stay a moment after the call, for the next trip of a loop or the next call.
    Lease(int size, int cores, Submit submit, Stopper& stopper, bool keep_alive);
    Lease(const Lease&) = delete;
    ~Lease();
    ThreadPool& pool() const { return *pool_; }

   private:
    ThreadPool* pool_;
    bool keep_alive_;
  };

  // The memory of the pools that are not in a call.
  static Index idle_bytes();
  static void release_memory();

  int size() const { return size_; }
  Worker& caller() { return slots_[0].worker; }
  void wake_workers(int width);
  // The first `width` threads share the tasks, though one that is late from the last job may take some too.
  // After a task has thrown, no other starts. The exception is rethrown once all have ended.
  void run(Index count, int width, Task task, const void* context);

 private:
  struct Slot {
    alignas(64) std::atomic<uint64_t> range{0};  // the next task, and in the upper half the end
    std::atomic<uint64_t> stolen{0};             // the same, for the tasks that it has stolen
    alignas(64) std::atomic<bool> taken{false};
    ThreadPool* pool = nullptr;
    Worker worker;
  };

  explicit ThreadPool(int size);
  static Index trim_idle_memory(Index most);
  static void serve(void* slot);
  void work(Slot& own, int width);
  bool steal(Slot& own, int width, uint32_t& first);
  void run_task(Index number, Worker& worker);

  const int size_;
  const std::unique_ptr<Slot[]> slots_;
  int cores_ = 0;
  Submit submit_;
  alignas(64) std::atomic<uint64_t> job_{0};  // the last one's width, and in the upper half its number
  std::atomic<int64_t> spin_time_{0};         // the nanoseconds for which a worker waits for the next job
  Task task_ = nullptr;
  const void* context_ = nullptr;
  std::atomic<bool> has_error_{false};
  std::exception_ptr error_;
  alignas(64) std::atomic<Index> unfinished_{0};
};

}  // namespace jaxexec
