"""Reading an image between its pixels: at the points of a grid, or at a convolution's displaced taps."""

import itertools
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec.rules import Array, OpError, Pads, Scalar, Vjp, rule

from .._shared.axes import collapse
from .._shared.padding import by_rows
from .._shared.products import contraction
from .pooling import along, widen


def _read(images: Array, points: Sequence[Array]) -> Array:
    """The channels-last `images` at whole coordinates, an array [batch, points] for each axis. Outside they are 0."""
    place: Scalar
    inside: Scalar
    place, inside = 0, True
    for size, point in zip(images.shape[1:-1], points, strict=True):
        place = place * size + point.clip(0, size - 1).astype(np.int32)
        inside = inside & (point >= 0) & (point <= size - 1)
    taken = jnp.take_along_axis(collapse(images, 1, -1), jnp.expand_dims(place, -1), 1, mode="clip")
    return jnp.where(jnp.expand_dims(inside, -1), taken, 0)


def _read_between(images: Array, points: Sequence[Array]) -> Scalar:
    """Like `_read`, interpolating linearly."""
    lows = [jnp.floor(point) for point in points]
    sides = [[(low, low + 1 - point), (low + 1, point - low)] for low, point in zip(lows, points)]
    return sum(
        _read(images, [point for point, _ in corner]) * jnp.expand_dims(math.prod(weight for _, weight in corner), -1)
        for corner in itertools.product(*sides)
    )


def _reflect(point: Array, span: Array) -> Array:
    """Fold into [0, span]. The `where`s give Paddle's slopes at the creases."""
    rest = jnp.where(point < 0, -point, point) % (2 * span)
    return jnp.where(rest > span, 2 * span - rest, rest)


def _to_pixels(point: Array, size: int, padding_mode: str, align_corners: bool) -> Array:
    extent = jnp.asarray(size - align_corners, point.dtype)
    margin = 0 if align_corners else 0.5
    point = (point + 1) * (extent / 2) - margin
    if padding_mode == "zeros":
        return point
    if padding_mode == "reflection":
        point = _reflect(point + margin, jnp.maximum(extent, 1)) - margin
    clipped = lax.stop_gradient(point.clip(0, size - 1))
    return jnp.where(clipped == point, point, clipped)


@rule("grid_sample", grad=Vjp(), padding=Pads(by_rows("x grid", 1), "mode padding_mode align_corners ties_to_even"))
def grid_sample(
    x: Array,
    grid: Array,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    ties_to_even: bool = True,
) -> Array:
    if mode not in ("bilinear", "nearest") or padding_mode not in ("zeros", "border", "reflection"):
        raise OpError(f"there is no mode {mode!r} with padding_mode {padding_mode!r}")
    if grid.shape[0] != x.shape[0] or grid.shape[-1] != x.ndim - 2:
        raise OpError(f"a grid of shape {list(grid.shape)} does not suit an input of shape {list(x.shape)}")
    images, flat = jnp.moveaxis(x, 1, -1), collapse(widen(grid), 1, -1)
    # The grid lists x first, which is the last axis.
    points = [_to_pixels(flat[..., -1 - n], size, padding_mode, align_corners) for n, size in enumerate(x.shape[2:])]
    if mode == "bilinear":
        out = _read_between(images, points)
    elif ties_to_even:
        out = _read(images, [jnp.rint(point) for point in points])
    else:  # the Paddles that round away from zero also test a volume's bounds before they round
        inside = [x.ndim == 4 or (point >= 0) & (point <= size - 1) for point, size in zip(points, x.shape[2:])]
        out = _read(images, [jnp.where(ok, lax.round(point), -1) for point, ok in zip(points, inside)])
    return out.swapaxes(1, 2).reshape(*x.shape[:2], *grid.shape[1:-1]).astype(x.dtype)


@rule("affine_grid", grad=Vjp("input out_grad output_shape"))
def affine_grid(input: Array, output_shape: Sequence[int], *, align_corners: bool = True) -> Array:
    sizes = output_shape[2:]
    theta = input.reshape(input.shape[0], *[1] * len(sizes), len(sizes), len(sizes) + 1)
    out = theta[..., -1]
    for axis, size in enumerate(sizes, 1):
        steps = 2 * np.arange(size) + 1 - size
        line = (steps / (size - align_corners)).astype(input.dtype)
        out = out + theta[..., len(sizes) - axis] * along(line, axis, out.ndim)
    return out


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
    columns = (_read_between(images, points) * jnp.expand_dims(weight, -1)).astype(x.dtype)
    pixels, taps = math.prod(counts), math.prod(window)
    columns = jnp.moveaxis(columns.reshape(batch, deformable_groups, pixels, taps, images.shape[-1]), 1, 3)
    columns = columns.reshape(batch, pixels, taps, groups, channels // groups)
    out = contraction("nptgc,goct->ngop", columns, filter.reshape(groups, -1, channels // groups, taps))
    return out.reshape(batch, filter.shape[0], *counts)
