// The arithmetic of a sliding window along one axis.
#pragma once

#include "view.h"

namespace jaxexec {

struct Range {
  Index begin, end;

  Index size() const { return end - begin; }
  // Its part that lies in `other`. If there is none, it is empty and still lies there.
  Range within(Range other) const {
    const Index low = std::clamp(begin, other.begin, other.end);
    return {low, std::clamp(end, low, other.end)};
  }
};

// A convolution's result number i has the window that starts at `start(i)` of its input. For a transposed convolution,
// it is the input's element number i that adds to that window of the result.
struct Window {
  Index size = 1, stride = 1, dilation = 1, padding = 0;

  Index reach() const { return (size - 1) * dilation + 1; }
  Index start(Index number) const { return number * stride - padding; }

  // The places under some windows, and the windows over some places. Either may lie in the padding.
  Range under(Range windows) const { return {start(windows.begin), start(windows.end - 1) + reach()}; }
  Range over(Range places) const {
    return {floor_div(places.begin + padding - reach(), stride) + 1, floor_div(places.end - 1 + padding, stride) + 1};
  }
  Index most_over(Index places) const { return (places + reach() - 2) / stride + 1; }  // wherever they start

  // The taps of one window, and the windows of one tap, that lie inside an axis of that length.
  Range taps_inside(Index number, Index length) const {
    return steps_inside(start(number), dilation, length).within({0, size});
  }
  Range windows_inside(Index tap, Index length) const { return steps_inside(tap * dilation - padding, stride, length); }

 private:
  static Range steps_inside(Index first, Index step, Index length) {
    const auto reaching = [&](Index place) {  // a division is slow, and most steps are 1 or 2
      const Index distance = std::max<Index>(place - first, 0);
      return step == 1 ? distance : step == 2 ? (distance + 1) / 2 : ceil_div(distance, step);
    };
    return {reaching(0), reaching(length)};
  }
};

}  // namespace jaxexec
