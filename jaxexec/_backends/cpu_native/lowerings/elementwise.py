"""Elementwise ops. Each becomes steps in the epilogue of the kernel before it, or else of a `map`."""

import math
from functools import partial

import jax.numpy as jnp
import numpy as np

from jaxexec._backends.cpu_native.library import library
from jaxexec._core.registry import builtin
from jaxexec._core.values import aligned_shape

from .branches import joined_branches
from .integers import DIVISIONS, exactly, number, whole
from .table import Lazy, Step, broadcast, fixed, lowers, require

Operand = Lazy | float
_SWAPPED = {  # the other binary steps commute
    "subtract": "subtract_from",
    "divide": "divide_into",
    "power": "power_of",
    "less": "greater",
    "greater": "less",
    "less_equal": "greater_equal",
}
_FLOAT_STEPS = ("add", "subtract", "multiply", "divide", "maximum", "minimum")
_POWERS = {1: [], 2: ["square"], 3: ["cube"], 4: ["square", "square"]}  # that take only multiplications


def step(kind: str, *numbers: float) -> Step:
    return Step(kind, (), numbers)


def with_operand(kind: str, x: Lazy, y: Operand) -> Step:
    """A binary step on `x`. `y` broadcasts to it."""
    number = y.constant if isinstance(y, Lazy) else y
    if number is not None:
        return step(kind, number)
    assert isinstance(y, Lazy)
    return Step(kind, (y.broadcast_to(x.shape),))


def suitability(tensor: Lazy) -> tuple[int, bool, bool]:
    """A step goes onto the operand that has the result's shape, and if possible a kernel to fuse with."""
    return sum(map(bool, tensor.strides)), tensor.writer is not None, bool(tensor.buffer.writers)


def combined(kind: str, x: Lazy, y: Lazy, *numbers: float) -> Lazy:
    """The step has the further `numbers` after the place of a constant operand."""
    shape = broadcast(x.shape, y.shape)
    x, y = x.broadcast_to(shape), y.broadcast_to(shape)
    if suitability(y) > suitability(x):
        x, y, kind = y, x, _SWAPPED.get(kind, kind)
    made = with_operand(kind, x, y)
    return x.then(made._replace(numbers=(*(made.numbers or [0]), *numbers)) if numbers else made)


def aligned(x: Lazy, y: Lazy, axis: int) -> list[Lazy]:
    """The operands of a binary op, with one rank and one type."""
    rank, dtype = max(x.ndim, y.ndim), x.dtype if x.dtype == y.dtype else jnp.promote_types(x.dtype, y.dtype)
    return [operand.astype(dtype).reshape(aligned_shape(operand.shape, axis, rank)) for operand in (x, y)]


def scaled_and_shifted(x: Lazy, factor: Lazy | None, shift: Lazy | None) -> Lazy:
    if factor and shift:
        return x.then(Step("affine", (factor.broadcast_to(x.shape), shift.broadcast_to(x.shape))))
    return x.then(*(with_operand(kind, x, y) for kind, y in (("multiply", factor), ("add", shift)) if y))


def per_channel(values: Lazy, x: Lazy, axis: int) -> Lazy:
    return values.reshape(-1, *[1] * (x.ndim - 1 - axis))


def number_of(value: Operand) -> float:
    number = value.constant if isinstance(value, Lazy) else value
    require(number is not None, "one of its numbers is computed on the device")
    assert number is not None
    return number


def _arithmetic(name: str, x: Lazy, y: Lazy, axis: int) -> Lazy:
    x, y = aligned(x, y, axis)
    if x.dtype.kind in "iu":
        return exactly(name, x, y)
    if x.dtype == np.float64 and name in library().kernels["float64"].modes:
        return Lazy.elementwise("float64", x.dtype, x, y, number(True, bool), mode=name)
    require(x.dtype == np.float32 and name in _FLOAT_STEPS, f"no kernel computes it in {x.dtype}")
    return (name == "add" and joined_branches(x, y)) or combined(name, x, y)


def _unary(name: str, *steps: Step) -> None:
    lowers(name)(lambda x: x.then(*steps))


def _extremum(name: str, wins: str) -> None:
    @lowers(name, any_type="x y")
    def lowering(x: Lazy, y: Lazy, axis: int, keep_nan: bool) -> Lazy:
        first, second = aligned(x, y, axis)[:: -1 if x.ndim < y.ndim else 1]
        if keep_nan or first.dtype != np.float32:
            return _arithmetic(name, x, y, axis)
        choice = combined(wins, first.shared(), second.shared())  # a comparison with NaN chooses the second
        return choice.then(Step("choose", (first.broadcast_to(choice.shape), second.broadcast_to(choice.shape))))


for _name in dict.fromkeys(["add", "subtract", "multiply", *DIVISIONS]):
    lowers(_name, any_type="x y")(partial(_arithmetic, _name))
_extremum("maximum", "greater")
_extremum("minimum", "less")
for _name in ["exp", "log", "sin", "cos", "erf", "sigmoid", "tanh", "sqrt", "abs", "square", "mish", "floor", "ceil"]:
    _unary(_name, step(_name))
lowers("rounding.round", any_type="x")(lambda x: x)  # a kernel rounds after every step
_unary("logsigmoid", step("softplus", -1, math.inf))
_unary("relu", step("clamp", 0, math.inf))
_unary("silu", step("swish", 1))
_unary("reciprocal", step("divide_into", 1))
_unary("rsqrt", step("sqrt"), step("divide_into", 1))
lowers("cast", "chops", any_type="x")(lambda x, dtype: x.astype(dtype))
lowers("round")(lambda x, half_to_even: x.then(step("round_even" if half_to_even else "round_away")))
lowers("relu6")(lambda x, threshold: x.then(step("clamp", 0, threshold)))
lowers("swish")(lambda x, beta: x.then(step("swish", beta)))
lowers("gelu")(lambda x, approximate: x.then(step("gelu_tanh" if approximate else "gelu")))
lowers("leaky_relu")(lambda x, negative_slope: x.then(step("leaky", negative_slope)))
lowers("softplus")(lambda x, beta, threshold: x.then(step("softplus", beta, threshold)))
lowers("elu")(lambda x, alpha: x.then(step("elu", alpha, 1)))
lowers("selu")(lambda x, scale, alpha: x.then(step("elu", alpha, 1), step("multiply", scale)))
lowers("hardtanh")(lambda x, t_min, t_max: x.then(step("clamp", t_min, t_max)))


@lowers("celu")
def celu(x: Lazy, alpha: float) -> Lazy:
    require(alpha > 0, "its alpha is not positive")
    return x.then(step("elu", alpha, alpha))


@lowers("hardswish")
def hardswish(x: Lazy, offset: float, scale: float, threshold: float) -> Lazy:
    require(abs(scale) >= 1, "the inverse of its scale could overflow")
    return x.then(step("hardswish", offset, threshold, 1 / scale))


@lowers("hardsigmoid")
def hardsigmoid(x: Lazy, slope: float, offset: float) -> Lazy:
    return x.then(step("multiply", slope), step("add", offset), step("clamp", 0, 1))


def prelu_slopes(x: Lazy, alpha: Lazy, data_format: str, mode: str) -> Lazy:
    require(x.ndim >= 2, "its input has no channels")
    return alpha.reshape() if mode == "all" else per_channel(alpha, x, x.ndim - 1 if data_format[-1] == "C" else 1)


@lowers("prelu", mode=["all", "channel"])
def prelu(x: Lazy, alpha: Lazy, data_format: str, mode: str) -> Lazy:
    return x.then(with_operand("leaky", x, prelu_slopes(x, alpha, data_format, mode)))


@lowers("clip", any_type="x")
def clip(x: Lazy, min: Operand, max: Operand) -> Lazy:
    low, high = number_of(min), number_of(max)
    require(low <= high, "its max is less than its min")
    if x.dtype.kind != "i":
        return x.then(step("clamp", low, high))
    limits = np.iinfo(x.dtype)
    least, most = builtin("clip").function(np.array([limits.min, limits.max], x.dtype), low, high)
    return exactly("minimum", exactly("maximum", x, number(least, x.dtype)), number(most, x.dtype))


@lowers("quantization.levels")
def to_levels(x: Lazy, factor: Lazy, bound: Lazy | None, lowest: int, highest: int) -> Lazy:
    operands = factor.broadcast_to(x.shape), (bound or factor).broadcast_to(x.shape)
    return x.then(Step("quantize", operands, (lowest, highest, bound is not None)))


@lowers("quantization.values")
def from_levels(x: Lazy, scale: Lazy, highest: float) -> Lazy:
    return x.then(with_operand("multiply", x, scale), step("divide", highest))


@lowers("scale", any_type="x scale")
def scale(x: Lazy, scale: Operand, bias: float, bias_after_scale: bool) -> Lazy:
    factor = scale.reshape().astype(x.dtype) if isinstance(scale, Lazy) else scale
    terms = [("multiply", factor)] * (scale != 1) + [("add", bias)] * bool(bias)
    terms = terms if bias_after_scale else terms[::-1]
    if x.dtype == np.float32:
        return x.then(*(with_operand(kind, x, term) for kind, term in terms))
    for kind, term in terms:
        x = exactly(kind, whole(x), term if isinstance(term, Lazy) else number(term, x.dtype))
    return x


lowers("increment", any_type="x")(lambda x, value: scale(x, 1, value, True))


@lowers("pow")
def power(x: Lazy, y: Operand) -> Lazy:
    exponent = number_of(y)
    return x.then(*map(step, _POWERS[int(exponent)])) if exponent in _POWERS else x.then(step("power", exponent))


@lowers("elementwise_pow")
def elementwise_power(x: Lazy, y: Lazy, axis: int) -> Lazy:
    x, y = aligned(x, y, axis)
    return combined("power", x, y) if y.constant is None else power(x.broadcast_to(broadcast(x.shape, y.shape)), y)


@lowers("swiglu")
def swiglu(x: Lazy, y: Lazy | None) -> Lazy:
    if y is None:
        require(x.ndim and fixed(x.shape[-1]) % 2 == 0, "its last axis has no halves")
        half = x.shape[-1] // 2
        x, y = x.narrowed(x.ndim - 1, 0, half), x.narrowed(x.ndim - 1, half, half)
    return combined("multiply", x.then(step("swish", 1)), y)


@lowers("affine_channel")
def affine_channel(x: Lazy, scale: Lazy, bias: Lazy, data_layout: str) -> Lazy:
    require(x.ndim >= 2, "its input has no channels")
    axis = 1 if data_layout == "NCHW" else x.ndim - 1
    return scaled_and_shifted(x, per_channel(scale, x, axis), per_channel(bias, x, axis))


lowers("native.affine")(lambda x, affine, data_format: affine_channel(x, affine[0,], affine[1,], data_format))
