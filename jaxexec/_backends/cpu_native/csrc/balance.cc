#include "balance.h"

#include <cmath>
#include <cstring>
#include <vector>

namespace jaxexec {
namespace {

constexpr int kLanes = 4;
typedef float Floats __attribute__((vector_size(kLanes * sizeof(float)), aligned(alignof(float))));
using Bits = int32_t __attribute__((vector_size(sizeof(Floats))));

// With these limits, every scale has an inverse, and a row's scale times a column's is at most 1.
constexpr float kMinRowScale = 0x1p-100f, kMinColumnScale = 0x1p-120f, kMaxRowSize = 0x1p9f;
constexpr Index kMaxColumns = 1 << 19;

// A result is accurate beside the sizes of its row of inputs and its column of weights. That is not enough if its
// largest terms have weights that are faint even when balanced, so no row or column may have many of those.
constexpr float kFaint = 1.0f / 32, kMaxFaint = 0.4f;
constexpr float kDead = 1e-30f;  // the weights of a channel that training has turned off
constexpr float kSqrt2 = 1.41421356237f;

Floats& floats_at(float* address) { return *reinterpret_cast<Floats*>(address); }
Floats abs(Floats x) { return Floats(Bits(x) & INT32_MAX); }

// The power of two that is nearest to `x`, on a logarithmic scale.
float power_near(float x, float least) { return std::ldexp(1.0f, std::ilogb(std::max(x * kSqrt2, least))); }

float sum_of(Floats x) { return x[0] + x[1] + x[2] + x[3]; }

class Balancer {
 public:
  Balancer(const Balanced& matrix, Index panel, Index used)
      : m_(matrix), panel_(panel), used_(used), faint_in_rows_(m_.depth * kLanes) {}

  // Whether the matrix suits. If not, it is left as it was.
  bool run() {
    if (used_ > kMaxColumns || has_round_weights() || !find_row_scales()) return false;
    bool is_even = true;
    for (Index first = 0; first < m_.columns; first += panel_) {
      find_column_scales(first);
      is_even &= scale_panel(first);
    }
    for (Index k = 0; k < m_.depth; ++k) is_even &= sum_of(floats_at(&faint_in_rows_[k * kLanes])) <= kMaxFaint * used_;
    if (!is_even) restore();
    return is_even;
  }

 private:
  float* at(Index k, Index column) const {
    return m_.weights + (column / panel_ * m_.depth + k) * panel_ + column % panel_;
  }

  // Whether many of a sample are zeros, whole numbers or simple fractions. The plain sums are then often exact.
  bool has_round_weights() const {
    constexpr Index kColumns = 16, kRows = 64;
    Index found = 0;
    for (Index i = 0; i < kColumns * kRows; ++i) {
      const float weight = *at(i * m_.depth / (kColumns * kRows), i % kColumns * used_ / kColumns);
      found += 256 * weight == std::rint(256 * weight);
    }
    return found > kColumns * kRows / 8;
  }

  bool find_row_scales() {
    std::vector<float> sums(m_.depth * kLanes);
    for (float* row = m_.weights; row < m_.column_scales();) {
      for (Index k = 0; k < m_.depth; ++k, row += panel_) {
        Floats sum{};
        for (Index i = 0; i < panel_; i += kLanes) sum += abs(floats_at(row + i));
        floats_at(&sums[k * kLanes]) += sum;
      }
    }
    for (Index k = 0; k < m_.depth; ++k) {
      const float size = sum_of(floats_at(&sums[k * kLanes])) / used_;
      if (!(size <= kMaxRowSize)) return false;
      // Every second pair has one sign turned. Inputs that are all positive would otherwise add up to large sums.
      m_.row_scales()[k] = power_near(size, kMinRowScale) * (k % m_.span % 6 == 3 ? -1 : 1);
      inverses_.push_back(1 / m_.row_scales()[k]);
    }
    return true;
  }

  void find_column_scales(Index first) const {
    float* const rows = at(0, first);
    float* const scales = m_.column_scales() + first;
    std::fill_n(scales, panel_, 0);
    for (Index k = 0; k < m_.depth; ++k) {
      const float inverse = inverses_[k];
      for (Index i = 0; i < panel_; i += kLanes)
        floats_at(scales + i) += abs(floats_at(rows + k * panel_ + i) * inverse);
    }
    for (Index i = 0; i < panel_; ++i) {
      bool is_zero = !scales[i];  // or else it has underflowed
      for (Index k = 0; is_zero && k < m_.depth; ++k) is_zero = !rows[k * panel_ + i];
      scales[i] = is_zero ? 0 : power_near(scales[i] / m_.depth / kBalancedSize, kMinColumnScale);
    }
  }

  // Says whether each of its columns has few faint weights.
  bool scale_panel(Index first) {
    float* const rows = at(0, first);
    std::vector<float> factors(panel_), faint_in_columns(panel_);
    for (Index i = 0; i < panel_; ++i) factors[i] = 1 / std::max(m_.column_scales()[first + i], kMinColumnScale);
    for (Index start = 0; start < m_.depth; start += m_.span) {
      const Index count = std::min(m_.span, m_.depth - start);
      float* const sums = m_.own_sums() + start / m_.span * m_.columns + first;
      std::fill_n(sums, panel_, 0);
      for (Index k = start; k < start + count; ++k) {
        float* const row = rows + k * panel_;
        const float inverse = inverses_[k];
        Floats faint{};
        for (Index i = 0; i < panel_; i += kLanes) {
          const Floats weights = floats_at(row + i), scaled = weights * floats_at(&factors[i]) * inverse;
          const Bits is_faint = (abs(scaled) < kFaint * kBalancedSize) & (abs(weights) > kDead);
          const Floats ones = Floats(is_faint & Bits(Floats{} + 1));
          floats_at(row + i) = scaled;
          floats_at(&faint_in_columns[i]) += ones;
          faint += ones;
        }
        floats_at(&faint_in_rows_[k * kLanes]) += faint;
        if ((k - start) % 3 != 1 || k + 1 == start + count) continue;
        for (Index i = 0; i < panel_; i += kLanes)
          floats_at(sums + i) += floats_at(row + i) * floats_at(row + i - panel_);
      }
    }
    return *std::max_element(faint_in_columns.begin(), faint_in_columns.end()) <= kMaxFaint * m_.depth;
  }

  void restore() const {
    for (Index first = 0; first < m_.columns; first += panel_) {
      float* row = at(0, first);
      for (Index k = 0; k < m_.depth; ++k, row += panel_) {
        for (Index i = 0; i < panel_; i += kLanes)
          floats_at(row + i) = floats_at(row + i) * m_.row_scales()[k] * floats_at(m_.column_scales() + first + i);
      }
    }
  }

  const Balanced m_;
  const Index panel_, used_;
  std::vector<float> inverses_;       // of the rows' scales
  std::vector<float> faint_in_rows_;  // a vector of counts for each
};

}  // namespace

void balance(const Balanced& matrix, Index panel, Index used) {
  *matrix.is_balanced() = Balancer(matrix, panel, used).run();
  if (!*matrix.is_balanced()) std::fill(matrix.column_scales(), matrix.own_sums(), 1);
}

}  // namespace jaxexec
