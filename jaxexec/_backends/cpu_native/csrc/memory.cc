#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <new>

namespace jaxexec {
namespace {

constexpr Index kHugePage = 2 << 20;

void use_huge_pages([[maybe_unused]] void* address, [[maybe_unused]] Index bytes) {
#ifdef MADV_HUGEPAGE
  madvise(address, bytes, MADV_HUGEPAGE);
#endif
}

}  // namespace

void prepare_to_write(std::byte* address, Index bytes) {
  constexpr Index kMinMappedBytes = 32 << 20;  // glibc reuses smaller blocks
  const Index skipped = -reinterpret_cast<uintptr_t>(address) % kHugePage;
  if (bytes >= kMinMappedBytes) use_huge_pages(address + skipped, (bytes - skipped) / kHugePage * kHugePage);
}

void Memory::release() {
  std::free(data_);
  data_ = nullptr;
  bytes_ = 0;
}

void Memory::grow(Index bytes) {
  release();
  Index alignment = kLineBytes;
#ifndef JAXEXEC_EXACT_MEMORY  // with which a sanitizer sees an access past the end
  // Huge pages spare the TLB, and map evenly onto the cache. Pages that are never touched cost nothing.
  constexpr Index kMaxSpare = 32 << 20;  // room for a slightly larger call
  if (bytes >= kHugePage / 8) bytes = round_up(bytes + std::min(bytes / 2, kMaxSpare), alignment = kHugePage);
#endif
  void* found = nullptr;
  if (posix_memalign(&found, alignment, bytes)) throw std::bad_alloc();
  if (alignment == kHugePage) use_huge_pages(found, bytes);
  data_ = found;
  bytes_ = bytes;
}

Index cache_bytes() {
  static const Index size = [] {
    Index bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return std::clamp<Index>(bytes > 0 ? bytes : 1 << 20, 256 << 10, 2 << 20);
  }();
  return size;
}

}  // namespace jaxexec
