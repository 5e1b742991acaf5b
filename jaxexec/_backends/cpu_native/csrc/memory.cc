#include "memory.h"

#include <new>

#include "system.h"

namespace jaxexec {
namespace {

constexpr Index kHugePage = 2 << 20;

}  // namespace

void prepare_to_write(std::byte* address, Index bytes) {
  constexpr Index kMinMappedBytes = 32 << 20;  // glibc reuses smaller blocks
  const Index skipped = -reinterpret_cast<uintptr_t>(address) % kHugePage;
  if (bytes >= kMinMappedBytes) use_huge_pages(address + skipped, (bytes - skipped) / kHugePage * kHugePage);
}

void Memory::release() {
  operator delete(data_, std::align_val_t(alignment_));
  data_ = nullptr;
  bytes_ = 0;
}

void Memory::grow(Index bytes) {
  release();
  alignment_ = kLineBytes;
#ifndef JAXEXEC_EXACT_MEMORY  // with which a sanitizer sees an access past the end
  // Huge pages spare the TLB, and map evenly onto the cache. Pages that are never touched cost nothing.
  constexpr Index kMaxSpare = 32 << 20;  // room for a slightly larger call
  if (bytes >= kHugePage / 8) bytes = round_up(bytes + std::min(bytes / 2, kMaxSpare), alignment_ = kHugePage);
#endif
  data_ = operator new(bytes, std::align_val_t(alignment_), std::nothrow);  // a sanitizer cannot throw
  if (!data_) throw std::bad_alloc();
  if (alignment_ == kHugePage) use_huge_pages(data_, bytes);
  bytes_ = bytes;
}

Index cache_bytes() {
  static const Index size = [] {
    const Index bytes = level2_cache_bytes();
    return std::clamp<Index>(bytes ? bytes : 1 << 20, 256 << 10, 2 << 20);
  }();
  return size;
}

}  // namespace jaxexec
