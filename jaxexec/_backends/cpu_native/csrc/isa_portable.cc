#define JAXEXEC_ISA portable
#define JAXEXEC_TABLE portable_isa
#include "isa.h"
