"""Sums, means, extremes and running totals."""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from jaxexec._backends.cpu_native.views import View

from .elementwise import combined, step
from .layout import axis_of
from .table import Dim, Lazy, Step, at_most, bound_of, fixed, lowers, require

Reduce = Callable[[Lazy, Collection[int]], Lazy]  # over those axes, keeping the rank

MIN_FUSED_TERMS = 1024  # in a task of `map_sum`. Fewer are made faster by a `map`, whose blocks span several sums
TASK_ROWS = 128  # that such a task takes, if it has several columns
MAX_FACTORS = 16
MIN_SHARED_TERMS = 1 << 15  # of one sum, for several threads to work on it


def reduced(x: Lazy, axes: Collection[int], mode: str) -> Lazy:
    """The sum, mean or maximum, which keeps the rank. A kernel takes axes that are neighbours in memory."""
    order = x.order
    groups = groupby((axis for axis in order if x.shape[axis] != 1), key=lambda axis: axis in axes)
    runs = [list(run) for is_reduced, run in groups if is_reduced]
    if not runs:
        return x
    run = max(runs, key=lambda run: math.prod(bound_of(x.shape[axis]) for axis in run))
    y, first, last = x.permuted(order), order.index(run[0]), order.index(run[-1]) + 1
    parts = (y.shape[: min(first, 1)], y.shape[1:first], y.shape[first:last], y.shape[last:])
    shape = list(map(math.prod, parts))
    sizes = [1 if axis in run else x.shape[axis] for axis in order]
    if mode == "max" or not (out := _sum_of_steps(y, shape, mode)):
        terms = _as_terms(y, shape) or x.laid_out(order).permuted(order).reshape(shape)
        out = Lazy.computed_by("reduce", (*shape[:2], 1, shape[3]), terms, mode=mode)
    return reduced(out.reshape(sizes).unpermuted(order), axes, mode)


def _as_terms(x: View, shape: Sequence[Dim], may_repeat: bool = False) -> Lazy | None:
    """With the kernels' four axes, if that needs no copy."""
    seen = Lazy.at(x).viewed(shape)
    return seen if seen and seen.strides[2 if shape[3] == 1 else 3] in (1, 1 - may_repeat) else None


def _sum_of_steps(x: Lazy, shape: Sequence[Dim], mode: str) -> Lazy | None:
    """A sum that makes its terms as it goes, if a `map` would have stored them. Threads share even a single one."""
    length, columns = map(bound_of, shape[2:])
    writer, terms = x.writer, length if columns == 1 else min(length, TASK_ROWS) * columns
    views: list[View] = []
    steps: tuple[Step, ...] = ()
    if writer and writer.kernel == "map" and terms >= MIN_FUSED_TERMS:
        views, steps = [view.permuted(writer.outs[0].order) for view in writer.reads], writer.steps
    elif length >= MIN_SHARED_TERMS and columns == 1:
        views = [x]
    seen: list[Any] = [_as_terms(view, shape, may_repeat=number > 0) for number, view in enumerate(views)]
    if not seen or not all(seen):
        return None
    rest = iter(seen[1:])
    steps = tuple(one._replace(operands=tuple(next(rest) for _ in one.operands)) for one in steps)
    out = (*shape[:2], 1, shape[3])
    return Lazy.computed_by("map_sum", out, seen[0], mode=mode, steps=steps, numbers=(len(steps),))


def counted(sizes: Sequence[Dim]) -> Lazy:
    """Their product as a float. A size that is known only at run time is a sum of ones."""
    total = Lazy.of(np.full(1, math.prod(size for size in sizes if isinstance(size, int)), np.float32))
    for size in sizes:
        if not isinstance(size, int):
            ones = Lazy.of(np.ones(1, np.float32)).broadcast_to((size,))
            total = combined("multiply", reduced(ones, [0], "sum"), total)
    return total.shared()


def around(x: Lazy, axis: int) -> Lazy:
    """With four axes, of which that one is the third."""
    before = x.shape[:axis]
    return x.reshape(math.prod(before[:1]), math.prod(before[1:]), x.shape[axis], math.prod(x.shape[axis + 1 :]))


@lowers("cumsum", any_type="x")
def cumsum(x: Lazy, axis: Dim, flatten: bool = False, exclusive: bool = False) -> Lazy:
    require(x.dtype.kind in "iuf", f"no kernel computes it in {x.dtype}")
    x, axis = (x.reshape(-1), 0) if flatten else (x, axis)
    terms = around(x if x.dtype.kind == "f" else x.astype(np.int64), axis_of(axis, x.ndim))
    totals = Lazy.computed_by("cumsum", terms.shape, terms, mode="exclusive" if exclusive else "inclusive")
    return totals.reshape(x.shape).astype(x.dtype)


def _sum(x: Lazy, axes: Collection[int]) -> Lazy:
    """That of integers is the last of their running totals."""
    if x.dtype == np.float32:
        return reduced(x, axes, "sum")
    for axis in axes:
        x = cumsum(x, axis).narrowed(axis, x.shape[axis] - 1, 1)
    return x


def _least(x: Lazy, axes: Collection[int]) -> Lazy:
    return reduced(x.then(step("multiply", -1)), axes, "max").then(step("multiply", -1))


def _extreme(x: Lazy, axes: Collection[int], mode: str) -> Lazy:
    """That of integers is the last of their running extremes."""
    if x.dtype == np.float32:
        return reduced(x, axes, "max") if mode == "max" else _least(x, axes)
    require(x.dtype.kind in "iu", f"no kernel computes it in {x.dtype}")
    wide = x.astype(np.int64)
    for axis in axes:
        terms = around(wide, axis)
        running = Lazy.computed_by("cumsum", terms.shape, terms, mode=mode).reshape(wide.shape)
        wide = running.narrowed(axis, wide.shape[axis] - 1, 1)
    return wide.astype(x.dtype)


def _product(x: Lazy, axes: Collection[int]) -> Lazy:
    """Along short axes, such as a box's sides, whose slices are then the operands of steps."""
    for axis in axes:
        require(at_most(x.shape[axis], MAX_FACTORS), "it has many factors")
        slices = [x.shared().narrowed(axis, place, 1) for place in range(fixed(x.shape[axis]))]
        x = functools.reduce(partial(combined, "multiply"), slices)
    return x


def _of_truths(reduce: Reduce) -> Reduce:
    return lambda x, axes: reduce(x.astype(bool).astype(np.float32), axes).astype(bool)


def axes_of(x: Lazy, axis: list[Dim], reduce_all: bool = False) -> list[int]:
    return list(range(x.ndim)) if reduce_all or not axis else sorted({axis_of(one, x.ndim) for one in axis})


def without(out: Lazy, axes: Collection[int], keepdim: bool) -> Lazy:
    return out if keepdim else out.permuted([other for other in range(out.ndim) if other not in axes])


def _over(reduce: Reduce, x: Lazy, axis: list[Dim], keepdim: bool, reduce_all: bool) -> Lazy:
    axes = axes_of(x, axis, reduce_all)
    return without(reduce(x, axes), axes, keepdim)


@lowers("sum", any_type="x")
def total(x: Lazy, axis: list[Dim], dtype: Any, keepdim: bool, reduce_all: bool) -> Lazy:
    x = x.astype(dtype or (np.int64 if x.dtype in (np.bool_, np.int32) else x.dtype))
    return _over(_sum, x, axis, keepdim, reduce_all)


def _reduction(ops: str, reduce: Reduce, any_type: str = "") -> None:
    lowers(ops, any_type=any_type)(lambda x, axis, keepdim, reduce_all: _over(reduce, x, axis, keepdim, reduce_all))


_reduction("mean", partial(reduced, mode="mean"))
_reduction("prod", _product)
_reduction("max amax", partial(_extreme, mode="max"), "x")
_reduction("min amin", partial(_extreme, mode="min"), "x")
_reduction("any", _of_truths(partial(reduced, mode="max")), "x")
_reduction("all", _of_truths(_least), "x")
