"""Ops that only move elements. Most make a view, and a concatenation has the kernels before it write in place."""

from collections.abc import Mapping, Sequence
from functools import partial, update_wrapper
from typing import Any

import numpy as np

from jaxexec._core.registry import builtin
from jaxexec._core.values import Ragged, dense
from jaxexec._passes.rewrite import Declined

from .table import Axes, Dim, Lazy, Shape, bound_of, fixed, lowers, positive, require, same

_MOVES = "reshape unsqueeze transpose flatten pixel_shuffle channel_shuffle slice strided_slice unstack"


def axis_of(axis: Dim, rank: int) -> int:
    require(-rank <= fixed(axis) < rank, "its axis is out of range")
    return fixed(axis) % rank


def _by_rule(name: str, *args: Any, **attributes: Any) -> Any:
    try:
        return builtin(name).function(*args, **attributes)
    except (IndexError, TypeError, ValueError, ZeroDivisionError) as error:
        raise Declined(f"its arguments do not fit its input: {error}") from None


for _name in _MOVES.split():
    lowers(_name)(update_wrapper(partial(_by_rule, _name), builtin(_name).function))  # it takes what the rule does


@lowers("set_value_with_tensor", "lowest_end")
def set_value(x: Lazy, values: Lazy, starts: Shape, ends: Shape, steps: Shape, axes: Axes, decrease_axes: Axes) -> Lazy:
    out = x.to_update()
    place = _by_rule("strided_slice", out, starts, ends, steps, axes=axes, decrease_axis=decrease_axes)
    values.broadcast_to(place.shape).write_to(place)
    return out


@lowers("squeeze")
def squeeze(x: Lazy, axis: Sequence[int]) -> Any:
    for one in axis or range(x.ndim):
        fixed(x.shape[axis_of(one, x.ndim)])
    return _by_rule("squeeze", x, axis)


@lowers("split")
def split(x: Any, sections: list[Dim], axis: Dim) -> list[Lazy]:
    require(isinstance(x, Lazy), "its input has LoD")
    axis, known = axis_of(axis, x.ndim), [size for size in sections if size != -1]
    lengths = [positive(x.shape[axis] - sum(known) if size == -1 else size) for size in sections]
    same(x.shape[axis], sum(lengths))
    return [x.narrowed(axis, sum(lengths[:number]), length) for number, length in enumerate(lengths)]


@lowers("split_with_num")
def split_with_num(x: Any, axis: Dim, num: int) -> list[Lazy]:
    require(isinstance(x, Lazy) and num > 0, "its input has LoD")
    return split(x, [x.shape[axis_of(axis, x.ndim)] // num] * num, axis)


@lowers("expand")
def expand(x: Lazy, shape: list[Dim]) -> Lazy:
    own = (1,) * (len(shape) - x.ndim) + x.shape
    require(len(own) == len(shape), "its shape has too few axes")
    return x.broadcast_to([positive(old if new == -1 else new) for old, new in zip(own, shape)])


@lowers("tile")
def tile(x: Lazy, repeat_times: list[Dim]) -> Lazy:
    shape, times = [*[1] * (len(repeat_times) - x.ndim), *x.shape], [*[1] * (x.ndim - len(repeat_times)), *repeat_times]
    spread = x.reshape([size for own in shape for size in (1, own)])
    spread = spread.broadcast_to([positive(size) for pair in zip(times, shape) for size in pair])
    return spread.reshape([count * own for count, own in zip(times, shape)])


def joined(parts: Sequence[Lazy], axis: int) -> Lazy:
    """The result is laid out as its largest part is."""
    require(len({part.ndim for part in parts}) == 1, "its operands differ in rank")
    if len(parts) == 1:
        return parts[0]
    shape = list(parts[0].shape)
    shape[axis] = positive(sum(part.shape[axis] for part in parts))
    model = max(parts, key=lambda part: (bool(part.buffer.writers), sum(map(bool, part.strides)), bound_of(part.count)))
    is_cache = not isinstance(shape[axis], int) and model.ndim > axis + 1 and model.strides[-1] == 1
    # What grows along an axis is likely to be a result too, so it is laid out as XLA would take it.
    out = Lazy.dense(shape, room=list(map(bound_of, shape))) if is_cache else Lazy.dense(shape, model.order)
    start: Dim = 0
    for part in parts:
        place = out.narrowed(axis, start, part.shape[axis])
        part.shaped_as(place.shape).broadcast_to(place.shape).write_to(place)
        start = start + part.shape[axis]
    return out


@lowers("concat")
def concat(xs: list[Any], axis: Dim) -> Any:
    parts: list[Any] = [dense(x) for x in xs if x is not None]
    require(parts, "all its operands are empty")
    axis = axis_of(axis, parts[0].ndim)
    require(axis or not any(isinstance(x, Ragged) for x in xs), "it joins sequences")
    out: Any = joined(parts, axis)
    return xs[0].with_data(out) if isinstance(xs[0], Ragged) else out


@lowers("stack")
def stack(xs: list[Lazy], axis: int) -> Lazy:
    require(all(xs), "one of its operands is empty")
    axis = axis_of(axis, xs[0].ndim + 1)
    return joined([x.reshape(*x.shape[:axis], 1, *x.shape[axis:]) for x in xs], axis)


@lowers("pad3d", mode=["constant"])
def pad3d(x: Lazy, paddings: list[Dim], pad_value: float, data_format: str) -> Lazy:
    require(x.ndim == 5 and len(paddings) == 6 and min(map(fixed, paddings)) >= 0, "its paddings do not fit its input")
    first = 1 if data_format.endswith("C") else 2
    margins = {first + 2 - number: paddings[2 * number : 2 * number + 2] for number in range(3)}
    return padded(x, margins, pad_value, x.order)


def padded(x: Lazy, margins: Mapping[int, Sequence[Dim]], value: float, order: Axes) -> Lazy:
    """`margins` has, for some axes, how many elements are added before and after."""
    shape = [positive(size + sum(margins.get(axis, ()))) for axis, size in enumerate(x.shape)]
    inside = out = Lazy.dense(shape, order)
    fill = Lazy.of(np.array(value, np.float32))
    for axis, (before, after) in margins.items():
        for start, length in (0, before), (x.shape[axis] + before, after):
            if length:
                margin = inside.narrowed(axis, start, length)
                fill.broadcast_to(margin.shape).write_to(margin)
        inside = inside.narrowed(axis, before, x.shape[axis])
    x.write_to(inside)
    return out
