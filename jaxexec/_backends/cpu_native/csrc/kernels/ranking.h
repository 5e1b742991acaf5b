// Finding the best few of many values, in order. Of equal values the one with the lower index is better.
#pragma once

#include "simd.h"

namespace jaxexec::JAXEXEC_ISA {

class Ranking {
 public:
  static constexpr Index kMaxIndices = Index{1} << 32;

  enum class Order { largest, smallest, largest_number };  // in the first two, NaN is the largest value

  // It finds up to `wanted`.
  Ranking(Order order, Index wanted, Memory& memory)
      : order_(order), wanted_(wanted), keys_(memory.get<uint64_t>(2 * wanted + kBlock)) {}

  // From now on, only better values than this one count.
  void set_bar(float value) { bar_ = key_of(value, 0), bar_value_ = signed_value(value); }

  // Values whose indices count up from `first`.
  JAXEXEC_NOINLINE void offer(const float* values, Index count, Index first) {
    for (Index start = 0; start < count; start += kBlock) {
      if (start + kBlock <= count && is_below_bar(values + start)) continue;
      for (Index i = start; i < std::min(start + kBlock, count); ++i) {
        keys_[count_] = key_of(values[i], first + i);
        count_ += keys_[count_] > bar_;
      }
      if (count_ >= 2 * wanted_) drop_worst();
    }
  }

  // Puts the best in order, and says how many there are.
  JAXEXEC_NOINLINE Index finish() {
    if (count_ > wanted_) drop_worst();
    count_ < kMinForDigits ? std::sort(keys_, keys_ + count_, std::greater<>()) : sort_by_digits();
    return count_;
  }

  Index index(Index rank) const { return uint32_t(~keys_[rank]); }

 private:
  static constexpr Index kBlock = 2 * kLanes;  // values that are skipped at once
  static constexpr Index kMinForDigits = 512;  // with fewer keys, clearing the counts takes longer than comparing
  static constexpr uint32_t kSign = 1u << 31;

  float signed_value(float value) const { return order_ == Order::smallest ? -value : value; }

  // A better value has a greater key, and every key is above 0.
  JAXEXEC_INLINE uint64_t key_of(float value, Index index) const {
    const float number = signed_value(value) + 0.0f;  // -0 becomes 0
    uint32_t bits;
    std::memcpy(&bits, &number, sizeof bits);
    bits = value != value ? (order_ == Order::largest ? UINT32_MAX : 1) : bits & kSign ? ~bits : bits | kSign;
    return uint64_t(bits) << 32 | uint32_t(~index);
  }

  JAXEXEC_INLINE bool is_below_bar(const float* values) const {
    const float sign = signed_value(1);
    return maximum_of(maximum(load(values) * sign, load(values + kLanes) * sign)) <= bar_value_;
  }

  // A radix sort of the values, through the second half of the keys' memory. Its four passes end in the first half.
  void sort_by_digits() {
    uint64_t *from = keys_, *to = keys_ + wanted_, *const end = keys_ + count_;
    Index places[4][256] = {};
    const auto digit = [](uint64_t key, int pass) { return uint8_t(~key >> (32 + 8 * pass)); };
    for (const uint64_t* key = keys_; key != end; ++key) {
      JAXEXEC_UNROLL for (int pass = 0; pass < 4; ++pass)++ places[pass][digit(*key, pass)];
    }
    for (int pass = 0; pass < 4; ++pass, std::swap(from, to)) {
      Index start = 0;
      for (Index& place : places[pass]) start += std::exchange(place, start);
      for (Index i = 0; i < count_; ++i) to[places[pass][digit(from[i], pass)]++] = from[i];
    }
    // Equal values are still in the order of their indices, unless some keys have been dropped.
    for (uint64_t *first = keys_, *last; first != end; first = last) {
      last = std::find_if(first, end, [&](uint64_t key) { return (key ^ *first) >> 32; });
      if (!std::is_sorted(first, last, std::greater<>())) std::sort(first, last, std::greater<>());
    }
  }

  void drop_worst() {
    std::nth_element(keys_, keys_ + wanted_ - 1, keys_ + count_, std::greater<>());
    count_ = wanted_;
    bar_ = keys_[wanted_ - 1];
    const uint32_t high = uint32_t(bar_ >> 32), bits = high & kSign ? high ^ kSign : ~high;
    std::memcpy(&bar_value_, &bits, sizeof bits);
  }

  const Order order_;
  const Index wanted_;
  uint64_t* const keys_;
  Index count_ = 0;
  uint64_t bar_ = 0;
  float bar_value_ = NAN;  // as `signed_value` gives it. Nothing is below NaN
};

}  // namespace jaxexec::JAXEXEC_ISA
