// Compiles every kernel into the namespace JAXEXEC_ISA, for the instruction set JAXEXEC_TARGET.
//
// All other headers come before the target is switched on. Their inline functions are shared with the rest of the
// library, and so must run on any CPU.
#pragma once

#include <array>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <optional>
#include <utility>

#include "kernel.h"
#include "update.h"

#if defined(JAXEXEC_TARGET)
#include <immintrin.h>
#elif defined(JAXEXEC_NEON)
#include <arm_neon.h>
#endif

// Each goes through a second macro, so that its argument is expanded first.
#define JAXEXEC_QUOTE(text) #text
#define JAXEXEC_STRING(text) JAXEXEC_QUOTE(text)
#define JAXEXEC_PRAGMA(text) _Pragma(JAXEXEC_STRING(text))

#if defined(JAXEXEC_TARGET) && defined(__clang__)
JAXEXEC_PRAGMA(clang attribute push(__attribute__((target(JAXEXEC_TARGET))), apply_to = function))
#elif defined(JAXEXEC_TARGET)
JAXEXEC_PRAGMA(GCC push_options)
JAXEXEC_PRAGMA(GCC target(JAXEXEC_TARGET))
#endif

#include "kernels/balancer.h"

jaxexec::Isa jaxexec::JAXEXEC_ISA::isa{JAXEXEC_STRING(JAXEXEC_ISA), kLanes, kMaxPanel, balance_packed, {}, {}};

// Declares a kernel, by its name and then those fields of `Kernel` that are not at their defaults.
#define JAXEXEC_KERNEL(word, ...) const Declared word##_kernel(isa, {.name = #word, __VA_ARGS__})

#include "kernels/list.h"

#if defined(JAXEXEC_TARGET) && defined(__clang__)
JAXEXEC_PRAGMA(clang attribute pop)
#elif defined(JAXEXEC_TARGET)
JAXEXEC_PRAGMA(GCC pop_options)
#endif
