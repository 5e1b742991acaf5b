"""Reductions that take more than one pass, and their gradients."""

import math

import numpy as np

from .elementwise import combined, step
from .gradients import with_axes
from .integers import number
from .masks import where
from .reductions import axes_of, counted, reduced, without
from .table import Dim, Lazy, lowers


def _exponentials(x: Lazy, axes: list[int]) -> tuple[Lazy, Lazy]:
    """Those of `x` less a shift that keeps them in range, and that shift."""
    highest = reduced(x.shared(), axes, "max").shared()
    shift = where(highest.then(step("abs"), step("less", math.inf)), highest, number(0, np.float32)).shared()
    return combined("subtract", x, shift).then(step("exp")), shift


@lowers("logsumexp")
def logsumexp(x: Lazy, axis: list[Dim], keepdim: bool, reduce_all: bool) -> Lazy:
    terms, shift = _exponentials(x, axes := axes_of(x, axis, reduce_all))
    return without(combined("add", reduced(terms, axes, "sum").then(step("log")), shift), axes, keepdim)


@lowers("logsumexp_grad", "out keepdim")
def logsumexp_grad(x: Lazy, out_grad: Lazy, axis: list[Dim], reduce_all: bool) -> Lazy:
    grad, axes = with_axes(out_grad, x, axis, reduce_all)
    terms = _exponentials(x, axes)[0].shared()
    return combined("multiply", terms, combined("divide", grad, reduced(terms, axes, "sum")))


def _deviations(x: Lazy, axes: list[int]) -> Lazy:
    return combined("subtract", x.shared(), reduced(x, axes, "mean"))


def _over_freedom(total: Lazy, x: Lazy, axes: list[int], correction: float) -> Lazy:
    freedom = counted([x.shape[axis] for axis in axes]).reshape().then(step("subtract", correction)).shared()
    return where(freedom.then(step("less", 0)), number(0, np.float32), combined("divide", total, freedom))


@lowers("var", "unbiased")
def var(x: Lazy, axis: list[Dim], keepdim: bool, correction: float) -> Lazy:
    axes = axes_of(x, axis)
    squares = reduced(_deviations(x, axes).then(step("square")), axes, "sum")
    return without(_over_freedom(squares, x, axes, correction), axes, keepdim)


lowers("std", "unbiased")(lambda x, axis, keepdim, correction: var(x, axis, keepdim, correction).then(step("sqrt")))


@lowers("var_grad", "keepdim unbiased")
def var_grad(x: Lazy, out_grad: Lazy, axis: list[Dim], correction: float) -> Lazy:
    grad, axes = with_axes(out_grad, x, axis, False)
    return combined(
        "multiply", _deviations(x, axes), _over_freedom(grad.then(step("multiply", 2)), x, axes, correction)
    )


@lowers("std_grad", "out keepdim unbiased")
def std_grad(x: Lazy, out_grad: Lazy, axis: list[Dim], correction: float) -> Lazy:
    """It is 0 where nothing varies."""
    twice = var(x, axis, True, correction).then(step("sqrt"), step("multiply", 2)).shared()
    grad = where(twice, combined("divide", out_grad.reshape(twice.shape), twice), number(0, np.float32))
    return var_grad(x, grad, axis, correction)
