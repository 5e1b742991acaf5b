#include "update.h"

#include <cmath>
#include <deque>
#include <numeric>
#include <thread>

#include "call.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace jaxexec {
namespace {

// XLA's threads take denormal numbers for 0, so these must too. Moments that decay would otherwise become very slow.
class WithoutDenormals {
 public:
#if defined(__x86_64__)
  WithoutDenormals() : saved_(_mm_getcsr()) { _mm_setcsr(saved_ | 0x8040); }
  ~WithoutDenormals() { _mm_setcsr(saved_); }
#elif defined(__aarch64__)
  WithoutDenormals() {
    asm volatile("mrs %0, fpcr" : "=r"(saved_));
    asm volatile("msr fpcr, %0" : : "r"(saved_ | 1 << 24));
  }
  ~WithoutDenormals() { asm volatile("msr fpcr, %0" : : "r"(saved_)); }
#endif

 private:
  uint64_t saved_ = 0;
};

// The workers of the backward pass are mostly still waiting. One that has gone is replaced for as long as there is
// work.
bool start_thread(void (*function)(void*), void* argument) {
  try {
    std::thread([=] {
      [[maybe_unused]] const WithoutDenormals mode;
      function(argument);
    }).detach();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

// Another core has often just read the line, and must give it up. The built-in asks for that only on some targets.
void prefetch_to_write(const float* address) {
#if defined(__x86_64__)
  asm("prefetchw %0" : : "m"(*address));
#else
  __builtin_prefetch(address, 1);
#endif
}

struct Entry {
  Index row, place;  // in the parameter, and in the gradient
};

// By radix, which keeps the order of a row's entries, and so that of their sum.
void sort_by_row(std::vector<Entry>& entries, Index height) {
  constexpr int kBits = 10, kDigits = 1 << kBits;
  std::vector<Entry> sorted(entries.size());
  for (int shift = 0; shift < 63 && (height - 1) >> shift; shift += kBits) {
    Index starts[kDigits + 1] = {};
    for (const Entry& entry : entries) ++starts[(entry.row >> shift) % kDigits + 1];
    std::partial_sum(starts, starts + kDigits, starts);
    for (const Entry& entry : entries) sorted[starts[(entry.row >> shift) % kDigits]++] = entry;
    entries.swap(sorted);
  }
}

bool is_found_by_bisection(const std::vector<Entry>& entries, Index row) {
  for (Index low = 0, high = Index(entries.size()) - 1; low <= high;) {
    const Index middle = (low + high) / 2;
    if (entries[middle].row == row) return true;
    entries[middle].row < row ? low = middle + 1 : high = middle - 1;
  }
  return false;
}

std::vector<Entry> entries_of(const Update& update) {
  std::vector<Entry> entries;
  entries.reserve(update.row_count);
  for (Index place = 0; place < update.row_count; ++place)
    if (update.has_row(place)) entries.push_back({update.rows[place], place});
  const std::vector<Entry> given = update.visits == Update::Rows::bisected ? entries : std::vector<Entry>();
  sort_by_row(entries, update.height);
  // Paddle sorts the rows only if one appears twice, and bisects them either way.
  const auto is_same_row = [](Entry a, Entry b) { return a.row == b.row; };
  if (!given.empty() && std::adjacent_find(entries.begin(), entries.end(), is_same_row) == entries.end()) {
    const auto is_missed = [&](Entry entry) { return !is_found_by_bisection(given, entry.row); };
    entries.erase(std::remove_if(entries.begin(), entries.end(), is_missed), entries.end());
  }
  return entries;
}

// One parameter's share of the job. Its work is counted in elements, so that tasks can cut it anywhere.
class Part {
 public:
  Part(const Update& update, Index start)
      : update_(update), apply_(chosen_isa().update), width_(update.count / update.height), start_(start) {
    if (update.is_sparse() && !is_one_task()) entries_ = entries_of(update);
  }

  Index end() const {
    return start_ + (is_one_task() ? 1 : is_lazy() ? Index(entries_.size()) * width_ : update_.count);
  }

  // Does what starts within that range of the whole job.
  void run(Index first, Index last) const {
    first = std::max(first, start_) - start_;
    last = std::min(last, end()) - start_;
    if (!update_.is_sparse()) return apply_(update_, first, last - first, update_.grad + first);
    if (is_one_task()) return run_unsorted();
    first = ceil_div(first, width_);
    last = ceil_div(last, width_);
    is_lazy() ? run_entries(first, last) : run_rows(first, last);
  }

  void advance_powers() const {
    for (int number = 0; number < 2; ++number)
      if (update_.powers[number]) *update_.powers[number] *= *update_.numbers[1 + number];
  }

 private:
  bool is_lazy() const { return update_.is_sparse() && update_.visits < Update::Rows::all; }

  // Rows that need no merging are sorted only so that threads can share them, which a small gradient does not repay.
  bool is_one_task() const {
    return update_.is_sparse() && update_.visits == Update::Rows::each && update_.row_count * width_ <= 1 << 18;
  }

  void run_unsorted() const {
    for (Index place = 0; place < update_.row_count; ++place) {
      if (place + kAhead < update_.row_count && update_.has_row(place + kAhead)) prefetch(update_.rows[place + kAhead]);
      if (update_.has_row(place)) apply_(update_, update_.rows[place] * width_, width_, update_.grad + place * width_);
    }
  }

  void run_entries(Index first, Index last) const {
    while (first && first < last && entries_[first].row == entries_[first - 1].row) ++first;  // another task's row
    for (; first < last; first = run_row(first))
      if (first + kAhead < last) prefetch(entries_[first + kAhead].row);
  }

  void run_rows(Index row, Index last) const {
    const auto is_before = [&](Entry entry) { return entry.row < row; };
    Index next = std::partition_point(entries_.begin(), entries_.end(), is_before) - entries_.begin();
    for (; row < last; ++row) {
      const Index touched = next < Index(entries_.size()) ? std::min(entries_[next].row, last) : last;
      apply_(update_, row * width_, (touched - row) * width_, nullptr);
      if ((row = touched) < last) next = run_row(next);
    }
  }

  // Updates the row of that entry, and returns the first entry of the next.
  Index run_row(Index first) const {
    const Index row = entries_[first].row;
    Index last = first + 1;
    while (last < Index(entries_.size()) && entries_[last].row == row) ++last;
    const auto values = [&](Index entry) { return update_.grad + entries_[entry].place * width_; };
    if (last == first + 1 || update_.visits == Update::Rows::each) {
      for (Index entry = first; entry < last; ++entry) apply_(update_, row * width_, width_, values(entry));
      return last;
    }
    constexpr Index kChunk = 64;
    for (Index column = 0; column < width_; column += kChunk) {
      const Index count = std::min(kChunk, width_ - column);
      float sum[kChunk] = {};
      for (Index entry = first; entry < last; ++entry)
        for (Index i = 0; i < count; ++i) sum[i] += values(entry)[column + i];
      apply_(update_, row * width_ + column, count, sum);
    }
    return last;
  }

  void prefetch(Index row) const {
    constexpr Index kMost = 128;  // floats; the processor finds the rest of a longer row itself
    for (const float* tensor : update_.state)
      for (Index i = 0; tensor && i < std::min(width_, kMost); i += kLineFloats)
        prefetch_to_write(tensor + row * width_ + i);
  }

  static constexpr Index kAhead = 16;  // rows

  const Update& update_;
  decltype(Isa::update) apply_;
  Index width_, start_;
  std::vector<Entry> entries_;
};

// Lamb's first pass over a parameter, for the norms that scale its step. Its blocks do not depend on the threads.
class Trust {
 public:
  Trust(const Update& update, Index start)
      : step_(update), start_(start), squares_(2 * ceil_div(update.count, kBlock)) {
    step_.numbers[8] = &ratio_;
  }
  Trust(const Trust&) = delete;

  const Update& step() const { return step_; }
  Index end() const { return start_ + step_.count; }

  // Does the blocks that start within that range of the whole job.
  void run(Index first, Index last) {
    Update moments = step_;
    moments.formula = Update::Formula::lamb_moments;
    for (Index at = round_up(std::max(first, start_) - start_, kBlock); at < std::min(last, end()) - start_;
         at += kBlock) {
      moments.squares = &squares_[2 * (at / kBlock)];
      chosen_isa().update(moments, at, std::min(kBlock, step_.count - at), step_.grad + at);
    }
  }

  void find_ratio() {
    double sums[2] = {};
    for (size_t i = 0; i < squares_.size(); ++i) sums[i % 2] += squares_[i];
    const float param = std::sqrt(float(sums[0])), step = std::sqrt(float(sums[1]));
    if (*step_.numbers[7] && param > 0 && step > 0) ratio_ = param / step;
  }

 private:
  static constexpr Index kBlock = 2048;

  Update step_;
  Index start_;
  std::vector<float> squares_;
  float ratio_ = 1;
};

template <class Parts>
Index work_of(const Parts& parts) {
  return parts.empty() ? 0 : parts.back().end();
}

template <class Parts>
void run_parts(Parts& parts, ThreadPool& pool, int threads) {
  constexpr double kElementsAlone = 8192;  // the threads grow with the square root of the work, as for a layer
  const Index work = work_of(parts);
  const int width = std::clamp(int(std::sqrt(work / kElementsAlone)), 1, threads);
  Parallel(pool, width).for_ranges(ceil_div(work, kLineFloats), 16, [&](Index first, Index last, Worker&) {
    first *= kLineFloats;
    last = std::min<Index>(last * kLineFloats, work);
    auto part = std::partition_point(parts.begin(), parts.end(), [&](const auto& one) { return one.end() <= first; });
    do part->run(first, last);
    while (part++->end() < last);
  });
}

}  // namespace

void update(Span<Update> updates, int threads, int cores) {
  [[maybe_unused]] const WithoutDenormals mode;
  std::deque<Trust> trusts;
  std::vector<Part> steps, averages;
  for (const Update* one = updates.data; one < updates.data + updates.size; ++one) {
    if (one->skip && *one->skip) continue;
    std::vector<Part>& parts = one->formula == Update::Formula::average ? averages : steps;
    const bool is_lamb = one->formula == Update::Formula::lamb;
    parts.emplace_back(is_lamb ? trusts.emplace_back(*one, work_of(trusts)).step() : *one, work_of(parts));
  }
  Stopper never;
  const ThreadPool::Lease lease(threads, cores, start_thread, never, true);
  run_parts(trusts, lease.pool(), threads);
  for (Trust& trust : trusts) trust.find_ratio();
  run_parts(steps, lease.pool(), threads);
  for (const Part& part : steps) part.advance_powers();
  run_parts(averages, lease.pool(), threads);
}

}  // namespace jaxexec
