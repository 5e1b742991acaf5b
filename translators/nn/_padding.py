"""Padding rules of layers."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec._core.padding.context import Opaque, Padded, dims_of, elementwise
from jaxexec._core.padding.gradients import gradient_of
from jaxexec._core.padding.shapes import SymbolicDim, bound_of
from jaxexec.rules import PaddingContext, SelectedRows, Unpaddable, dense

from .._shared.padding import broadcasting, by_rows, pointwise, with_fill


def per_channel(ctx: PaddingContext) -> Any:
    dims = ctx.dims()
    last = ctx["data_layout"] != "NCHW" if ctx.op.name == "affine_channel" else ctx["data_format"].endswith("C")
    ctx.fixed([dims[-1 if last else min(1, len(dims) - 1)]])
    return pointwise(ctx)


def softmax(ctx: PaddingContext) -> Any:
    dims = ctx.dims()
    return ctx.result(dims, x=with_fill(ctx, "x", [ctx.axis("axis", len(dims))], -np.inf))


def softmax_grad(ctx: PaddingContext) -> Any:
    dims = ctx.paired(ctx.dims("out"), ctx.dims("out_grad"))
    return ctx.result(dims, **{name: with_fill(ctx, name, [ctx.axis("axis", len(dims))], 0) for name in ctx.tensors()})


def _channels(ctx: PaddingContext) -> int:
    """The axis of the channels, which must be fixed."""
    dims = ctx.dims()
    axis = len(dims) - 1 if ctx.args.get("data_format", "NCHW").endswith("C") else min(1, len(dims) - 1)
    ctx.fixed([dims[axis]])
    return axis


def batch_norm(ctx: PaddingContext) -> Any:
    """Of the op in training, and of its grad op. The further results have one value for each channel."""
    ctx.only("x", "out_grad")
    dims, axis = ctx.dims(), _channels(ctx)
    if "out_grad" in ctx.args:
        ctx.paired(dims, ctx.dims("out_grad"))
    ctx.padding.at_least(math.prod(dims[:axis] + dims[axis + 1 :]), 2)  # a single value is passed through
    out, *others = ctx.run_within(dims)
    return ctx.padding.padded(out, dims), *others


def group_norm(ctx: PaddingContext) -> Any:
    """Of `instance_norm` too, whose statistics are flat."""
    ctx.only("x")
    dims = ctx.dims()
    channels = dims[_channels(ctx)]
    out, *statistics = ctx.run_within(dims)
    each = [dims[0], ctx["groups"]] if "groups" in ctx.rule.params else [dims[0] * channels]
    return ctx.padding.padded(out, dims), *(ctx.padding.padded(one, each) for one in statistics)


def dropout(ctx: PaddingContext) -> Any:
    ctx.only("x")
    dims = ctx.dims()
    named = set() if ctx["is_test"] else {axis % len(dims) for axis in ctx.integers("axis")}
    varied = [size if axis in named or not named else 1 for axis, size in enumerate(dims)]
    out, mask = ctx.run_within(varied)
    return ctx.padding.padded(out, dims), ctx.padding.padded(mask, varied)


def dropout_grad(ctx: PaddingContext) -> Any:
    masks = [] if ctx["is_test"] else [ctx.dims("mask")]
    return ctx.result(ctx.broadcast([ctx.dims("out_grad"), *masks]))


def embedding_grad(ctx: PaddingContext) -> Any:
    """An id that is the table's height marks a row that is not used."""
    ctx.only("x", "out_grad")
    weight, dims, (*rows, width) = ctx["weight"], ctx.dims(), ctx.dims("out_grad")
    ctx.alike(dims, rows)
    ctx.fixed([width])
    height = weight.height if isinstance(weight, SelectedRows) else weight.shape[0]
    ids = Padded(dense(ctx.padding.plain(ctx["x"])).astype(int), tuple(dims))
    return ctx.run(x=ctx.padding.filled(ids, height), out_grad=ctx.padding.filled(ctx["out_grad"], 0))


def _unrolled(ctx: PaddingContext) -> dict[str, Any]:
    """The changed arguments of `rnn` or its grad op. The padded steps lie past the end of every sequence."""
    ctx.only("x", "pre_state", "sequence_length", "reserve", "out_grad", "state_grad")
    padding, (steps, batch, width) = ctx.padding, ctx.dims()
    ctx.fixed([width])
    for state in [*ctx["pre_state"], *(ctx.args.get("state_grad") or [])]:
        if state is not None:
            ctx.same(dims_of(state)[1], batch)
            ctx.fixed(dims_of(state)[::2])
    lengths = ctx["sequence_length"]
    if lengths is not None:
        ctx.paired(dims_of(lengths), [batch])
        lengths = jnp.minimum(padding.masked(lengths, [0], 0), padding.read(steps))
    elif isinstance(steps, SymbolicDim):
        lengths = jnp.full(bound_of(batch), padding.read(steps))
    zeroed = [name for name in ("x", "pre_state", "out_grad", "state_grad") if name in ctx.args]
    return {name: padding.filled(ctx[name], 0) for name in zeroed} | {"sequence_length": lengths}


def rnn(ctx: PaddingContext) -> Any:
    if ctx.rule.is_random(ctx.op.args):
        raise Unpaddable("its dropout draws other numbers for another shape")
    out, dropout_state, states, reserve = ctx.run(**_unrolled(ctx))
    last = [ctx.padding.padded(state, dims_of(start)) for state, start in zip(states, ctx["pre_state"])]
    return ctx.padding.padded(out, [*ctx.dims()[:2], out.shape[2]]), dropout_state, last, Opaque(reserve, ())


def rnn_grad(ctx: PaddingContext) -> Any:
    if not isinstance(ctx["reserve"], Opaque):
        raise Unpaddable("its forward op is in another segment")
    if ctx["out_grad"] is not None:
        ctx.paired(ctx.dims()[:2], ctx.dims("out_grad")[:2])
    x_grad, state_grads, weight_grads = ctx.run(**_unrolled(ctx))
    return gradient_of(ctx, ctx["x"], x_grad), gradient_of(ctx, ctx["pre_state"], state_grads), weight_grads


def swiglu(ctx: PaddingContext) -> Any:
    return by_rows()(ctx) if ctx["y"] is None else elementwise(ctx)


def flash_attn(ctx: PaddingContext) -> Any:
    if ctx.rule.is_random(ctx.op.args):
        raise Unpaddable("its dropout draws other numbers for another shape")
    ctx.only("q", "k", "v", "attn_mask")
    q, k, v = (ctx.dims(name) for name in "qkv")
    ctx.fixed([*q[2:], *k[2:], *v[2:]])
    ctx.paired(k[:2], v[:2])
    ctx.same(q[0], k[0])
    if ctx["causal"] and not ctx["from_start"]:
        ctx.same(q[1], k[1])
    if ctx["attn_mask"] is not None:
        scores = [q[0], q[2], q[1], k[1]]
        ctx.paired(scores, ctx.broadcast([scores, ctx.dims("attn_mask")]))
    out, seed = ctx.run_within(k, v=ctx.padding.masked(ctx["v"], [1], 0))
    return ctx.padding.padded(out, [*q[:3], v[3]]), seed


def maxout(ctx: PaddingContext) -> Any:
    dims = ctx.dims()
    ctx.fixed([dims[ctx["axis"]]])
    dims[ctx["axis"]] //= ctx["groups"]
    return ctx.result(dims)


def lrn(ctx: PaddingContext) -> Any:
    _channels(ctx)
    return broadcasting(ctx)
