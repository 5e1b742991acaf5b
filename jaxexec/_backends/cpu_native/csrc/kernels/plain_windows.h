// Scattered results of a 3x3 convolution, by their plain sums. Equal windows, of which a blank area has many, are
// computed once.
#pragma once

#include "conv.h"

namespace jaxexec::JAXEXEC_ISA {

inline bool same_floats(const float* a, const float* b, Index count) {
  return a == b || (a && b && !std::memcmp(a, b, count * sizeof(float)));
}

// The pixel at [i, j] from the start of that result's window, or null in the padding.
JAXEXEC_INLINE const float* pixel_under(const Instruction& op, Corner corner, int i, int j) {
  const View& in = op.in();
  const Index y = op.y.start(corner.y) + i, x = op.x.start(corner.x) + j;
  return size_t(y) < size_t(in.dims[1]) && size_t(x) < size_t(in.dims[2]) ? in.at(corner.n, y, x) : nullptr;
}

class PlainWindows {
 public:
  void clear() { windows_.clear(); }

  // The number of that result's window. Equal windows must have the same hash.
  int add(const Instruction& op, Corner corner, uint8_t hash) {
    if (windows_.empty()) std::fill(std::begin(latest_), std::end(latest_), -1);
    int& number = latest_[hash];
    if (number < 0 || !are_equal(op, windows_[number], corner)) {
      number = int(windows_.size());
      windows_.push_back(corner);
    }
    return number;
  }

  // One panel of each window's sums, as rows of `op.panel` floats.
  const float* compute(const Instruction& op, Index panel, Memory& memory) const {
    const Index count = windows_.size(), inputs = op.in().dims[3], depth = 3 * inputs;
    if (!count) return nullptr;
    float* const patches = memory.get(kRowMultiple * depth + count * op.panel);
    float* const sums = patches + kRowMultiple * depth;
    for (int i = 0; i < 3; ++i) {
      const float* weights = op.in(1).at() + (panel * 3 + i) * depth * op.panel;
      for (Index first = 0; first < count; first += kRowMultiple) {
        const Index rows = std::min(kRowMultiple, count - first);
        for (Index at = 0; at < 3 * rows; ++at) {
          const float* pixel = pixel_under(op, windows_[first + at / 3], i, int(at % 3));
          pixel ? copy_floats(patches + at * inputs, pixel, inputs) : fill_floats(patches + at * inputs, 0, inputs);
        }
        multiply({{sums + first * op.panel, op.panel, rows, op.panel},
                  {patches, depth, 1},
                  weights,
                  op.panel,
                  depth,
                  i > 0});
      }
    }
    return sums;
  }

 private:
  static bool are_equal(const Instruction& op, Corner a, Corner b) {
    for (int tap = 0; tap < 9; ++tap) {
      if (!same_floats(pixel_under(op, a, tap / 3, tap % 3), pixel_under(op, b, tap / 3, tap % 3), op.in().dims[3]))
        return false;
    }
    return true;
  }

  std::vector<Corner> windows_;
  int latest_[256];  // by hash
};

}  // namespace jaxexec::JAXEXEC_ISA
