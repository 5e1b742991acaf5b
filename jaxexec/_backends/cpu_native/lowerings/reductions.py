"""Sums, means and maxima."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from .elementwise import combined
from .layout import axis_of
from .table import Dim, Lazy, bound_of, lowers

MAX_PARTS = 32  # a long sum is taken in this many parts, which threads share out
MAX_TERMS = 1 << 15  # of one part, whose rounding error grows with its length


def reduced(x: Lazy, axes: Collection[int], mode: str) -> Lazy:
    """The sum, mean or maximum, which keeps the rank. The kernel takes axes that are neighbours in memory."""
    order = x.order
    places = [place for place, axis in enumerate(order) if axis in axes and x.shape[axis] != 1]
    if not places:
        return x
    if any(axis not in axes and x.shape[axis] != 1 for axis in order[places[0] : places[-1]]):
        order.sort(key=lambda axis: axis in axes)
        places = [len(order) - len(axes), len(order) - 1]
    y, first, last = x.laid_out(order).permuted(order), places[0], places[-1] + 1
    parts = (y.shape[: min(first, 1)], y.shape[1:first], y.shape[first:last], y.shape[last:])
    samples, rows, length, columns = map(math.prod, parts)
    out = Lazy.computed_by("reduce", (samples, rows, 1, columns), y.reshape(samples, rows, length, columns), mode=mode)
    return out.reshape([1 if axis in axes else x.shape[axis] for axis in order]).unpermuted(order)


def parts_for(terms: Dim, most: int = MAX_PARTS) -> int:
    return max(min(bound_of(terms) // 256, most, MAX_PARTS), -(-bound_of(terms) // MAX_TERMS))


def counted(sizes: Sequence[Dim]) -> Lazy:
    """Their product as a float. A size that is known only at run time is a sum of ones."""
    total = Lazy.of(np.full(1, math.prod(size for size in sizes if isinstance(size, int)), np.float32))
    for size in sizes:
        if not isinstance(size, int):
            ones = Lazy.of(np.ones(1, np.float32)).broadcast_to((size,))
            total = combined("multiply", reduced(ones, [0], "sum"), total)
    return total.shared()


def _reduction(mode: str) -> None:
    @lowers(mode)
    def lowering(x: Lazy, axis: list[Dim], keepdim: bool, reduce_all: bool) -> Lazy:
        axes = range(x.ndim) if reduce_all or not axis else {axis_of(one, x.ndim) for one in axis}
        out = reduced(x, axes, mode)
        return out if keepdim else out.permuted([other for other in range(x.ndim) if other not in axes])


for _mode in ("sum", "mean", "max"):
    _reduction(_mode)
