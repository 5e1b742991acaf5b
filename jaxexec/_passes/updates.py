"""Separating the ops that update a training step's variables from the rest of the step.

The forward and backward pass then donate nothing, so they can be padded, and their checks are known before any variable
changes. The updates have the shapes of the variables, and are compiled once.
"""

from collections.abc import Collection, Sequence

from jaxexec._core.ir import Op, Region, Value
from jaxexec._core.vartype import VarType
from jaxexec._passes.dce import has_effect


def split_updates(ops: Sequence[Op], updates: Collection[Value]) -> tuple[list[Op], list[Op]]:
    """The ops that come first, and those that write `updates` from operands of fixed shapes."""
    varying = {value for op in ops for value in op.operands if -1 in (value.type.shape or ())}
    for op in ops:
        if not varying.isdisjoint(op.operands):
            varying.update(value for value in op.outputs if value.type.shape is None)
    last, needed = set(), set[Value]()
    for op in reversed(ops):
        is_update = any(value in updates for value in op.outputs) and varying.isdisjoint(op.operands)
        if is_update and needed.isdisjoint(op.outputs) and not has_effect(op):
            last.add(op)
        else:
            needed.update(op.operands)
    return [op for op in ops if op not in last], [op for op in ops if op in last]


def takes_any_length(region: Region) -> bool:
    """Whether an input has a free axis other than its batch."""
    return any(-1 in (param.type.shape or ())[1:] for param in region.params)


def pays_to_split(region: Region) -> bool:
    """Whether a step takes inputs of varying lengths, or has a sparse update, which must not copy its whole table."""
    is_sparse = any(value.type.kind == VarType.SELECTED_ROWS for op in region.ops for value in op.operands)
    return is_sparse or takes_any_length(region)
