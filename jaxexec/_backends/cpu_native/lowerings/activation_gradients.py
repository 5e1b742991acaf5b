"""The gradients of functions of one tensor. Each is steps on the gradient, so it joins the kernel that gives that."""

from collections.abc import Iterator

import numpy as np

from .elementwise import combined, prelu_slopes, step
from .gradients import summed_to
from .integers import number
from .layout import joined, split_with_num
from .masks import where
from .table import Lazy, Step, lowers, require


def chained(kind: str, at: Lazy, out_grad: Lazy, *numbers: float) -> Lazy:
    """The chain rule, by a step that reads the function's input or its result."""
    return out_grad.shaped_as(at.shape).then(Step(kind, (at,), numbers))


lowers("relu_grad")(lambda out, out_grad: chained("relu_grad", out, out_grad))
lowers("sigmoid_grad")(lambda out, out_grad: chained("sigmoid_grad", out, out_grad))
lowers("tanh_grad")(lambda out, out_grad: chained("tanh_grad", out, out_grad))
lowers("relu6_grad")(lambda out, out_grad, threshold: chained("clamp_grad", out, out_grad, 0, threshold))
lowers("hardtanh_grad")(lambda x, out_grad, t_min, t_max: chained("clamp_grad", x, out_grad, t_min, t_max))
lowers("leaky_relu_grad")(lambda x, out_grad, negative_slope: chained("leaky_grad", x, out_grad, negative_slope))
lowers("swish_grad")(lambda x, out_grad, beta: chained("swish_grad", x, out_grad, beta))
lowers("silu_grad", "out")(lambda x, out_grad: chained("swish_grad", x, out_grad, 1))
lowers("mish_grad")(lambda x, out_grad: chained("mish_grad", x, out_grad))


@lowers("gelu_grad")
def gelu_grad(x: Lazy, out_grad: Lazy, approximate: bool) -> Lazy:
    return chained("gelu_tanh_grad" if approximate else "gelu_grad", x, out_grad)


@lowers("hardswish_grad")
def hardswish_grad(x: Lazy, out_grad: Lazy, offset: float, scale: float, threshold: float) -> Lazy:
    require(abs(scale) >= 1, "the inverse of its scale could overflow")
    return chained("hardswish_grad", x, out_grad, offset, threshold, 1 / scale)


@lowers("hardsigmoid_grad", "offset")
def hardsigmoid_grad(out: Lazy, out_grad: Lazy, slope: float) -> Lazy:
    return chained("clamp_grad", out, out_grad.then(step("multiply", slope)), 0, 1)


@lowers("prelu_grad", mode=["all", "channel"])
def prelu_grad(x: Lazy, alpha: Lazy, out_grad: Lazy, data_format: str, mode: str) -> Iterator[Lazy]:
    slopes, grad = prelu_slopes(x, alpha, data_format, mode), out_grad.shaped_as(x.shape).shared()
    yield combined("multiply", where(x.shared().then(step("greater", 0)), number(1, np.float32), slopes), grad)
    below = where(x.then(step("greater", 0)), number(0, np.float32), grad)
    yield summed_to(combined("multiply", below, x), slopes).reshape(alpha.shape)


@lowers("swiglu_grad")
def swiglu_grad(x: Lazy, y: Lazy | None, out_grad: Lazy) -> tuple[Lazy, Lazy | None]:
    gate, value = (x.shared(), y.shaped_as(x.shape)) if y else split_with_num(x.shared(), -1, 2)
    gate_grad = chained("swish_grad", gate, combined("multiply", out_grad.shaped_as(gate.shape).shared(), value), 1)
    value_grad = combined("multiply", gate.then(step("swish", 1)), out_grad)
    return (gate_grad, value_grad) if y else (joined([gate_grad, value_grad], x.ndim - 1), None)
