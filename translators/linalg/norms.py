"""Norms of vectors, and scaling by them."""

import math
from collections.abc import Sequence

import jax.numpy as jnp

from jaxexec._core.padding.gradients import zero_filled
from jaxexec._core.values import absolute
from jaxexec.rules import Array, Pads, Vjp, rule

from .._shared.axes import Axes, axes_of, with_axes
from .._shared.broadcasting import sum_to
from .._shared.dtypes import widen
from .._shared.padding import reduction, total_of
from .._shared.rounding import quotient
from . import _padding


def _norm(x: Array, order: float, axes: Axes, keepdim: bool = False) -> Array:
    size = absolute(widen(x))
    if order == 0:
        norm = (x != 0).sum(axes, size.dtype, keepdims=keepdim)
    elif order == math.inf:
        norm = size.max(axes, keepdims=keepdim, initial=0)
    elif order == -math.inf:
        norm = size.min(axes, keepdims=keepdim)
    elif order == 1:
        norm = size.sum(axes, keepdims=keepdim)
    else:
        total = (size * size if order == 2 else size**order).sum(axes, keepdims=keepdim)
        # The root is kept away from 0, so that `jax.grad` gives 0 there, as Paddle does, and not NaN.
        safe = jnp.where(total == 0, 1, total) if order > 0 else total
        norm = jnp.where(total == safe, jnp.sqrt(safe) if order == 2 else safe ** (1 / order), total)
    return norm.astype(x.real.dtype)


def _norm_grad(x: Array, out: Array, out_grad: Array, order: float, axes: Axes, epsilon: float = 1e-12) -> Array:
    wide, norm, grad = widen(x), widen(with_axes(out, x, axes)), with_axes(out_grad, x, axes)
    if order == 0:
        return jnp.zeros_like(x)
    if math.isinf(order):
        slope = jnp.where(absolute(wide) == norm, jnp.sign(wide), 0)  # each of equal extremes gets the whole gradient
    elif order == 2:
        slope = jnp.divide(wide, norm + epsilon)
    else:
        slope = jnp.sign(wide) * absolute(wide) ** (order - 1) / (norm ** (order - 1) + epsilon)
    return (grad * slope).astype(x.dtype)


@rule("p_norm", padding=Pads(reduction, "porder axis epsilon keepdim asvector"))
def p_norm(
    x: Array,
    *,
    porder: float = 2.0,
    axis: int = -1,
    epsilon: float = 1e-12,
    keepdim: bool = False,
    asvector: bool = False,
) -> Array:
    """Only the gradient uses `epsilon`."""
    return _norm(x, porder, axes_of(x, [axis], asvector), keepdim)


@rule("p_norm_grad", padding=Pads(zero_filled("p_norm"), "porder axis epsilon keepdim asvector"))
def p_norm_grad(
    x: Array,
    out: Array,
    out_grad: Array,
    *,
    porder: float = 2.0,
    axis: int = -1,
    epsilon: float = 1e-12,
    keepdim: bool = False,
    asvector: bool = False,
) -> Array:
    return _norm_grad(x, out, out_grad, porder, axes_of(x, [axis], asvector), epsilon)


@rule("frobenius_norm", grad=Vjp("x out out_grad axis"), padding=Pads(reduction, "axis keep_dim reduce_all"))
def frobenius_norm(x: Array, axis: Sequence[int] = (), *, keep_dim: bool = False, reduce_all: bool = False) -> Array:
    return _norm(x, 2, axes_of(x, axis, reduce_all), keep_dim).astype(x.dtype)


@rule("dist")
def dist(x: Array, y: Array, *, p: float = 2.0) -> Array:
    difference = x - y
    return _norm(difference, p, axes_of(difference, ()))


@rule("dist_grad", outputs=("x_grad", "y_grad"))
def dist_grad(x: Array, y: Array, out: Array, out_grad: Array, *, p: float = 2.0) -> tuple[Array, Array]:
    difference = x - y
    grad = _norm_grad(difference, out, out_grad, p, axes_of(difference, ()))
    return sum_to(grad, x), -sum_to(grad, y)


@rule("l1_norm", padding=Pads(total_of))
def l1_norm(x: Array) -> Array:
    return absolute(x).sum()


@rule("l1_norm_grad")
def l1_norm_grad(x: Array, out_grad: Array) -> Array:
    return out_grad.reshape(()) * jnp.sign(x)


@rule("squared_l2_norm", grad=Vjp(), padding=Pads(total_of))
def squared_l2_norm(x: Array) -> Array:
    return jnp.square(widen(x)).sum().reshape(1).astype(x.dtype)


@rule(
    "norm",
    outputs=("out", "norm"),
    grad=Vjp("x norm out_grad"),
    padding=Pads(_padding.normalize, "axis epsilon is_test"),
)
def normalize(x: Array, *, axis: int, epsilon: float = 1e-10, is_test: bool = False) -> tuple[Array, Array]:
    wide = widen(x)
    norm = jnp.sqrt(jnp.square(wide).sum(axis, keepdims=True) + epsilon)
    return quotient(wide, norm).astype(x.dtype), norm.astype(x.dtype)


@rule("renorm", grad=Vjp())
def renorm(x: Array, *, p: float, axis: int, max_norm: float) -> Array:
    kept = axes_of(x, [axis])
    norm = _norm(x, p, tuple(at for at in range(x.ndim) if at not in kept), keepdim=True)
    return jnp.where(norm > max_norm, x * (max_norm / jnp.where(norm > max_norm, norm, 1)), x)
