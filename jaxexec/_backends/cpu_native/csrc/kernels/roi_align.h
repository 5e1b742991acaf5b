// The means of bilinear samples in a grid of bins over each box: [box, row, column, channel].
//
// The inputs are channels-last images, the boxes [box, 4], and how many of them each image has. The numbers are the
// images' pixels in a unit of the boxes, the samples along a bin's side or 0 for one in each pixel, and whether pixels
// have their centres at halves.
#pragma once

#include "between_pixels.h"
#include "indices.h"
#include "rows.h"

namespace jaxexec::JAXEXEC_ISA {

// What a bin's samples take of the pixels along one axis. A pixel's weight is the product of its shares along the two.
class BinShares {
 public:
  struct Share {
    Index place;
    float weight;
  };
  std::vector<Share> shares;
  bool has_samples = false;

  // With `widens`, a box is at least one pixel high and wide.
  BinShares(const View& images, const View& bins, bool widens) : images_(images), bins_(bins), widens_(widens) {}

  // `axis` is the images', 1 or 2.
  void find(const Instruction& op, Index box, int axis, Index bin) {
    const bool is_aligned = op.numbers[2] != 0, is_adaptive = !(op.numbers[1] > 0);
    const auto corner = [&](int i) { return *op.in(1).at(box, i) * op.numbers[0] - (is_aligned ? 0.5f : 0); };
    const float start = corner(2 - axis), length = corner(4 - axis) - start, size = images_.dims[axis];
    const float width = (widens_ ? std::max(length, 1.0f) : length) / bins_.dims[axis];
    const float count = is_adaptive ? std::ceil(width) : op.numbers[1];
    shares.clear();
    has_samples = count >= 1 && count < 0x1p31f;
    if (!has_samples) return;
    // Of a huge bin's samples, which are over half a pixel apart, only a few lie in the image.
    const double outside = is_adaptive ? (-2 - start - double(width) * bin) / width * count : 0;
    const Index first = outside > 0 ? Index(std::min<double>(outside, count)) : 0;
    const Index end = is_adaptive ? std::min<Index>(count, first + 2 * images_.dims[axis] + 8) : Index(count);
    for (Index i = first; i < end; ++i) {
      const float place = start + width * (bin + (i + 0.5f) / count);
      if (!(place >= -1 && place <= size)) continue;
      const float inside = std::clamp(place, 0.0f, size - 1), past = inside - std::floor(inside);
      add(std::min(Index(inside), images_.dims[axis] - 1), (1 - past) / count);
      add(std::min(Index(inside) + 1, images_.dims[axis] - 1), past / count);
    }
  }

 private:
  void add(Index place, float weight) {
    for (size_t back = 1; back <= std::min<size_t>(2, shares.size()); ++back) {
      if (Share& share = shares[shares.size() - back]; share.place == place) return void(share.weight += weight);
    }
    shares.push_back({place, weight});
  }

  const View &images_, &bins_;
  const bool widens_;
};

constexpr char kMiscountedBoxes[] = "its counts of boxes for each image do not add up to the number of boxes";

class BoxOwners {
 public:
  BoxOwners(const Instruction& op, const View& images) : ends_(images.dims[0]) {
    Index total = 0;
    for (Index n = 0; n < images.dims[0]; ++n) ends_[n] = total += int32_t(index_at(op.in(2), n));
    if (total != op.in(1).dims[0]) op.fail();
  }

  Index image_of(Index box) const {
    return std::count_if(ends_.begin(), ends_.end() - 1, [&](Index end) { return box >= end; });
  }

 private:
  std::vector<Index> ends_;
};

inline void roi_align(const Instruction& op, const Parallel& parallel) {
  const View &out = op.out(), &in = op.in();
  const Index channels = out.dims[3];
  const BoxOwners owners(op, in);
  parallel.for_ranges(out.dims[0], out.count(1), [&](Index begin, Index end, Worker&) {
    BinShares rows(in, out, op.numbers[2] == 0);
    std::vector<BinShares> columns(out.dims[2], rows);
    for (Index box = begin; box < end; ++box) {
      const Index n = owners.image_of(box);
      for (Index x = 0; x < out.dims[2]; ++x) columns[x].find(op, box, 2, x);
      for (Index y = 0; y < out.dims[1]; ++y) {
        rows.find(op, box, 1, y);
        for (Index x = 0; x < out.dims[2]; ++x) {
          float* const to = out.at(box, y, x);
          fill_floats(to, rows.has_samples && columns[x].has_samples ? 0 : NAN, channels);  // the mean of none
          for (const auto& row : rows.shares) {
            for (const auto& column : columns[x].shares)
              add_scaled(to, in.at(n, row.place, column.place), row.weight * column.weight, channels);
          }
        }
      }
    }
  });
}

inline void check_boxes(const Instruction& op, const View& images, const View& bins) {
  check_channels(op);
  require(op.in(1).has_shape({bins.dims[0], 4}), "its boxes do not fit its result");
  require(holds_indices(op.in(2)) && op.in(2).has_shape({images.dims[0]}), "it lacks a count for each image");
}

JAXEXEC_KERNEL(
    roi_align, .inputs = {Type::float32, Type::float32, Type::any}, .failure = kMiscountedBoxes,
    .check = [](const Instruction& op) { check_boxes(op, op.in(), op.out()); }, .run = roi_align,
    .work = [](const Instruction& op) { return 9.0 * op.out().count(); }, .cost = 2);

}  // namespace jaxexec::JAXEXEC_ISA
