// The activations whose input a gradient's kernel computes again, so that the forward pass need not store it.
#pragma once

#include "functions.h"

namespace jaxexec::JAXEXEC_ISA {

enum class Activation { identity, relu, relu6, leaky_relu, hardswish, swish };
constexpr const char* kActivations = "identity relu relu6 leaky_relu hardswish swish";

// Calls `body(value, chain)`. `value(x)` is the activation, and `chain(x, grad)` the gradient of its input.
// They give what the steps do. `slope` is that of `leaky_relu`.
template <class Body>
JAXEXEC_INLINE void with_activation(Activation activation, float slope, const Body& body) {
#define JAXEXEC_ACTIVATION(name, value, chain)               \
  case Activation::name:                                     \
    return body([&](Vec x) JAXEXEC_LAMBDA { return value; }, \
                [&]([[maybe_unused]] Vec x, Vec grad) JAXEXEC_LAMBDA { return chain; })
  switch (activation) {
    JAXEXEC_ACTIVATION(identity, x, grad);
    JAXEXEC_ACTIVATION(relu, at_least(x, Vec{}), x > 0 ? grad : Vec{});
    JAXEXEC_ACTIVATION(relu6, clamp(x, 0, 6), x > 0 ? (x < 6 ? grad : Vec{}) : Vec{});
    JAXEXEC_ACTIVATION(leaky_relu, x > 0 ? x : x * slope, x >= 0 ? grad : grad * slope);
    JAXEXEC_ACTIVATION(hardswish, hardswish(x, splat(3), splat(6), splat(1.0f / 6)),
                       grad * hardswish_slope(x, splat(3), splat(6), splat(1.0f / 6)));
    JAXEXEC_ACTIVATION(swish, swish(x, 1), grad * swish_slope(x, 1));
  }
#undef JAXEXEC_ACTIVATION
}

}  // namespace jaxexec::JAXEXEC_ISA
