"""Fills, which are broadcast numbers, and ranges."""

from typing import Any

import numpy as np

from jaxexec._backends.cpu_native.library import library
from jaxexec._core.registry import builtin

from .elementwise import scale
from .integers import number
from .layout import axis_of
from .reductions import cumsum
from .table import Dim, Lazy, Shape, at_most, fixed, lowers, positive, require

MAX_LISTED = 1 << 16  # positions in a constant
MAX_EXACT_FLOAT = 1 << 24  # float32 holds every whole number up to this


def size_of(size: Dim) -> Lazy:
    """A size as a 0-d tensor of int64. One that is known only at run time is counted."""
    if isinstance(size, int):
        return number(size, np.int64)
    return cumsum(number(1, np.int64).broadcast_to([positive(size)]), 0).narrowed(0, size - 1, 1).reshape()


def positions(count: Dim, every: Dim = 1) -> Lazy:
    """The first multiples of a size, from 0 on, in int64."""
    if isinstance(count := positive(count), int) and isinstance(every, int) and count <= MAX_LISTED:
        return Lazy.of(np.arange(count, dtype=np.int64) * every)
    return cumsum(size_of(every).broadcast_to([count]), 0, exclusive=True)


@lowers("full", any_type="value")
def full(value: Lazy | float, shape: Shape | list[Dim], dtype: Any) -> Lazy:
    one = value.reshape() if isinstance(value, Lazy) else Lazy.of(builtin("full").function(value, (), dtype=dtype))
    require(one.dtype in library().types, f"no kernel gives {one.dtype}")
    return one.astype(dtype).broadcast_to(list(map(positive, shape)))


@lowers("full_like", any_type="x value")
def full_like(x: Lazy, value: Lazy | float, dtype: Any) -> Lazy:
    return full(value, x.shape, dtype or x.dtype)


@lowers("full_batch_size_like", any_type="x value")
def full_batch_size_like(
    x: Any, shape: list[Dim], dtype: Any, value: Lazy | float, input_dim_idx: int, output_dim_idx: int
) -> Lazy:
    require(isinstance(x, Lazy), "it counts sequences")
    sizes = list(shape)
    sizes[axis_of(output_dim_idx, len(sizes))] = x.shape[axis_of(input_dim_idx, x.ndim)]
    return full(value, sizes, dtype)


def _whole(limit: Any) -> Dim:
    require(not isinstance(limit, float) or limit.is_integer(), "it does not count in whole numbers")
    return int(limit) if isinstance(limit, float) else limit


@lowers("arange", any_type="like")
def arange(start: Any, end: Any, step: Any, like: Lazy | None, dtype: Any) -> Lazy:
    start, end, step = _whole(start), _whole(end), fixed(_whole(step))
    require(step > 0, "it does not count upwards")
    dtype = np.dtype(dtype or (like and like.dtype))
    is_small = (at_most(sign * limit, MAX_EXACT_FLOAT // 2) for limit in (start, end) for sign in (1, -1))
    require(dtype.kind == "i" or all(is_small), "it would round")
    if isinstance(start, int):
        count = end - start if step == 1 else (end - start + (step - 1)) // step
        return scale(positions(count, step), 1, start, True).astype(dtype)
    return positions(end)[start::step,].astype(dtype)


@lowers("xshape", any_type="x")
def xshape(x: Lazy) -> Lazy:
    outline = Lazy.dense((0, *x.shape), dtype=x.dtype)
    outline.buffer.array = np.zeros(0, x.dtype)
    return outline


@lowers("from_xshape", any_type="xshape")
def from_xshape(xshape: Lazy) -> Lazy:
    return number(0, xshape.dtype).broadcast_to(xshape.shape[1:])
