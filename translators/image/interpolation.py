"""Resizing images and volumes, one axis at a time."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from jaxexec._core.traits import RESIZING
from jaxexec.rules import Array, ChannelsLast, OpError, Pads, Scalar, Vjp, namespace, rule

from .._shared.padding import per_image
from . import _padding
from .convolution import spatial_axes
from .pooling import along, index_namespace

Taps = list[tuple[Array, Array]]  # each result is the sum of weighted source positions


def _scaled(size: int, factor: float, in_double: bool) -> int:
    if factor == int(factor):
        return size * int(factor)
    return int(size * factor if in_double else np.float32(size) * np.float32(factor))


def _ratio(size: int, count: int, factor: float, align_corners: bool) -> Scalar:
    """The distance between neighbouring results, in source positions. Its float32 rounding decides between them."""
    xp = index_namespace(size, count)
    if align_corners:
        return np.float32(0) if count == 1 else xp.asarray(size - 1, np.float32) / xp.asarray(count - 1, np.float32)
    return np.float32(1 / factor) if factor > 0 else xp.asarray(size, np.float32) / xp.asarray(count, np.float32)


def _nearest(x: Array, axis: int, steps: Array, ratio: Array, align_corners: bool) -> Array:
    size, count = x.shape[axis], steps.shape[0]
    positions = (ratio * steps + np.float32(0.5 * align_corners)).astype(np.int32)
    times = count // size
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


def _blend(x: Array, axis: int, taps: Taps) -> Array:
    terms = [
        jnp.take(x, positions.clip(0, x.shape[axis] - 1), axis, mode="clip") * along(weights, axis, x.ndim)
        for positions, weights in taps
    ]
    return sum(terms[1:], terms[0])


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
    factors = [] if size_tensor else list(scale_tensor or scale)
    factors = factors * len(axes) if len(factors) == 1 else factors[: len(axes)]
    counts = [out_d, out_h, out_w][-len(axes) :]
    if factors and min(factors) > 0:
        counts = [_scaled(size, factor, scale_in_double) for size, factor in zip(sizes, factors, strict=True)]
    counts = list(size_tensor or out_size or counts)
    if len(counts) != len(axes) or any(isinstance(count, int) and count < 1 for count in counts):
        raise OpError(f"it cannot resize {sizes} to {counts}")
    if counts == sizes:
        return x
    if not (factors and scale_sets_ratio):
        factors = [0] * len(axes)
    out = x
    for axis, size, count, factor in reversed(list(zip(axes, sizes, counts, factors))):
        ratio = _ratio(size, count, factor, align_corners or (single_at_start and count == 1))
        steps = index_namespace(size, count).arange(count, dtype=np.float32)
        if interp_method == "nearest":
            out = _nearest(out, axis, steps, ratio, align_corners)
            continue
        cubic = interp_method == "bicubic"
        if antialias:
            out = _smooth(out, axis, steps, ratio, cubic)
            continue
        centered = not align_corners and (cubic or align_mode == 0)
        source = ratio * (steps + 0.5) - 0.5 if centered else ratio * steps
        out = _blend(out, axis, (_cubic_taps if cubic else _linear_taps)(source))
    return out.astype(x.dtype)


_GRAD = Vjp("x out_size size_tensor scale_tensor out_grad")
_BATCH = Pads(per_image, f"{RESIZING} data_format interp_method align_corners antialias")
_NEAREST = Pads(_padding.nearest, f"{RESIZING} data_format", interp_method=["nearest"], align_corners=[False])
_LAYOUT = ChannelsLast(f"{RESIZING} interp_method align_corners")

rule("nearest_interp", grad=_GRAD, padding=[_NEAREST, _BATCH], layout=_LAYOUT)(interpolate)
rule("linear_interp", grad=_GRAD)(interpolate)
rule("bilinear_interp", grad=_GRAD, padding=_BATCH, layout=_LAYOUT)(interpolate)
rule("trilinear_interp", grad=_GRAD)(interpolate)
rule("bicubic_interp", grad=_GRAD, padding=_BATCH)(interpolate)
