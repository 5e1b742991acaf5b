// A transposed convolution, which is also the gradient of a strided convolution's input. It is a 1x1 convolution and a
// `fold`, taken a piece of the batch at a time, so that the patches between them stay in the cache.
#pragma once

#include "fold.h"
#include "narrow_conv.h"

namespace jaxexec::JAXEXEC_ISA {

inline View cut(View view, int axis, Range part) {
  view.address += view.bytes(part.begin * view.strides[axis]);
  view.dims[axis] = part.size();
  return view;
}

// The convolution that gives the patches of some pixels. Its result has no address yet.
inline Instruction patches_of(const Instruction& op, const View& pixels) {
  View patches = pixels;
  patches.dims[3] = op.y.size * op.x.size * op.out().dims[3];
  for (int axis = 0; axis < 4; ++axis) patches.strides[axis] = patches.dims[axis] > 1 ? patches.count(axis + 1) : 0;
  patches.is_cold = false;
  Instruction product = op;
  product.kernel = op.dot ? &conv_bfloat16_kernel : &conv_kernel;
  // Field by field: for AVX-512, GCC 12.2 stores the constant {1, 1, 1, 0} as four ones.
  for (Window* window : {&product.y, &product.x}) window->size = window->stride = 1, window->padding = 0;
  product.views = {patches, pixels, op.in(1)};
  product.steps.clear();
  return product;
}

inline void conv_transposed_piece(const Instruction& op, Range samples, Range rows, const Parallel& parallel) {
  Range sources = op.y.over(rows).within({0, op.in().dims[1]});
  if (!sources.size()) sources = {0, 1};  // no window reaches these rows, but a view cannot be empty
  Instruction product = patches_of(op, cut(cut(op.in(), 0, samples), 1, sources));
  product.views[0].address = parallel.caller().operand.get<std::byte>(product.out().bytes(product.out().count()));
  product.kernel->run(product, parallel);

  Instruction folding = op;
  folding.kernel = &fold_kernel;
  for (View& view : folding.views) {
    if (view.rank == 4) view = &view == &folding.in() ? product.out() : cut(cut(view, 0, samples), 1, rows);
  }
  folding.y.padding += rows.begin - sources.begin * op.y.stride;
  fold(folding, parallel);
}

inline void conv_transposed(const Instruction& op, const Parallel& parallel) {
  constexpr Index kMinPixels = 8 * kRowMultiple;  // for each thread, which pay for its reading all the weights
  const View &out = op.out(), &in = op.in();
  const Index patch = op.y.size * op.x.size * out.dims[3];
  const Index pixels = parallel.threads() * std::max(cache_floats() / 2 / patch, kMinPixels);
  // Neighbouring bands both compute the patches that cross their border, so they must be much higher than those.
  const Index bands = ceil_div(in.dims[1], std::max(pixels / in.dims[2], 8 * op.y.most_over(1)));
  const Index height = round_up(ceil_div(out.dims[1], bands), op.y.stride);
  const Index batches = ceil_div(in.dims[0], std::max<Index>(pixels / (in.dims[1] * in.dims[2]), 1));
  for (Index batch = 0; batch < batches; ++batch) {
    const Range samples{in.dims[0] * batch / batches, in.dims[0] * (batch + 1) / batches};
    for (Index y = 0; y < out.dims[1]; y += height)
      conv_transposed_piece(op, samples, {y, std::min(y + height, out.dims[1])}, parallel);
  }
}

inline double work_of_conv_transposed(const Instruction& op) {
  return double(op.in().count()) * op.y.size * op.x.size * (op.out().dims[3] / op.groups);
}

inline void check_conv_transposed(const Instruction& op) {
  check_rows(op);
  require(op.groups >= 1 && op.out().dims[3] % op.groups == 0, "its groups are uneven");
  require(double(op.in().count()) / op.in().dims[3] * op.y.size * op.x.size * op.out().dims[3] < kMaxElements,
          "its patches are too large");
  require(op.in(1).type == (op.dot ? Type::int32 : Type::float32), "its weights have the wrong type");
  const Instruction product = patches_of(op, op.in());
  product.kernel->check(product);
}

JAXEXEC_KERNEL(conv_transposed, .inputs = {Type::float32, Type::any}, .takes_steps = true,
               .locality = Locality::samples, .check = check_conv_transposed, .run = conv_transposed,
               .work = work_of_conv_transposed, .cost = 1);

}  // namespace jaxexec::JAXEXEC_ISA
