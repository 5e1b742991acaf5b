"""Opt-in half precision: products run on rounded operands, and everything else stays in float32."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxexec._core.ir import Op, Region, Value, type_of
from jaxexec._core.vartype import BFLOAT16
from jaxexec._passes.builder import Builder

HALVES = {"bfloat16": BFLOAT16, "float16": np.dtype("float16")}
PRECISIONS = ("float32", "tf32", *HALVES, "int8")
_FLOAT32 = np.dtype("float32")


def lower_precision(region: Region, precision: str) -> Region:
    if precision not in HALVES:
        return region
    builder = Builder(region)
    for op in region.ops:
        if _is_float32_product(op):
            _in_half(builder, op, HALVES[precision])
        else:
            builder.ops.append(op.map_regions(lambda inner: lower_precision(inner, precision)))
    return builder.finish()


def may_be_depthwise(op: Op) -> bool:
    """Such a layer stays in float32: it is bound by memory, and its sum of taps would be rounded at each step."""
    return op.args.get("groups", 1) != 1 and 1 in (type_of(op.args.get("filter")).shape or (1,))


def _is_float32_product(op: Op) -> bool:
    if not op.rule.autocast or not op.outputs or may_be_depthwise(op):
        return False
    values = (*op.outputs, *(op.args.get(name) for name in op.rule.autocast))
    return {type_of(value).dtype for value in values} - {None} == {_FLOAT32}


def _in_half(builder: Builder, op: Op, half: Any) -> None:
    args = {
        name: builder.emit("cast", op, x=op.args[name], dtype=half)
        for name in op.rule.autocast
        if op.args.get(name) is not None
    }
    rounded = {value: Value(value.name, replace(value.type, dtype=half)) for value in op.outputs}
    results = tuple(tuple(value and rounded[value] for value in group) for group in op.results)
    builder.ops.append(replace(op.with_args(**args), results=results))
    for value, result in rounded.items():
        builder.emit("cast", op, value, x=result, dtype=_FLOAT32)
