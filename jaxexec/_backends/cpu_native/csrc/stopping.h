// Stopping a call halfway, for Ctrl-C. `_core/interrupts.py` is the other half.
#pragma once

#include <atomic>
#include <cstdint>
#include <stdexcept>

namespace jaxexec {

// Functions of Python's C API, and room for an exception.
struct Interpreter {
  unsigned long (*current_thread)();
  int (*lock)();
  void (*unlock)(int state);
  int (*run_signal_handlers)();
  void (*fetch_exception)(void** type, void** value, void** traceback);
  unsigned long main_thread;
  void* kept[3];
};

void watch_signals(Interpreter* interpreter);

struct Stopped : std::runtime_error {
  Stopped() : std::runtime_error("the call was interrupted") {}
};

// Of one call. It is made on the calling thread.
class Stopper {
 public:
  // Python sets `control` below 0 once it no longer waits for the results. It may be null.
  explicit Stopper(const int32_t* control);
  Stopper() : control_(nullptr), is_on_main_thread_(false) {}  // of a call that nothing stops

  // Throws Stopped if the call should end. Every thread does this before each task.
  void check(bool is_caller) {
    if (is_caller && is_on_main_thread_ && tasks_++ % 4 == 0) run_handlers_if_due();
    if (has_raised_.load(std::memory_order_relaxed) || (control_ && __atomic_load_n(control_, __ATOMIC_RELAXED) < 0))
      throw Stopped();
  }

 private:
  void run_handlers_if_due();

  const int32_t* const control_;
  const bool is_on_main_thread_;
  std::atomic<bool> has_raised_{false};
  alignas(64) unsigned tasks_ = 0;  // of the caller; many are too short to read the clock for each
};

}  // namespace jaxexec
