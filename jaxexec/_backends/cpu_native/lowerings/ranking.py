"""The largest or smallest elements along an axis, and where they are."""

import math
from typing import Any

import numpy as np

from jaxexec._backends.cpu_native.instructions import Instruction
from jaxexec._backends.cpu_native.lazy import record

from .layout import axis_of
from .normalization import as_rows
from .table import Dim, Lazy, lowers, positive


def _with_last(x: Lazy, axis: Dim) -> list[int]:
    """The other axes as they lie in memory, and then that one."""
    last = axis_of(axis, x.ndim)
    return sorted(x.order, key=lambda other: other == last)


def _position(name: str) -> None:
    @lowers(name)
    def lowering(x: Lazy, axis: Dim, keepdims: bool, flatten: bool, dtype: Any) -> Lazy:
        if flatten or not x.ndim:
            return lowering(x.reshape(-1), 0, False, False, dtype).reshape([1] * x.ndim * keepdims)
        order = _with_last(x, axis)
        *outer, length = (lines := x.permuted(order)).shape
        shape = list(map(math.prod, (outer[:-1][:1], outer[1:-1], outer[-1:])))
        out = Lazy.dense(shape, dtype=np.dtype(dtype or np.int64))
        rows = lines.reshape(*shape, length)
        record(
            Instruction("argmax", (out,), (rows if rows.strides[2] == 1 else rows.with_contiguous_rows(),), mode=name)
        )
        out = out.reshape(*outer, 1).unpermuted(order)
        return out if keepdims else out.permuted(sorted(order[:-1]))


_position("argmax")
_position("argmin")


@lowers("topk", "sorted")
def topk(x: Lazy, k: Dim, axis: int, largest: bool) -> tuple[Lazy, ...]:
    order = _with_last(x, axis)
    lines = x.permuted(order)
    if k != lines.shape[-1]:
        positive(lines.shape[-1] - k + 1)
    rows = as_rows(lines)
    found = Lazy.all_computed_by("topk", [(*rows.shape[:3], k)] * 2, rows, mode="largest" if largest else "smallest")
    return tuple(result.reshape(*lines.shape[:-1], k).unpermuted(order) for result in found)


@lowers("argsort", "stable")
def argsort(x: Lazy, axis: int, descending: bool) -> tuple[Lazy, ...]:
    return topk(x, x.shape[axis_of(axis, x.ndim)], axis, descending)
