"""Softmax and the normalizations."""

import math
from collections.abc import Iterator
from typing import Any

from .elementwise import combined, scaled_and_shifted, step
from .layout import axis_of
from .reductions import reduced
from .table import Lazy, lowers, require

SOFTMAX_FLOOR = -64.0  # Paddle lets no logit lie further below the largest


def as_rows(x: Lazy) -> Lazy:
    """With four axes, of which the last is its own and is contiguous."""
    outer = x.shape[:-1]
    return x.with_contiguous_rows().reshape(*map(math.prod, (outer[:1], outer[1:-1], outer[1:][-1:])), x.shape[-1])


def along_rows(kernel: str, x: Lazy, **fields: Any) -> Lazy:
    rows = as_rows(x)
    return Lazy.computed_by(kernel, rows.shape, rows, **fields).reshape(x.shape)


@lowers("softmax", heavy=True)
def softmax(x: Lazy, axis: int) -> Lazy:
    order = sorted(x.order, key=lambda other: other == axis_of(axis, x.ndim))
    require(order, "its input is 0-d")
    return along_rows("softmax", x.permuted(order), numbers=(SOFTMAX_FLOOR,)).unpermuted(order)


@lowers("log_softmax")
def log_softmax(x: Lazy, axis: int) -> Lazy:
    axes = [axis_of(axis, x.ndim)]
    shifted = combined("subtract", x.shared(), reduced(x, axes, "max")).then(step("maximum", SOFTMAX_FLOOR)).shared()
    return combined("subtract", shifted, reduced(shifted.then(step("exp")), axes, "sum").then(step("log")))


def _normalized(x: Lazy, first: int, scale: Lazy | None, bias: Lazy | None, mode: str, epsilon: float) -> Lazy:
    rows = x.reshape(*x.shape[: axis_of(first, x.ndim)], -1)
    out = along_rows("normalize", rows, mode=mode, numbers=(epsilon,))
    return scaled_and_shifted(out, *(y and y.reshape(rows.shape[-1:]) for y in (scale, bias))).reshape(x.shape)


def moments(x: Lazy) -> list[Lazy]:
    """The mean and the variance along the last axis, which keep the rank."""
    rows = as_rows(x.shared())
    found = Lazy.all_computed_by("moments", [(*rows.shape[:3], 1)] * 2, rows)
    return [moment.reshape(*x.shape[:-1], 1) for moment in found]


def inverse_root(variance: Lazy, epsilon: float) -> Lazy:
    return variance.then(step("add", epsilon), step("sqrt"), step("divide_into", 1))


@lowers("layer_norm", heavy=True)
def layer_norm(x: Lazy, scale: Lazy | None, bias: Lazy | None, epsilon: float, begin_norm_axis: int) -> Iterator[Lazy]:
    yield _normalized(x, begin_norm_axis, scale, bias, "centered", epsilon)
    outer = x.shape[:begin_norm_axis]
    yield from (moment.reshape(outer) for moment in moments(x.reshape(*outer, -1)))


@lowers("rms_norm", heavy=True)
def rms_norm(
    x: Lazy, norm_weight: Lazy | None, norm_bias: Lazy | None, epsilon: float, begin_norm_axis: int
) -> Iterator[Lazy]:
    yield _normalized(x, begin_norm_axis, norm_weight, norm_bias, "plain", epsilon)
    yield x.shared()
    outer = x.shape[:begin_norm_axis]
    yield inverse_root(reduced(x.then(step("square")), range(len(outer), x.ndim), "mean"), epsilon).reshape(outer)
