#if defined(__x86_64__)
#define JAXEXEC_ISA avx2
#define JAXEXEC_AVX2
#define JAXEXEC_TARGET "avx2,fma"
#include "isa.h"
#endif
