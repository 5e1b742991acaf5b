// What a kernel declares about itself. The validator, the planner, the executor and Python know nothing else of it.
#pragma once

#include <array>

#include "balance.h"
#include "cpu.h"
#include "parallel.h"
#include "program.h"

namespace jaxexec {

// What a part of the results needs of the first input. Every other view of several axes is cut as the results are.
enum class Locality {
  whole,      // all of it, so the instruction is never cut
  samples,    // the same samples
  rows,       // the same rows
  window,     // the rows under the window `y`
  transposed  // the rows whose window `y` covers them
};

using Types = std::array<Type, 8>;

struct Kernel {
  const char* name;
  const char* modes = "";  // their names, apart by spaces, in the order of the kernel's own enum
  Types results = {Type::float32}, inputs = {Type::float32};
  bool takes_steps = false;       // it applies the epilogue to its one result, which is float32
  bool in_place = false;          // each result may lie exactly where the input of the same number does
  bool transposes = false;        // it is as quick if the last axis of its result is not the contiguous one
  const char* failure = nullptr;  // the error for the user, if it may call `Instruction::fail`
  Locality locality = Locality::whole;

  // Calls `require` on all that `run` assumes of shapes and strides, so that no access can leave a buffer.
  void (*check)(const Instruction&) = nullptr;
  void (*run)(const Instruction&, const Parallel&) = nullptr;
  // How many of the first steps apply to a tensor inside the kernel. Its `check` sees to their operands' shapes.
  size_t (*inner_steps)(const Instruction&) = [](const Instruction&) { return size_t{0}; };

  // Its multiply-adds, or else the elements that it goes through; and the time of one, in multiply-adds of a product.
  double (*work)(const Instruction&) = [](const Instruction& op) {
    return double(std::max(op.out().count(), op.in().count()));
  };
  double cost = 8;
  // How many times their size the weights take in the cache. They are the inputs that have one axis.
  Index weight_growth = 1;

  // A strip starts at a multiple of this row, if a result's rounding depends on its place in a tile.
  Index row_alignment = 1;
  // A strip has a multiple of this many rows, since fewer would waste registers. It must keep the alignment.
  Index (*row_grain)(const Instruction&) = [](const Instruction&) { return Index{1}; };

  // No program names a faster form of another kernel. The planner chooses it for the instructions that it `suits`.
  const Kernel* replaces = nullptr;
  bool (*suits)(const Instruction&) = nullptr;
};

inline int count_of(const Types& types) {
  return int(std::find(types.begin(), types.end(), Type::none) - types.begin());
}

// An instruction that multiplies narrow numbers. `kernels/dots.h` has the table of them.
struct Dot {
  const char* name;
  Feature needs;
  Type type;  // of the weights
  int pack;   // the places of the depth that it takes at once
};

struct Update;

// The kernels are compiled once for each instruction set.
struct Isa {
  const char* name;
  Index lanes;      // floats in a vector
  Index max_panel;  // the most columns that a product keeps in registers
  // Takes weights that are packed as for `conv`, and fills in the rest. Only the first `used` columns are the layer's.
  void (*balance)(const Balanced& matrix, Index used);
  std::vector<const Kernel*> kernels;
  std::vector<const Dot*> dots;  // for each type the fastest first, whether or not this CPU has them
  // Applies an optimizer to `count` elements of a parameter. A null `grad` is that of rows which have none.
  void (*update)(const Update&, Index first, Index count, const float* grad) = nullptr;
};

// A constant of this type adds a kernel to an instruction set when the library is loaded.
struct Declared : Kernel {
  Declared(Isa& isa, const Kernel& kernel) : Kernel(kernel) { isa.kernels.push_back(this); }
};

struct DeclaredDots {
  template <class Table>
  DeclaredDots(Isa& isa, const Table& table) {
    for (const Dot& dot : table) isa.dots.push_back(&dot);
  }
};

// clang-format off
namespace avx512 { extern Isa isa; } namespace avx2 { extern Isa isa; }
namespace neon { extern Isa isa; } namespace portable { extern Isa isa; }
// clang-format on

}  // namespace jaxexec
