// `conv` with a window of one pixel, on weights that are stored in bfloat16, int8 or int4.
//
// They are words, packed as [panel][word][column]. Integers are followed by their scales, as [panel][span][column].
// numbers[0] is how many places of the depth a span has.
#pragma once

#include "conv.h"
#include "widening.h"

namespace jaxexec::JAXEXEC_ISA {

enum class Storage { bfloat16, int8, int4 };

template <int kBits>
class WidenedWeights {
 public:
  static constexpr Index kPack = StoredPanel<kBits>::kPack;

  explicit WidenedWeights(const Instruction& op)
      : op_(op),
        panels_(ceil_div(op.out().dims[3], op.panel)),
        words_(ceil_div(op.in().dims[3], kPack)),
        spans_(kBits == 16 ? 0 : ceil_div(op.in().dims[3], Index(op.numbers[0]))) {}

  double size() const { return double(panels_) * op_.panel * (words_ + spans_); }
  const Word* at(Index panel, Index k) const { return op_.in(1).at<Word>() + (panel * words_ + k / kPack) * op_.panel; }

  void multiply(const Product& product, Index panel, Index k, Worker& worker) const {
    const StoredPanel<kBits> stored{at(panel, 0), op_.panel, at(panels_, 0) + panel * spans_ * op_.panel,
                                    Index(op_.numbers[0])};
    multiply_widened(product, stored, k, worker.kept);
  }

 private:
  const Instruction& op_;
  const Index panels_, words_, spans_;
};

template <class Function>
inline void with_weights(const Instruction& op, const Function& function) {
  const Storage storage = Storage(op.mode);
  storage == Storage::bfloat16 ? function(WidenedWeights<16>(op))
  : storage == Storage::int8   ? function(WidenedWeights<8>(op))
                               : function(WidenedWeights<4>(op));
}

inline void conv_widened(const Instruction& op, const Parallel& parallel) {
  with_weights(op, [&](const auto& weights) { Convolution(op, parallel, weights).run(parallel); });
}

inline void check_conv_widened(const Instruction& op) {
  check_windows_and_groups(op);
  require(op.groups == 1 && op.y.size == 1 && op.x.size == 1, "it has groups or a window");
  const float span = op.numbers[0];
  require(span >= 8 && span < kMaxElements && Index(span) % 8 == 0, "its scales do not change between words");
  with_weights(op, [&](const auto& weights) {
    require(op.in(1).is_list_of(weights.size()), "its weights have the wrong size");
  });
}

JAXEXEC_KERNEL(conv_widened, .modes = "bfloat16 int8 int4", .inputs = {Type::float32, Type::int32}, .takes_steps = true,
               .locality = Locality::window, .check = check_conv_widened, .run = conv_widened, .work = work_of_conv,
               .cost = 1, .row_grain = conv_rows);

}  // namespace jaxexec::JAXEXEC_ISA
