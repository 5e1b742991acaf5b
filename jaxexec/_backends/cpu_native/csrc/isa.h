// The kernels are compiled once for each instruction set, and one set is chosen when the library is loaded.
#pragma once

#include "program.h"
#include "team.h"

namespace jaxexec {

struct Isa {
  const char* name;
  Index lanes;       // floats in a vector
  Index max_panel;   // the most columns that a product keeps in registers
  double (*peak)();  // runs nothing but multiply-adds for a moment, and returns how many
  void (*kernels[int(Kernel::count)])(const Instruction&, const Crew&);
};

#if defined(__x86_64__)
namespace avx512 {
extern const Isa isa;
}
namespace avx2 {
extern const Isa isa;
}
#elif defined(__aarch64__)
namespace neon {
extern const Isa isa;
}
#endif
namespace portable {
extern const Isa isa;
}

}  // namespace jaxexec
