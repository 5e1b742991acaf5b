// The CTC loss of each sequence, and its gradient by the logits, which is their softmax less each class's share of the
// alignments.
//
// The gradient and the logits are [sequence, frame, class], and the loss is a list. The other inputs are the labels
// [sequence, place], and lists of the numbers of frames and of labels. `groups` is the class of the blank.
#pragma once

#include "epilogue.h"
#include "indices.h"
#include "sums.h"

namespace jaxexec::JAXEXEC_ISA {

constexpr float kNever = -1e30f;  // a logarithm of 0 with which differences stay finite

// One sequence. Its states are its labels, with a blank before, between and after them.
struct Alignment {
  Index frames = 0;  // none if the labels do not fit in them, which costs nothing
  std::vector<Index> states;

  Alignment(const Instruction& op, Index n) {
    const Index length = index_at(op.in(2), n), labels = index_at(op.in(3), n);
    bool is_valid = length >= 0 && length <= op.in().dims[1] && labels >= 0 && labels <= op.in(1).dims[1];
    states.assign(is_valid ? 2 * labels + 1 : 1, op.groups);
    Index needed = 0;
    for (size_t s = 1; s < states.size(); s += 2) {
      states[s] = index_at(op.in(1), n, s / 2);
      is_valid &= states[s] >= 0 && states[s] < op.in().dims[2];
      needed += 1 + (s > 1 && states[s] == states[s - 2]);
    }
    if (!is_valid) op.fail();
    if (is_valid && needed <= length) frames = length;
  }
};

// The largest of some floats. A NaN may be missed.
JAXEXEC_INLINE float largest_of(const float* x, Index count) {
  Vec highest = splat(-INFINITY), other = highest;  // taken in turns, so that neither waits for itself
  for_vectors(count, [&](Index i, int lanes) JAXEXEC_LAMBDA {
    const Vec next = at_least(filled(load(x + i, lanes), lanes, -INFINITY), highest);
    highest = other, other = next;
  });
  return maximum_of(at_least(highest, other));
}

// Unlike Paddle's `softmax` it has no floor. Returns the logarithm of the sum that it divided by.
JAXEXEC_NOINLINE inline float exact_softmax(float* out, const float* in, Index count, float largest) {
  const float total = long_sum(count, [&](Vec sum, Index i, int lanes) JAXEXEC_LAMBDA {
    const Vec weight = exp(load(in + i, lanes) - largest);
    store(out + i, weight, lanes);
    return sum + filled(weight, lanes, 0);
  });
  transform({out, 0, 1, count}, {out, 0, 1}, [factor = 1 / total](Vec x) JAXEXEC_LAMBDA { return x * factor; });
  return std::log(total);
}

// The logarithm of the sum of the ways into each state: from itself, from its neighbour `side` away, and from the one
// after that, if the state's `skips` is 0 and not kNever. Two floats on that side of `from` are kNever.
JAXEXEC_NOINLINE inline void join_ways(float* to, const float* from, const float* skips, int side, Index count) {
  for_vectors(count, [&](Index s, int lanes) JAXEXEC_LAMBDA {
    const Vec a = load(from + s, lanes), b = load(from + s + side, lanes);
    const Vec c = load(from + s + 2 * side, lanes) + load(skips + s, lanes), top = at_least(a, at_least(b, c));
    store(to + s, top + log(exp(a - top) + exp(b - top) + exp(c - top)), lanes);
  });
}

// Sets `to` to the sum of two rows of logarithms less its largest element, which is returned. So no precision is lost
// as the sums grow from frame to frame.
JAXEXEC_NOINLINE inline float add_rescaled(float* to, const float* a, const float* b, Index count) {
  const Block row{to, 0, 1, count};
  const auto floored = [&](Vec x) JAXEXEC_LAMBDA { return at_least(x, splat(kNever)); };
  transform(row, {a, 0, 1}, [&](Vec x, Vec y) JAXEXEC_LAMBDA { return floored(x + y); }, Source{b, 0, 1});
  const float largest = largest_of(to, count);
  transform(row, {to, 0, 1}, [&](Vec x) JAXEXEC_LAMBDA { return x - largest; });
  return largest;
}

// `emissions` has the logarithm of each state's probability in each frame. Returns the loss.
inline float align(const Instruction& op, Index n, const Alignment& own, const Block& emissions, Worker& worker) {
  const Index count = own.states.size(), pitch = count + 2;
  const Index floats = (own.frames + 4) * pitch + 2;
  float* const skips = worker.scratch.get(floats) + 2;
  std::fill_n(skips - 2, floats, kNever);
  float *const beta = skips + pitch, *const shares = beta + pitch;
  const auto alpha = [&](Index frame) { return shares + (frame + 2) * pitch; };  // from frame -1 on
  const auto emitted = [&](Index frame) { return emissions.data + frame * emissions.pitch; };
  for (Index s = 3; s < count; s += 2) {
    if (own.states[s] != op.groups && own.states[s] != own.states[s - 2]) skips[s] = 0;
  }
  double likelihood = 0;
  alpha(-1)[0] = 0;
  for (Index frame = 0; frame < own.frames; ++frame) {
    worker.stop_if_asked();
    join_ways(alpha(frame), alpha(frame - 1), skips, -1, count);
    likelihood += add_rescaled(alpha(frame), alpha(frame), emitted(frame), count);
  }
  std::fill(beta + std::max<Index>(count - 2, 0), beta + count, 0.0f);
  for (Index frame = own.frames - 1; frame >= 0; --frame) {
    worker.stop_if_asked();
    const float largest = add_rescaled(shares, alpha(frame), beta, count);
    const float log_total = exact_softmax(shares, shares, count, 0);
    if (frame == own.frames - 1) likelihood += double(largest) + log_total;
    float* const grad = op.out().at(n, frame);
    for (Index s = 0; s < count; ++s) grad[own.states[s]] -= shares[s];
    add_rescaled(shares, beta, emitted(frame), count);
    join_ways(beta, shares, skips + 2, 1, count);
  }
  return float(0 - likelihood);
}

inline void ctc(const Instruction& op, const Parallel& parallel) {
  const View &grad = op.out(), &logits = op.in();
  const Index batch = logits.dims[0], frames = logits.dims[1], classes = logits.dims[2];
  std::vector<Alignment> alignments;
  Index width = 0;
  for (Index n = 0; n < batch; ++n) width = std::max<Index>(width, alignments.emplace_back(op, n).states.size());
  float* const emissions = parallel.caller().shared.get(batch * frames * width);
  parallel.for_rows(logits, 12.0 * logits.count() / kLanes + 100.0 * batch * frames,
                    [&](Index n, Index frame, Worker&) {
                      const Alignment& own = alignments[n];
                      if (frame >= own.frames) return fill_floats(grad.at(n, frame), 0, classes);
                      const float *const in = logits.at(n, frame), largest = largest_of(in, classes);
                      float* const row = emissions + (n * frames + frame) * width;
                      for (size_t s = 0; s < own.states.size(); ++s) row[s] = in[own.states[s]] - largest;
                      const float log_total = exact_softmax(grad.at(n, frame), in, classes, largest);
                      for (size_t s = 0; s < own.states.size(); ++s) row[s] -= log_total;
                    });
  parallel.for_items(batch, 40.0 * frames * width, [&](Index n, Worker& worker) {
    *op.out(1).at(n) = align(op, n, alignments[n], {emissions + n * frames * width, width, frames, width}, worker);
  });
}

inline void check_ctc(const Instruction& op) {
  const View &grad = op.out(), &logits = op.in(), &labels = op.in(1);
  require(grad.rank == 3 && logits.agrees_with(grad, 3), "its shapes do not agree");
  require(grad.is_contiguous(2) && logits.is_contiguous(2), "its rows are not contiguous");
  require(labels.rank == 2 && labels.dims[0] == grad.dims[0], "its labels do not fit");
  for (const View& list : {op.out(1), op.in(2), op.in(3)})
    require(list.has_shape({grad.dims[0]}), "a list does not fit");
  for (int number : {1, 2, 3}) require(holds_indices(op.in(number)), "an operand has the wrong type");
  require(op.groups >= 0 && op.groups < grad.dims[2], "its blank is out of range");
  require(double(grad.dims[0]) * grad.dims[1] * labels.dims[1] < kMaxElements, "it has too many states");
}

JAXEXEC_KERNEL(
    ctc, .results = {Type::float32, Type::float32}, .inputs = {Type::float32, Type::any, Type::any, Type::any},
    .in_place = true,
    .failure = "a length is out of range of the frames or the labels, or a label is out of range of the classes",
    .check = check_ctc, .run = ctc);

}  // namespace jaxexec::JAXEXEC_ISA
