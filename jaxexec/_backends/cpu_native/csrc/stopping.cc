#include "stopping.h"

#include <chrono>

namespace jaxexec {
namespace {

using Clock = std::chrono::steady_clock;

// Another Python thread may keep the interpreter's lock for 5 ms before it gives way.
constexpr auto kInterval = std::chrono::milliseconds(100);

Interpreter* python = nullptr;
Clock::time_point last_run;  // over all calls, since one of XLA's loops may make many short ones

}  // namespace

void watch_signals(Interpreter* interpreter) { python = interpreter; }

Stopper::Stopper(const int32_t* control)
    : control_(control), is_on_main_thread_(python && python->current_thread() == python->main_thread) {}

void Stopper::run_handlers_if_due() {
  if (has_raised_.load(std::memory_order_relaxed) || Clock::now() - last_run < kInterval) return;
  const int state = python->lock();
  if (python->run_signal_handlers() < 0) {
    python->fetch_exception(&python->kept[0], &python->kept[1], &python->kept[2]);
    has_raised_.store(true, std::memory_order_relaxed);
  }
  python->unlock(state);
  last_run = Clock::now();
}

}  // namespace jaxexec
