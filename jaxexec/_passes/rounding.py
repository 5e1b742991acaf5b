"""Keeping XLA from merging the arithmetic of one op with the next one's. `_shared/rounding.py` says how."""

from collections.abc import Collection

import jax.numpy as jnp

from jaxexec._core.ir import Op, Region, Value, substitute_operands
from jaxexec._core.vartype import VarType
from jaxexec._passes.builder import Builder, fixed_values
from jaxexec._passes.manager import Pass
from jaxexec._passes.partition import value_operands


def keep_rounding(region: Region, weights: Collection[Value]) -> Region:
    """Round each float that goes into or comes out of an elementwise op, unless that cannot matter."""
    builder, fixed = Builder(region), fixed_values(region, weights)
    copies: dict[Value, Value] = {}

    def adds_constant(op: Op) -> bool:
        return op.rule.merging != "constants" or len(set(op.operands) - fixed) < 2

    def may_merge(producer: Op, reader: Op) -> bool:
        if "never" in (producer.rule.merging, reader.rule.merging) or reader.regions:
            return False
        if (
            producer.rule.merging == "constants"
        ):  # a sum is only ever regrouped, and only where both ops have a constant
            return reader.rule.elementwise and adds_constant(producer) and adds_constant(reader)
        return producer.rule.elementwise or reader.rule.elementwise

    for op in region.ops:
        exposed = [
            value
            for value in value_operands(op)
            if _is_float(value) and value in builder.producers and may_merge(builder.producers[value], op)
        ]
        for value in exposed:
            if value not in copies:
                copies[value] = builder.emit(
                    "rounding.round", builder.producers[value], Value(value.name, value.type), x=value
                )
        op = substitute_operands(op, {value: copies[value] for value in exposed})
        builder.ops.append(op.map_regions(lambda inner: keep_rounding(inner, fixed.intersection(inner.captures))))
    return builder.finish()


def _is_float(value: Value) -> bool:
    dtype = value.type.dtype
    return value.type.kind == VarType.DENSE_TENSOR and (dtype is None or jnp.issubdtype(dtype, jnp.floating))


ROUNDING: Pass = ("rounding", keep_rounding)
