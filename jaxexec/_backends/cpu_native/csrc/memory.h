// Memory that is kept from call to call, so that no call waits for the system to map pages.
#pragma once

#include <cstddef>

#include "program.h"

namespace jaxexec {

constexpr Index kLineFloats = 16;  // in a cache line

class Memory {
 public:
  Memory() = default;
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() { release(); }

  // At least `count` floats, which start a cache line. What it held before may be lost.
  float* get(Index count) {
    if (count > capacity_) grow(count);
    return data_;
  }
  Index bytes() const { return capacity_ * Index(sizeof(float)); }
  void release();

 private:
  void grow(Index count);

  float* data_ = nullptr;
  Index capacity_ = 0;
};

// The size of one core's level 2 cache, in floats. Every block size follows from it.
Index cache_floats();

}  // namespace jaxexec
