"""The gradients of ops that only move or repeat elements, and the sums that join the gradients of several readers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise
from typing import Any

from jaxexec._backends.cpu_native.views import Buffer
from jaxexec._core.padding.guards import ENDLESS, sliced

from .elementwise import combined
from .gradients import summed_to
from .indexing import flip, known_shifts, roll
from .integers import number
from .layout import axis_of, by_rule, split, stack
from .reductions import cumsum
from .table import Axes, Dim, Lazy, Shape, fixed, lowers, positive, require


@dataclass(eq=False, slots=True)
class _MostlyZero(Buffer):
    """That of a tensor which is 0 but for some pieces along one axis. `add_n` joins those of several without adding."""

    whole: Any = None
    axis: int = 0
    pieces: dict[int, Lazy] = field(default_factory=dict)  # by where each starts


def _fill_with_zeros(out: Lazy) -> None:
    number(0, out.dtype).broadcast_to(out.shape).write_to(out)


def _among_zeros(shape: Shape, order: Axes, axis: int, pieces: dict[int, Lazy]) -> Lazy:
    """The kernel that computes each piece writes it in place."""
    out = Lazy.dense(shape, order)
    buffer = _MostlyZero(out.buffer.size, axis=axis, pieces=pieces)
    buffer.whole = out = out.on(buffer)
    end = 0
    for start, piece in sorted(pieces.items()):
        if start > end:
            _fill_with_zeros(out.narrowed(axis, end, start - end))
        end = start + fixed(piece.shape[axis])
        piece.write_to(out.narrowed(axis, start, end - start))
    if end < fixed(shape[axis]):
        _fill_with_zeros(out.narrowed(axis, end, shape[axis] - end))
    return out


def _mostly_zero(x: Lazy) -> _MostlyZero | None:
    """Its buffer, if its pieces may still be written elsewhere instead."""
    buffer = x.buffer
    is_waiting = buffer.writers and not buffer.is_shared
    return buffer if isinstance(buffer, _MostlyZero) and x is buffer.whole and is_waiting else None


@lowers("reshape_grad flatten_grad flatten_to_matrix_grad squeeze_grad unsqueeze_grad", "axis")
def reshape_grad(x: Lazy, out_grad: Lazy) -> Lazy:
    return out_grad.reshape(x.shape)


@lowers("transpose_grad")
def transpose_grad(out_grad: Lazy, perm: Sequence[int]) -> Lazy:
    order = [axis_of(axis, out_grad.ndim) for axis in perm]
    require(sorted(order) == list(range(out_grad.ndim)), "its axes are not a permutation")
    if buffer := _mostly_zero(out_grad):
        # What was transposed is likely to have lain in the order of its axes, as queries, keys and values do.
        in_memory = sorted(range(len(order)), key=order.__getitem__)
        out_grad = _among_zeros(out_grad.shape, in_memory, buffer.axis, buffer.pieces)
    return out_grad.unpermuted(order)


@lowers("concat_grad", "unallocated")
def concat_grad(xs: list[Any], out_grad: Lazy, axis: Dim) -> list[Lazy]:
    require(all(isinstance(x, Lazy) and x.ndim == out_grad.ndim for x in xs), "one of its parts is empty or has LoD")
    grads = split(out_grad, [x.shape[axis_of(axis, x.ndim)] for x in xs], axis)
    return [grad.shaped_as(x.shape) for grad, x in zip(grads, xs)]


@lowers("stack_grad", "xs")
def stack_grad(out_grad: Lazy, axis: int) -> Any:
    fixed(out_grad.shape[axis_of(axis, out_grad.ndim)])
    return by_rule("unstack", out_grad, axis=axis)


@lowers("unstack_grad")
def unstack_grad(out_grad: list[Lazy], axis: int) -> Lazy:
    return stack(out_grad, axis)


@lowers("expand_grad expand_as_grad", "shape target_shape")
def expand_grad(x: Lazy, out_grad: Lazy) -> Lazy:
    return summed_to(out_grad, x)


@lowers("tile_grad")
def tile_grad(x: Lazy, out_grad: Lazy, repeat_times: list[Dim]) -> Lazy:
    shape, times = [*[1] * (len(repeat_times) - x.ndim), *x.shape], [*[1] * (x.ndim - len(repeat_times)), *repeat_times]
    # Axes of one element are left out, since a view has few axes.
    pairs = [pair for count, own in zip(times, shape) for pair in ((count, 1), (own, own)) if pair[0] != 1]
    like = x.reshape([own for _, own in pairs])
    return summed_to(out_grad.reshape([size for size, _ in pairs]), like).reshape(x.shape)


@lowers("repeat_interleave_grad")
def repeat_interleave_grad(x: Lazy, out_grad: Lazy, repeats: int, axis: int) -> Lazy:
    after = axis_of(axis, x.ndim) + 1
    spread, like = ([*x.shape[:after], size, *x.shape[after:]] for size in (repeats, 1))
    return summed_to(out_grad.reshape(spread), x.reshape(like)).reshape(x.shape)


@lowers("cumsum_grad", "x")
def cumsum_grad(out_grad: Lazy, axis: Dim, exclusive: bool) -> Lazy:
    return flip(cumsum(flip(out_grad, [axis]), axis, exclusive=exclusive), [axis])


@lowers("roll_grad", "x", any_type="shifts")
def roll_grad(out_grad: Lazy, shifts: list[Any], axis: list[int]) -> Lazy:
    return roll(out_grad, [-amount for amount in known_shifts(shifts)], axis)


@lowers("strided_slice_grad", "lowest_end")
def strided_slice_grad(
    x: Any, out_grad: Lazy, starts: Shape, ends: Shape, strides: Shape, axes: Axes, decrease_axis: Axes
) -> Lazy:
    require(isinstance(x, Lazy), "its input has LoD")
    require(len(axes) == len(starts) == len(ends) == len(strides), "its arguments do not fit its input")
    axes, dropped = ([axis_of(axis, x.ndim) for axis in some] for some in (axes, decrease_axis))
    shape, spans = list(x.shape), {}
    for axis, first, last, step in zip(axes, starts, ends, map(fixed, strides)):
        require(step > 0, "it steps backwards")
        is_last = (first, last) == (-1, 0) and axis in dropped  # x[i] is written as i:i+1, also when i is -1
        start, length = sliced(x.shape[axis], first, ENDLESS if is_last else last, step, axis in dropped)
        shape[axis] = positive(length)
        if shape[axis] != x.shape[axis]:
            spans[axis] = start, shape[axis], step
    piece = out_grad.reshape(shape)
    if not spans:
        return piece
    # The gradients of the ops that made `x` are then views too.
    order = x.order if x.buffer.writers else piece.order
    (axis, (start, length, step)), *others = spans.items()
    if not others and step == 1 and all(isinstance(size, int) for size in (start, length, x.shape[axis])):
        return _among_zeros(x.shape, order, axis, {fixed(start): piece})
    place = out = Lazy.dense(x.shape, order)
    _fill_with_zeros(out)
    for axis, span in spans.items():
        place = place.narrowed(axis, *span)
    piece.write_to(place)
    return out.shared()


@lowers("slice_grad")
def slice_grad(x: Any, out_grad: Lazy, starts: Shape, ends: Shape, axes: Axes, decrease_axis: Axes) -> Lazy:
    return strided_slice_grad(x, out_grad, starts, ends, (1,) * len(axes), axes, decrease_axis)


@lowers("set_value_with_tensor_grad", "lowest_end")
def set_value_grad(
    values: Lazy, out_grad: Lazy, starts: Shape, ends: Shape, steps: Shape, axes: Axes, decrease_axes: Axes
) -> Iterator[Lazy]:
    def window(x: Lazy) -> Any:
        return by_rule("strided_slice", x, starts, ends, steps, axes=axes, decrease_axis=decrease_axes)

    x_grad = Lazy.dense(out_grad.shape, out_grad.order).shared()
    out_grad.shared().write_to(x_grad)
    _fill_with_zeros(window(x_grad))
    yield x_grad
    require(values.ndim <= window(out_grad).ndim, "its values have spare axes")
    yield summed_to(window(out_grad), values)


lowers("set_value_grad")(lambda out_grad: out_grad)


def _joined(x: Lazy, y: Lazy) -> Lazy | None:
    """The sum of the gradients of slices that do not overlap."""
    a, b = _mostly_zero(x), _mostly_zero(y)
    if not a or not b or (a.axis, x.shape) != (b.axis, y.shape):
        return None
    spans = sorted((start, start + fixed(one.shape[a.axis])) for start, one in (*a.pieces.items(), *b.pieces.items()))
    if any(end > start for (_, end), (start, _) in pairwise(spans)):
        return None
    return _among_zeros(x.shape, x.order, a.axis, a.pieces | b.pieces)


@lowers("add_n")
def add_n(inputs: list[Any]) -> Lazy:
    require(inputs and all(isinstance(term, Lazy) for term in inputs), "one of its terms is not a tensor")
    # Each term's kernel adds the sum so far, so that the terms are not all stored at once.
    total: Lazy = reduce(lambda x, y: _joined(x, y) or combined("add", y, x), inputs)
    return total
