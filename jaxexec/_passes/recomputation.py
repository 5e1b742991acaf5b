"""Paddle's `recompute`: the backward pass computes a stretch of the forward pass again, so none of it is kept.

A copy of an op has the same origin, and so draws the same random numbers. Nothing reads what a copy would write to a
variable, so batch norm's statistics are updated once.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

from jaxexec._core.ir import Op, Region, Value, substitute, values_in
from jaxexec._core.vartype import VarType
from jaxexec._passes.builder import fixed_values
from jaxexec._passes.manager import Pass
from jaxexec._passes.partition import value_operands


def recompute(region: Region, weights: Collection[Value]) -> Region:
    """The copy of a stretch stands just before the first op of the backward pass that reads from it."""
    gradients = [op.origin.index for op in region.ops if op.origin.type.endswith("_grad")]
    if not gradients or all(op.origin.stretch is None for op in region.ops):
        return region
    start, fixed = min(gradients), fixed_values(region, weights)
    forward = [op for op in region.ops if op.origin.index < start]
    stretches = defaultdict[int, list[Op]](list)
    for op in forward:
        if op.origin.stretch is not None and _can_be_copied(op) and fixed.isdisjoint(op.outputs):
            stretches[op.origin.stretch].append(op)
    # What leaves its stretch is a checkpoint, from which the next one starts.
    dropped = {value: stretch for stretch, ops in stretches.items() for op in ops for value in op.outputs}
    read_outside = [value for op in forward for value in value_operands(op) if dropped.get(value) != op.origin.stretch]
    for value in (*read_outside, *values_in(region.results)):
        dropped.pop(value, None)

    ops, copies, done = list[Op](), dict[Value, Value](), set[Op]()
    for op in region.ops:
        if op.origin.index < start:
            ops.append(op)
            done.add(op)
            continue
        for stretch in [dropped[value] for value in value_operands(op) if value in dropped]:
            if done.issuperset(stretches[stretch]):  # a rewrite may have moved a part of the backward pass ahead
                ops += [_copy(original, dropped, copies) for original in stretches.pop(stretch)]
        ops.append(_reading(op, copies))
    return replace(region, ops=tuple(ops))


def _can_be_copied(op: Op) -> bool:
    """A user's rule may count its calls, or draw from a generator of its own."""
    is_plain = op.rule.builtin and not (op.regions or op.rule.effect or op.rule.collective)
    return is_plain and all(value.type.kind == VarType.DENSE_TENSOR for value in op.outputs)


def _copy(op: Op, dropped: Collection[Value], copies: dict[Value, Value]) -> Op:
    """Its results join `copies`."""
    made = {value: Value(value.name, value.type) for value in op.outputs if value in dropped}
    copies.update(made)
    results = tuple(tuple(value and made.get(value) for value in group) for group in op.results)
    return replace(_reading(op, copies), results=results)


def _reading(op: Op, copies: Mapping[Value, Value]) -> Op:
    """A value whose shape is all that matters is not computed again."""
    read = {name for name, value in op.uses if value in copies and name not in op.rule.shape_only}
    return op.with_args(**{name: substitute(op.args[name], copies) for name in read}) if read else op


RECOMPUTATION: Pass = ("recomputation", recompute)
