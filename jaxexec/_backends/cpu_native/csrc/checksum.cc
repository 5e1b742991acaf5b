// Telling whether some memory has changed, without keeping a copy of it.
#include <cstdint>
#include <cstring>

#include "system.h"

namespace {

constexpr int kLanes = 4;  // which hide the latency of a multiplication
constexpr size_t kBlock = 16 * kLanes;
// Each holds a float32 NaN, so no weights cancel it and make a product zero.
constexpr uint64_t kSalt = 0x7fe5a3c9b4d1e68b, kSeed = 0xffd2c78e4b3a9d35;

// The upper half of the product depends on every bit of both.
uint64_t mixed(uint64_t a, uint64_t b) {
  const __uint128_t product = __uint128_t(a) * b;
  return uint64_t(product) ^ uint64_t(product >> 64);
}

inline void absorb(uint64_t (&lanes)[kLanes], const unsigned char* block) {
#pragma GCC unroll 4
  for (int lane = 0; lane < kLanes; ++lane) {
    uint64_t words[2];
    std::memcpy(words, block + sizeof words * lane, sizeof words);
    lanes[lane] = mixed(words[0] ^ kSalt, words[1] ^ lanes[lane]);
  }
}

}  // namespace

// 64 bits, which are only to be compared with those of the same size.
JAXEXEC_EXPORT uint64_t jaxexec_checksum(const unsigned char* bytes, size_t size) {
  uint64_t lanes[kLanes] = {kSeed, kSeed, kSeed, kSeed}, sum = kSeed;
  for (; size >= kBlock; bytes += kBlock, size -= kBlock) absorb(lanes, bytes);
  unsigned char rest[kBlock] = {};
  if (size) std::memcpy(rest, bytes, size);
  absorb(lanes, rest);
  for (const uint64_t lane : lanes) sum = mixed(lane ^ kSalt, sum);
  return sum;
}
