#include "cpu.h"

#include <cstddef>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace jaxexec {
namespace {

constexpr double kEmulated = 0.1;

#if defined(__x86_64__)

// Under a hypervisor the instruction takes microseconds, so this is asked once.
struct Cpu {
  enum { eax, ebx, ecx, edx };
  unsigned vendor[4] = {}, version[4] = {}, features[2][4] = {};

  Cpu() {
    const auto ask = [](unsigned leaf, unsigned part, unsigned* to) {
      __get_cpuid_count(leaf, part, to + eax, to + ebx, to + ecx, to + edx);
    };
    ask(0, 0, vendor), ask(1, 0, version), ask(7, 0, features[0]), ask(7, 1, features[1]);
  }

  // `__builtin_cpu_supports` would need the compiler's runtime, and with Zig's for Windows it finds nothing.
  int vector_bits() const {
    const auto has = [](unsigned word, unsigned bits) { return (word & bits) == bits; };
    if (!has(version[ecx], bit_OSXSAVE | bit_AVX | bit_FMA)) return 128;
    unsigned saved;  // the registers that the system keeps for each thread
    asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
    if (!has(saved, 0x06) || !has(features[0][ebx], bit_AVX2)) return 128;
    return has(saved, 0xe0) && has(features[0][ebx], bit_AVX512F | bit_AVX512DQ | bit_AVX512BW) ? 512 : 256;
  }

  double rate(Feature feature) const {
    const bool is_intel = vendor[ebx] == signature_INTEL_ebx;
    const unsigned family = (version[eax] >> 8 & 15) + (version[eax] >> 20 & 255);
    switch (feature) {
      case Feature::adders:  // Intel's share their ports with the multipliers
        return !is_intel && family >= 0x19 && features[0][ebx] >> 16 & 1 ? 1.5 : 0;
      case Feature::avx512_bf16:  // Intel's cores start at most one in the time of two FMAs
        return (features[1][eax] >> 5 & 1) * (is_intel ? 1 : 2);
      case Feature::avx512_vnni:
        return (features[0][ecx] >> 11 & 1) * 4;
      case Feature::avx_vnni:
        return (features[1][eax] >> 4 & 1) * 4;
      case Feature::int16_pairs:  // a second multiplier came with Skylake, as CLFLUSHOPT did, and with Zen 3
        return (is_intel ? features[0][ebx] >> 23 & 1 : family >= 0x19) ? 1.5 : 1;
      default:
        return 0;
    }
  }
};

#else

struct Cpu {
  bool has_dotprod = false, has_bf16 = false;

  Cpu() {
#if defined(__aarch64__) && defined(__APPLE__)
    const auto has = [](const char* name) {
      int found = 0;
      size_t size = sizeof found;
      return !sysctlbyname(name, &found, &size, nullptr, 0) && found;
    };
    has_dotprod = has("hw.optional.arm.FEAT_DotProd"), has_bf16 = has("hw.optional.arm.FEAT_BF16");
#elif defined(__aarch64__) && defined(__linux__)
    has_dotprod = getauxval(AT_HWCAP) >> 20 & 1, has_bf16 = getauxval(AT_HWCAP2) >> 14 & 1;
#endif
  }

  double rate(Feature feature) const {
    return feature == Feature::arm_dotprod ? 4 * has_dotprod : feature == Feature::arm_bf16 ? 2 * has_bf16 : 0;
  }
};

#endif

const Cpu& this_cpu() {
  static const Cpu cpu;
  return cpu;
}

}  // namespace

double rate_of(Feature feature) { return feature == Feature::none ? kEmulated : this_cpu().rate(feature); }

#if defined(__x86_64__)
int vector_bits() { return this_cpu().vector_bits(); }
#endif

}  // namespace jaxexec
