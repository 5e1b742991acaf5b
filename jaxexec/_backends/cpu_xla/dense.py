"""Giving large dense layers their weights in both layouts, so that each shape can use the faster one."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from jaxexec._core.ir import Op, Region, Value
from jaxexec._core.traits import Pattern
from jaxexec._passes.builder import Builder, argument, fixed_values

MIN_DENSE_BYTES = 1 << 20  # bytes of one weight; a smaller one is copied within the processor's cache
MAX_DENSE_COPY_BYTES = 512 << 20  # bytes in all

_PRODUCT = Pattern("matmul", "transpose_y")


def lay_out_dense_layers(region: Region, weights: Collection[Value]) -> Region:
    builder, fixed, room = Builder(region), fixed_values(region, weights), MAX_DENSE_COPY_BYTES
    others: dict[Value, Value] = {}
    for op in region.ops:
        weight = _weight(op, fixed)
        if (
            weight
            and weight not in others
            and MIN_DENSE_BYTES <= (size := 4 * math.prod(weight.type.shape or ())) <= room
        ):
            others[weight] = builder.emit("transpose", op, x=weight, perm=(1, 0))
            room -= size
        if weight and weight in others:
            y, transposed = (weight, others[weight])[:: -1 if argument(op, "transpose_y") else 1]
            builder.emit("cpu.dense", op, op.result, x=op.args["x"], y=y, y_transposed=transposed)
        else:
            builder.ops.append(op)
    return builder.finish()


def _weight(op: Op, fixed: set[Value]) -> Value | None:
    """The fixed matrix of float32 by which the op multiplies rows, if it does."""
    if not _PRODUCT.matches(op) or not op.result:
        return None
    x, y = op.args["x"], op.args["y"]
    if not isinstance(x, Value) or not isinstance(y, Value) or x in fixed or y not in fixed:
        return None
    shape = y.type.shape or ()
    return y if len(shape) == 2 and min(shape) > 0 and y.type.dtype == np.float32 else None
