"""Borders around a tensor, in every mode, and their gradients."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxexec._core.padding.guards import is_negative

from .reductions import around
from .table import Axes, Dim, Lazy, bound_of, fixed, lowers, positive, require

Margins = Mapping[int, Sequence[Dim]]  # for some axes, how many elements are added before and after

_MODES = ["constant", "reflect", "replicate", "circular", "edge"]
_RANK = 5  # of the kernel's views


def _grown(x: Lazy, margins: Margins) -> list[Dim]:
    return [positive(size + sum(margins.get(axis, ()))) for axis, size in enumerate(x.shape)]


def _filling(value: Lazy | float) -> Lazy:
    return value.reshape(1) if isinstance(value, Lazy) else Lazy.of(np.full(1, value, np.float32))


def padded(x: Lazy, margins: Margins, value: Lazy | float, order: Axes) -> Lazy:
    """With a constant border of fixed widths. The kernel that computes `x` writes it in place."""
    inside = out = Lazy.dense(_grown(x, margins), order)
    for axis, (before, after) in margins.items():
        for start, length in (0, before), (x.shape[axis] + before, after):
            if length:
                margin = inside.narrowed(axis, start, length)
                _filling(value).broadcast_to(margin.shape).write_to(margin)
        inside = inside.narrowed(axis, before, x.shape[axis])
    x.write_to(inside)
    return out


def _bordered(x: Lazy, margins: Margins, mode: str, value: Lazy | float) -> Lazy:
    margins = {axis: pair for axis, pair in margins.items() if any(pair)}
    if not margins:
        return x
    if mode == "constant" and all(isinstance(width, int) and width >= 0 for pair in margins.values() for width in pair):
        return padded(x, margins, value, x.order)
    require(x.ndim <= _RANK and 0 not in margins, "it cuts or mirrors too many axes")
    if mode == "reflect":
        for axis, pair in margins.items():
            positive(x.shape[axis] - max(0, *map(fixed, pair)))
    shape = _grown(x, margins)
    # The axes stay as they lie in memory, but for those of one element, which would make short rows.
    order = sorted(x.order, key=lambda axis: (axis != 0, bound_of(shape[axis]) > 1))
    spare = [1] * (_RANK - x.ndim)
    given, wanted = ([sizes[0], *spare, *(sizes[axis] for axis in order[1:])] for sizes in (x.shape, shape))
    widths = (*[0] * len(spare), *(fixed(margins.get(axis, [0])[0]) for axis in order[1:]))
    operands = x.permuted(order).reshape(given), _filling(value)
    out = Lazy.computed_by("pad", wanted, *operands, mode="replicate" if mode == "edge" else mode, numbers=widths)
    return out.reshape([shape[axis] for axis in order]).unpermuted(order)


def _pairs(paddings: list[Dim], axes: Axes) -> Margins:
    require(len(paddings) == 2 * len(axes), "its paddings do not fit its input")
    return {axis: paddings[2 * number : 2 * number + 2] for number, axis in enumerate(axes)}


def _image_margins(x: Lazy, paddings: list[Dim], data_format: str) -> Margins:
    require(x.ndim == 4, "its input is not a batch of images")
    return _pairs(paddings, (1, 2) if data_format.endswith("C") else (2, 3))


def _volume_margins(x: Lazy, paddings: list[Dim], data_format: str) -> Margins:
    require(x.ndim == 5, "its input is not a batch of volumes")
    return _pairs(paddings, (3, 2, 1) if data_format.endswith("C") else (4, 3, 2))


@lowers("pad")
def pad(x: Lazy, pad_value: Lazy | float, paddings: list[Dim]) -> Lazy:
    return _bordered(x, _pairs(paddings, range(x.ndim)), "constant", pad_value)


@lowers("pad2d", mode=_MODES)
def pad2d(x: Lazy, paddings: list[Dim], mode: str, pad_value: float, data_format: str) -> Lazy:
    return _bordered(x, _image_margins(x, paddings, data_format), mode, pad_value)


@lowers("pad3d", mode=_MODES)
def pad3d(x: Lazy, paddings: list[Dim], mode: str, pad_value: float, data_format: str) -> Lazy:
    return _bordered(x, _volume_margins(x, paddings, data_format), mode, pad_value)


def _unbordered(x: Lazy, grad: Lazy, margins: Margins, mode: str) -> Lazy:
    """The gradient of what lies inside a border."""
    grad = grad.shaped_as(_grown(x, margins))
    if mode == "constant":
        return _cut(grad, margins)
    order = grad.order
    for axis in (axis for axis, pair in margins.items() if any(pair)):
        if mode == "reflect":
            positive(x.shape[axis] - max(0, *map(fixed, margins[axis])))
        turned, place = grad.permuted(order), order.index(axis)
        lines = around(turned, place).with_contiguous_rows()
        fields = {"mode": "replicate" if mode == "edge" else mode, "numbers": (0, fixed(margins[axis][0]))}
        out = Lazy.computed_by("pad_grad", (*lines.shape[:2], x.shape[axis], lines.shape[3]), lines, **fields)
        grad = out.reshape(*turned.shape[:place], x.shape[axis], *turned.shape[place + 1 :]).unpermuted(order)
    return grad


def _cut(grad: Lazy, margins: Margins) -> Lazy:
    """Without its margins, which takes no copy unless one is negative."""
    if any(isinstance(width, int) and width < 0 for pair in margins.values() for width in pair):
        return _bordered(
            grad, {axis: [-fixed(width) for width in pair] for axis, pair in margins.items()}, "constant", 0
        )
    for axis, (before, after) in margins.items():
        require(not is_negative(before) and not is_negative(after), "it cuts by a size that varies")
        grad = grad.narrowed(axis, before, positive(grad.shape[axis] - before - after))
    return grad


@lowers("pad_grad", "x pad_value")
def pad_grad(out_grad: Lazy, paddings: list[Dim]) -> Lazy:
    return _cut(out_grad, _pairs(paddings, range(out_grad.ndim)))


@lowers("pad2d_grad", "pad_value", mode=_MODES)
def pad2d_grad(x: Lazy, out_grad: Lazy, paddings: list[Dim], mode: str, data_format: str) -> Lazy:
    return _unbordered(x, out_grad, _image_margins(x, paddings, data_format), mode)


@lowers("pad3d_grad", "pad_value", mode=_MODES)
def pad3d_grad(x: Lazy, out_grad: Lazy, paddings: list[Dim], mode: str, data_format: str) -> Lazy:
    return _unbordered(x, out_grad, _volume_margins(x, paddings, data_format), mode)
