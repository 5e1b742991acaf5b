"""Running sums, products and extremes along an axis."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxexec._core.padding.gradients import zero_filled
from jaxexec.rules import Array, DType, PaddingContext, Pads, Vjp, namespace, rule

from .._shared.axes import axes_of
from .._shared.dtypes import as_type, widen
from .._shared.padding import broadcasting, pointwise, with_fill
from ..tensor.sorting import RESULTS, to_sources


def _scan(
    running: Callable[[Any, int], Array], start: float, x: Array, axis: int, exclusive: bool, reverse: bool
) -> Array:
    """Apply `running` along the axis. An exclusive scan begins with `start` and leaves out the last element."""
    xp = namespace(x)
    line = xp.atleast_1d(widen(x))
    (axis,) = axes_of(line, [axis])
    line = xp.flip(line, axis) if reverse else line
    if exclusive:
        before = (slice(None),) * axis
        line = xp.concatenate([xp.full_like(line[*before, :1], start), line[*before, :-1]], axis)
    line = running(line, axis)
    return (xp.flip(line, axis) if reverse else line).reshape(x.shape).astype(x.dtype)


def _padded_cumsum(ctx: PaddingContext) -> Any:
    dims = ctx.dims()
    return ctx.result(dims, x=with_fill(ctx, "x", [ctx.axis("axis", len(dims))], 0))


def _padded_cumprod(ctx: PaddingContext) -> Any:
    dims = ctx.dims()
    return ctx.result(dims, x=with_fill(ctx, "x", [ctx.axis("dim", len(dims))], 1))


@rule("cumsum", light=True, padding=Pads(_padded_cumsum, "axis exclusive reverse"))
def cumsum(x: Array, axis: int = -1, *, flatten: bool = False, exclusive: bool = False, reverse: bool = False) -> Array:
    x, axis = (x.ravel(), 0) if flatten else (x, axis)
    return _scan(lambda x, axis: x.cumsum(axis, x.dtype), 0, x, axis, exclusive, reverse)


@rule("cumsum_grad", shape_only=("x",), light=True, padding=Pads(zero_filled("cumsum"), "axis exclusive reverse"))
def cumsum_grad(
    x: Array, out_grad: Array, axis: int = -1, *, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Array:
    return cumsum(out_grad, axis, flatten=flatten, exclusive=exclusive, reverse=not reverse).reshape(x.shape)


@rule("cumprod", light=True, grad=Vjp("x out out_grad"), padding=Pads(_padded_cumprod, "dim exclusive reverse"))
def cumprod(x: Array, *, dim: int, exclusive: bool = False, reverse: bool = False) -> Array:
    return _scan(lambda x, axis: x.cumprod(axis, x.dtype), 1, x, dim, exclusive, reverse)


@rule("logcumsumexp", grad=Vjp("x out out_grad"), padding=Pads(pointwise, "axis exclusive"))
def logcumsumexp(
    x: Array, *, axis: int = -1, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Array:
    x, axis = (x.ravel(), 0) if flatten else (x, axis)
    # Paddle's empty sum is the lowest finite number, not minus infinity.
    return _scan(jax.lax.cumlogsumexp, float(jnp.finfo(x.dtype).min), x, axis, exclusive, reverse)


def _running_extreme(name: str, running: Callable[[Any, int], Array]) -> None:
    @rule(name, outputs=RESULTS, padding=Pads(broadcasting, "axis dtype"), ties=True)
    def forward(x: Array, *, axis: int = -1, dtype: DType = None) -> tuple[Array, Array]:
        line = jnp.atleast_1d(x)
        (axis,) = axes_of(line, [axis])
        values = running(line, axis)
        # The last of equal values is the one that counts, and a NaN beats any number.
        leaders = jnp.where((line == values) | jnp.isnan(line), jax.lax.broadcasted_iota(np.int32, line.shape, axis), 0)
        return values.reshape(x.shape), as_type(jax.lax.cummax(leaders, axis).reshape(x.shape), dtype or np.int64)

    @rule(f"{name}_grad", shape_only=("x",), padding=Pads(zero_filled(name), "axis dtype"))
    def backward(x: Array, indices: Array, out_grad: Array, *, axis: int = -1, dtype: DType = None) -> Array:
        return to_sources(out_grad, indices, x, axis)


_running_extreme("cummax", jax.lax.cummax)
_running_extreme("cummin", jax.lax.cummin)
