"""Ops that add a border to a tensor. A negative width cuts instead."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax

from jaxexec._core.gradients import as_derived
from jaxexec._core.padding.context import Extent
from jaxexec.rules import GIVEN, Array, OpError, Pads, Scalar, Vjp, rule

from . import _padding
from .creation import scalar_of

_MODES = {"reflect": "reflect", "replicate": "edge", "edge": "edge", "circular": "wrap"}


def _pairs(paddings: Sequence[int]) -> list[tuple[int, int]]:
    return list(zip(paddings[::2], paddings[1::2], strict=True))


def _mirrored(x: Array, axis: int, pair: tuple[int, int], mode: str, extent: Extent) -> Array:
    """The border along a padded axis, which goes by its true size."""
    places, size = jnp.arange(-pair[0], x.shape[axis] + pair[1], dtype=jnp.int32), extent.size(axis)
    if mode == "reflect":
        extent.padding.at_least(extent.dims[axis], max(pair) + 1)
        places = size - 1 - abs(size - 1 - abs(places))
    return jnp.take(x, places % size if mode == "circular" else places.clip(0, size - 1), axis, mode="clip")


def _padded(x: Array, widths: Sequence[tuple[int, int]], mode: str, value: Scalar, extent: Extent | None) -> Array:
    moving = [axis for axis, pair in enumerate(widths) if extent and extent.is_padded(axis) and any(pair)]
    if mode == "constant":
        fill = scalar_of(value, x.dtype)
        x = extent.masked(x, moving, fill) if extent else x
        return lax.pad(x, fill, [(before, after, 0) for before, after in widths])
    if extent:
        for axis in moving:
            x = _mirrored(x, axis, widths[axis], mode, extent)
        widths = [(0, 0) if axis in moving else pair for axis, pair in enumerate(widths)]
    if mode not in _MODES:
        raise OpError(f"its mode must be constant, reflect, replicate or circular, not {mode!r}")
    if mode == "reflect" and any(
        isinstance(size, int) and max(pair) >= size > 0 for pair, size in zip(widths, x.shape)
    ):
        raise OpError("to reflect, each padding must be less than the size of its axis")
    grown = jnp.pad(x, [(max(before, 0), max(after, 0)) for before, after in widths], _MODES[mode])
    return grown[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in widths)]


def _spatial(widths: list[tuple[int, int]], data_format: str) -> list[tuple[int, int]]:
    return [(0, 0), *widths, (0, 0)] if data_format.endswith("C") else [(0, 0), (0, 0), *widths]


@rule("pad", padding=Pads(_padding.border, "pad_value paddings"))
def pad(x: Array, pad_value: Scalar = 0, *, paddings: Sequence[int], extent: Extent | None = None) -> Array:
    return _padded(x, _pairs(paddings), "constant", pad_value, extent)


@rule(
    "pad_grad",
    shape_only=("x",),
    padding=Pads(as_derived("pad"), "pad_value paddings out_grad", x=lambda x: x is not None),
)
def pad_grad(
    x: Array | None = None, out_grad: Array = GIVEN, pad_value: Scalar = 0, *, paddings: Sequence[int]
) -> Array:
    return pad(out_grad, paddings=[-width for width in paddings])


@rule("pad2d", grad=Vjp(linear=True), padding=Pads(_padding.border, "paddings mode pad_value data_format"))
def pad2d(
    x: Array,
    paddings: Sequence[int],
    *,
    mode: str = "constant",
    pad_value: float = 0,
    data_format: str = "NCHW",
    extent: Extent | None = None,
) -> Array:
    """`paddings` are top, bottom, left, right."""
    return _padded(x, _spatial(_pairs(paddings), data_format), mode, pad_value, extent)


@rule("pad3d", grad=Vjp(linear=True), padding=Pads(_padding.border, "paddings mode pad_value data_format"))
def pad3d(
    x: Array,
    paddings: Sequence[int],
    *,
    mode: str = "constant",
    pad_value: float = 0,
    data_format: str = "NCDHW",
    extent: Extent | None = None,
) -> Array:
    """`paddings` are left, right, top, bottom, front, back."""
    return _padded(x, _spatial(_pairs(paddings)[::-1], data_format), mode, pad_value, extent)
