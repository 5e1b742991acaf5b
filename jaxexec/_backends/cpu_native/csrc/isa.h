// Compiles every kernel into the namespace JAXEXEC_ISA, for the instruction set JAXEXEC_TARGET.
//
// All other headers come before the target is switched on. Their inline functions are shared with the rest of the
// library, and so must run on any CPU.
#pragma once

#include <array>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <utility>

#include "kernel.h"

#if defined(JAXEXEC_TARGET)
#include <immintrin.h>
#elif defined(JAXEXEC_NEON)
#include <arm_neon.h>
#endif

#define JAXEXEC_PRAGMA(text) JAXEXEC_PRAGMA_OF(text)
#define JAXEXEC_PRAGMA_OF(text) _Pragma(#text)
#define JAXEXEC_STRING(name) JAXEXEC_STRING_OF(name)
#define JAXEXEC_STRING_OF(name) #name

#if defined(JAXEXEC_TARGET) && defined(__clang__)
JAXEXEC_PRAGMA(clang attribute push(__attribute__((target(JAXEXEC_TARGET))), apply_to = function))
#elif defined(JAXEXEC_TARGET)
JAXEXEC_PRAGMA(GCC push_options)
JAXEXEC_PRAGMA(GCC target(JAXEXEC_TARGET))
#endif

#include "kernels/gemm.h"

jaxexec::Isa jaxexec::JAXEXEC_TABLE{JAXEXEC_STRING(JAXEXEC_ISA), JAXEXEC_ISA::kLanes, JAXEXEC_ISA::kMaxPanel, {}};

// Declares a kernel, by its name and then those fields of `Kernel` that are not at their defaults.
#define JAXEXEC_KERNEL(word, ...) const Declared word##_kernel(JAXEXEC_TABLE, {.name = #word, __VA_ARGS__})

#include "kernels/list.h"

#if defined(JAXEXEC_TARGET) && defined(__clang__)
JAXEXEC_PRAGMA(clang attribute pop)
#elif defined(JAXEXEC_TARGET)
JAXEXEC_PRAGMA(GCC pop_options)
#endif
