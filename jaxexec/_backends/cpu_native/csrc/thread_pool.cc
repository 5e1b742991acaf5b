#include "thread_pool.h"

#include <chrono>
#include <mutex>
#include <thread>

namespace jaxexec {
namespace {

// Waking a thread takes tens of microseconds, so a worker spins between the kernels of a call, though not for long.
constexpr int64_t kSpinInCall = 1'000'000, kSpinAfterCall = 500'000;

constexpr Index kMaxIdleBytes = 512 << 20;  // of all the pools that are not in a call

struct Idle {
  std::mutex mutex;
  std::vector<ThreadPool*> pools;
  std::atomic<int> wanted{0};  // the threads of the calls that are running
};

Idle& idle() {
  static Idle* const kept = new Idle;
  return *kept;
}

// One turn of a spin. It gives way now and then, in case the thread that it waits for needs this core.
void relax(unsigned turn) {
  if (turn % 1024 == 0) std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

int64_t nanoseconds() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

uint64_t pair_of(uint64_t lower, uint64_t upper) { return lower | upper << 32; }

// The owner takes one task from the front, and a thief half of them from the back.
bool claim(std::atomic<uint64_t>& range, bool steals, uint32_t& first, uint32_t& last) {
  for (uint64_t seen = range.load(std::memory_order_relaxed);;) {
    const uint32_t begin = uint32_t(seen), end = seen >> 32;
    if (begin >= end) return false;
    first = steals ? (begin + end) / 2 : begin;
    last = steals ? end : begin + 1;
    const uint64_t rest = steals ? pair_of(begin, first) : pair_of(last, end);
    if (range.compare_exchange_weak(seen, rest, std::memory_order_acquire, std::memory_order_relaxed)) return true;
  }
}

}  // namespace

ThreadPool::ThreadPool(int size) : size_(size), slots_(new Slot[size]) {
  for (int slot = 0; slot < size; ++slot) {
    slots_[slot].pool = this;
    slots_[slot].worker.slot = slot;
  }
}

ThreadPool::Lease::Lease(int size, int cores, Submit submit, Stopper& stopper, bool keep_alive)
    : keep_alive_(keep_alive) {
  {
    const std::lock_guard<std::mutex> lock(idle().mutex);
    auto& pools = idle().pools;
    const auto found =
        std::find_if(pools.rbegin(), pools.rend(), [&](ThreadPool* pool) { return pool->size_ == size; });
    pool_ = found == pools.rend() ? new ThreadPool(size) : *found;
    if (found != pools.rend()) pools.erase(std::next(found).base());
  }
  idle().wanted += size;
  pool_->cores_ = std::max(cores, size);
  pool_->submit_ = std::move(submit);
  for (int slot = 0; slot < size; ++slot) pool_->slots_[slot].worker.stopper = &stopper;
  pool_->spin_time_.store(kSpinInCall, std::memory_order_relaxed);
}

ThreadPool::Lease::~Lease() {
  pool_->spin_time_.store(keep_alive_ ? kSpinAfterCall : 0, std::memory_order_relaxed);
  idle().wanted -= pool_->size_;
  const std::lock_guard<std::mutex> lock(idle().mutex);
  idle().pools.push_back(pool_);
  trim_idle_memory(kMaxIdleBytes);
}

Index ThreadPool::idle_bytes() {
  const std::lock_guard<std::mutex> lock(idle().mutex);
  return trim_idle_memory(INT64_MAX);
}

void ThreadPool::release_memory() {
  const std::lock_guard<std::mutex> lock(idle().mutex);
  trim_idle_memory(0);
}

// The pools that ran last keep their memory first. Returns what is kept. The caller holds the mutex.
Index ThreadPool::trim_idle_memory(Index most) {
  Index kept = 0;
  for (auto pool = idle().pools.rbegin(); pool != idle().pools.rend(); ++pool) {
    for (int slot = 0; slot < (*pool)->size_; ++slot) {
      Worker& worker = (*pool)->slots_[slot].worker;
      for (Memory* memory :
           {&worker.scratch, &worker.kept, &worker.shared, &worker.operand, &worker.lines, &worker.arena}) {
        if (memory->bytes() > most - kept) memory->release();
        kept += memory->bytes();
      }
    }
  }
  return kept;
}

void ThreadPool::wake_workers(int width) {
  const int share = size_ * cores_ / idle().wanted.load(std::memory_order_relaxed);
  for (int number = 1; number < std::min(share, width); ++number) {
    Slot& slot = slots_[number];
    if (slot.taken.load(std::memory_order_acquire)) continue;
    slot.taken.store(true, std::memory_order_relaxed);
    if (!submit_(serve, &slot)) slot.taken.store(false, std::memory_order_relaxed);
  }
}

void ThreadPool::run(Index count, int width, Task task, const void* context) {
  task_ = task;
  context_ = context;
  unfinished_.store(count, std::memory_order_relaxed);
  for (int slot = width - 1; slot >= 0; --slot) {
    const uint64_t range = pair_of(ceil_div(count * slot, width), ceil_div(count * (slot + 1), width));
    slots_[slot].range.store(range, std::memory_order_release);
  }
  job_.store(pair_of(width, (job_.load(std::memory_order_relaxed) >> 32) + 1), std::memory_order_release);
  wake_workers(width);
  work(slots_[0], width);
  for (unsigned turn = 1; unfinished_.load(std::memory_order_acquire); ++turn) relax(turn);
  if (!has_error_.load(std::memory_order_relaxed)) return;
  has_error_.store(false, std::memory_order_relaxed);
  std::rethrow_exception(error_);
}

// It reports its own tasks before it looks for others', so that the search never holds up the end of a job.
void ThreadPool::work(Slot& own, int width) {
  const auto take = [&](uint32_t& number) {
    uint32_t end;
    return claim(own.range, false, number, end) || claim(own.stolen, false, number, end);
  };
  for (uint32_t number; take(number) || steal(own, width, number);) {
    Index done = 0;
    do {
      run_task(number, own.worker);
      ++done;
    } while (take(number));
    unfinished_.fetch_sub(done, std::memory_order_release);
  }
}

// A job cannot end while a claimed task is unfinished, so whoever holds one may read `task_` and `context_`.
void ThreadPool::run_task(Index number, Worker& worker) {
  if (has_error_.load(std::memory_order_relaxed)) return;
  try {
    worker.stop_if_asked();
    task_(context_, number, worker);
  } catch (...) {
    if (!has_error_.exchange(true)) error_ = std::current_exception();
  }
}

// Gives the first of the tasks that it takes. The rest become its stolen range, from which others may steal in turn.
bool ThreadPool::steal(Slot& own, int width, uint32_t& first) {
  for (int distance = 1; distance < width; ++distance) {
    Slot& slot = slots_[(own.worker.slot + distance) % width];
    if (uint32_t last; claim(slot.range, true, first, last) || claim(slot.stolen, true, first, last)) {
      own.stolen.store(pair_of(first + 1, last), std::memory_order_release);
      return true;
    }
  }
  return false;
}

void ThreadPool::serve(void* argument) {
  Slot& slot = *static_cast<Slot*>(argument);
  ThreadPool& pool = *slot.pool;
  for (;;) {
    const uint64_t seen = pool.job_.load(std::memory_order_acquire);
    if (const int width = int(uint32_t(seen)); slot.worker.slot < width) pool.work(slot, width);
    const int64_t since = nanoseconds();
    for (unsigned turn = 1; pool.job_.load(std::memory_order_acquire) == seen; ++turn) {
      relax(turn);
      if (turn % 64 == 0 && nanoseconds() - since > pool.spin_time_.load(std::memory_order_relaxed)) {
        return slot.taken.store(false, std::memory_order_release);
      }
    }
  }
}

}  // namespace jaxexec
