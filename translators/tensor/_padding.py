"""Padding rules of the ops that make, reshape, join and cut tensors."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec._core.padding.context import PaddingContext, dims_of, items_of, symbolic
from jaxexec._core.padding.shapes import Dim, SymbolicDim, Unpaddable, bound_of, combine
from jaxexec._core.values import Ragged, dense

_ENDLESS = 2**31 - 1  # how Paddle writes the end of `x[i:]`


def _at_bounds(dims: Sequence[Dim]) -> list[int]:
    return [bound_of(size) for size in dims]


def _blocks(dims: Sequence[Dim]) -> list[Dim]:
    """The product of the axes before the first padded one, then of each padded axis with the fixed ones after it."""
    blocks: list[Dim] = [1]
    for size in dims:
        if isinstance(size, SymbolicDim):
            blocks.append(size)
        else:
            blocks[-1] = blocks[-1] * size
    return blocks


def _reshaped(ctx: PaddingContext, dims: list[Dim], **changes: Any) -> Any:
    """Real elements stay where they belong only if every padded axis leads the same block before and after."""
    before, after = _blocks(ctx.dims()), _blocks(dims)
    if len(before) != len(after):
        raise Unpaddable("it merges or splits padded axes")
    for old, new in zip(before, after):
        ctx.same(old, new)
    return ctx.result(dims, **changes)


def _sizes(ctx: PaddingContext, name: str) -> list[Dim]:
    """A shape argument. A Size that could be 0 or -1 is then kept positive by becoming an axis."""
    return [item if isinstance(item, SymbolicDim) else int(item) for item in items_of(ctx[name])]


def reshape(ctx: PaddingContext) -> Any:
    old = ctx.dims()
    dims = [old[axis] if size == 0 else size for axis, size in enumerate(_sizes(ctx, "shape"))]
    if -1 in dims:
        free, rest = dims.index(-1), [size for size in dims if size != -1]
        dims[free] = math.prod(_at_bounds(old)) // math.prod(_at_bounds(rest))
        if len(_blocks(dims)) < len(_blocks(old)):
            block = len(_blocks(dims[:free]))
            dims[free] = _blocks(old)[block] // _blocks(dims[free + 1 :])[0]
    return _reshaped(ctx, dims, shape=_at_bounds(dims))


def flatten(ctx: PaddingContext) -> Any:
    old = ctx.dims()
    start, stop = ctx.axis("start_axis", len(old)), ctx.axis("stop_axis", len(old)) + 1
    return _reshaped(ctx, [*old[:start], math.prod(old[start:stop]), *old[stop:]])


def squeeze(ctx: PaddingContext) -> Any:
    old = ctx.dims()
    axes = {axis % len(old) for axis in ctx.integers("axis")} or set(range(len(old)))
    ctx.fixed(old[axis] for axis in axes)
    return ctx.result([size for axis, size in enumerate(old) if axis not in axes or size != 1])


def unsqueeze(ctx: PaddingContext) -> Any:
    # Where the new axes go is the rule's business: it shows on a tensor whose axes are all 0 long.
    old = iter(ctx.dims())
    probe = ctx.run(x=np.zeros([0] * len(ctx.dims())))[0]
    return ctx.result([size or next(old) for size in probe.shape])


def transpose(ctx: PaddingContext) -> Any:
    return ctx.result([ctx.dims()[axis] for axis in ctx.integers("perm")])


def full(ctx: PaddingContext) -> Any:
    ctx.only()
    dims = _sizes(ctx, "shape")
    return ctx.result(dims, shape=_at_bounds(dims))


def full_batch_size_like(ctx: PaddingContext) -> Any:
    dims: list[Dim] = [*ctx.integers("shape")]
    if isinstance(ctx.padding.plain(ctx["x"]), Ragged):
        raise Unpaddable("it counts sequences")
    dims[ctx["output_dim_idx"]] = ctx.dims()[ctx["input_dim_idx"]]
    return ctx.result(dims)


def expand(ctx: PaddingContext) -> Any:
    wanted, old = _sizes(ctx, "shape"), ctx.dims()
    dims = ctx.broadcast([old, [1 if size == -1 else size for size in wanted]])
    return ctx.result(dims, shape=_at_bounds(dims))


def arange(ctx: PaddingContext) -> Any:
    (start,), (end,) = items_of(ctx["start"]), items_of(ctx["end"])
    if items_of(ctx["step"]) != [1] or any(isinstance(item, float) for item in (start, end)):
        raise Unpaddable("it does not count in steps of 1")
    count = end - start
    values = ctx.run(start=0, end=bound_of(count))[0]
    return ctx.padding.padded(values + ctx.padding.read(start).astype(values.dtype), [count])


def _common(ctx: PaddingContext, shapes: list[tuple[Dim, ...]], apart: int | None) -> list[Dim]:
    for shape in shapes[1:]:
        for axis, (a, b) in enumerate(zip(shapes[0], shape, strict=True)):
            if axis != apart:
                ctx.same(a, b)
    return list(shapes[0])


def stack(ctx: PaddingContext) -> Any:
    dims = _common(ctx, [dims_of(x) for x in ctx["xs"]], None)
    dims.insert(ctx.axis("axis", len(dims) + 1), len(ctx["xs"]))
    return ctx.result(dims)


def concat(ctx: PaddingContext) -> Any:
    shapes = [dims_of(x) for x in ctx["xs"]]
    axis = ctx.axis("axis", len(shapes[0]))
    dims, lengths = _common(ctx, shapes, axis), [shape[axis] for shape in shapes]
    dims[axis] = sum(lengths[1:], lengths[0])
    if not any(isinstance(length, SymbolicDim) for length in lengths):
        return ctx.result(dims)
    joined = ctx.run()[0]
    if isinstance(joined, Ragged):
        raise Unpaddable("it joins sequences")
    start = lengths[0]
    for part, length in zip(ctx.padding.plain(ctx["xs"][1:]), lengths[1:]):
        if isinstance(start, SymbolicDim):  # it goes over the padded region of what came before
            joined = lax.dynamic_update_slice_in_dim(joined, dense(part), ctx.padding.read(start), axis)
        start = start + length
    return ctx.padding.padded(joined, dims)


def split(ctx: PaddingContext) -> Any:
    dims = ctx.dims()
    axis = ctx.axis("axis", len(dims))
    ctx.fixed([dims[axis]])
    parts = ctx.run()[0]
    lengths = [[] if ctx.op.name == "unstack" else [dense(part).shape[axis]] for part in parts]
    return [ctx.padding.padded(part, [*dims[:axis], *n, *dims[axis + 1 :]]) for part, n in zip(parts, lengths)]


def _place(index: Dim, length: Dim, ctx: PaddingContext) -> Dim:
    """Where a start or an end of a slice falls on an axis."""
    if isinstance(index, SymbolicDim):
        ctx.padding.shape_env.require_equal(index, combine("max", index, 0))
        return combine("min", index, length)
    if index >= _ENDLESS:
        return length
    return combine("max", length + index, 0) if index < 0 else combine("min", index, length)


def _width(start: Dim, end: Dim) -> int | None:
    """The length of a slice on an axis that is long enough, if both ends are counted from the same side."""
    if isinstance(start, SymbolicDim) or isinstance(end, SymbolicDim) or (start < 0) != (end < 0 or end >= _ENDLESS):
        return None
    return (0 if end >= _ENDLESS else end) - start


def slice_(ctx: PaddingContext) -> Any:
    padding, dims = ctx.padding, ctx.dims()
    x = padding.plain(ctx["x"])
    axes, dropped = ([axis % len(dims) for axis in ctx.integers(name)] for name in ("axes", "decrease_axis"))
    limits = list(zip(axes, _sizes(ctx, "starts"), _sizes(ctx, "ends"), strict=True))
    if not any(isinstance(item, SymbolicDim) for axis, *ends in limits for item in (dims[axis], *ends)):
        for axis, size in enumerate(dense(ctx.run(decrease_axis=[])[0]).shape):
            dims[axis] = size if axis in axes else dims[axis]
        return ctx.result([size for axis, size in enumerate(dims) if axis not in dropped])
    if isinstance(x, Ragged):
        raise Unpaddable("it cuts sequences")
    for axis, first, last in limits:
        start = _place(first, dims[axis], ctx)
        end = dims[axis] if (first, last) == (-1, 0) and axis in dropped else _place(last, dims[axis], ctx)
        length = end - start
        if axis in dropped or _width(first, last) == bound_of(length):
            # A window of a fixed width, in the calls that are served.
            padding.shape_env.require_equal(length, bound_of(length))
            length = bound_of(length)
        # The bound of the start may not be its largest value, so the window must not be clamped.
        room = jnp.pad(x, [(0, bound_of(length) * (number == axis)) for number in range(x.ndim)])
        x, dims[axis] = lax.dynamic_slice_in_dim(room, padding.read(start), bound_of(length), axis), length
    dims = [size for axis, size in enumerate(dims) if axis not in dropped]
    return padding.padded(jnp.squeeze(x, dropped), dims)


def gather(ctx: PaddingContext) -> Any:
    ctx.only("x")
    dims = ctx.dims()
    axis = ctx.axis("axis", len(dims))
    ctx.fixed([dims[axis]])
    taken = ctx.run()[0]
    picked = dense(taken).shape[axis : axis + dense(taken).ndim - len(dims) + 1]
    return ctx.padding.padded(taken, [*dims[:axis], *picked, *dims[axis + 1 :]])


def shape(ctx: PaddingContext) -> Any:
    return symbolic(ctx.dims(), ctx.run()[0].dtype)
