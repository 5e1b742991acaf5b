#include "system.h"

#include <vector>

#if defined(_WIN32)
#include <windows.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#else
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace jaxexec {

void use_huge_pages([[maybe_unused]] void* address, [[maybe_unused]] Index bytes) {
#if defined(MADV_HUGEPAGE)
  madvise(address, bytes, MADV_HUGEPAGE);
#endif
}

#if defined(_WIN32)

Index level2_cache_bytes() {
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  using Part = SYSTEM_LOGICAL_PROCESSOR_INFORMATION;
  std::vector<Part> parts(bytes / sizeof(Part));
  if (!GetLogicalProcessorInformation(parts.data(), &bytes)) return 0;
  for (const Part& part : parts)
    if (part.Relationship == RelationCache && part.Cache.Level == 2) return part.Cache.Size;
  return 0;
}

#elif defined(__APPLE__)

// Level 0 is the performance cores, several of which share a cache.
Index level2_cache_bytes() {
  const auto number = [](const char* name) {
    Index found = 0;  // a narrower answer fills its low bytes
    size_t size = sizeof found;
    return sysctlbyname(name, &found, &size, nullptr, 0) ? 0 : found;
  };
  return number("hw.perflevel0.l2cachesize") / std::max<Index>(number("hw.perflevel0.cpusperl2"), 1);
}

#elif defined(_SC_LEVEL2_CACHE_SIZE)

Index level2_cache_bytes() { return std::max(sysconf(_SC_LEVEL2_CACHE_SIZE), 0L); }

#else

Index level2_cache_bytes() { return 0; }

#endif

}  // namespace jaxexec
