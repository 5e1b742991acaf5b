"""Opt-in half precision: products run on rounded operands, and everything else stays in float32."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxexec._core.ir import Op, Origin, Region, Value, type_of
from jaxexec._core.vartype import BFLOAT16
from jaxexec._passes.builder import Builder

HALVES = {"bfloat16": BFLOAT16, "float16": np.dtype("float16")}
PRECISIONS = ("float32", "tf32", *HALVES, "int8")
_FLOAT32 = np.dtype("float32")


class Permission(NamedTuple):
    """A precision, and the only products that it applies to, if not all."""

    precision: str = "float32"
    only: frozenset[Origin] | None = None

    def of(self, origin: Origin) -> str:
        return origin.precision or (self.precision if _is_among(origin, self.only) else "float32")


def _is_among(origin: Origin, only: frozenset[Origin] | None) -> bool:
    return only is None or replace(origin, exact=False) in only


def lower_precision(region: Region, half: Any, only: frozenset[Origin] | None = None) -> Region:
    """`half` is a dtype, or None to leave the region as it is."""
    if half is None:
        return region
    builder = Builder(region)
    for op in region.ops:
        if _is_float32_product(op) and _is_among(op.origin, only) and op.origin.precision != "float32":
            _in_half(builder, op, half)
        else:
            builder.ops.append(op.map_regions(lambda inner: lower_precision(inner, half, only)))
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
    builder.ops.append(replace(op.with_args(**args), results=results, origin=replace(op.origin, runs_in=half.name)))
    for value, result in rounded.items():
        builder.emit("cast", op, value, x=result, dtype=_FLOAT32)
