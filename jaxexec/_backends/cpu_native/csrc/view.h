// Buffers, and strided views of them. Sizes, offsets and strides count elements.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace jaxexec {

using Index = int64_t;

constexpr int kMaxRank = 9;  // as in Paddle
constexpr Index kMaxElements = Index{1} << 40;

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index floor_div(Index a, Index b) { return a >= 0 ? a / b : -ceil_div(-a, b); }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

// NumPy's name, XLA's name, and the bytes of an element.
// clang-format off
#define JAXEXEC_TYPES(X) \
  X(float32, F32, 4) X(bfloat16, BF16, 2) X(int8, S8, 1) X(uint8, U8, 1) X(int32, S32, 4) X(int64, S64, 8) \
  X(bool_, PRED, 1) X(float64, F64, 8)
// clang-format on
#define JAXEXEC_ENUMERATOR(name, ...) name,
enum class Type { none, JAXEXEC_TYPES(JAXEXEC_ENUMERATOR) any };  // the first and last are only for kernels' records

#define JAXEXEC_BYTES(name, xla, bytes) bytes,
constexpr Index kBytes[] = {0, JAXEXEC_TYPES(JAXEXEC_BYTES)};
constexpr Index bytes_of(Type type, Index count) { return kBytes[int(type)] * count; }

struct Buffer {
  Type type;
  Index size;
  std::byte* address = nullptr;  // of an argument or a result of a call
};

// Part of a buffer. In a view of two or more axes, axis 0 counts samples and axis 1 counts rows: the executor may run
// an instruction on a range of either. A view of one axis, such as packed weights, is always given whole.
struct View {
  int buffer = 0, rank = 0;
  Type type = Type::none;
  bool is_cold = false;  // the planner does not expect it to be in the cache
  int line = -1;         // in a chain, the number of the line buffer that it lies in, if any
  Index offset = 0;
  Index dims[kMaxRank] = {};
  Index strides[kMaxRank] = {};  // 0 on an axis that is broadcast or has one element
  std::byte* address = nullptr;  // of the first element, once the instruction runs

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
  Index bytes(Index elements) const { return bytes_of(type, elements); }

  bool is_contiguous(int axis) const { return dims[axis] == 1 || strides[axis] == 1; }
  bool is_list_of(double size) const { return rank == 1 && dims[0] == size && is_contiguous(0); }
  bool has_shape(std::initializer_list<Index> sizes) const {
    return std::equal(dims, dims + rank, sizes.begin(), sizes.end());
  }
  // Whether the ranks and the first `axes` sizes are equal.
  bool agrees_with(const View& other, int axes) const {
    return rank == other.rank && std::equal(dims, dims + axes, other.dims);
  }
  bool coincides_with(const View& other) const {
    return type == other.type && offset == other.offset && agrees_with(other, rank) &&
           std::equal(strides, strides + rank, other.strides);
  }

  template <class Element = float>
  Element* at(Index a = 0, Index b = 0, Index c = 0) const {
    return reinterpret_cast<Element*>(address) + a * strides[0] + b * strides[1] + c * strides[2];
  }
};

}  // namespace jaxexec
