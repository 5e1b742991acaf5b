"""Elementwise ops. Each becomes steps in the epilogue of the kernel before it, or else of a `map`."""

import math
from functools import reduce
from typing import Any

import numpy as np

from jaxexec._core.values import aligned_shape

from .table import Lazy, Step, broadcast, fixed, lowers, require

Operand = Lazy | float
_SWAPPED = {"subtract": "subtract_from", "divide": "divide_into"}  # the other binary steps commute


def step(kind: str, *numbers: float) -> Step:
    return Step(kind, (), numbers)


def with_operand(kind: str, x: Lazy, y: Operand) -> Step:
    """A binary step on `x`. `y` broadcasts to it."""
    number = y.constant if isinstance(y, Lazy) else y
    if number is not None:
        return step(kind, number)
    assert isinstance(y, Lazy)
    return Step(kind, (y.broadcast_to(x.shape),))


def combined(kind: str, x: Lazy, y: Lazy) -> Lazy:
    """The step goes onto the operand that has the result's shape, and if possible a kernel to fuse with."""
    shape = broadcast(x.shape, y.shape)
    x, y = x.broadcast_to(shape), y.broadcast_to(shape)

    def suitability(tensor: Lazy) -> tuple[int, bool, bool]:
        return sum(map(bool, tensor.strides)), tensor.writer is not None, bool(tensor.buffer.writers)

    if suitability(y) > suitability(x):
        x, y, kind = y, x, _SWAPPED.get(kind, kind)
    return x.then(with_operand(kind, x, y))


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


def _binary(name: str) -> None:
    @lowers(name)
    def lowering(x: Lazy, y: Lazy, axis: int) -> Lazy:
        rank = max(x.ndim, y.ndim)
        return combined(name, *(operand.reshape(aligned_shape(operand.shape, axis, rank)) for operand in (x, y)))


def _unary(name: str, *steps: Step) -> None:
    lowers(name)(lambda x: x.then(*steps))


for _name in ("add", "subtract", "multiply", "divide", "maximum", "minimum"):
    _binary(_name)
for _name in ("exp", "sigmoid", "tanh", "sqrt", "abs", "square", "mish"):
    _unary(_name, step(_name))
_unary("rounding.round")  # a kernel rounds after every step
_unary("relu", step("clamp", 0, math.inf))
_unary("silu", step("swish", 1))
_unary("reciprocal", step("divide_into", 1))
_unary("rsqrt", step("sqrt"), step("divide_into", 1))
lowers("cast", "chops", dtype=[np.dtype("float32")])(lambda x: x)
lowers("round")(lambda x, half_to_even: x.then(step("round_even" if half_to_even else "round_away")))
lowers("relu6")(lambda x, threshold: x.then(step("clamp", 0, threshold)))
lowers("swish")(lambda x, beta: x.then(step("swish", beta)))
lowers("gelu")(lambda x, approximate: x.then(step("gelu_tanh" if approximate else "gelu")))
lowers("leaky_relu")(lambda x, negative_slope: x.then(step("leaky", negative_slope)))


@lowers("hardswish")
def hardswish(x: Lazy, offset: float, scale: float, threshold: float) -> Lazy:
    require(abs(scale) >= 1, "the inverse of its scale could overflow")
    return x.then(step("hardswish", offset, threshold, 1 / scale))


@lowers("hardsigmoid")
def hardsigmoid(x: Lazy, slope: float, offset: float) -> Lazy:
    return x.then(step("multiply", slope), step("add", offset), step("clamp", 0, 1))


@lowers("prelu", mode=["all", "channel"])
def prelu(x: Lazy, alpha: Lazy, data_format: str, mode: str) -> Lazy:
    require(x.ndim >= 2, "its input has no channels")
    slopes = alpha.reshape() if mode == "all" else per_channel(alpha, x, x.ndim - 1 if data_format[-1] == "C" else 1)
    return x.then(with_operand("leaky", x, slopes))


@lowers("clip")
def clip(x: Lazy, min: Operand, max: Operand) -> Lazy:
    low, high = number_of(min), number_of(max)
    require(low <= high, "its max is less than its min")
    return x.then(step("clamp", low, high))


@lowers("quantization.levels")
def to_levels(x: Lazy, factor: Lazy, bound: Lazy | None, lowest: int, highest: int) -> Lazy:
    operands = factor.broadcast_to(x.shape), (bound or factor).broadcast_to(x.shape)
    return x.then(Step("quantize", operands, (lowest, highest, bound is not None)))


@lowers("quantization.values")
def from_levels(x: Lazy, scale: Lazy, highest: float) -> Lazy:
    return x.then(with_operand("multiply", x, scale), step("divide", highest))


@lowers("scale")
def scale(x: Lazy, scale: Operand, bias: float, bias_after_scale: bool) -> Lazy:
    product = [] if scale == 1 else [with_operand("multiply", x, scale.reshape() if isinstance(scale, Lazy) else scale)]
    total = [step("add", bias)] if bias else []
    return x.then(*(product + total if bias_after_scale else total + product))


@lowers("pow")
def power(x: Lazy, y: Operand) -> Lazy:
    require(number_of(y) == 2, "its exponent is not 2")
    return x.then(step("square"))


@lowers("dropout", "seed_tensor seed fix_seed axis", is_test=[True])
def dropout(x: Lazy, p: Operand, mode: str) -> Lazy:
    return x if mode == "upscale_in_train" else x.then(step("multiply", float(1 - np.float32(number_of(p)))))


@lowers("add_n")
def add_n(inputs: list[Any]) -> Lazy:
    require(inputs and all(isinstance(term, Lazy) for term in inputs), "one of its terms is not a tensor")
    total: Lazy = reduce(lambda x, y: combined("add", x, y), inputs)
    return total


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
