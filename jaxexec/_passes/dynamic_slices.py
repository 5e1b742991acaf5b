"""Slices of a fixed size at a run-time offset, which then need neither the host nor a compilation for each offset."""

from dataclasses import replace

from jaxexec._core.ir import Op, Region, Value
from jaxexec._core.registry import builtin, is_indexed
from jaxexec._core.vartype import VarType
from jaxexec._passes.dce import eliminate_dead_code
from jaxexec._passes.dense_arrays import stack_arrays
from jaxexec._passes.indices import Indices, whole_number
from jaxexec._passes.loops import loops
from jaxexec._passes.partition import value_operands

SUFFIX = ".at_offsets"  # ends the names of the rules in translators/tensor/dynamic_slices.py


def make_slices_dynamic(region: Region) -> Region:
    """Free the offsets of slices, and with that done, prepare the loops that can now be traced."""
    region = _free_offsets(eliminate_dead_code(region), Indices(), set())
    return eliminate_dead_code(loops(eliminate_dead_code(stack_arrays(region))))


def has_dynamic_slice(op: Op) -> bool:
    return any(inner.name.endswith(SUFFIX) for inner in Region((), (op,), ()).walk())


def _free_offsets(region: Region, indices: Indices, known: set[Value]) -> Region:
    """`known` gathers the values that come from shapes alone, which tracing gives as NumPy anyway."""
    ops = []
    for op in region.ops:
        op = op.map_regions(lambda inner: _free_offsets(inner, indices, known))
        if op.rule.light and known.issuperset(value_operands(op)):
            known.update(op.outputs)
        if is_indexed(op.name + SUFFIX):
            op = _at_offsets(op, indices, known)
        indices.add(op)
        ops.append(op)
    return replace(region, ops=tuple(ops))


def _at_offsets(op: Op, indices: Indices, known: set[Value]) -> Op:
    count = len(op.args.get("axes", ()))
    steps = op.args.get("steps", op.args.get("strides", (1,) * count))
    starts, ends, steps = (indices.elements(arg, count) for arg in (op.args["starts"], op.args["ends"], steps))
    if not (starts and ends and steps) or any(value.type.kind == VarType.DENSE_TENSOR_ARRAY for value in op.operands):
        return op
    bounds = []
    for start, end, step in zip(starts, ends, steps):
        first, last = indices.as_sum(start), indices.as_sum(end)
        size = last - first if first and last and not known.issuperset(first.terms) else None
        is_fixed = size and not size.terms and size.constant > 0 and (whole_number(step) or 0) > 0
        bounds.append((start, 0, size.constant) if size and is_fixed else (None, start, end))
    offsets, starts, ends = zip(*bounds)
    if all(offset is None for offset in offsets):
        return op
    return replace(op.with_args(starts=starts, ends=ends, offsets=offsets), rule=builtin(op.name + SUFFIX))
