// Packs a filter that changes from call to call, as `packing.py` packs one that does not. The input is any view of it
// as [group][output][input][tap]. With a dot product, the result is words of two inputs in bfloat16.
#pragma once

#include "narrow_matmul.h"

namespace jaxexec::JAXEXEC_ISA {

// `turned` reverses the taps. For `patches` they belong to the columns, which are [tap][output], and not to the depth.
enum class FilterOrder { plain, turned, patches };

struct PackedFilter {
  const Instruction& op;
  const View& in = op.in();
  const Index outputs = in.dims[1], inputs = in.dims[2], taps = in.dims[3];
  const Index deep_taps = FilterOrder(op.mode) == FilterOrder::patches ? 1 : taps;
  const Index columns = outputs * (taps / deep_taps), pack = op.dot ? 2 : 1, words = ceil_div(inputs, pack);

  // A vector of inputs is first laid out as [input][tap][output], and then dealt out to the panels.
  void pack_inputs(Index group, Index first, Memory& memory) const {
    const Index count = lanes_in(inputs - first), pitch = spread(taps * outputs);
    const Index panels = ceil_div(columns, op.panel), run = ceil_div(count, pack) * op.panel;
    const auto result = [&](Index panel, Index tap) {
      return op.out().at() + (((group * panels + panel) * deep_taps + tap) * words + first / pack) * op.panel;
    };
    float* const rows = memory.get(count * pitch);
    if (taps == 1) copy({rows, pitch, count, outputs}, {in.at(group, 0, first), in.strides[2], in.strides[1]});
    for (Index i = 0; taps > 1 && i < count; ++i)
      copy({rows + i * pitch, outputs, taps, outputs}, {in.at(group, 0, first + i), in.strides[3], in.strides[1]});
    for (Index panel = 0; panel < panels; ++panel) {
      const Index width = std::min(op.panel, columns - panel * op.panel);
      for (Index tap = 0; tap < deep_taps; ++tap) {
        const Index given = FilterOrder(op.mode) == FilterOrder::turned ? taps - 1 - tap : tap;
        const Source from{rows + given * outputs + panel * op.panel, pitch, 1};
        const Block to{result(panel, tap), op.panel, ceil_div(count, pack), width};
        for (Index at = 0; at < run; at += kLineFloats) __builtin_prefetch(result(panel, tap + 1) + at, 1);
        if (width < op.panel) fill_floats(to.data, 0, run);
        op.dot ? pair_rows(to, from.data, pitch, count) : copy(to, from);
      }
    }
  }
};

inline void pack_filter(const Instruction& op, const Parallel& parallel) {
  const PackedFilter packed{op};
  const Index blocks = ceil_div(packed.inputs, kLanes);
  parallel.for_items(
      op.in().dims[0] * blocks, 100 + 10.0 * packed.outputs * packed.taps,
      [&](Index task, Worker& worker) { packed.pack_inputs(task / blocks, task % blocks * kLanes, worker.scratch); });
}

template <bool kIsNarrow>
void check_pack_filter(const Instruction& op) {
  require(op.in().rank == 4, "its filter does not have four axes");
  kIsNarrow ? require_dot(op, Type::bfloat16) : require(!op.dot, "it takes no dot product");
  const PackedFilter packed{op};
  require(
      op.out().is_list_of(packed_size(op, double(op.in().dims[0]) * packed.deep_taps * packed.words, packed.columns)),
      "its result has the wrong size");
}

JAXEXEC_KERNEL(pack_filter, .modes = "plain turned patches", .check = check_pack_filter<false>, .run = pack_filter);
JAXEXEC_KERNEL(pack_filter_bfloat16, .modes = "plain turned patches", .results = {Type::int32},
               .check = check_pack_filter<true>, .run = pack_filter);

}  // namespace jaxexec::JAXEXEC_ISA
