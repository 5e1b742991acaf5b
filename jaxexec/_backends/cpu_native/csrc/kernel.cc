#include "kernel.h"

namespace jaxexec {

#define JAXEXEC_DECLARE(name) \
  namespace name {            \
  extern Isa isa;             \
  }
JAXEXEC_DECLARE(avx512)
JAXEXEC_DECLARE(avx2)
JAXEXEC_DECLARE(neon)
JAXEXEC_DECLARE(portable)

    Declared::Declared(Isa& isa, const Kernel& kernel)
    : Kernel(kernel) {
  isa.kernels.push_back(this);
}

std::vector<const Isa*> supported_isas() {
  std::vector<const Isa*> found;
#if defined(__x86_64__)
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
    found.push_back(&avx512::isa);
  if (has_avx2) found.push_back(&avx2::isa);
#elif defined(__aarch64__)
  found.push_back(&neon::isa);
#endif
  found.push_back(&portable::isa);
  return found;
}

}  // namespace jaxexec
