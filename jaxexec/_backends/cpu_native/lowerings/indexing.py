"""Reading elements by tensors of indices. The kernel checks each index, and fails as the rules do."""

import math
from collections import Counter
from functools import partial, reduce
from typing import Any

import numpy as np

from jaxexec._core.padding.shapes import SymbolicDim, combine

from .creation import MAX_EXACT_FLOAT, positions, size_of
from .elementwise import scale
from .integers import exactly, number, whole
from .layout import axis_of
from .masks import compared, where
from .reductions import around
from .table import Dim, Lazy, at_most, bound_of, fixed, lowers, require, same

NO_PADDING = -1


def as_indices(index: Lazy) -> Lazy:
    return whole(index).astype(np.int32 if index.dtype.itemsize <= 4 else np.int64)


def out_of_range(size: Dim) -> str:
    return f"an index is out of range for an axis of size {bound_of(size)}"


def _gathered(table: Lazy, index: Lazy, wraps: bool, failure: str = "") -> Lazy:
    """Both have four axes, and broadcast to each other but for the third."""
    samples, rows, height, columns = table.shape
    shape = (index.shape[0] if samples == 1 else samples, rows, index.shape[2], columns)
    return Lazy.computed_by(
        "gather",
        shape,
        table.broadcast_to((*shape[:2], height, columns)),
        as_indices(index).broadcast_to(shape),
        mode="from_end" if wraps else "refused",
        failure=failure or out_of_range(height),
    )


def taken(x: Lazy, index: Lazy, axis: int, wraps: bool = False, failure: str = "") -> Lazy:
    """The axes of the index take the place of that one."""
    samples = index.shape[0] if index.ndim > 1 and math.prod(x.shape[:axis]) == 1 else 1
    out = _gathered(around(x, axis), index.reshape(samples, 1, -1, 1), wraps, failure)
    return out.reshape(*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])


@lowers("embedding", any_type="x weight")
def embedding(x: Lazy, weight: Lazy, padding_idx: int, column: bool) -> Lazy:
    require(isinstance(weight, Lazy) and weight.ndim == 2, "its table is not a matrix")
    ids = whole(x).reshape(x.shape[:-1]) if column else whole(x)
    if padding_idx == NO_PADDING:
        return taken(weight, ids, 0)
    is_word = exactly("xor", ids.shared(), number(padding_idx, np.int64), bool).shared()
    out = taken(weight, exactly("multiply", ids, is_word), 0)
    return where(is_word.reshape(*ids.shape, 1), out, number(0, out.dtype))


@lowers("gather index_select", any_type="x index")
def gather(x: Lazy, index: Lazy, axis: Dim, wraps: bool) -> Lazy:
    if index.ndim == 2 and index.shape[1] == 1:
        index = index.reshape(-1)
    elif index.ndim == 2 and isinstance(width := index.shape[1], SymbolicDim):
        same(width, combine("max", width, 2))  # a column of indices gives a result of another rank
    return taken(x, index, axis_of(axis, x.ndim), wraps)


def flat_places(x: Lazy, index: Lazy, wraps: bool) -> Lazy:
    """Coordinates, along the last axis of the index, as places on one axis that joins the first axes of `x`."""
    require(index.ndim and fixed(index.shape[-1]) <= x.ndim, "its index does not fit its input")
    depth, picks = fixed(index.shape[-1]), index.shape[:-1]
    if depth == 1:
        return index.reshape(picks)
    offsets = []
    for axis in range(depth):
        starts = positions(x.shape[axis], every=math.prod(x.shape[axis + 1 : depth]))
        offsets.append(taken(starts, index.narrowed(index.ndim - 1, axis, 1).reshape(picks), 0, wraps))
    return reduce(partial(exactly, "add"), offsets)


@lowers("gather_nd", any_type="x index")
def gather_nd(x: Lazy, index: Lazy, wraps: bool) -> Lazy:
    places = flat_places(x, index, wraps)
    return taken(x.reshape(-1, *x.shape[fixed(index.shape[-1]) :]), places, 0, wraps)


@lowers("take_along_axis", any_type="x indices")
def take_along_axis(x: Lazy, indices: Lazy, axis: int, wraps: bool) -> Lazy:
    require(x.ndim == indices.ndim, "its indices do not fit its input")
    axis = axis_of(axis, x.ndim)
    for other, (count, size) in enumerate(zip(indices.shape, x.shape)):
        if other != axis and count != size:
            is_within = count == 1 or (isinstance(count, int) and isinstance(size, int) and count < size)
            x = x.narrowed(other, 0, count if is_within else same(count, size))
    return _gathered(around(x, axis), around(indices, axis), wraps).reshape(indices.shape)


lowers("index_sample", any_type="x index")(lambda x, index: take_along_axis(x, index, 1, False))


@lowers("one_hot", any_type="x")
def one_hot(x: Lazy, num_classes: Dim, dtype: Any, allow_out_of_range: bool, column: bool) -> Lazy:
    require(not column or x.shape[-1:] == (1,), "its input is not a column")
    classes = positions(num_classes).shared()
    x = whole(x) if allow_out_of_range else taken(classes, x, 0)
    if at_most(num_classes, MAX_EXACT_FLOAT):  # floats are compared in steps, which fuse with what follows
        x, classes = x.astype(np.float32), classes.astype(np.float32)
    return compared("equal", x if column else x.reshape(*x.shape, 1), classes).astype(dtype or np.float32)


@lowers("flip", any_type="x")
def flip(x: Lazy, axis: list[Dim]) -> Lazy:
    for one in {axis_of(one, x.ndim) for one in axis}:
        x = _reordered(x, one, scale(positions(x.shape[one]), -1, -1, True))
    return x


def _reordered(x: Lazy, axis: int, index: Lazy) -> Lazy:
    """It keeps its layout, so an image stays channels-last. An index may count from the end."""
    order = x.order
    return taken(x.permuted(order), index, order.index(axis), wraps=True).unpermuted(order)


def known_shifts(shifts: list[Any]) -> list[int]:
    known: list[Any] = [shift.known if isinstance(shift, Lazy) else shift for shift in shifts]
    require(all(shift is not None for shift in known), "its shifts are computed on the device")
    return [int(amount) for shift in known for amount in np.ravel(shift)]


@lowers("roll", any_type="x shifts")
def roll(x: Lazy, shifts: list[Any], axis: list[int]) -> Lazy:
    amounts = known_shifts(shifts)
    require(len(amounts) == len(axis or [0]), "its shifts do not fit its axes")
    rolled, cuts = x if axis else x.reshape(-1), Counter[int]()
    for amount, one in zip(amounts, axis or [0]):
        cuts[axis_of(one, rolled.ndim)] += amount
    for one in [one for one in cuts if isinstance(rolled.shape[one], SymbolicDim)]:
        size, amount = rolled.shape[one], cuts.pop(one)
        places = scale(positions(size), 1, -amount, True)
        rolled = _reordered(rolled, one, exactly("remainder", places, size_of(size)))
    out = Lazy.dense(rolled.shape, rolled.order, dtype=x.dtype)
    blocks = [(rolled.shared(), out)]
    for one, amount in cuts.items():
        size = fixed(out.shape[one])
        if shift := amount % size:
            moves = (0, shift, size - shift), (size - shift, 0, shift)
            blocks = [(a.narrowed(one, old, n), b.narrowed(one, new, n)) for a, b in blocks for old, new, n in moves]
    for part, place in blocks:
        part.write_to(place)
    return out.reshape(x.shape)
