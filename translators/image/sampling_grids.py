"""Reading an image between its pixels: at the points of a grid, or at a convolution's displaced taps."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec._core.padding.context import Extent, items_of
from jaxexec._core.padding.shapes import SymbolicDim, bound_of
from jaxexec._core.windows import Sizes
from jaxexec.rules import Array, OpError, PaddingContext, Pads, Scalar, Vjp, rule

from .._shared.axes import collapse
from .._shared.products import contraction
from .pooling import along, widen


def _read(images: Array, points: Sequence[Array], sizes: Sizes) -> Array:
    """The channels-last `images` at whole coordinates, an array [batch, points] for each axis. Outside `sizes`, 0."""
    place: Scalar
    inside: Scalar
    place, inside = 0, True
    for room, size, point in zip(images.shape[1:-1], sizes, points, strict=True):
        place = place * room + point.clip(0, size - 1).astype(np.int32)
        inside = inside & (point >= 0) & (point <= size - 1)
    taken = jnp.take_along_axis(collapse(images, 1, -1), jnp.expand_dims(place, -1), 1, mode="clip")
    return jnp.where(jnp.expand_dims(inside, -1), taken, 0)


def _read_between(images: Array, points: Sequence[Array], sizes: Sizes) -> Scalar:
    """Like `_read`, interpolating linearly."""
    lows = [jnp.floor(point) for point in points]
    sides = [[(low, low + 1 - point), (low + 1, point - low)] for low, point in zip(lows, points)]
    return sum(
        _read(images, [point for point, _ in corner], sizes)
        * jnp.expand_dims(math.prod(weight for _, weight in corner), -1)
        for corner in itertools.product(*sides)
    )


def _reflect(point: Array, span: Array) -> Array:
    """Fold into [0, span]. The `where`s give Paddle's slopes at the creases."""
    rest = jnp.where(point < 0, -point, point) % (2 * span)
    return jnp.where(rest > span, 2 * span - rest, rest)


def _to_pixels(point: Array, size: Any, padding_mode: str, align_corners: bool) -> Array:
    extent = jnp.asarray(size - align_corners, point.dtype)
    margin = 0 if align_corners else 0.5
    point = (point + 1) * (extent / 2) - margin
    if padding_mode == "zeros":
        return point
    if padding_mode == "reflection":
        point = _reflect(point + margin, jnp.maximum(extent, 1)) - margin
    clipped = lax.stop_gradient(point.clip(0, size - 1))
    return jnp.where(clipped == point, point, clipped)


def _padded_grid_sample(ctx: PaddingContext) -> Any:
    ctx.without_lod("x", "grid")
    dims, (batch, *counts, depth) = ctx.dims(), ctx.dims("grid")
    ctx.fixed([depth])
    shape = [ctx.same(dims[0], batch), dims[1], *counts]
    return ctx.padding.padded(ctx.run_within(dims, grid=ctx.padding.filled(ctx["grid"], 0))[0], shape)


@rule("grid_sample", grad=Vjp(), padding=Pads(_padded_grid_sample, "mode padding_mode align_corners ties_to_even"))
def grid_sample(
    x: Array,
    grid: Array,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    ties_to_even: bool = True,
    extent: Extent | None = None,
) -> Array:
    if mode not in ("bilinear", "nearest") or padding_mode not in ("zeros", "border", "reflection"):
        raise OpError(f"there is no mode {mode!r} with padding_mode {padding_mode!r}")
    if grid.shape[0] != x.shape[0] or grid.shape[-1] != x.ndim - 2:
        raise OpError(f"a grid of shape {list(grid.shape)} does not suit an input of shape {list(x.shape)}")
    images, flat = jnp.moveaxis(x, 1, -1), collapse(widen(grid), 1, -1)
    sizes = [extent.size(axis) if extent and extent.is_padded(axis) else x.shape[axis] for axis in range(2, x.ndim)]
    # The grid lists x first, which is the last axis.
    points = [_to_pixels(flat[..., -1 - n], size, padding_mode, align_corners) for n, size in enumerate(sizes)]
    if mode == "bilinear":
        out = _read_between(images, points, sizes)
    elif ties_to_even:
        out = _read(images, [jnp.rint(point) for point in points], sizes)
    else:  # the Paddles that round away from zero also test a volume's bounds before they round
        inside = [x.ndim == 4 or (point >= 0) & (point <= size - 1) for point, size in zip(points, sizes)]
        out = _read(images, [jnp.where(ok, lax.round(point), -1) for point, ok in zip(points, inside)], sizes)
    return out.swapaxes(1, 2).reshape(*x.shape[:2], *grid.shape[1:-1]).astype(x.dtype)


def _affine(input: Array, rooms: Sequence[int], sizes: Sizes, align_corners: bool) -> Array:
    """The grid for those `sizes`, in an array that has `rooms` along their axes."""
    theta = input.reshape(input.shape[0], *[1] * len(sizes), len(sizes), len(sizes) + 1)
    out = theta[..., -1]
    for axis, (room, size) in enumerate(zip(rooms, sizes), 1):
        steps = 2 * np.arange(room, dtype=float) + 1 - size
        line = (steps / (size - align_corners)).astype(input.dtype)
        out = out + theta[..., len(sizes) - axis] * along(line, axis, out.ndim)
    return out


def _padded_affine_grid(ctx: PaddingContext) -> Any:
    ctx.without_lod("input")
    batch, *matrix = ctx.dims("input")
    ctx.fixed(matrix)
    counts = [size if isinstance(size, SymbolicDim) else int(size) for size in items_of(ctx["output_shape"])[2:]]
    theta, sizes = jnp.asarray(ctx.padding.plain(ctx["input"])), list(map(ctx.padding.read, counts))
    grid = _affine(theta, list(map(bound_of, counts)), sizes, ctx["align_corners"])
    return ctx.padding.padded(grid, [batch, *counts, len(counts)])


@rule(
    "affine_grid",
    grad=Vjp("input out_grad output_shape"),
    padding=Pads(_padded_affine_grid, "output_shape align_corners"),
)
def affine_grid(input: Array, output_shape: Sequence[int], *, align_corners: bool = True) -> Array:
    return _affine(input, output_shape[2:], output_shape[2:], align_corners)


@rule("deformable_conv", grad=Vjp())
def deformable_conv(
    x: Array,
    offset: Array,
    filter: Array,
    mask: Array | None = None,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    deformable_groups: int = 1,
    groups: int = 1,
) -> Array:
    (batch, channels, *sizes), window, counts = x.shape, filter.shape[2:], offset.shape[2:]
    fields = batch * deformable_groups  # each has its own offsets
    images = jnp.moveaxis(x.reshape(fields, channels // deformable_groups, *sizes), 1, -1)
    shifts = widen(offset).reshape(fields, *window, 2, *counts).transpose(3, 0, 4, 5, 1, 2)
    points = []
    weight: Scalar = 1
    for axis, size in enumerate(sizes):
        if counts[axis] != (size + 2 * paddings[axis] - dilations[axis] * (window[axis] - 1) - 1) // strides[axis] + 1:
            raise OpError(f"its offsets are of size {list(counts)}, which is not the size of its result")
        starts = jnp.arange(counts[axis], dtype=shifts.dtype) * strides[axis] - paddings[axis]
        reach = jnp.arange(window[axis], dtype=shifts.dtype) * dilations[axis]
        point = collapse(along(starts, 1 + axis, 5) + along(reach, 3 + axis, 5) + shifts[axis], 1)
        points.append(point)
        weight = weight * (point > -1)  # changes no value, but a point on the padding's edge has no slope in Paddle
    if mask is not None:
        weight = weight * collapse(mask.reshape(fields, *window, *counts).transpose(0, 3, 4, 1, 2), 1)
    columns = (_read_between(images, points, sizes) * jnp.expand_dims(weight, -1)).astype(x.dtype)
    pixels, taps = math.prod(counts), math.prod(window)
    columns = jnp.moveaxis(columns.reshape(batch, deformable_groups, pixels, taps, images.shape[-1]), 1, 3)
    columns = columns.reshape(batch, pixels, taps, groups, channels // groups)
    out = contraction("nptgc,goct->ngop", columns, filter.reshape(groups, -1, channels // groups, taps))
    return out.reshape(batch, filter.shape[0], *counts)
