// Reads a block of memory as fast as one core can. `decoder.py` compiles it for the CPU at hand, with LANES floats in a
// vector.
extern "C" float read_all(const float* block, long floats) {
  using Vec = float __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float))));
  constexpr int kStreams = 4;  // the prefetchers keep more lines in flight for several streams than for one
  const Vec* vectors = reinterpret_cast<const Vec*>(block);
  const long length = floats / LANES / kStreams;
  Vec sums[kStreams] = {};
  for (long at = 0; at < length; ++at) {
#pragma GCC unroll 4
    for (int stream = 0; stream < kStreams; ++stream) sums[stream] += vectors[stream * length + at];
  }
  float total = 0;
  for (const Vec& sum : sums)
    for (int lane = 0; lane < LANES; ++lane) total += sum[lane];
  return total;
}
