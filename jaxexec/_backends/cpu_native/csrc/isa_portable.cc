#define JAXEXEC_ISA portable
#include "kernels/all.h"
