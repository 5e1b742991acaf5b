#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <new>

namespace jaxexec {

void Memory::release() {
  std::free(data_);
  data_ = nullptr;
  capacity_ = 0;
}

void Memory::grow(Index count) {
  constexpr Index kHugePage = 2 << 20;
  release();
  Index bytes = count * sizeof(float), alignment = kLineFloats * sizeof(float);
#ifndef JAXEXEC_EXACT_MEMORY  // with which a sanitizer sees an access past the end
  // Huge pages spare the TLB, and map evenly onto the cache. Pages that are never touched cost nothing.
  constexpr Index kMaxSpare = 32 << 20;  // room for a slightly larger call
  if (bytes >= kHugePage / 8) bytes = round_up(bytes + std::min(bytes / 2, kMaxSpare), alignment = kHugePage);
#endif
  void* found = nullptr;
  if (posix_memalign(&found, alignment, bytes)) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  if (alignment == kHugePage) madvise(found, bytes, MADV_HUGEPAGE);
#endif
  data_ = static_cast<float*>(found);
  capacity_ = bytes / sizeof(float);
}

Index cache_floats() {
  static const Index floats = [] {
    Index bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return std::clamp<Index>(bytes > 0 ? bytes : 1 << 20, 256 << 10, 2 << 20) / Index(sizeof(float));
  }();
  return floats;
}

}  // namespace jaxexec
