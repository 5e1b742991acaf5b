// Memory that is kept from call to call, so that no call waits for the system to map pages.
#pragma once

#include "view.h"

namespace jaxexec {

constexpr Index kLineBytes = 64, kLineFloats = kLineBytes / sizeof(float);  // in a cache line

class Memory {
 public:
  Memory() = default;
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() { release(); }

  // At least `count` elements, which start a cache line. What it held before may be lost.
  template <class Element = float>
  Element* get(Index count) {
    if (count * Index(sizeof(Element)) > bytes_) grow(count * sizeof(Element));
    return static_cast<Element*>(data_);
  }
  Index bytes() const { return bytes_; }
  void release();

 private:
  void grow(Index bytes);

  void* data_ = nullptr;
  Index bytes_ = 0, alignment_ = kLineBytes;
};

// Asks for huge pages under a buffer so large that the allocator has just mapped it, which saves most page faults.
void prepare_to_write(std::byte* address, Index bytes);

// The size of one core's level 2 cache. Every block size follows from it.
Index cache_bytes();
inline Index cache_floats() { return cache_bytes() / Index(sizeof(float)); }

}  // namespace jaxexec
