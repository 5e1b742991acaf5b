// Random numbers. Each is a function of a key and of its own position, and has the bits that the rules draw.
#pragma once

#include "functions.h"
#include "words.h"

namespace jaxexec::JAXEXEC_ISA {

// JAX's key of two words, which a program holds as a list of int32.
struct Key {
  uint32_t first, second;

  explicit Key(const View& list) : first(list.at<int32_t>()[0]), second(list.at<int32_t>()[1]) {}
};

inline void check_key(const View& view) { require(view.is_list_of(2), "its key is not two words"); }

// The positions of one vector, modulo 2^32.
JAXEXEC_INLINE Words positions_from(Index first) {
  return Words(lane_numbers(std::make_integer_sequence<int, kLanes>())) + uint32_t(first);
}

struct WordPairs {
  Words first, second;
};

// Threefry-2x32, JAX's generator, encrypts a pair of words.
JAXEXEC_INLINE WordPairs threefry(Key key, Words a, Words b) {
  constexpr int kRotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  const uint32_t keys[] = {key.first, key.second, key.first ^ key.second ^ 0x1bd11bda};
  a += keys[0], b += keys[1];
  JAXEXEC_UNROLL for (uint32_t group = 1; group <= 5; ++group) {
    JAXEXEC_UNROLL for (const int by : kRotations[(group - 1) % 2]) a += b, b = (b << by | b >> (32 - by)) ^ a;
    a += keys[group % 3], b += keys[(group + 1) % 3] + group;
  }
  return {a, b};
}

// MurmurHash3's finalizer.
JAXEXEC_INLINE Words scrambled(Words bits) {
  bits = (bits ^ bits >> 16) * 0x85ebca6b;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35;
  return bits ^ bits >> 16;
}

// Whether dropout keeps each element of the vector that starts at that position of the flat tensor.
JAXEXEC_INLINE Bits is_kept(Key key, Index first, float keep_rate) {
  const Words bits = scrambled(scrambled(positions_from(first) + key.first) ^ key.second);
  return to_floats(bits >> 8) * 0x1p-24f < keep_rate;
}

// `jax.random.fold_in`, of a key and a list of one number.
inline void fold_in(const Instruction& op, const Parallel&) {
  const auto [a, b] = threefry(Key(op.in()), Words{}, Words{} + uint32_t(*op.in(1).at<int32_t>()));
  op.out().at<int32_t>()[0] = a[0], op.out().at<int32_t>()[1] = b[0];
}

inline void check_fold_in(const Instruction& op) { check_key(op.out()), check_key(op.in()); }

// Calls `body(first, count)` for runs of at most `length` elements of a result that is a list.
template <class Body>
JAXEXEC_INLINE void for_runs(const Instruction& op, const Parallel& parallel, Index length, const Body& body) {
  const Index count = op.out().dims[0];
  parallel.for_ranges(ceil_div(count, length), 40, [&](Index begin, Index end, Worker&) {
    for (Index first = begin * length; first < end * length; first += length)
      body(first, std::min(length, count - first));
  });
}

// One vector of `jax.random.uniform` between 0 and 1.
JAXEXEC_INLINE Vec uniform_from(Key key, Index first) {
  const auto [a, b] = threefry(key, Words{} + uint32_t(first >> 32), positions_from(first));
  return Vec((a ^ b) >> 9 | Words(splat(1))) - 1.0f;
}

inline void uniform(const Instruction& op, const Parallel& parallel) {
  for_runs(op, parallel, kLanes, [out = op.out().at(), key = Key(op.in())](Index first, Index count) JAXEXEC_LAMBDA {
    store(out + first, uniform_from(key, first), int(count));
  });
}

// By Giles's two polynomials, as XLA does, for x strictly between -1 and 1.
JAXEXEC_INLINE Vec inverse_erf(Vec x) {
  constexpr float kCentral[] = {2.81022636e-08f, 3.43273939e-07f, -3.5233877e-06f, -4.39150654e-06f, 0.00021858087f,
                                -0.00125372503f, -0.00417768164f, 0.246640727f,    1.50140941f};
  constexpr float kTail[] = {-0.000200214257f, 0.000100950558f, 0.00134934322f, -0.00367342844f, 0.00573950773f,
                             -0.0076224613f,   0.00943887047f,  1.00167406f,    2.83297682f};
  const Vec w = -log1p(-x * x), at = w < 5 ? w - 2.5f : sqrt(w) - 3.0f;
  Vec sum{};
  JAXEXEC_UNROLL for (int i = 0; i < 9; ++i) sum = fma(sum, at, w < 5 ? splat(kCentral[i]) : splat(kTail[i]));
  return sum * x;
}

// `jax.random.normal`.
inline void gaussian(const Instruction& op, const Parallel& parallel) {
  constexpr float kLowest = -1 + 0x1p-24f, kRootOfTwo = 1.41421356f;
  for_runs(op, parallel, kLanes, [out = op.out().at(), key = Key(op.in())](Index first, Index count) JAXEXEC_LAMBDA {
    store(out + first, kRootOfTwo * inverse_erf(uniform_from(key, first) * 2.0f + kLowest), int(count));
  });
}

// A byte for each element, which is 1 at the rate numbers[0].
inline void dropout_mask(const Instruction& op, const Parallel& parallel) {
  uint8_t* const out = op.out().at<uint8_t>();
  const float keep_rate = op.numbers[0];
  for_runs(op, parallel, sizeof(Words), [&, key = Key(op.in())](Index first, Index count) JAXEXEC_LAMBDA {
    const auto kept = [&](int v) JAXEXEC_LAMBDA { return Words(is_kept(key, first + v * kLanes, keep_rate) & 1); };
    const Words bytes = halved<8>(halved<16>(kept(0), kept(1)), halved<16>(kept(2), kept(3)));
    count == sizeof bytes ? std::memcpy(out + first, &bytes, sizeof bytes) : std::memcpy(out + first, &bytes, count);
  });
}

inline void check_draws(const Instruction& op) {
  check_key(op.in());
  require(op.out().is_list_of(op.out().dims[0]), "its result is not a list");
}

JAXEXEC_KERNEL(fold_in, .results = {Type::int32}, .inputs = {Type::int32, Type::int32}, .check = check_fold_in,
               .run = fold_in);
JAXEXEC_KERNEL(uniform, .inputs = {Type::int32}, .check = check_draws, .run = uniform);
JAXEXEC_KERNEL(gaussian, .inputs = {Type::int32}, .check = check_draws, .run = gaussian);
JAXEXEC_KERNEL(dropout_mask, .results = {Type::uint8}, .inputs = {Type::int32}, .check = check_draws,
               .run = dropout_mask);

}  // namespace jaxexec::JAXEXEC_ISA
