// What differs between Linux, macOS and Windows.
#pragma once

#include "view.h"

#if defined(_WIN32)
#define JAXEXEC_EXPORT extern "C" __declspec(dllexport)
#else
#define JAXEXEC_EXPORT extern "C" __attribute__((visibility("default")))
#endif

namespace jaxexec {

// Only Linux gives them to a process that asks. Elsewhere this does nothing.
void use_huge_pages(void* address, Index bytes);

// One core's share of its level 2 cache, or 0 if the system does not tell.
Index level2_cache_bytes();

}  // namespace jaxexec
