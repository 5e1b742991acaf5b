"""Ops that only move elements. Most make a view, and a concatenation has the kernels before it write in place."""

from collections.abc import Sequence
from functools import partial, update_wrapper
from typing import Any

from jaxexec._core import context
from jaxexec._core.registry import builtin
from jaxexec._core.values import Ragged, dense
from jaxexec._passes.rewrite import Declined

from .table import Axes, Dim, Lazy, Shape, bound_of, fixed, lowers, positive, require, same

_MOVES = """
    reshape unsqueeze transpose flatten flatten_to_matrix strided_slice unstack
    pixel_shuffle pixel_shuffle_grad pixel_unshuffle pixel_unshuffle_grad channel_shuffle channel_shuffle_grad
"""


def axis_of(axis: Dim, rank: int) -> int:
    require(-rank <= fixed(axis) < rank, "its axis is out of range")
    return fixed(axis) % rank


def by_rule(name: str, *args: Any, **attributes: Any) -> Any:
    try:
        return builtin(name).function(*args, **attributes)
    except (IndexError, TypeError, ValueError, ZeroDivisionError) as error:
        raise Declined(f"its arguments do not fit its input: {error}") from None


for _name in _MOVES.split():
    # It takes what the rule does.
    lowers(_name, any_type="x")(update_wrapper(partial(by_rule, _name), builtin(_name).function))


@lowers("slice", any_type="x")
def slice_(x: Lazy, starts: Shape, ends: Shape, axes: Axes, decrease_axis: Axes) -> Any:
    """Steps are taken only on the part that is kept, such as the last row of a decoder's mask."""
    part = partial(by_rule, "slice", starts=starts, ends=ends, axes=axes, decrease_axis=decrease_axis)
    writer = x.writer
    if not writer or writer.kernel != "map" or (writer.outs[0].shape, writer.outs[0].strides) != (x.shape, x.strides):
        return part(x)
    steps = [step._replace(operands=tuple(part(Lazy.at(view)) for view in step.operands)) for step in writer.steps]
    return part(Lazy.at(writer.inputs[0])).then(*steps)


@lowers("set_value_with_tensor", "lowest_end", any_type="x values")
def set_value(x: Lazy, values: Lazy, starts: Shape, ends: Shape, steps: Shape, axes: Axes, decrease_axes: Axes) -> Lazy:
    out = x.to_update()
    place = by_rule("strided_slice", out, starts, ends, steps, axes=axes, decrease_axis=decrease_axes)
    values.astype(x.dtype).broadcast_to(place.shape).write_to(place)
    return out


@lowers("squeeze", any_type="x")
def squeeze(x: Lazy, axis: Sequence[int]) -> Any:
    for one in axis or range(x.ndim):
        fixed(x.shape[axis_of(one, x.ndim)])
    return by_rule("squeeze", x, axis)


@lowers("split", any_type="x")
def split(x: Any, sections: list[Dim], axis: Dim) -> list[Lazy]:
    require(isinstance(x, Lazy), "its input has LoD")
    axis, known = axis_of(axis, x.ndim), [size for size in sections if size != -1]
    lengths = [positive(x.shape[axis] - sum(known) if size == -1 else size) for size in sections]
    same(x.shape[axis], sum(lengths))
    return [x.narrowed(axis, sum(lengths[:number]), length) for number, length in enumerate(lengths)]


@lowers("split_with_num", any_type="x")
def split_with_num(x: Any, axis: Dim, num: int) -> list[Lazy]:
    require(isinstance(x, Lazy) and num > 0, "its input has LoD")
    return split(x, [x.shape[axis_of(axis, x.ndim)] // num] * num, axis)


@lowers("expand", any_type="x")
def expand(x: Lazy, shape: list[Dim]) -> Lazy:
    own = (1,) * (len(shape) - x.ndim) + x.shape
    require(len(own) == len(shape), "its shape has too few axes")
    return x.broadcast_to([positive(old if new == -1 else new) for old, new in zip(own, shape)])


@lowers("expand_as", any_type="x y")
def expand_as(x: Lazy, y: Lazy | None, target_shape: list[Dim]) -> Lazy:
    return expand(x, list(y.shape) if y else target_shape)


@lowers("meshgrid", any_type="xs")
def meshgrid(xs: list[Lazy]) -> list[Lazy]:
    require(all(xs), "one of its operands is empty")
    shape = [x.count for x in xs]
    return [x.reshape(-1, *[1] * (len(xs) - 1 - axis)).broadcast_to(shape) for axis, x in enumerate(xs)]


@lowers("repeat_interleave", any_type="x")
def repeat_interleave(x: Lazy, repeats: int, axis: int) -> Lazy:
    axis = axis_of(axis, x.ndim)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    spread = x.reshape(*before, size, 1, *after).broadcast_to((*before, size, positive(repeats), *after))
    return spread.reshape(*before, size * repeats, *after)


@lowers("tile", any_type="x")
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
    order = model.order
    if model.shape[axis] == 1 and axis + 1 < model.ndim:  # a new axis goes where it can merge with the next
        order.remove(axis)
        order.insert(order.index(axis + 1), axis)
    # What grows along an axis is likely to be a result too, so it is laid out as a result would be.
    room = list(map(bound_of, shape)) if is_cache and not context.current().lends else None
    out = Lazy.dense(shape, None if is_cache else order, room, model.dtype)
    start: Dim = 0
    for part in parts:
        place = out.narrowed(axis, start, part.shape[axis])
        part.shaped_as(place.shape).broadcast_to(place.shape).write_to(place)
        start = start + part.shape[axis]
    return out


@lowers("concat", any_type="xs")
def concat(xs: list[Any], axis: Dim) -> Any:
    parts: list[Any] = [dense(x) for x in xs if x is not None]
    require(parts, "all its operands are empty")
    axis = axis_of(axis, parts[0].ndim)
    require(axis or not any(isinstance(x, Ragged) for x in xs), "it joins sequences")
    out: Any = joined(parts, axis)
    return xs[0].with_data(out) if isinstance(xs[0], Ragged) else out


@lowers("stack", any_type="xs")
def stack(xs: list[Lazy], axis: int) -> Lazy:
    require(all(xs), "one of its operands is empty")
    axis = axis_of(axis, xs[0].ndim + 1)
    return joined([x.reshape(*x.shape[:axis], 1, *x.shape[axis:]) for x in xs], axis)
