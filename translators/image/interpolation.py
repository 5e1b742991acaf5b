"""Resizing images and volumes, one axis at a time."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec._core.padding.context import items_of
from jaxexec._core.padding.guards import at_most
from jaxexec._core.padding.shapes import SymbolicDim, bound_of
from jaxexec._core.traits import RESIZING
from jaxexec.rules import Array, ChannelsLast, OpError, PaddingContext, Pads, Scalar, Unpaddable, Vjp, namespace, rule

from .._shared.padding import per_image
from .._shared.rounding import quotient, rounded
from .convolution import spatial_axes
from .pooling import along, index_namespace

Taps = list[tuple[Array, Array]]  # each result is the sum of weighted source positions


def scaled_size(size: Any, factor: float, in_double: bool) -> Any:
    if factor == int(factor):
        return size * int(factor)
    if isinstance(size, SymbolicDim):
        numerator, denominator = factor.as_integer_ratio()
        if not at_most(size, (2**24 - 1) // numerator):
            raise Unpaddable("its size depends on how a product with its scale is rounded")
        return size * numerator // denominator
    return int(size * factor if in_double else np.float32(size) * np.float32(factor))


def _ratio(size: int, count: int, factor: float, align_corners: bool) -> Scalar:
    """The distance between neighbouring results, in source positions. Its float32 rounding decides between them."""
    xp = index_namespace(size, count)
    if align_corners:
        return np.float32(0) if count == 1 else xp.asarray(size - 1, np.float32) / xp.asarray(count - 1, np.float32)
    return np.float32(1 / factor) if factor > 0 else xp.asarray(size, np.float32) / xp.asarray(count, np.float32)


def _nearest(x: Array, axis: int, steps: Array, ratio: Array, align_corners: bool, last: Scalar) -> Array:
    size, count = x.shape[axis], steps.shape[0]
    positions = (rounded(ratio * steps) + np.float32(0.5 * align_corners)).astype(np.int32)
    positions, times = namespace(positions, last).minimum(positions, last), count // size
    if isinstance(positions, np.ndarray) and np.array_equal(positions, np.arange(size).repeat(times)):
        repeated = jnp.broadcast_to(jnp.expand_dims(x, axis + 1), (*x.shape[: axis + 1], times, *x.shape[axis + 1 :]))
        return repeated.reshape(*x.shape[:axis], count, *x.shape[axis + 1 :])
    return jnp.take(x, positions, axis, mode="clip")


def _linear_taps(source: Array) -> Taps:
    source = source.clip(min=0)
    left = source.astype(np.int32)
    part = source - left.astype(np.float32)
    return [(left, 1 - part), (left + 1, part)]


def _cubic(gap: Array, a: float) -> Array:
    """Keys' cubic convolution kernel."""
    near, far = ((a + 2) * gap - (a + 3)) * gap * gap + 1, a * (((gap - 5) * gap + 8) * gap - 4)
    return namespace(gap).where(gap < 1, near, far * (gap < 2))


def _cubic_taps(source: Array) -> Taps:
    left, part = (source // 1).astype(np.int32), source % 1
    return [(left + step, _cubic(abs(part - step), -0.75)) for step in (-1, 0, 1, 2)]


def _smooth(x: Array, axis: int, steps: Array, ratio: Array, cubic: bool) -> Array:
    """Pillow's resampling, whose kernel widens as the image shrinks."""
    xp = namespace(steps, ratio)
    centers = xp.arange(x.shape[axis], dtype=np.float32) + 0.5
    gap = abs(centers[:, None] - ratio * (steps + 0.5)) / xp.maximum(ratio, 1)
    weights = _cubic(gap, -0.5) if cubic else xp.maximum(1 - gap, 0)
    totals = weights.sum(0)
    return jnp.moveaxis(jnp.tensordot(x, weights / xp.where(totals == 0, 1, totals), (axis, 0)), -1, axis)


def _blend(x: Array, axis: int, taps: Taps, last: Scalar) -> Array:
    terms = [
        jnp.take(x, namespace(positions, last).clip(positions, 0, last), axis, mode="clip")
        * along(weights, axis, x.ndim)
        for positions, weights in taps
    ]
    return sum(terms[1:], terms[0])


def _resampled(
    x: Array, axis: int, steps: Array, ratio: Any, last: Scalar, method: str, corners: bool, mode: int
) -> Array:
    """`last` is the last position that may be read."""
    if method == "nearest":
        return _nearest(x, axis, steps, ratio, corners, last)
    centered = not corners and (method == "bicubic" or mode == 0)
    source = rounded(ratio * (steps + 0.5)) - 0.5 if centered else rounded(ratio * steps)
    return _blend(x, axis, (_cubic_taps if method == "bicubic" else _linear_taps)(source), last)


def _targets(
    sizes: list[Any], wanted: Sequence[Any], scales: Sequence[float], stated: list[Any], in_double: bool
) -> tuple[list[Any], list[float]]:
    """The result's sizes, and each axis's scale if there are any."""
    factors = list(scales) * len(sizes) if len(scales) == 1 else list(scales[: len(sizes)])
    counts = stated[-len(sizes) :]
    if factors and min(factors) > 0 and not wanted:
        counts = [scaled_size(size, factor, in_double) for size, factor in zip(sizes, factors, strict=True)]
    counts = list(wanted or counts)
    if len(counts) != len(sizes) or any(isinstance(count, int) and count < 1 for count in counts):
        raise OpError(f"it cannot resize {sizes} to {counts}")
    return counts, factors


def interpolate(
    x: Array,
    out_size: Sequence[int] | None = None,
    size_tensor: Sequence[int] | None = None,
    scale_tensor: Sequence[float] | None = None,
    *,
    data_format: str = "NCHW",
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    scale: Sequence[float] = (),
    interp_method: str = "bilinear",
    align_corners: bool = True,
    align_mode: int = 1,
    scale_sets_ratio: bool = True,
    scale_in_double: bool = False,
    single_at_start: bool = True,
    antialias: bool = False,
) -> Array:
    """The last four attributes are not Paddle's. They tell its ops and its releases apart.

    scale_sets_ratio: a scale gives the sampling distance too. The first version of these ops takes only sizes from it.
    scale_in_double: sizes are scaled in float64, where 90 times 0.7 falls short of 63.
    single_at_start: an axis that shrinks to one element is sampled at its start, not its middle.
    """
    axes = spatial_axes(x.ndim, data_format)
    sizes = [x.shape[axis] for axis in axes]
    scales = [] if size_tensor else scale_tensor or scale
    counts, factors = _targets(sizes, size_tensor or out_size or [], scales, [out_d, out_h, out_w], scale_in_double)
    if counts == sizes:
        return x
    if not (factors and scale_sets_ratio):
        factors = [0] * len(axes)
    out = x
    for axis, size, count, factor in reversed(list(zip(axes, sizes, counts, factors))):
        ratio = _ratio(size, count, factor, align_corners or (single_at_start and count == 1))
        steps = index_namespace(size, count).arange(count, dtype=np.float32)
        if antialias and interp_method != "nearest":
            out = _smooth(out, axis, steps, ratio, interp_method == "bicubic")
        else:
            out = _resampled(out, axis, steps, ratio, size - 1, interp_method, align_corners, align_mode)
    return out.astype(x.dtype)


def _padded_interpolate(ctx: PaddingContext) -> Any:
    """The same steps, with the true sizes as values in the computation."""
    ctx.only("x")
    ctx.without_lod("x")
    x, dims, read = ctx.padding.plain(ctx["x"]), ctx.dims(), ctx.padding.read
    axes, given = spatial_axes(x.ndim, ctx["data_format"]), items_of(ctx["size_tensor"])
    sizes, wanted = [dims[axis] for axis in axes], given or items_of(ctx["out_size"])
    if not any(isinstance(size, SymbolicDim) for size in (*sizes, *wanted)):
        return per_image(ctx)
    scales = [] if given else items_of(ctx["scale_tensor"]) or items_of(ctx["scale"])
    if any(isinstance(scale, SymbolicDim) for scale in scales):
        raise Unpaddable("its scale depends on a size")
    wanted = [size if isinstance(size, SymbolicDim) else int(size) for size in wanted]
    counts, factors = _targets(sizes, wanted, scales, [ctx[f"out_{side}"] for side in "dhw"], ctx["scale_in_double"])
    grows = bool(factors) and not wanted and min(factors) >= 1 and max(factors) >= 2
    factors = factors if factors and ctx["scale_sets_ratio"] else [0] * len(axes)
    out, unchanged, corners = x, x, ctx["align_corners"]
    is_same: Any = True
    for axis, size, count, factor in reversed(list(zip(axes, sizes, counts, factors))):
        old, new = (read(one).astype(np.float32) for one in (size, count))
        ratio = quotient(old - 1, new - 1) if corners else np.float32(1 / factor) if factor > 0 else quotient(old, new)
        if (corners or ctx["single_at_start"]) and not (grows and factor >= 2 and not corners):
            ratio = namespace(new, ratio).where(new == 1, np.float32(0), ratio)
        steps = np.arange(bound_of(count), dtype=np.float32)
        # A whole scale repeats each pixel, and so never reads past the true size.
        repeats = ctx["interp_method"] == "nearest" and grows and not corners and factor in (2, 4, 8)
        last = bound_of(size) - 1 if repeats else read(size) - 1
        out = _resampled(out, axis, steps, ratio, last, ctx["interp_method"], corners, ctx["align_mode"])
        unchanged = jnp.take(unchanged, steps.astype(np.int32), axis, mode="clip")
        is_same, dims[axis] = is_same & (old == new), count
    return ctx.padding.padded(
        out.astype(x.dtype) if grows else jnp.where(is_same, unchanged, out.astype(x.dtype)), dims
    )


_GRAD = Vjp("x out_size size_tensor scale_tensor out_grad", linear=True)
_FREE = f"{RESIZING} data_format interp_method align_corners"
_PADDING = [Pads(_padded_interpolate, _FREE), Pads(per_image, f"{_FREE} antialias")]
_LAYOUT = ChannelsLast(f"{RESIZING} interp_method align_corners")

rule("nearest_interp", grad=_GRAD, padding=_PADDING, layout=_LAYOUT)(interpolate)
rule("linear_interp", grad=_GRAD, padding=_PADDING)(interpolate)
rule("bilinear_interp", grad=_GRAD, padding=_PADDING, layout=_LAYOUT)(interpolate)
rule("trilinear_interp", grad=_GRAD, padding=_PADDING)(interpolate)
rule("bicubic_interp", grad=_GRAD, padding=_PADDING)(interpolate)
