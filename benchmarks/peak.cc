// The most arithmetic that one core can do. `kernels.py` compiles it for the CPU at hand, with LANES floats in a
// vector.
extern "C" double multiply_adds(float factor) {
  using Vec = float __attribute__((vector_size(LANES * sizeof(float))));
  constexpr int kSums = 12, kTurns = 1 << 20;  // enough sums to hide the latency of two FMA units
  Vec sums[kSums] = {};
  for (int i = 0; i < kSums; ++i) sums[i] += factor * i;
  for (int turn = 0; turn < kTurns; ++turn) {
#pragma GCC unroll 12
    for (Vec& sum : sums) sum = sum * factor + factor;
  }
  [[maybe_unused]] volatile Vec kept;
#pragma GCC unroll 12
  for (const Vec& sum : sums) kept = sum;
  return double(kTurns) * kSums * LANES;
}
