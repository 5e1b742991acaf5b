// What holds for every kernel. A program that passes this and its kernels' checks cannot leave its buffers.
#include "kernel.h"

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
  require(last < size && count < kMaxElements, "a view reaches outside its buffer");
}

void check_operands(const Instruction& op) {
  const Kernel& kernel = *op.kernel;
  require(!kernel.replaces, "only the planner may choose its kernel");
  require(op.steps.empty() || (kernel.takes_steps && op.out().type == Type::float32), "its kernel takes no steps");
  size_t next = op.results + op.inputs, outer = next;  // the first operand of a step on the result
  for (const Step& step : op.steps) {
    require(step.operand ? size_t(step.operand) == next && step.operands() : step.operands() < 2,
            "a step has the wrong operands");
    if (step.operand) next += step.operands();
    if (size_t(&step - op.steps.data()) < kernel.inner_steps(op)) outer = next;
  }
  require(next == op.views.size(), "it has the wrong number of operands");
  for (int number = 0; number < op.results + op.inputs; ++number) {
    const Type type = number < op.results ? kernel.results[number] : kernel.inputs[number - op.results];
    require(type == Type::any || type == op.views[number].type, "an operand has the wrong type");
  }
  for (size_t number = op.results + op.inputs; number < op.views.size(); ++number) {
    const View& view = op.views[number];
    require(view.type == Type::float32 && view.agrees_with(op.out(), number < outer ? 0 : view.rank),
            "a step's operand is unlike the result");
    require(view.strides[view.rank - 1] <= 1, "a step's operand is not contiguous");
  }
  for (const Window& window : {op.y, op.x})
    require(window.size && window.stride && window.dilation, "a window is empty");
}

// The executor cuts all the views of several axes at the same samples, and at the same rows unless a window slides.
void check_locality(const Instruction& op) {
  const Locality locality = op.kernel->locality;
  if (locality == Locality::whole) return;
  require(op.out().rank > 1 && op.in().rank > 1, "it has no rows");
  for (const View& view : op.views) {
    const bool has_own_rows = locality == Locality::samples || (locality != Locality::rows && &view == &op.in());
    require(view.rank == 1 || std::equal(view.dims, view.dims + 2 - has_own_rows, op.out().dims),
            "its operands differ in their samples or rows");
  }
}

}  // namespace

void validate(const Program& program) {
  require(!program.instructions.empty(), "it has no instruction");
  std::vector<bool> is_filled(program.buffers.size());
  std::fill_n(is_filled.begin(), program.arguments + program.updated, true);
  for (const Instruction& op : program.instructions) {
    for (const View& view : op.views) check_view(view, program.buffers[view.buffer].size);
    check_operands(op);
    check_locality(op);
    op.kernel->check(op);
    for (size_t number = op.results; number < op.views.size(); ++number)
      require(is_filled[op.views[number].buffer], "it reads a buffer that nothing has written");
    for (int number = 0; number < op.results; ++number) {
      const View& out = op.out(number);
      require(out.buffer >= program.arguments, "it writes to an argument");
      for (const View& view : op.views) {
        const bool is_in_place = op.kernel->in_place && &view == &out + op.results && view.coincides_with(out);
        require(&view == &out || view.buffer != out.buffer || is_in_place, "it reads the buffer that it writes");
      }
      is_filled[out.buffer] = true;
    }
  }
  if (program.can_fail) {
    require(program.results > program.updated, "it has no result for its failures");
    const Buffer& failed = program.buffers[program.arguments + program.results - 1];
    require(failed.type == Type::int32 && failed.size == 1, "its result for failures is not one int32");
  }
}

}  // namespace jaxexec
