// Surviving a read past the end of a mapped file that has been truncated. `_runtime/mapping.py` is the other half.
//
// Python holds its lock during these calls, so neither another of them nor a fork comes between. The handler may run
// on any thread at any time, and so takes no lock. Windows refuses to truncate a mapped file.
#if !defined(_WIN32)

#include <signal.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <cstdint>

#include "system.h"

namespace jaxexec {
namespace {

// It is used again but never freed, since a handler may be looking at it.
struct Range {
  Range* const next;
  std::atomic<size_t> version{0};  // odd while the range is guarded
  std::atomic<char*> start{nullptr};
  std::atomic<size_t> size{0};
  std::atomic<bool*> is_lost{nullptr};
};

std::atomic<Range*> ranges{nullptr};

// If the address is in a guarded range, the whole of that reads as zeros from now on.
bool fill_with_zeros(const void* address) {
  for (Range* range = ranges; range; range = range->next) {
    const size_t version = range->version, size = range->size;
    char* const start = range->start;
    if (version % 2 && version == range->version && uintptr_t(address) - uintptr_t(start) < size) {
      __atomic_store_n(range->is_lost.load(), true, __ATOMIC_SEQ_CST);  // before any thread can read a zero
      return mmap(start, size, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANON, -1, 0) != MAP_FAILED;
    }
  }
  return false;
}

// Ours may be put back on top of a handler that passes signals on to ours, as Python's faulthandler does. So that no
// signal goes round for ever, each handler that ours displaces gets a copy of ours.
constexpr int kMaxDisplaced = 4;
struct sigaction displaced[kMaxDisplaced];
int displaced_count = 0;

template <int kNumber>
void handle(int number, siginfo_t* info, void* context) {
  const int error = errno;
  const bool is_ours = info->si_code > 0 && fill_with_zeros(info->si_addr);  // one that was sent has no address
  errno = error;
  if (is_ours) return;
  const struct sigaction& next = displaced[kNumber];
  if (next.sa_handler == SIG_DFL || next.sa_handler == SIG_IGN) {
    sigaction(number, &next, nullptr);
    raise(number);
  } else if (next.sa_flags & SA_SIGINFO) {
    next.sa_sigaction(number, info, context);
  } else {
    next.sa_handler(number);
  }
}

constexpr decltype(&handle<0>) kHandlers[kMaxDisplaced] = {handle<0>, handle<1>, handle<2>, handle<3>};

}  // namespace

// Makes ours the first handler, unless it is.
JAXEXEC_EXPORT void jaxexec_catch_truncation() {
  struct sigaction action;
  sigaction(SIGBUS, nullptr, &action);
  for (const auto handler : kHandlers)
    if (action.sa_sigaction == handler) return;
  int number = 0;
  while (number < displaced_count && displaced[number].sa_handler != action.sa_handler) ++number;
  if (number == kMaxDisplaced) return;
  if (number == displaced_count) displaced[displaced_count++] = action;
  action.sa_sigaction = kHandlers[number];
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGBUS, &action, nullptr);
}

// A fault in those bytes will set `is_lost`. Pass the result to `jaxexec_unguard` before they are unmapped.
JAXEXEC_EXPORT void* jaxexec_guard(char* start, size_t size, bool* is_lost) {
  Range* range = ranges;
  while (range && range->version % 2) range = range->next;
  if (!range) ranges = range = new Range{ranges};
  range->start = start;
  range->size = size;
  range->is_lost = is_lost;
  ++range->version;
  jaxexec_catch_truncation();
  return range;
}

JAXEXEC_EXPORT void jaxexec_unguard(void* range) { ++static_cast<Range*>(range)->version; }

}  // namespace jaxexec

#endif
