// What each kernel assumes of its instruction. A program that passes cannot touch memory outside its buffers.
#include "program.h"

namespace jaxexec {
namespace {

// Products of sizes are taken in floating point, where they cannot overflow. They are exact below 2^53.
void check_view(const View& view, Index size) {
  double last = view.offset, count = 1;
  require(view.rank >= 1, "a view has no axis");
  for (int axis = 0; axis < view.rank; ++axis) {
    require(view.dims[axis] >= 1, "a view is empty");
    last += double(view.dims[axis] - 1) * view.strides[axis];
    count *= view.dims[axis];
  }
  require(last < size && count < 0x1p40, "a view reaches outside its buffer");
}

bool agree(const View& a, const View& b, int axes) {
  return a.rank == b.rank && std::equal(a.dims, a.dims + axes, b.dims);
}

bool is_flat(const View& view, double size) { return view.rank == 1 && view.dims[0] == size && view.is_contiguous(0); }

// Returns the first view that a step reads. Those before it are the kernel's own.
int check_steps(const Instruction& op) {
  int first = int(op.views.size());
  for (const Step& step : op.steps) {
    const int count = step.reads_two() ? 2 : step.operand != 0;
    if (!count) continue;
    require(step.operand >= 2 && size_t(step.operand + count) <= op.views.size(), "a step lacks its operand");
    first = std::min(first, step.operand);
  }
  for (size_t number = first; number < op.views.size(); ++number) {
    const View& view = op.views[number];
    require(agree(view, op.out(), view.rank), "the operand of a step does not have the result's shape");
    require(op.kernel == Kernel::map || view.strides[view.rank - 1] <= 1, "the operand of a step is not contiguous");
  }
  return first;
}

// Packed weights are [panels][depth][panel].
double packed_size(const Instruction& op, double depth, Index columns, Index lanes, Index max_panel) {
  require(op.panel >= lanes && op.panel <= max_panel && op.panel % lanes == 0,
          "its weights are packed for another CPU");
  return depth * round_up(columns, op.panel);
}

void check_image_kernel(const Instruction& op, Index lanes, Index max_panel) {
  const View &out = op.out(), &in = op.in();
  const double taps = double(op.y.size) * op.x.size;
  const Index inputs = in.dims[3], outputs = out.dims[3];
  require(in.dims[0] == out.dims[0], "its input has another batch than its result");
  if (op.kernel == Kernel::conv) {
    require(op.groups >= 1 && inputs % op.groups == 0 && outputs % op.groups == 0, "its groups are uneven");
    const double size = packed_size(op, taps * inputs, outputs / op.groups, lanes, max_panel);
    require(is_flat(op.views[2], size), "its weights have the wrong size");
    return;
  }
  require(in.is_contiguous(3), "its input is not channels-last");
  require(inputs == (op.kernel != Kernel::fold ? 1
                     : op.mode == Mode::taps   ? 9
                                               : taps) *
                        outputs,
          "its input has the wrong channels");
  require(op.mode != Mode::taps || out.dims[2] == in.dims[2] * double(op.x.stride), "its result has the wrong width");
  require(op.kernel != Kernel::depthwise || is_flat(op.views[2], taps * outputs), "its weights have the wrong size");
}

// out [rows, hidden], in [rows, gates * hidden], packed weights, int32 offsets, then the first states [count, hidden].
void check_recurrent(const Instruction& op, Index lanes, Index max_panel) {
  const View &out = op.out(), &in = op.in();
  const bool is_lstm = op.mode == Mode::lstm;
  const Index hidden = out.dims[1];
  require(out.rank == 2 && agree(in, out, 1) && in.dims[1] == (is_lstm ? 4 : 3) * hidden, "its shapes do not agree");
  require(out.is_contiguous(1) && in.is_contiguous(1) && op.steps.empty(), "its rows are not contiguous");
  require(op.views.size() == 4 || op.views.size() == size_t(5 + is_lstm), "it has the wrong number of operands");
  const auto size = [&](Index gates) { return packed_size(op, hidden, gates * hidden, lanes, max_panel); };
  require(is_flat(op.views[2], is_lstm ? size(4) : size(2) + size(1)), "its weights have the wrong size");
  require(is_flat(op.views[3], op.views[3].dims[0]), "its offsets are not a list");
  for (size_t number = 4; number < op.views.size(); ++number) {
    const View& first = op.views[number];
    require(first.rank == 2 && first.dims[0] == op.views[3].dims[0] - 1 && first.dims[1] == hidden &&
                first.is_contiguous(1),
            "its first state has the wrong shape");
  }
}

// These two write [1, parts, rows, columns], and have no steps.
void check_sum_in_parts(const Instruction& op) {
  const View &out = op.out(), &in = op.in();
  require(op.views.size() == (op.kernel == Kernel::comoment ? 5 : 3) && op.steps.empty(), "it has the wrong operands");
  for (const View& view : op.views) require(view.rank == 4, "it does not have four axes");
  require(out.dims[0] == 1 && out.dims[1] < 0x1p20 && out.is_contiguous(3), "its result is not a list of parts");
  if (op.kernel == Kernel::filter_grad) {
    const View& grad = op.views[2];
    for (int axis = 0; axis < 4; ++axis)
      require(grad.dims[axis] == 1 || grad.strides[axis] == grad.count(axis + 1), "its gradient is not dense");
    return require(op.groups == 1 && grad.dims[0] == in.dims[0] && grad.dims[3] == out.dims[3] &&
                       out.dims[2] == double(op.y.size) * op.x.size * in.dims[3],
                   "its shapes do not agree");
  }
  for (const View& view : op.views) require(view.dims[3] == out.dims[3] && view.is_contiguous(3), "its rows differ");
  require(agree(in, op.views[3], 4), "its shapes do not agree");
}

void check_instruction(const Instruction& op, Index lanes, Index max_panel) {
  const View &out = op.out(), &in = op.in();
  const int own_views = check_steps(op);
  for (const Window& window : {op.y, op.x})
    require(window.size && window.stride && window.dilation, "a window is empty");
  if (op.kernel == Kernel::recurrent) return check_recurrent(op, lanes, max_panel);
  if (op.kernel == Kernel::filter_grad || op.kernel == Kernel::comoment) return check_sum_in_parts(op);
  const bool has_weights = op.kernel == Kernel::conv || op.kernel == Kernel::depthwise || op.kernel == Kernel::matmul;
  require(own_views == 2 + has_weights, "it has the wrong number of operands");
  if (op.kernel == Kernel::map) return require(out.rank >= 2 && agree(in, out, out.rank), "its shapes do not agree");
  require(out.rank == 4 && in.rank == 4 && out.is_contiguous(3), "it does not have four axes, the last contiguous");
  switch (op.kernel) {
    case Kernel::matmul: {  // [a, b, m, k] times [a, b, k, n]
      const View& right = op.views[2];
      return require(
          agree(in, out, 3) && agree(right, out, 2) && right.dims[2] == in.dims[3] && right.dims[3] == out.dims[3],
          "its shapes do not agree");
    }
    case Kernel::reduce:  // over axis 2
      return require(agree(in, out, 2) && out.dims[2] == 1 && in.dims[3] == out.dims[3] && in.is_contiguous(3) &&
                         (in.dims[3] > 1 || in.is_contiguous(2)),
                     "its shapes do not agree");
    case Kernel::softmax:
    case Kernel::normalize:  // along axis 3
      return require(agree(in, out, 4) && in.is_contiguous(3), "its shapes do not agree");
    case Kernel::winograd:
      return require(false, "only the planner may choose Winograd's form");
    default:
      return check_image_kernel(op, lanes, max_panel);
  }
}

}  // namespace

void validate(const Program& program, Index lanes, Index max_panel) {
  std::vector<bool> written(program.sizes.size());
  for (const Instruction& op : program.instructions) {
    require(op.views.size() >= 2, "an instruction lacks its input");
    for (const View& view : op.views) check_view(view, program.sizes[view.buffer]);
    require(op.out().buffer >= program.arguments, "an instruction writes to an argument");
    for (size_t number = 1; number < op.views.size(); ++number) {
      const int buffer = op.views[number].buffer;
      require(buffer < program.arguments || written[buffer], "an instruction reads a buffer that nothing has written");
      require(buffer != op.out().buffer, "an instruction reads the buffer that it writes");
    }
    check_instruction(op, lanes, max_panel);
    written[op.out().buffer] = true;
  }
}

}  // namespace jaxexec
