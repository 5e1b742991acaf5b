"""Ops that add a border to a tensor. A negative width cuts instead."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax

from jaxexec.rules import GIVEN, Array, OpError, Pads, Scalar, Vjp, rule

from .._shared.padding import per_image
from .creation import scalar_of

_MODES = {"reflect": "reflect", "replicate": "edge", "edge": "edge", "circular": "wrap"}


def _pairs(paddings: Sequence[int]) -> list[tuple[int, int]]:
    return list(zip(paddings[::2], paddings[1::2], strict=True))


def _padded(x: Array, widths: Sequence[tuple[int, int]], mode: str, value: Scalar) -> Array:
    if mode == "constant":
        return lax.pad(x, scalar_of(value, x.dtype), [(before, after, 0) for before, after in widths])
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


@rule("pad")
def pad(x: Array, pad_value: Scalar = 0, *, paddings: Sequence[int]) -> Array:
    return _padded(x, _pairs(paddings), "constant", pad_value)


@rule("pad_grad", shape_only=("x",))
def pad_grad(
    x: Array | None = None, out_grad: Array = GIVEN, pad_value: Scalar = 0, *, paddings: Sequence[int]
) -> Array:
    return pad(out_grad, paddings=[-width for width in paddings])


@rule("pad2d", grad=Vjp())
def pad2d(
    x: Array, paddings: Sequence[int], *, mode: str = "constant", pad_value: float = 0, data_format: str = "NCHW"
) -> Array:
    """`paddings` are top, bottom, left, right."""
    return _padded(x, _spatial(_pairs(paddings), data_format), mode, pad_value)


@rule("pad3d", grad=Vjp(), padding=Pads(per_image, "paddings mode pad_value data_format"))
def pad3d(
    x: Array, paddings: Sequence[int], *, mode: str = "constant", pad_value: float = 0, data_format: str = "NCDHW"
) -> Array:
    """`paddings` are left, right, top, bottom, front, back."""
    return _padded(x, _spatial(_pairs(paddings)[::-1], data_format), mode, pad_value)
