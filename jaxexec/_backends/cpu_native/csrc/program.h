// A native program: a list of instructions on strided views of float32 buffers. `program.py` writes it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace jaxexec {

using Index = int64_t;

constexpr int kMaxRank = 9;  // as in Paddle
constexpr int kMaxSteps = 16;
constexpr int kWinogradTile = 4;  // the results along each side

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

// Part of a buffer. In a view of two or more axes, axis 0 counts samples and axis 1 counts rows: the executor may run
// an instruction on a range of either. A view of one axis, such as packed weights, is always given whole.
struct View {
  int buffer = 0;
  int rank = 0;
  Index offset = 0;
  Index dims[kMaxRank] = {};
  Index strides[kMaxRank] = {};  // 0 on an axis that is broadcast or has one element
  bool is_cold = false;          // the planner does not expect it to be in the cache
  float* data = nullptr;         // set when the instruction runs

  // The number of elements, and the distance from the first to just past the last, over the axes from `first` on.
  Index count(int first = 0) const {
    Index total = 1;
    for (int axis = first; axis < rank; ++axis) total *= dims[axis];
    return total;
  }
  Index extent(int first = 0) const {
    Index total = 1;
    for (int axis = first; axis < rank; ++axis) total += (dims[axis] - 1) * strides[axis];
    return total;
  }
  bool is_contiguous(int axis) const { return dims[axis] == 1 || strides[axis] == 1; }
  float* at(Index a, Index b, Index c) const { return data + a * strides[0] + b * strides[1] + c * strides[2]; }

  void narrow(int axis, Index begin, Index end) {
    data += begin * strides[axis];
    dims[axis] = end - begin;
  }
};

// clang-format off
#define JAXEXEC_STEPS(X) \
  X(add) X(subtract) X(subtract_from) X(multiply) X(divide) X(divide_into) X(maximum) X(minimum) X(leaky) X(affine) \
  X(clamp) X(hardswish) X(exp) X(sigmoid) X(tanh) X(swish) X(mish) X(gelu) X(gelu_tanh) X(sqrt) X(abs) X(square) \
  X(round_even) X(round_away) X(requantize) X(through_relu) X(through_gelu)
#define JAXEXEC_KERNELS(X) \
  X(map) X(conv) X(winograd) X(depthwise) X(pool) X(fold) X(resize) X(matmul) X(reduce) X(softmax) X(normalize) \
  X(recurrent) X(filter_grad) X(comoment)
#define JAXEXEC_MODES(X) \
  X(none) X(max) X(sum) X(mean) X(mean_inside) X(nearest) X(bilinear) X(centered) X(taps) X(gru) X(gru_origin) X(lstm) \
  X(direct)
// clang-format on

#define JAXEXEC_ENUMERATOR(name) name,
enum class StepKind { JAXEXEC_STEPS(JAXEXEC_ENUMERATOR) count };
enum class Kernel { JAXEXEC_KERNELS(JAXEXEC_ENUMERATOR) count };
enum class Mode { JAXEXEC_MODES(JAXEXEC_ENUMERATOR) count };
#undef JAXEXEC_ENUMERATOR

const char* name_of(Kernel kernel);

// One elementwise operation on an instruction's result. The steps of an instruction are its epilogue.
struct Step {
  StepKind kind;
  int operand;  // a view with the result's dims, or 0 for the constant numbers[0].
  float numbers[3];

  // Whether it also reads the view after `operand`.
  bool reads_two() const { return kind == StepKind::affine || kind == StepKind::requantize; }
};

// A sliding window along one axis.
struct Window {
  Index size = 1, stride = 1, dilation = 1, padding = 0;

  Index reach() const { return (size - 1) * dilation + 1; }
  Index start(Index output) const { return output * stride - padding; }
};

// views[0] is the result and views[1] the input. `validate.cc` says which others each kernel takes.
struct Instruction {
  Kernel kernel;
  Mode mode;
  Window y, x;
  Index groups;
  Index panel;  // the columns in each panel of packed weights
  float numbers[4];
  std::vector<View> views;
  std::vector<Step> steps;

  const View& out() const { return views[0]; }
  const View& in() const { return views[1]; }
};

// Buffers are numbered: the call's arguments, then its results, then the temporaries.
struct Program {
  int arguments = 0, results = 0;
  bool lingers = false;      // the next work for the threads is likely to be another native program
  std::vector<Index> sizes;  // of each buffer, in elements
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

// The encoded program starts with a digest of the rest, and the count and numbers of the run-time sizes that it reads.
constexpr size_t kDigestWords = 2;

// What identifies the program at these sizes.
std::vector<Index> key_of(Span<int64_t> words, Span<int32_t> sizes);

// The program at these sizes. Throws InvalidProgram unless every access that it can make stays inside its buffers.
Program decode(Span<int64_t> words, Span<int32_t> sizes, Index lanes, Index max_panel);

void validate(const Program& program, Index lanes, Index max_panel);

// The multiply-adds of an instruction, or the elements that it goes through if it is not a product.
double work_of(const Instruction& instruction);

}  // namespace jaxexec
