"""Padding rules of elementwise ops, products, reductions and normalizations."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec._core.evaluate import call
from jaxexec._core.padding.context import PaddingContext, dims_of, pads
from jaxexec._core.padding.shapes import SymbolicDim, Unpaddable
from jaxexec._core.registry import rules
from jaxexec._core.values import Array, Ragged, dense
from jaxexec._passes.builder import aligned_shape


def with_margins(ctx: PaddingContext, name: str, axes: Iterable[int], fill: Any) -> Any:
    """The operand with `fill` in the margins of those axes, and its LoD."""
    whole, data = ctx.padding.plain(ctx[name]), ctx.padding.masked(ctx[name], axes, fill)
    return whole.with_data(data) if isinstance(whole, Ragged) else data


def extreme(ctx: PaddingContext, lowest: bool) -> Any:
    dtype = dense(ctx.padding.plain(ctx["x"])).dtype
    if jnp.issubdtype(dtype, jnp.floating):
        return -np.inf if lowest else np.inf
    return not lowest if dtype == np.bool_ else np.iinfo(dtype).min if lowest else np.iinfo(dtype).max


def elementwise(ctx: PaddingContext) -> Any:
    names = [name for name in ctx.args if "Array" in ctx.rule.params[name].kinds and ctx[name] is not None]
    ctx.only(*names)
    shapes = [dims_of(x) for name in names for x in (ctx[name] if isinstance(ctx[name], list) else [ctx[name]])]
    rank, axis = max(map(len, shapes)), ctx.args.get("axis", -1)
    return ctx.result(ctx.broadcast([aligned_shape(shape, axis, rank) for shape in shapes]))


@pads("dropout", "seed_tensor p mode seed fix_seed axis", is_test=[True])
@pads("prelu", "data_format", mode=["all"])
def pointwise(ctx: PaddingContext) -> Any:
    ctx.only("x")
    return ctx.result(ctx.dims())


@pads("prelu", "data_format", mode=["channel"])
@pads("batch_norm_inference", "scale bias epsilon data_format")
@pads("affine_channel", "data_layout")
def per_channel(ctx: PaddingContext) -> Any:
    dims = ctx.dims()
    last = ctx["data_layout"] != "NCHW" if ctx.op.name == "affine_channel" else ctx["data_format"].endswith("C")
    ctx.fixed([dims[-1 if last else min(1, len(dims) - 1)]])
    return pointwise(ctx)


@pads("embedding", "padding_idx column")
@pads("one_hot", "num_classes dtype allow_out_of_range column")
def look_up(ctx: PaddingContext) -> Any:
    ctx.only("x")
    dims = ctx.dims()
    ctx.fixed(dims[-1:] if ctx["column"] else [])
    found = ctx.run(x=with_margins(ctx, "x", range(len(dims)), 0))[0]
    return ctx.padding.padded(found, [*dims[: dense(found).ndim - 1], dense(found).shape[-1]])


@pads("matmul", "transpose_x transpose_y")
def matmul(ctx: PaddingContext) -> Any:
    x, y = ctx.dims("x"), ctx.dims("y")
    if len(x) < 2 or len(y) < 2:
        raise Unpaddable("it multiplies by a vector")
    inner_x, inner_y = len(x) - 1 - ctx["transpose_x"], len(y) - 2 + ctx["transpose_y"]
    ctx.same(x[inner_x], y[inner_y])
    dims = [
        *ctx.broadcast([x[:-2], y[:-2]]),
        x[-1 if ctx["transpose_x"] else -2],
        y[-2 if ctx["transpose_y"] else -1],
    ]
    return ctx.result(dims, x=with_margins(ctx, "x", [inner_x], 0), y=with_margins(ctx, "y", [inner_y], 0))


@pads("cpu.dense")
def tuned_dense(ctx: PaddingContext) -> Any:
    ctx.only("x")
    ctx.fixed(ctx.dims()[-1:])
    return ctx.result([*ctx.dims()[:-1], ctx.dims("y")[1]])


@pads("mul fc", "x_num_col_dims y_num_col_dims bias in_num_col_dims activation_type padding_weights")
def dense_layer(ctx: PaddingContext) -> Any:
    name, count = ("x", ctx["x_num_col_dims"]) if ctx.op.name == "mul" else ("input", ctx["in_num_col_dims"])
    ctx.only(name)
    ctx.fixed(ctx.dims(name)[count:])
    product = ctx.run()[0]
    return ctx.padding.padded(product, [*ctx.dims(name)[:count], *dense(product).shape[count:]])


@pads("softmax log_softmax", "axis")
def softmax(ctx: PaddingContext) -> Any:
    dims = ctx.dims()
    return ctx.result(dims, x=with_margins(ctx, "x", [ctx.axis("axis", len(dims))], -np.inf))


@pads("cumsum", "axis exclusive reverse")
def cumsum(ctx: PaddingContext) -> Any:
    dims = ctx.dims()
    return ctx.result(dims, x=with_margins(ctx, "x", [ctx.axis("axis", len(dims))], 0))


@pads("layer_norm", "scale bias epsilon begin_norm_axis")
def layer_norm(ctx: PaddingContext) -> Any:
    ctx.only("x")
    ctx.fixed(ctx.dims()[ctx["begin_norm_axis"] :])
    return ctx.result(ctx.dims())


def divided(total: Array, count: Array) -> Array:
    """A true division, as in the plain mean. XLA would turn `/` into a product with the reciprocal."""
    return call(rules()["divide"], {"x": total, "y": count})[0]


def true_mean(ctx: PaddingContext, axes: Collection[int], keepdim: bool) -> Array:
    """The sum of the real elements over their number."""
    x, dims = ctx.padding.masked(ctx["x"], axes, 0), ctx.dims()
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise Unpaddable(f"it takes a mean of {x.dtype}")
    total = x.sum(tuple(axes), jnp.promote_types(x.dtype, np.float32), keepdims=keepdim)
    count = math.prod(ctx.padding.read(dims[axis]).astype(total.dtype) for axis in axes)
    return divided(total, count).astype(x.dtype)


@pads("sum mean max min any all argmax argmin", "axis dtype keepdim keepdims reduce_all")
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
