#if defined(__x86_64__)
#define JAXEXEC_ISA avx512
#define JAXEXEC_AVX512
#define JAXEXEC_TARGET "avx512f,avx512dq,avx512bw,avx2,fma"
#include "isa.h"
#endif
