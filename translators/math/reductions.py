"""Sums, means, products and extremes over some axes of a tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxexec.rules import Array, DType, OpError, gradient, namespace, rule

from .._shared.broadcasting import sum_to
from .._shared.dtypes import as_type, widen
from .._shared.rounding import average

Axes = tuple[int, ...]


def axes_of(x: Array, axis: Sequence[int], reduce_all: bool = False) -> Axes:
    """The axes to reduce. An empty list means all of them, and a 0-d tensor takes 0 and -1."""
    if reduce_all or not axis:
        return tuple(range(x.ndim))
    rank = max(x.ndim, 1)
    if not all(-rank <= at < rank for at in axis):
        raise OpError(f"its axis {list(axis)} is out of range for a tensor of rank {x.ndim}")
    return tuple(sorted({at % rank for at in axis})) if x.ndim else ()


def count_of(x: Array, axes: Axes) -> Any:
    return math.prod(x.shape[at] for at in axes)


def with_axes(reduced: Array, x: Array, axes: Axes) -> Array:
    """A result, or its gradient, in a shape that broadcasts against the operand."""
    return reduced.reshape([1 if at in axes else size for at, size in enumerate(x.shape)])


def _spread(grad: Array, x: Array, axes: Axes) -> Array:
    return namespace(grad).broadcast_to(with_axes(grad, x, axes).astype(x.dtype), x.shape)


def _reduction(name: str, compute: Callable[[Array, Axes, bool], Array]) -> None:
    @rule(name, light=True)
    def reduce(x: Array, axis: Sequence[int] = (), *, keepdim: bool = False, reduce_all: bool = False) -> Array:
        return compute(x, axes_of(x, axis, reduce_all), keepdim)


@rule("sum", light=True)
def total(
    x: Array, axis: Sequence[int] = (), *, dtype: DType = None, keepdim: bool = False, reduce_all: bool = False
) -> Array:
    x = as_type(x, dtype or (np.int64 if x.dtype in (np.bool_, np.int32) else x.dtype))
    wide = widen(x)
    return wide.sum(axes_of(x, axis, reduce_all), wide.dtype, keepdims=keepdim).astype(x.dtype)


@rule("sum_grad", shape_only=("x",), light=True)
def sum_grad(
    x: Array, out_grad: Array, axis: Sequence[int] = (), *, keepdim: bool = False, reduce_all: bool = False
) -> Array:
    return _spread(out_grad, x, axes_of(x, axis, reduce_all))


def _mean(x: Array, axes: Axes, keepdim: bool) -> Array:
    return average(widen(x), axes, keepdim).astype(x.dtype)


_reduction("mean", _mean)


@rule("mean_grad", shape_only=("x",), light=True)
def mean_grad(
    x: Array, out_grad: Array, axis: Sequence[int] = (), *, keepdim: bool = False, reduce_all: bool = False
) -> Array:
    axes = axes_of(x, axis, reduce_all)
    return _spread(widen(out_grad) / count_of(x, axes), x, axes)


_reduction("all", lambda x, axes, keepdim: x.all(axes, keepdims=keepdim))
_reduction("any", lambda x, axes, keepdim: x.any(axes, keepdims=keepdim))
_reduction("prod", lambda x, axes, keepdim: widen(x).prod(axes, keepdims=keepdim).astype(x.dtype))


@rule("prod_grad")
def prod_grad(
    x: Array, out: Array, out_grad: Array, axis: Sequence[int] = (), *, keepdim: bool = False, reduce_all: bool = False
) -> Array:
    axes = axes_of(x, axis, reduce_all)
    # Paddle divides the product by each factor, so the gradient of a zero is NaN.
    return with_axes(out_grad, x, axes) * jnp.conj(with_axes(out, x, axes) / x).astype(x.dtype)


def _extreme(name: str, method: str) -> None:
    _reduction(name, lambda x, axes, keepdim: getattr(x, method)(axes, keepdims=keepdim))

    @rule(f"{name}_grad", light=True)
    def backward(
        x: Array,
        out: Array,
        out_grad: Array,
        axis: Sequence[int] = (),
        *,
        keepdim: bool = False,
        reduce_all: bool = False,
        share_ties: bool = True,
    ) -> Array:
        axes = axes_of(x, axis, reduce_all)
        winners, grad = x == with_axes(out, x, axes), with_axes(out_grad, x, axes)
        if share_ties:
            grad = (grad / winners.sum(axes, np.int32, keepdims=True)).astype(grad.dtype)
        return namespace(x).where(winners, grad, 0)


_extreme("max", "max")
_extreme("min", "min")
_extreme("amax", "max")
_extreme("amin", "min")


@rule("logsumexp")
def logsumexp(x: Array, *, axis: Sequence[int] = (), keepdim: bool = False, reduce_all: bool = False) -> Array:
    return jax.nn.logsumexp(widen(x), axes_of(x, axis, reduce_all), keepdims=keepdim).astype(x.dtype)


gradient("logsumexp", "x out out_grad")


@rule("reduce_as", shape_only=("target",), light=True)
def reduce_as(x: Array, target: Array) -> Array:
    return sum_to(x, target)


gradient("reduce_as", "x target out_grad", wrt="x")
