// A native program: a list of instructions, each a call of a kernel on views. `encoding.py` writes it.
#pragma once

#include <stdexcept>
#include <vector>

#include "window.h"

namespace jaxexec {

struct Dot;
struct Isa;
struct Kernel;

constexpr int kMaxSteps = 16;

// Each step's name, and the operands that it reads. A step of one operand may take a constant instead.
// The step for a gradient applies to the gradient, and its operand is the function's input or its result.
// clang-format off
#define JAXEXEC_STEPS(X) \
  X(add, 1) X(subtract, 1) X(subtract_from, 1) X(multiply, 1) X(divide, 1) X(divide_into, 1) X(maximum, 1) \
  X(minimum, 1) X(leaky, 1) X(affine, 2) X(quantize, 2) X(clamp, 0) X(hardswish, 0) X(exp, 0) X(sigmoid, 0) X(tanh, 0) \
  X(swish, 0) X(mish, 0) X(gelu, 0) X(gelu_tanh, 0) X(sqrt, 0) X(abs, 0) X(square, 0) X(round_even, 0) \
  X(round_away, 0) X(floor, 0) X(ceil, 0) X(cube, 0) X(power, 1) X(power_of, 1) X(log, 0) X(sin, 0) X(cos, 0) \
  X(tan, 0) X(atan, 0) X(log1p, 0) X(expm1, 0) X(sign, 0) X(erf, 0) X(softplus, 0) X(elu, 0) X(less, 1) \
  X(less_equal, 1) X(greater, 1) X(greater_equal, 1) X(equal, 1) X(nonzero, 0) X(keep, 2) X(replace, 2) X(choose, 2) \
  X(relu_grad, 1) X(clamp_grad, 1) X(leaky_grad, 1) X(hardswish_grad, 1) X(sigmoid_grad, 1) X(tanh_grad, 1) \
  X(swish_grad, 1) X(mish_grad, 1) X(gelu_grad, 1) X(gelu_tanh_grad, 1)
// clang-format on
enum class StepKind { JAXEXEC_STEPS(JAXEXEC_ENUMERATOR) count };

#define JAXEXEC_OPERANDS(name, operands) operands,
constexpr int kOperands[] = {JAXEXEC_STEPS(JAXEXEC_OPERANDS)};

// One elementwise operation on an instruction's result. The steps of an instruction are its epilogue.
struct Step {
  StepKind kind;
  int operand;  // the first of the views that it reads, or 0 for the constant numbers[0]
  float numbers[3];

  int operands() const { return kOperands[int(kind)]; }
};

struct Instruction {
  const Kernel* kernel;
  int results, inputs;  // the views are the results, the inputs, and then the operands of the steps
  int mode;             // a place in the kernel's `modes`
  Window y, x;
  Index groups;
  Index panel;     // the columns in each panel of packed weights
  const Dot* dot;  // for a narrow product
  float numbers[4];
  std::vector<View> views;
  std::vector<Step> steps;
  bool is_common = false;     // the planner has found that it is the same for every sample
  int32_t failure;            // the number of its error, from 1 on, if its kernel can fail
  int32_t* failed = nullptr;  // the lowest such number so far, or 0

  const View& out(int number = 0) const { return views[number]; }
  const View& in(int number = 0) const { return views[results + number]; }

  // The caller will raise the kernel's `failure`. Later instructions still run, so fill the results all the same.
  void fail() const {
    int32_t seen = __atomic_load_n(failed, __ATOMIC_RELAXED);
    while ((!seen || failure < seen) &&
           !__atomic_compare_exchange_n(failed, &seen, failure, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
  }
};

// Buffers are numbered: the call's arguments, then its results, then the temporaries. The first `updated` results are
// in place, which means that they already hold values. If any instruction can fail, the last result is the lowest
// `failure` of those that did, or 0.
struct Program {
  int arguments = 0, results = 0, updated = 0;
  bool keep_alive = false;  // the threads' next work is likely to be another native program
  bool can_fail = false;
  std::vector<Buffer> buffers;
  std::vector<Instruction> instructions;

  bool is_temporary(int buffer) const { return buffer >= arguments + results; }
};

struct InvalidProgram : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void require(bool condition, const char* otherwise) {
  if (!condition) throw InvalidProgram(otherwise);
}

template <class T>
struct Span {
  const T* data = nullptr;
  size_t size = 0;
};

// What identifies the program at these run-time sizes.
std::vector<Index> key_of(Span<int64_t> words, Span<int32_t> sizes);

// The program at these sizes. Throws InvalidProgram unless every access that it can make stays inside its buffers.
Program decode(Span<int64_t> words, Span<int32_t> sizes, const Isa& isa);

void validate(const Program& program);

}  // namespace jaxexec
