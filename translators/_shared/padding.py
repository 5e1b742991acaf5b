"""Padding rules that several families use, and their helpers."""

import math
from collections.abc import Collection, Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec._core.evaluate import call
from jaxexec._core.padding.context import PaddingContext
from jaxexec._core.padding.shapes import SymbolicDim, Unpaddable
from jaxexec._core.registry import builtin
from jaxexec._core.values import Array, Ragged, dense
from jaxexec.rules import Scalar


def with_fill(ctx: PaddingContext, name: str, axes: Iterable[int], fill: Any) -> Any:
    """The operand with `fill` in the padded regions of those axes, and its LoD."""
    whole, data = ctx.padding.plain(ctx[name]), ctx.padding.masked(ctx[name], axes, fill)
    return whole.with_data(data) if isinstance(whole, Ragged) else data


def extreme(ctx: PaddingContext, lowest: bool) -> Any:
    dtype = dense(ctx.padding.plain(ctx["x"])).dtype
    if jnp.issubdtype(dtype, jnp.floating):
        return -np.inf if lowest else np.inf
    return not lowest if dtype == np.bool_ else np.iinfo(dtype).min if lowest else np.iinfo(dtype).max


def pointwise(ctx: PaddingContext) -> Any:
    ctx.only("x")
    return ctx.result(ctx.dims())


def divided(total: Array, count: Scalar) -> Array:
    """A true division, as in the plain mean. XLA would turn `/` into a product with the reciprocal."""
    return call(builtin("divide"), {"x": total, "y": count})[0]


def true_mean(ctx: PaddingContext, axes: Collection[int], keepdim: bool) -> Array:
    """The sum of the real elements over their number."""
    x, dims = ctx.padding.masked(ctx["x"], axes, 0), ctx.dims()
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise Unpaddable(f"it takes a mean of {x.dtype}")
    total = x.sum(tuple(axes), jnp.promote_types(x.dtype, np.float32), keepdims=keepdim)
    count = math.prod(ctx.padding.read(dims[axis]).astype(total.dtype) for axis in axes)
    return divided(total, count).astype(x.dtype)


def per_image(ctx: PaddingContext) -> Any:
    """Ops that treat each image of a batch alone, but would read its padded regions."""
    ctx.only("x")
    ctx.fixed(ctx.dims()[1:])
    result = ctx.run()[0]
    return ctx.padding.padded(result, [ctx.dims()[0], *result.shape[1:]])


def reduction(ctx: PaddingContext) -> Any:
    name, old = ctx.op.name, ctx.dims()
    axes = {axis % len(old) for axis in ctx.integers("axis")}
    if not axes or ctx.args.get("reduce_all"):
        axes = set(range(len(old)))
    fill = extreme(ctx, lowest=name.endswith("max")) if name.endswith(("max", "min")) else name == "all"
    if name == "mean" and any(isinstance(old[axis], SymbolicDim) for axis in axes):
        reduced = true_mean(ctx, axes, ctx["keepdim"])
    else:
        reduced = dense(ctx.run(x=ctx.padding.masked(ctx["x"], axes, fill))[0])
    keeps = reduced.ndim == len(old)
    dims = [1 if axis in axes else size for axis, size in enumerate(old) if keeps or axis not in axes]
    whole = ctx.padding.plain(ctx["x"])
    return ctx.padding.padded(
        whole.with_data(reduced) if isinstance(whole, Ragged) and 0 not in axes else reduced, dims
    )


def look_up(ctx: PaddingContext) -> Any:
    ctx.only("x")
    dims = ctx.dims()
    ctx.fixed(dims[-1:] if ctx["column"] else [])
    found = ctx.run(x=with_fill(ctx, "x", range(len(dims)), 0))[0]
    return ctx.padding.padded(found, [*dims[: dense(found).ndim - 1], dense(found).shape[-1]])
