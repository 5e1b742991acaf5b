#include "team.h"

#include <sched.h>

#include <chrono>
#include <mutex>
#include <thread>

namespace jaxexec {
namespace {

// Waking a thread takes tens of microseconds, so a helper spins between the kernels of a call, though not for long.
constexpr int64_t kPatienceInCall = 1'000'000, kPatienceAfterCall = 500'000;

constexpr Index kMaxIdleBytes = 512 << 20;  // of all the teams that are not in a call

struct Idle {
  std::mutex mutex;
  std::vector<Team*> teams;
  std::atomic<int> calls{0};  // that are running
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

uint64_t range_of(uint64_t begin, uint64_t end) { return begin | end << 32; }

// The owner takes one task from the front, and a thief half of them from the back.
bool claim(std::atomic<uint64_t>& range, bool steals, uint32_t& first, uint32_t& last) {
  for (uint64_t seen = range.load(std::memory_order_relaxed);;) {
    const uint32_t begin = uint32_t(seen), end = seen >> 32;
    if (begin >= end) return false;
    first = steals ? (begin + end) / 2 : begin;
    last = steals ? end : begin + 1;
    const uint64_t rest = steals ? range_of(begin, first) : range_of(last, end);
    if (range.compare_exchange_weak(seen, rest, std::memory_order_acquire, std::memory_order_relaxed)) return true;
  }
}

}  // namespace

int usable_cores() {
  static const int count = [] {
#ifdef CPU_COUNT
    cpu_set_t allowed;
    if (!sched_getaffinity(0, sizeof allowed, &allowed)) return CPU_COUNT(&allowed);
#endif
    return int(std::max(std::thread::hardware_concurrency(), 1u));
  }();
  return count;
}

Team::Team(int size) : size_(size), seats_(new Seat[size]) {
  for (int seat = 0; seat < size; ++seat) {
    seats_[seat].team = this;
    seats_[seat].worker.seat = seat;
  }
}

Team::Lease::Lease(int size, Summon summon, bool lingers) : lingers_(lingers) {
  {
    const std::lock_guard<std::mutex> lock(idle().mutex);
    auto& teams = idle().teams;
    const auto found = std::find_if(teams.rbegin(), teams.rend(), [&](Team* team) { return team->size_ == size; });
    team_ = found == teams.rend() ? new Team(size) : *found;
    if (found != teams.rend()) teams.erase(std::next(found).base());
  }
  ++idle().calls;
  team_->summon_ = std::move(summon);
  team_->patience_.store(kPatienceInCall, std::memory_order_relaxed);
}

Team::Lease::~Lease() {
  team_->patience_.store(lingers_ ? kPatienceAfterCall : 0, std::memory_order_relaxed);
  --idle().calls;
  const std::lock_guard<std::mutex> lock(idle().mutex);
  idle().teams.push_back(team_);
  trim_idle_memory(kMaxIdleBytes);
}

void Team::release_memory() {
  const std::lock_guard<std::mutex> lock(idle().mutex);
  trim_idle_memory(0);
}

// The teams that ran last keep their memory first. The caller holds the mutex.
void Team::trim_idle_memory(Index most) {
  for (auto team = idle().teams.rbegin(); team != idle().teams.rend(); ++team) {
    for (int seat = 0; seat < (*team)->size_; ++seat) {
      Worker& worker = (*team)->seats_[seat].worker;
      for (Memory* memory : {&worker.scratch, &worker.transforms, &worker.shared, &worker.windows, &worker.arena}) {
        if (memory->bytes() > most) memory->release();
        most -= memory->bytes();
      }
    }
  }
}

void Team::summon_helpers() {
  const int share = size_ / idle().calls.load(std::memory_order_relaxed);  // calls at the same time divide the cores
  for (int number = 1; number < share; ++number) {
    Seat& seat = seats_[number];
    if (seat.taken.load(std::memory_order_acquire)) continue;
    seat.taken.store(true, std::memory_order_relaxed);
    if (!summon_(help, &seat)) seat.taken.store(false, std::memory_order_relaxed);
  }
}

void Team::run(Index count, Task task, const void* context) {
  task_ = task;
  context_ = context;
  unfinished_.store(count, std::memory_order_relaxed);
  for (int seat = size_ - 1; seat >= 0; --seat) {
    const uint64_t range = range_of(ceil_div(count * seat, size_), ceil_div(count * (seat + 1), size_));
    seats_[seat].range.store(range, std::memory_order_release);
  }
  jobs_.fetch_add(1, std::memory_order_release);
  summon_helpers();
  work(seats_[0]);
  for (unsigned turn = 1; unfinished_.load(std::memory_order_acquire); ++turn) relax(turn);
  if (out_of_memory_.exchange(false)) throw std::bad_alloc();
}

// A job cannot end while a claimed task is unfinished, so whoever holds one may read `task_` and `context_`.
void Team::work(Seat& own) {
  Index done = 0;
  for (uint32_t first, last;
       claim(own.range, false, first, last) || claim(own.loot, false, first, last) || steal(own, first); ++done) {
    try {
      task_(context_, first, own.worker);
    } catch (const std::bad_alloc&) {
      out_of_memory_ = true;
    }
  }
  if (done) unfinished_.fetch_sub(done, std::memory_order_release);
}

// Gives the first of the tasks that it takes. The rest become its loot, from which others may steal in turn.
bool Team::steal(Seat& own, uint32_t& first) {
  for (int distance = 1; distance < size_; ++distance) {
    Seat& seat = seats_[(own.worker.seat + distance) % size_];
    if (uint32_t last; claim(seat.range, true, first, last) || claim(seat.loot, true, first, last)) {
      own.loot.store(range_of(first + 1, last), std::memory_order_release);
      return true;
    }
  }
  return false;
}

void Team::help(void* argument) {
  Seat& seat = *static_cast<Seat*>(argument);
  Team& team = *seat.team;
  for (;;) {
    const uint64_t seen = team.jobs_.load(std::memory_order_acquire);
    team.work(seat);
    const int64_t since = nanoseconds();
    for (unsigned turn = 1; team.jobs_.load(std::memory_order_acquire) == seen; ++turn) {
      relax(turn);
      if (turn % 64 == 0 && nanoseconds() - since > team.patience_.load(std::memory_order_relaxed)) {
        return seat.taken.store(false, std::memory_order_release);
      }
    }
  }
}

}  // namespace jaxexec
