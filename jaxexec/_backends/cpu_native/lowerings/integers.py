"""Exact arithmetic on integers and bool, which steps cannot do."""

from typing import Any

import numpy as np

from .table import Lazy, require

DIVISIONS = {"divide": "truncated", "trunc_divide": "truncated", "floor_divide": "floored", "remainder": "remainder"}


def number(value: Any, dtype: Any) -> Lazy:
    return Lazy.of(np.asarray(value).astype(dtype))


def whole(x: Lazy) -> Lazy:
    require(x.dtype.kind in "iu", f"no kernel computes it in {x.dtype}")
    return x


def exactly(kind: str, x: Lazy, y: Lazy, dtype: Any = None) -> Lazy:
    """`kind` is a mode of `csrc/kernels/integer.h`, or one of DIVISIONS. By default the result has the type of `x`."""
    kernel, mode = ("integer_division", DIVISIONS[kind]) if kind in DIVISIONS else ("integer", kind)
    return Lazy.elementwise(kernel, dtype or x.dtype, x, y, mode=mode)
