"""Padding rules of convolutions, pools and resizing."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from jaxexec._core.evaluate import call
from jaxexec._core.padding.context import Padded, PaddingContext, items_of
from jaxexec._core.padding.shapes import Dim, SymbolicDim, Unpaddable, bound_of
from jaxexec._core.registry import builtin
from jaxexec._core.traits import WINDOW
from jaxexec._core.values import Array, dense
from jaxexec._core.windows import windows_over

from .._shared.padding import divided, extreme, first, true_mean


def _spatial(ctx: PaddingContext) -> tuple[int, int]:
    """The axes of height and width. Only they and the batch may be padded."""
    ctx.only("x")
    dims = ctx.dims()
    last = "data_format" not in ctx.rule.params or ctx["data_format"].endswith("C")  # as a backend's own ops are
    if len(dims) != 4:
        raise Unpaddable("its input is not an image")
    ctx.fixed([dims[3 if last else 1]])
    return (1, 2) if last else (2, 3)


def image_of(ctx: PaddingContext, result: Any, sizes: Sequence[Dim]) -> Any:
    """The result with its height and width; those that are fixed are read off it."""
    dims = [ctx.dims()[0], *result.shape[1:]]
    for axis, size in zip(_spatial(ctx), sizes):
        dims[axis] = size if isinstance(size, SymbolicDim) else dims[axis]
    return ctx.padding.padded(result, dims)


def _slid(ctx: PaddingContext, result: Any, window: Sequence[int]) -> Any:
    """The result of sliding a window."""
    sizes, algorithm = [ctx.dims()[axis] for axis in _spatial(ctx)], ctx["padding_algorithm"]
    strides, dilations = (items_of(ctx.args.get(name, (1, 1))) for name in ("strides", "dilations"))
    windows = windows_over(list(map(bound_of, sizes)), window, strides, dilations, ctx.integers("paddings"), algorithm)
    ceil_mode = ctx.args.get("ceil_mode", False)
    for size, stride in zip(sizes, strides) if algorithm == "SAME" else ():
        # Where the windows stand then depends on the remainder, which must be that of the bound.
        ctx.padding.shape_env.require_equal(size % stride, bound_of(size) % stride)
    return image_of(ctx, result, [one.rounded_up(ceil_mode).places(size) for one, size in zip(windows, sizes)])


def convolution(ctx: PaddingContext) -> Any:
    shape = ctx.dims("filter")
    start = 0 if ctx.rule.name == "cpu.conv2d" else 1 if ctx.args.get("channels_last") else 2
    window = shape[start : start + 2]
    reads_margin = window != [1, 1] or any(ctx.integers("paddings"))
    result = ctx.run(x=ctx.padding.masked(ctx["x"], _spatial(ctx) if reads_margin else (), 0))[0]
    return _slid(ctx, result, [bound_of(width) for width in window])


def transposed_convolution(ctx: PaddingContext) -> Any:
    result, dims = ctx.run(x=ctx.padding.masked(ctx["x"], _spatial(ctx), 0))[0], ctx.dims()
    strided = zip(_spatial(ctx), ctx.integers("strides"))
    return image_of(
        ctx, result, [dims[a] * stride + (result.shape[a] - bound_of(dims[a]) * stride) for a, stride in strided]
    )


def max_pool(ctx: PaddingContext) -> Any:
    result = ctx.run(x=ctx.padding.masked(ctx["x"], _spatial(ctx), extreme(ctx, lowest=True)))[0]
    return _slid(ctx, result, ctx.integers("kernel_size"))


def mean_pool(ctx: PaddingContext) -> Any:
    axes, dims, paddings = _spatial(ctx), ctx.dims(), ctx.integers("paddings")
    x, window = ctx.padding.masked(ctx["x"], axes, 0), ctx.integers("kernel_size")
    is_same = ctx["padding_algorithm"] == "SAME"
    overhangs = is_same or any(paddings) or ctx["ceil_mode"]
    if ctx["exclusive"] and overhangs and any(isinstance(dims[axis], SymbolicDim) for axis in axes):
        reach = max(paddings) + max(ctx.integers("strides")) * ctx["ceil_mode"]
        if reach > min(window):
            raise Unpaddable("one of its windows may lie outside the image")
        shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
        real = ctx.padding.masked(Padded(jnp.ones(shape, x.dtype), tuple(dims)), axes, 0)
        totals, counts = _window_sums(ctx, x), _window_sums(ctx, real)  # the padding must not count either
        return _slid(ctx, divided(totals, counts).astype(x.dtype), window)
    is_uneven = is_same or ctx["ceil_mode"] or (len(paddings) == 4 and paddings[::2] != paddings[1::2])
    if not ctx["exclusive"] and is_uneven:
        ctx.fixed(dims[1:])  # that changes the divisor of the last windows
    return _slid(ctx, ctx.run(x=x)[0], window)


def _window_sums(ctx: PaddingContext, x: Array) -> Array:
    """A power pool of degree 1 adds up each window."""
    args = {name: ctx.args[name] for name in f"{WINDOW} data_format kernel_size ceil_mode".split() if name in ctx.args}
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    return call(builtin("lp_pool2d"), args | {"x": wide, "norm_type": 1.0})[0]


def global_pool(ctx: PaddingContext) -> Any:
    axes = _spatial(ctx)
    if ctx["pooling_type"] == "avg":
        return image_of(ctx, true_mean(ctx, axes, keepdim=True), [1, 1])
    return image_of(ctx, ctx.run(x=ctx.padding.masked(ctx["x"], axes, extreme(ctx, lowest=True)))[0], [1, 1])


def enlarge(ctx: PaddingContext) -> Any:
    """Of the backends' ops that make a `block` of pixels of each one, and may read its neighbours."""
    result = ctx.run(x=ctx.padding.masked(ctx["x"], (1, 2), 0))[0]
    return image_of(ctx, result, [size * factor for size, factor in zip(ctx.dims()[1:3], ctx.integers("block"))])


def shuffle(ctx: PaddingContext) -> Any:
    """Of ops that move pixels into channels or back, and so scale each side by a whole number."""
    old = ctx.dims(first(ctx))
    ctx.fixed([old[-1 if ctx["data_format"].endswith("C") else 1]])
    result, dims = ctx.run()[0], []
    for size, new in zip(old, dense(result).shape, strict=True):
        shrink = max(bound_of(size) // new, 1) if isinstance(size, SymbolicDim) else 1
        if shrink > 1:
            ctx.padding.shape_env.require_equal(size % shrink, 0)
        dims.append(size // shrink * max(new // bound_of(size), 1) if isinstance(size, SymbolicDim) else new)
    return ctx.padding.padded(result, dims)
