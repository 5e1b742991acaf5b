// Balancing a matrix of weights, as `../balance.h` describes it.
#pragma once

#include "functions.h"
#include "paired_gemm.h"

namespace jaxexec::JAXEXEC_ISA {

// It takes the depth in chunks, each with sums of its own for the columns. So threads can share the work.
class Balancer {
 public:
  static Index room_for(const Balanced& matrix) {
    return 2 * ceil_div(matrix.depth, matrix.span) * ceil_div(matrix.span, kChunk) * matrix.columns;
  }

  // Only the first `used` columns are the layer's.
  Balancer(const Balanced& matrix, Index used, float* room)
      : m_(matrix),
        used_(used),
        chunks_per_span_(ceil_div(m_.span, kChunk)),
        chunks_(ceil_div(m_.depth, m_.span) * chunks_per_span_),
        sums_(room),
        faint_(sums_ + chunks_ * m_.columns),
        findings_(chunks_) {}

  // `for_each(count, body)` calls `body(number)` in any order. `fill(block, k, column)` may first put the weights into
  // a part of a panel. A matrix that does not suit ends as it was.
  template <class ForEach, class Fill>
  void run(const ForEach& for_each, const Fill& fill) {
    for_each(chunks_, [&](Index chunk) { measure(chunk, fill); });
    bool suits = used_ <= kMaxColumns && all_suit() && !has_round_weights();
    if (suits) {
      find_column_scales();
      for_each(chunks_, [&](Index chunk) { scale(chunk); });
      suits = all_suit() && finish_columns();
      if (!suits) for_each(chunks_, [&](Index chunk) { restore(chunk); });
    }
    fill_floats(m_.row_scales() + m_.depth, 0, m_.own_sums() - m_.row_scales() - m_.depth);
    if (!suits) std::fill(m_.column_scales(), m_.is_balanced(), 1);
    *m_.is_balanced() = suits;
  }

 private:
  static constexpr Index kChunk = 48;  // whole pairs, and whole tiles to transpose

  // With these limits, every scale has an inverse, and a row's scale times a column's is at most 1.
  static constexpr float kMinRowScale = 0x1p-100f, kMinColumnScale = 0x1p-120f, kMaxRowSize = 0x1p9f;
  static constexpr Index kMaxColumns = 1 << 19;

  // A result is accurate beside the sizes of its row of inputs and its column of weights. That is not enough if its
  // largest terms have weights that are faint even when balanced, so no row or column may have many of those.
  static constexpr float kFaint = 1.0f / 32, kMaxFaint = 0.4f;
  static constexpr float kDead = 1e-30f;  // the weights of a channel that training has turned off

  struct Finding {
    double round_weights = 0;
    bool suits = true;
  };

  // The power of two that is nearest to `x`, on a logarithmic scale.
  static JAXEXEC_INLINE Vec power_near(Vec x, float least) {
    return Vec(Bits(at_least(x * 1.41421356237f, splat(least))) & 0x7f800000);
  }

  Range rows_of(Index chunk) const {
    const Index start = chunk / chunks_per_span_ * m_.span, first = start + chunk % chunks_per_span_ * kChunk;
    return Range{first, first + kChunk}.within({0, std::min(start + m_.span, m_.depth)});
  }

  // The weights of later rows follow at a pitch of one panel.
  float* at(Index k, Index column) const {
    return m_.weights + (column / kPairedPanel * m_.depth + k) * kPairedPanel + column % kPairedPanel;
  }

  bool all_suit() const {
    for (const Finding& finding : findings_) {
      if (!finding.suits) return false;
    }
    return true;
  }

  // Whether many are zeros, whole numbers or simple fractions. The plain sums are then often exact.
  bool has_round_weights() const {
    double found = -double(m_.columns - used_) * m_.depth;
    for (const Finding& finding : findings_) found += finding.round_weights;
    return found > double(used_) * m_.depth / 8;
  }

  // Finds the scales of its rows, and then the sizes of its columns.
  template <class Fill>
  void measure(Index chunk, const Fill& fill) {
    const Range rows = rows_of(chunk);
    Vec sizes[kChunk] = {}, round{};
    for (Index first = 0; first < m_.columns && rows.size(); first += kPairedPanel) {
      const float* weights = at(rows.begin, first);
      fill(Block{at(rows.begin, first), kPairedPanel, rows.size(), std::min(kPairedPanel, used_ - first)}, rows.begin,
           first);
      for (Index k = 0; k < rows.size(); ++k, weights += kPairedPanel) {
        const Vec a = load(weights), b = load(weights + kLanes);
        sizes[k] += abs(a) + abs(b);
        round += one_if(256 * a == round_even(256 * a)) + one_if(256 * b == round_even(256 * b));
      }
    }
    findings_[chunk].round_weights = sum_of(round);
    for (Index k = rows.begin; k < rows.end; ++k) {
      const float size = sum_of(sizes[k - rows.begin]) / used_;
      findings_[chunk].suits &= size <= kMaxRowSize;
      // Every second pair has one sign turned. Inputs that are all positive would otherwise add up to large sums.
      m_.row_scales()[k] = power_near(splat(size), kMinRowScale)[0] * ((k - rows.begin) % 6 == 3 ? -1 : 1);
    }
    measure_columns(chunk);
  }

  void invert_row_scales(Range rows, float* inverses) const {
    for (Index k = 0; k < rows.size(); ++k) inverses[k] = 1 / m_.row_scales()[rows.begin + k];
  }

  JAXEXEC_NOINLINE void measure_columns(Index chunk) const {
    const Range rows = rows_of(chunk);
    float inverses[kChunk];
    invert_row_scales(rows, inverses);
    for (Index column = 0; column < m_.columns; column += kLanes) {
      const float* weights = at(rows.begin, column);
      Vec sum{}, largest{};
      for (Index k = 0; k < rows.size(); ++k, weights += kPairedPanel) {
        sum += abs(load(weights) * inverses[k]);
        largest = at_least(largest, abs(load(weights)));
      }
      store(sums_ + chunk * m_.columns + column,
            largest > 0 ? at_least(sum, splat(FLT_MIN)) : sum);  // it may underflow
    }
  }

  JAXEXEC_INLINE Vec total_of(const float* sums, Range chunks, Index column) const {
    Vec total{};
    for (Index chunk = chunks.begin; chunk < chunks.end; ++chunk) total += load(sums + chunk * m_.columns + column);
    return total;
  }

  JAXEXEC_NOINLINE void find_column_scales() const {
    for (Index column = 0; column < m_.columns; column += kLanes) {
      const Vec total = total_of(sums_, {0, chunks_}, column);
      const Vec scale = power_near(total / float(m_.depth) / kBalancedSize, kMinColumnScale);
      store(m_.column_scales() + column, total == 0 ? total : scale);
    }
  }

  // Also sums the products of each column's pairs, and counts the faint weights.
  JAXEXEC_NOINLINE void scale(Index chunk) {
    const Range rows = rows_of(chunk);
    float inverses[kChunk];
    invert_row_scales(rows, inverses);
    Vec faint_in_rows[kChunk] = {};
    for (Index column = 0; column < m_.columns; column += kLanes) {
      const Vec factor = 1 / at_least(load(m_.column_scales() + column), splat(kMinColumnScale));
      float* const weights = at(rows.begin, column);
      Vec products{}, faint{};
      const auto scaled = [&](Index k) JAXEXEC_LAMBDA {
        const Vec weight = load(weights + k * kPairedPanel), result = weight * factor * inverses[k];
        const Vec is_faint = abs(weight) > kDead ? one_if(abs(result) < kFaint * kBalancedSize) : Vec{};
        store(weights + k * kPairedPanel, result);
        faint += is_faint, faint_in_rows[k] += is_faint;
        return result;
      };
      Index k = 0;
      for (; k + 3 <= rows.size(); k += 3) products = fma(scaled(k), scaled(k + 1), products), scaled(k + 2);
      for (; k < rows.size(); ++k) scaled(k);
      store(sums_ + chunk * m_.columns + column, products);
      store(faint_ + chunk * m_.columns + column, faint);
    }
    for (Index k = 0; k < rows.size(); ++k) findings_[chunk].suits &= sum_of(faint_in_rows[k]) <= kMaxFaint * used_;
  }

  // Says whether each column has few faint weights.
  JAXEXEC_NOINLINE bool finish_columns() const {
    for (Index column = 0; column < m_.columns; column += kLanes) {
      if (any(total_of(faint_, {0, chunks_}, column) > kMaxFaint * m_.depth)) return false;
      for (Index first = 0; first < chunks_; first += chunks_per_span_) {
        store(m_.own_sums() + first / chunks_per_span_ * m_.columns + column,
              total_of(sums_, {first, first + chunks_per_span_}, column));
      }
    }
    return true;
  }

  JAXEXEC_NOINLINE void restore(Index chunk) const {
    const Range rows = rows_of(chunk);
    for (Index column = 0; column < m_.columns; column += kLanes) {
      for (Index k = rows.begin; k < rows.end; ++k)
        store(at(k, column), load(at(k, column)) * m_.row_scales()[k] * load(m_.column_scales() + column));
    }
  }

  const Balanced m_;
  const Index used_, chunks_per_span_, chunks_;
  float *const sums_, *const faint_;  // [chunk][column]
  std::vector<Finding> findings_;
};

// For weights that are packed already.
inline void balance_packed(const Balanced& matrix, Index used) {
  std::vector<float> room(Balancer::room_for(matrix));
  const auto in_turn = [](Index count, const auto& body) {
    for (Index number = 0; number < count; ++number) body(number);
  };
  Balancer(matrix, used, room.data()).run(in_turn, [](const Block&, Index, Index) {});
}

}  // namespace jaxexec::JAXEXEC_ISA
