#if defined(__aarch64__)
#define JAXEXEC_ISA neon
#define JAXEXEC_NEON
#include "isa.h"
#endif
