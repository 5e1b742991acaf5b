"""Pooling a feature map over regions of interest into a fixed grid of bins."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxexec._core.padding.context import Extent
from jaxexec._core.padding.shapes import bound_of
from jaxexec.rules import Array, OpError, PaddingContext, Pads, Ragged, Vjp, check, dense, platform, rule

from .._shared.dtypes import as_type, widen
from .._shared.rounding import quotient
from .boxes import group_of_rows, image_offsets, sizes_of


def _images(x: Array, boxes: Array | Ragged, boxes_num: Array | None) -> Array:
    """The image that each box is in."""
    offsets, rows = jnp.asarray(image_offsets(boxes, boxes_num)), dense(boxes).shape[0]
    if offsets.shape[0] - 1 != x.shape[0]:
        raise OpError(f"its boxes are for {offsets.shape[0] - 1} images, but its feature map has {x.shape[0]}")
    check(offsets[-1] == rows, "its counts of boxes for each image do not add up to the number of boxes")
    return group_of_rows(offsets, rows)


class _Regions(NamedTuple):
    """Each has a row for each box. Columns are x, then y."""

    images: Array
    starts: Array
    bins: Array  # the size of one
    grids: Array  # the samples in a bin
    limits: Array  # the true size of the feature map


def _regions(
    boxes: Array,
    images: Array,
    pooled: tuple[int, int],
    scale: float,
    ratio: int,
    shift: float,
    least: float,
    limits: Array,
) -> _Regions:
    corners = widen(boxes) * scale - shift
    sizes = jnp.maximum(corners[:, 2:] - corners[:, :2], least)
    bins = jnp.stack([quotient(sizes[:, 0], pooled[1]), quotient(sizes[:, 1], pooled[0])], 1)
    grids = jnp.full(bins.shape, ratio, jnp.int32) if ratio > 0 else jnp.ceil(bins).astype(jnp.int32).clip(min=0)
    return _Regions(images, corners[:, :2], bins, grids, jnp.broadcast_to(limits, grids.shape))


def _limits(x: Array, extent: Extent | None) -> Array:
    return jnp.array([extent.size(axis) if extent else x.shape[axis] for axis in (3, 2)], jnp.int32)


def _neighbours(places: Array, size: Array) -> list[tuple[Array, Array]]:
    """The pixels on both sides of each place, with their weights. Beyond a pixel outside the map, those are 0."""
    inside = (places >= -1) & (places <= size)
    places = places.clip(0, size - 1)
    low = places.astype(jnp.int32)
    past = places - low.astype(places.dtype)
    return [(low, jnp.where(inside, 1 - past, 0)), (jnp.minimum(low + 1, size - 1), jnp.where(inside, past, 0))]


def _over_samples(
    regions: _Regions, shape: tuple[int, ...], pooled: Sequence[int], visit: Callable[..., Array], total: Array
) -> jax.Array:
    """Fold `visit(total, boxes, corners)` over the samples of all boxes, a few at a time, each in all of a box's bins.

    Boxes differ in their number of samples, and one list of them all spends nothing on the difference. `corners` has
    four pairs of pixel numbers and weights, each [sample, bin row, bin column].
    """
    height, width = shape[2:]
    counts = regions.grids.prod(1, dtype=jnp.int32)
    ends = jnp.cumsum(counts, dtype=jnp.int32)
    chunk, dtype = 16 if platform() == "cpu" else 1024, regions.bins.dtype

    def step(trip: Array, total: Array) -> Array:
        samples = trip * chunk + jnp.arange(chunk, dtype=jnp.int32)
        boxes = (samples[:, None] >= ends[:-1]).sum(1, dtype=jnp.int32)
        images, starts, bins, grids, limits = (field[boxes] for field in regions)
        row, column = jnp.divmod(samples - ends[boxes] + counts[boxes], jnp.maximum(grids[:, 0], 1))
        within = (jnp.stack([column, row], 1).astype(dtype) + 0.5) / jnp.maximum(grids, 1).astype(dtype)
        xs, ys = (
            starts[:, axis, None] + bins[:, axis, None] * (jnp.arange(parts, dtype=dtype) + within[:, axis, None])
            for axis, parts in enumerate(pooled[::-1])
        )
        share = jnp.where(samples < ends[-1], 1 / counts[boxes].astype(dtype), 0)[:, None]
        corners = [
            (
                ((images[:, None] * height + y) * width)[:, :, None] + x[:, None],
                (y_weight * share)[:, :, None] * x_weight[:, None],
            )
            for y, y_weight in _neighbours(ys, limits[:, 1:])
            for x, x_weight in _neighbours(xs, limits[:, :1])
        ]
        # The spare samples of the last chunk belong to no box: a weight of 0 would not hide a NaN.
        return visit(total, jnp.where(samples < ends[-1], boxes, counts.shape[0]), corners)

    return lax.fori_loop(jnp.int32(0), (ends[-1] + chunk - 1) // chunk, step, total)


def _pixels(x: Array) -> Array:
    """A row of channels for each pixel of each image."""
    return x.transpose(0, 2, 3, 1).reshape(-1, x.shape[1])


def _sample(x: Array, regions: _Regions, pooled: tuple[int, int]) -> Array:
    pixels = jnp.asarray(_pixels(x), regions.bins.dtype)

    def visit(total: jax.Array, boxes: Array, corners: list[tuple[Array, Array]]) -> Array:
        samples = sum(pixels.at[at].get(mode="clip") * weight[..., None] for at, weight in corners)
        return total.at[boxes].add(samples, indices_are_sorted=True, mode="drop")

    total = jnp.zeros((regions.images.shape[0], *pooled, x.shape[1]), pixels.dtype)
    return _over_samples(regions, x.shape, pooled, visit, total).transpose(0, 3, 1, 2).astype(x.dtype)


def _spread(x: Array, regions: _Regions, out_grad: Array) -> Array:
    """The transpose of `_sample`."""
    grads = out_grad.transpose(0, 2, 3, 1).astype(regions.bins.dtype)

    def visit(total: jax.Array, boxes: Array, corners: list[tuple[Array, Array]]) -> Array:
        at, weights = (jnp.stack(parts) for parts in zip(*corners))
        return total.at[at].add(grads[boxes] * weights[..., None])

    batch, channels, height, width = x.shape
    total = jnp.zeros((batch * height * width, channels), grads.dtype)
    total = _over_samples(regions, x.shape, out_grad.shape[2:], visit, total)
    return total.reshape(batch, height, width, channels).transpose(0, 3, 1, 2).astype(x.dtype)


# JAX cannot differentiate backwards through a loop whose length depends on the data.
_align = jax.custom_vjp(_sample, nondiff_argnums=(2,))
_align.defvjp(
    lambda x, regions, pooled: (_sample(x, regions, pooled), (x, regions)),
    lambda pooled, saved, out_grad: (_spread(saved[0], saved[1], out_grad), None),
)


def _padded_roi_align(ctx: PaddingContext) -> Any:
    """The padded boxes have no area, and count to the last image."""
    (batch, channels, *_), (rows, corners) = ctx.dims(), ctx.dims("boxes")
    ctx.fixed([channels, corners])
    ctx.paired([batch], ctx.dims("boxes_num"))
    counts = jnp.asarray(ctx.padding.masked(ctx["boxes_num"], [0], 0))
    counts = counts.at[-1].add(bound_of(rows) - ctx.padding.read(rows))
    out = ctx.run_within(ctx.dims(), boxes=ctx.padding.masked(ctx["boxes"], [0], 0), boxes_num=counts)[0]
    return ctx.padding.padded(out, [rows, *out.shape[1:]])


@rule(
    "roi_align",
    lod=False,
    padding=Pads(
        _padded_roi_align,
        "pooled_height pooled_width spatial_scale sampling_ratio aligned",
        boxes_num=lambda counts: counts is not None,
    ),
)
def roi_align(
    x: Array,
    boxes: Array | Ragged,
    boxes_num: Array | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    extent: Extent | None = None,
) -> Array:
    pooled = (pooled_height, pooled_width)
    if dense(boxes).shape[0] == 0:
        return jnp.zeros((0, x.shape[1], *pooled), x.dtype)
    bounds = (0.5, -jnp.inf) if aligned else (0.0, 1.0)
    regions = _regions(
        dense(boxes), _images(x, boxes, boxes_num), pooled, spatial_scale, sampling_ratio, *bounds, _limits(x, extent)
    )
    # An aligned box without area has no samples, and Paddle's mean of none is NaN.
    return jnp.where(jnp.all(regions.grids, 1)[:, None, None, None], _align(x, regions, pooled), jnp.nan)


@rule("roi_align_grad", shape_only=("x",), lod=False)
def roi_align_grad(
    x: Array,
    boxes: Array | Ragged,
    boxes_num: Array | None = None,
    out_grad: Array | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Array:
    if out_grad is None or dense(boxes).shape[0] == 0:
        return jnp.zeros(x.shape, x.dtype)
    images, pooled = _images(x, boxes, boxes_num), (pooled_height, pooled_width)
    # Paddle's gradient widens a box to one pixel even when it is aligned, which its forward op does not.
    return _spread(
        x,
        _regions(dense(boxes), images, pooled, spatial_scale, sampling_ratio, aligned / 2, 1.0, _limits(x, None)),
        out_grad,
    )


def _bin_edges(start: Array, length: Array, parts: int, size: int, whole: bool) -> tuple[Array, Array]:
    """Each bin's first pixel and its end, as [box, bin]. A `whole` start is added after the rounding."""
    start, steps = start[:, None], jnp.arange(parts + 1, dtype=length.dtype) * quotient(length, parts)[:, None]
    if whole:
        first, end = jnp.floor(steps) + start, jnp.ceil(steps) + start
    else:
        edges = jnp.nan_to_num(steps) + start  # the selection keeps XLA from fusing the product into the sum
        first, end = jnp.floor(edges), jnp.ceil(edges)
    return first[:, :-1].clip(0, size).astype(jnp.int32), end[:, 1:].clip(0, size).astype(jnp.int32)


@rule("roi_pool", outputs=("out", "argmax"), lod=False, grad=Vjp("x boxes boxes_num argmax out_grad", wrt="x"))
def roi_pool(
    x: Array,
    boxes: Array | Ragged,
    boxes_num: Array | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> tuple[Array, Array]:
    channels, height, width = x.shape[1:]
    corners = lax.round(lax.stop_gradient(dense(boxes)) * spatial_scale)
    sizes = jnp.maximum(sizes_of(corners, 1), 1)
    left, right = (edge[:, None] for edge in _bin_edges(corners[:, 0], sizes[:, 0], pooled_width, width, True))
    top, bottom = (edge[:, :, None] for edge in _bin_edges(corners[:, 1], sizes[:, 1], pooled_height, height, True))
    origins, pixels = _images(x, boxes, boxes_num)[:, None, None] * (height * width), _pixels(x)
    widest, tallest = (right - left).max(initial=0), (bottom - top).max(initial=0)

    def step(trip: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        row, column = top + trip // widest, left + trip % widest
        at = row * width + column
        values = lax.stop_gradient(jnp.asarray(pixels)).at[origins + at].get(mode="clip")
        better = ((row < bottom) & (column < right))[..., None] & (values > found[0])
        return jnp.where(better, values, found[0]), jnp.where(better, at[..., None], found[1])

    shape = (corners.shape[0], pooled_height, pooled_width, channels)
    nothing = jnp.full(shape, -jnp.inf, x.dtype), jnp.full(shape, -1, jnp.int32)
    _, argmax = lax.fori_loop(jnp.int32(0), widest * tallest, step, nothing)
    out = jnp.where(argmax < 0, 0, pixels[origins[..., None] + argmax, jnp.arange(channels, dtype=jnp.int32)])
    return out.transpose(0, 3, 1, 2), as_type(argmax.transpose(0, 3, 1, 2), jnp.int64)


@rule("psroi_pool", lod=False, grad=Vjp("x boxes boxes_num out_grad", wrt="x"))
def psroi_pool(
    x: Array,
    boxes: Array | Ragged,
    boxes_num: Array | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    output_channels: int = 1,
    spatial_scale: float = 1.0,
) -> Array:
    """The mean of each bin, over channels of the bin's own."""
    corners = lax.round(dense(boxes))

    def weights(axis: int, parts: int, size: int) -> Array:
        start, end = corners[:, axis] * spatial_scale, (corners[:, axis + 2] + 1) * spatial_scale
        first, past = (edge[..., None] for edge in _bin_edges(start, jnp.maximum(end - start, 0.1), parts, size, False))
        places = jnp.arange(size, dtype=jnp.int32)
        return jnp.where((places >= first) & (places < past), 1 / (past - first).astype(x.dtype), 0)

    batch, _, height, width = x.shape
    images = jax.nn.one_hot(_images(x, boxes, boxes_num), batch, dtype=x.dtype)
    planes = x.reshape(batch, output_channels, pooled_height, pooled_width, height, width)
    rows, columns = weights(1, pooled_height, height), weights(0, pooled_width, width)
    return jnp.einsum("rn,rih,rjw,ncijhw->rcij", images, rows, columns, planes)
