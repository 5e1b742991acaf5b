// Dropout and its gradient, given a mask of bytes: an element is divided by numbers[0] if its byte is set, or else is
// 0.
#pragma once

#include "tiling.h"

namespace jaxexec::JAXEXEC_ISA {

// One byte in each of the first `count` lanes.
JAXEXEC_INLINE Bits load_bytes(const uint8_t* from, int count) {
#if defined(JAXEXEC_AVX512)
  if (count == kLanes)
    return Bits(_mm512_maskz_cvtepu8_epi32(0xffff, _mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
#elif defined(JAXEXEC_AVX2)
  if (count == kLanes) return Bits(_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
#endif
  Bits bytes{};
  for (int lane = 0; lane < count; ++lane) bytes[lane] = from[lane];
  return bytes;
}

inline void masked_tile(const Tiling::Tile& tile) {
  const Cells out = tile.of(tile.op.out()), mask = tile.of(tile.op.in(1));
  Source in = tile.of(tile.op.in()).source();
  if (in.step != 1) {
    copy(out.block(), in);
    in = {out.row<float>(0), out.pitch, 1};
  }
  const float divisor = tile.op.numbers[0];
  for (Index row = 0; row < out.rows; ++row) {
    const float* const from = in.data + row * in.pitch;
    const uint8_t* const bytes = mask.row<uint8_t>(row);
    float* const to = out.row<float>(row);
    for_vectors(out.columns, [&](Index i, int lanes) JAXEXEC_LAMBDA {
      const Bits kept = mask.step ? load_bytes(bytes + i, lanes) : Bits{} + *bytes;
      store(to + i, kept != 0 ? load(from + i, lanes) / divisor : Vec{}, lanes);
    });
  }
  tile.epilogue().apply(out.block());
}

inline void masked(const Instruction& op, const Parallel& parallel) { Tiling(op).for_each(parallel, 6, masked_tile); }

JAXEXEC_KERNEL(masked, .inputs = {Type::float32, Type::uint8}, .takes_steps = true, .in_place = true,
               .locality = Locality::rows, .check = check_same_shapes, .run = masked);

}  // namespace jaxexec::JAXEXEC_ISA
