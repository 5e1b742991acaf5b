// Casts between floats, integers and bool. Unless both types are floats, a number passes through int64, which loses
// nothing that the result keeps.
#pragma once

#include "tiling.h"

namespace jaxexec::JAXEXEC_ISA {

inline bool is_whole(Type type) { return type != Type::float32 && type != Type::float64 && type != Type::bfloat16; }

// Sets each element of one block to `function` of that of another.
template <class To, class From, class Function>
JAXEXEC_INLINE void convert_cells(const Cells to, const Cells from, const Function& function) {
  // Compilers make vectors of the loops that have a fixed length.
  const Index whole = from.step <= 1 ? to.columns - to.columns % kLanes : 0;
  for (Index row = 0; whole && row < to.rows; ++row) {
    const From* const in = from.row<From>(row);
    for (Index column = 0; column < whole; column += kLanes) {
      From given[kLanes];
      To made[kLanes];
      if (from.step) std::memcpy(given, in + column, sizeof given);
      for (int lane = 0; !from.step && lane < kLanes; ++lane) given[lane] = *in;
      for (int lane = 0; lane < kLanes; ++lane) made[lane] = To(function(given[lane]));
      std::memcpy(to.row<To>(row) + column, made, sizeof made);
    }
  }
  // What is left of the rows may be short, so it goes column by column.
  for (Index column = whole; column < to.columns; ++column) {
    for (Index row = 0; row < to.rows; ++row)
      to.row<To>(row)[column] = To(function(from.row<From>(row)[column * from.step]));
  }
}

// The elements of one block, side by side.
struct Integers {
  int64_t values[Tiling::kMaxCells];

  Cells shaped_as(const Cells other) {
    return {Type::int64, reinterpret_cast<std::byte*>(values), other.columns, 1, other.rows, other.columns};
  }

  template <class Element, class Function>
  JAXEXEC_INLINE void read_as(const Cells from, const Function& function) {
    convert_cells<int64_t, Element>(shaped_as(from), from, function);
  }

  template <class Element, class Function>
  JAXEXEC_INLINE void write_as(const Cells to, const Function& function) {
    convert_cells<Element, int64_t>(to, shaped_as(to), function);
  }

  JAXEXEC_NOINLINE void read(const Cells from) {
    with_integer_type(from.type, [&](auto zero) JAXEXEC_LAMBDA {
      read_as<decltype(zero)>(from, [&](auto x) JAXEXEC_LAMBDA { return x; });
    });
  }

  // As on an x86 CPU, a float that does not fit gives the least int32, or the least int64 if that is the `target`.
  template <class Float>
  void read_floats(const Cells from, Type target) {
    if (target == Type::bool_) return read_as<Float>(from, [&](Float x) JAXEXEC_LAMBDA { return x != 0; });
    const Float limit = target == Type::int64 ? 0x1p63f : 0x1p31f;
    read_as<Float>(from, [&](Float x) JAXEXEC_LAMBDA { return std::fabs(x) < limit ? x : -limit; });
  }

  // A narrower integer wraps around.
  JAXEXEC_NOINLINE void write(const Cells to) {
    const auto same = [&](int64_t x) JAXEXEC_LAMBDA { return x; };
    if (to.type == Type::bool_) return write_as<uint8_t>(to, [&](int64_t x) JAXEXEC_LAMBDA { return x != 0; });
    if (to.type == Type::float32) return write_as<float>(to, same);
    if (to.type == Type::float64) return write_as<double>(to, same);
    with_integer_type(to.type, [&](auto zero) JAXEXEC_LAMBDA { write_as<decltype(zero)>(to, same); });
  }
};

inline void convert_through_integers(const Cells out, const Cells in) {
  Integers numbers;
  if (is_whole(in.type)) {
    numbers.read(in);
  } else {
    in.type == Type::float32 ? numbers.read_floats<float>(in, out.type) : numbers.read_floats<double>(in, out.type);
  }
  numbers.write(out);
}

inline void convert_tile(const Tiling::Tile& tile) {
  const Cells out = tile.of(tile.op.out()), in = tile.of(tile.op.in());
  const auto same = [&](auto x) JAXEXEC_LAMBDA { return x; };
  if (is_whole(in.type) || is_whole(out.type)) {
    convert_through_integers(out, in);
  } else {
    in.type == Type::float32 ? convert_cells<double, float>(out, in, same)
                             : convert_cells<float, double>(out, in, same);
  }
  if (out.type == Type::float32) tile.epilogue().apply(out.block());
}

inline void convert(const Instruction& op, const Parallel& parallel) { Tiling(op).for_each(parallel, 8, convert_tile); }

inline void check_convert(const Instruction& op) {
  check_same_shapes(op);
  const Type from = op.in().type, to = op.out().type;
  require(from != to && from != Type::bfloat16 && to != Type::bfloat16, "it does not convert between these types");
}

JAXEXEC_KERNEL(convert, .results = {Type::any}, .inputs = {Type::any}, .takes_steps = true, .locality = Locality::rows,
               .check = check_convert, .run = convert);

}  // namespace jaxexec::JAXEXEC_ISA
