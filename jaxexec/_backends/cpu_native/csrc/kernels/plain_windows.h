// Scattered results of a convolution, by their plain sums. Equal windows, of which a blank area has many, are computed
// once, and rows of zeros not at all.
#pragma once

#include "winograd_screen.h"

namespace jaxexec::JAXEXEC_ISA {

class PlainWindows {
 public:
  void clear() { windows_.clear(); }

  // The number of that result's window.
  int add(const TiledConvolution& conv, const Screen& screen, Corner result) {
    if (windows_.empty()) std::fill(std::begin(latest_), std::end(latest_), -1);
    int& number = latest_[screen.hash_of(result)];
    if (number < 0 || !are_equal(conv, screen, windows_[number], result)) {
      number = int(windows_.size());
      windows_.push_back(result);
    }
    return number;
  }

  // Each window's sums, as a row of `width` floats from that column on. They lie in one panel.
  const float* compute(const TiledConvolution& conv, const Screen& screen, Index column, Index width,
                       Memory& memory) const {
    const Instruction& op = conv.op;
    const Index count = windows_.size(), inputs = conv.inputs();
    if (!count) return nullptr;
    const Index together = conv.tap_across == 1 ? op.x.size : 1, depth = together * inputs;  // taps of a product
    float* const terms = memory.get(kRowMultiple * (width + depth) + count * width);
    float *const sums = terms + kRowMultiple * width, *const patches = sums + count * width;
    fill_floats(sums, 0, count * width);
    for (Index tap = 0; tap < op.y.size * op.x.size; tap += together) {
      const Index i = tap / op.x.size, j = tap % op.x.size;
      for (Index next = 0; next < count;) {
        Index chosen[kRowMultiple], rows = 0;
        for (; next < count && rows < kRowMultiple; ++next) {
          if (screen.has_ink(windows_[next], i)) chosen[rows++] = next;
        }
        if (!rows) break;
        float* to = patches;
        for (Index row = 0; row < rows; ++row) {
          for (Index at = j; at < j + together; ++at, to += inputs) {
            const float* pixel = conv.pixel_under(windows_[chosen[row]], i, at);
            pixel ? copy_floats(to, pixel, inputs) : fill_floats(to, 0, inputs);
          }
        }
        multiply({{terms, width, rows, width}, {patches, depth, 1}, conv.weights(column, i, j, 0), op.panel, depth});
        for (Index row = 0; row < rows; ++row)
          add_to({sums + chosen[row] * width, 0, 1, width}, {terms + row * width, 0, 1});
      }
    }
    return sums;
  }

 private:
  static bool are_equal(const TiledConvolution& conv, const Screen& screen, Corner a, Corner b) {
    for (Index i = 0; i < conv.op.y.size; ++i) {
      if (!screen.has_ink(a, i) && !screen.has_ink(b, i)) continue;
      for (Index j = 0; j < conv.op.x.size; ++j) {
        if (!same_floats(conv.pixel_under(a, i, j), conv.pixel_under(b, i, j), conv.inputs())) return false;
      }
    }
    return true;
  }

  std::vector<Corner> windows_;
  int latest_[256];  // by hash
};

}  // namespace jaxexec::JAXEXEC_ISA
