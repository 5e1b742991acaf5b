"""Writing or adding to a tensor at indices, and the gradients of that."""

from collections.abc import Iterator

import numpy as np

from .creation import MAX_EXACT_FLOAT, positions
from .elementwise import combined, step
from .gradients import summed_to
from .indexing import flat_places, gather, gather_nd, take_along_axis, taken
from .indexing_gradients import gather_nd_grad, index_select_grad, scattered, take_along_axis_grad
from .integers import exactly, number, whole
from .layout import axis_of, joined, stack
from .masks import where
from .reductions import around, cumsum
from .table import Dim, Lazy, at_most, broadcast, fixed, lowers, require


def _ordinals(index: Lazy, axis: int) -> Lazy:
    require(at_most(index.shape[axis], MAX_EXACT_FLOAT), "it has too many indices")
    numbers = positions(index.shape[axis]).astype(np.float32).then(step("add", 1))
    return numbers.reshape(-1, *[1] * (index.ndim - 1 - axis)).broadcast_to(index.shape)


def _writers(index: Lazy, axis: int, size: Dim, wraps: bool) -> Lazy:
    """For each place on an axis of that size, the ordinal of the last index that names it, or else 0."""
    found = scattered(around(_ordinals(index, axis), axis), around(index.shared(), axis), size, wraps, keeps_last=True)
    return found.reshape(*index.shape[:axis], size, *index.shape[axis + 1 :]).shared()


def _from_zero(writers: Lazy) -> Lazy:
    return writers.then(step("subtract", 1), step("maximum", 0)).astype(np.int32)


def _in_rows(writers: Lazy, written: Lazy, x: Lazy) -> Lazy:
    return where(writers.astype(bool).reshape(-1, *[1] * (x.ndim - 1)), written, x)


@lowers("scatter", any_type="x index updates")
def scatter(x: Lazy, index: Lazy, updates: Lazy, overwrite: bool, wraps: bool) -> Lazy:
    require(x.ndim and index.shape[1:] in ((), (1,)) and index.ndim, "its index is not a list")
    require(x.dtype == updates.dtype, "its operands differ in type")
    index = index.reshape(-1)
    updates, writers = updates.shaped_as((*index.shape, *x.shape[1:])), _writers(index, 0, x.shape[0], wraps)
    rows = taken(updates, _from_zero(writers), 0) if overwrite else index_select_grad(x, index, updates, 0, wraps)
    return _in_rows(writers, rows, x)


@lowers("scatter_grad", "overwrite", any_type="index")
def scatter_grad(index: Lazy, updates: Lazy, out_grad: Lazy, wraps: bool) -> Iterator[Lazy]:
    require(out_grad.ndim and index.shape[1:] in ((), (1,)) and index.ndim, "its index is not a list")
    index = index.reshape(-1)
    yield _in_rows(_writers(index, 0, out_grad.shape[0], wraps), number(0, np.float32), out_grad.shared())
    yield taken(out_grad, index, 0, wraps).shaped_as(updates.shape)


def _axis_of_indices(x: Lazy, indices: Lazy, axis: int) -> int:
    """They must cover all the other axes."""
    require(x.ndim == indices.ndim, "its indices do not fit its input")
    axis = axis_of(axis, x.ndim)
    indices.shaped_as([*x.shape[:axis], indices.shape[axis], *x.shape[axis + 1 :]])
    return axis


@lowers("put_along_axis", any_type="x indices values", reduce=["assign", "add"])
def put_along_axis(x: Lazy, indices: Lazy, values: Lazy, axis: int, reduce: str, wraps: bool) -> Lazy:
    require(x.dtype == values.dtype, "its operands differ in type")
    axis = _axis_of_indices(x, indices, axis)
    values = values.reshape().broadcast_to(indices.shape) if values.count == 1 else values.shaped_as(indices.shape)
    if reduce == "add":
        return combined("add", take_along_axis_grad(x, indices, values, axis, wraps), x)
    writers = _writers(indices, axis, x.shape[axis], wraps)
    return where(writers.astype(bool), take_along_axis(values, _from_zero(writers), axis, False), x)


@lowers("put_along_axis_grad", "out", any_type="indices", reduce=["assign", "add"])
def put_along_axis_grad(
    x: Lazy, indices: Lazy, values: Lazy | None, out_grad: Lazy, axis: int, reduce: str, wraps: bool
) -> Iterator[Lazy]:
    axis, zero = _axis_of_indices(x, indices, axis), number(0, np.float32)
    writers = _writers(indices, axis, x.shape[axis], wraps)
    yield out_grad if reduce == "add" else where(writers.astype(bool), zero, out_grad)
    grad = take_along_axis(out_grad.shaped_as(x.shape).shared(), indices, axis, wraps).shaped_as(
        (values or indices).shape
    )
    stays = combined("equal", take_along_axis(writers, indices, axis, wraps), _ordinals(indices, axis))
    yield grad if reduce == "add" else where(stays, grad, zero)


def _mask_over(x: Lazy, indices: list[Lazy], value: Lazy) -> Lazy | None:
    """The mask with the rank of `x`, unless the indices are numbers."""
    if all(index.dtype != bool for index in indices):
        return None
    mask, rest = indices[0], x.ndim - indices[0].ndim
    is_one_value = all(size == 1 for size in value.shape[: max(value.ndim - rest, 0)]) and value.ndim <= x.ndim
    require(len(indices) == 1 and is_one_value, "the number of elements that it writes depends on a mask")
    return mask.shaped_as(x.shape[: mask.ndim]).reshape(*mask.shape, *[1] * rest).shared()


def _places(x: Lazy, indices: list[Lazy]) -> tuple[Lazy, Lazy]:
    """`x` with its indexed axes as one, and the places on that."""
    shape = broadcast(*(index.shape for index in indices))
    coordinates = stack([whole(index).astype(np.int64).broadcast_to(shape) for index in indices], -1)
    return x.reshape(-1, *x.shape[len(indices) :]), flat_places(x, coordinates, True).shared()


@lowers("index_put", any_type="x indices value")
def index_put(x: Lazy, indices: list[Lazy], value: Lazy, accumulate: bool) -> Lazy:
    require(x.dtype == value.dtype, "its operands differ in type")
    if mask := _mask_over(x, indices, value):
        return where(mask, combined("add", x.shared(), value) if accumulate else value, x).shaped_as(x.shape)
    rows, places = _places(x, indices)
    shape = *places.shape, *rows.shape[1:]
    updates = value.broadcast_to(broadcast(shape, value.shape)).shaped_as(shape).reshape(-1, *rows.shape[1:])
    if accumulate:
        return index_add(rows, places.reshape(-1), updates, 0, True).reshape(x.shape)
    return scatter(rows, places.reshape(-1), updates, True, True).reshape(x.shape)


@lowers("index_put_grad", any_type="indices")
def index_put_grad(x: Lazy, indices: list[Lazy], value: Lazy, out_grad: Lazy, accumulate: bool) -> tuple[Lazy, Lazy]:
    grad, zero = out_grad.shaped_as(x.shape).shared(), number(0, np.float32)
    if mask := _mask_over(x, indices, value):
        kept, written = where(mask, zero, grad), where(mask, grad, zero)
    else:
        rows, places = _places(grad, indices)
        kept = _in_rows(_writers(places.reshape(-1), 0, rows.shape[0], True), zero, rows).reshape(x.shape)
        written = taken(rows, places, 0, True)
    return grad if accumulate else kept, summed_to(written, value)


@lowers("scatter_nd_add", any_type="index")
def scatter_nd_add(x: Lazy, index: Lazy, updates: Lazy, wraps: bool) -> Lazy:
    require(index.ndim, "its indices are not coordinates")
    terms = updates.shaped_as((*index.shape[:-1], *x.shape[fixed(index.shape[-1]) :]))
    return combined("add", gather_nd_grad(x, index, terms, wraps), x)


@lowers("scatter_nd_add_grad", any_type="index")
def scatter_nd_add_grad(index: Lazy, updates: Lazy, out_grad: Lazy, wraps: bool) -> Iterator[Lazy]:
    yield out_grad
    yield gather_nd(out_grad.shared(), index, wraps).shaped_as(updates.shape)


@lowers("index_add", any_type="index")
def index_add(x: Lazy, index: Lazy, add_value: Lazy, axis: int, wraps: bool) -> Lazy:
    axis = axis_of(axis, x.ndim)
    terms = add_value.shaped_as((*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]))
    return combined("add", index_select_grad(x, index, terms, axis, wraps), x)


@lowers("index_add_grad", any_type="index")
def index_add_grad(index: Lazy, add_value: Lazy, out_grad: Lazy, axis: int, wraps: bool) -> Iterator[Lazy]:
    yield out_grad
    yield gather(out_grad.shared(), index, axis, wraps).shaped_as(add_value.shape)


@lowers("masked_select_grad", heavy=True, any_type="mask")
def masked_select_grad(x: Lazy, mask: Lazy, out_grad: Lazy) -> Lazy:
    """Each chosen element reads the gradient at its count. The others read a 0 that stands first."""
    require(out_grad.ndim == 1, "its gradient is not a list")
    shape = broadcast(x.shape, mask.shape)
    chosen = mask.astype(bool).astype(np.int64).broadcast_to(shape).reshape(-1).shared()
    places = exactly("multiply", cumsum(chosen, 0), chosen)
    return summed_to(taken(joined([number([0], np.float32), out_grad], 0), places, 0).reshape(shape), x)
