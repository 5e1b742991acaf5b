#define JAXEXEC_ISA portable
#include "isa.h"
