"""Cutting a region into the largest traceable segments and the host steps between them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from jaxexec._core.ir import Op, Region, Value
from jaxexec._core.vartype import VarType
from jaxexec._passes.constant_folding import is_pure_and_light
from jaxexec._passes.dce import has_effect

APART = "it cannot be padded"  # an op that is forced out of its segment for this reason is compiled alone
AS_SIZES = "sizes.of_number"  # the host op whose result's shape is a number. Segments are to read it from there
TINY = 8  # elements; a segment is specialized on an input that is no larger to spare a cut


@dataclass(frozen=True)
class Traced:
    """Ops that become one XLA computation."""

    ops: tuple[Op, ...]
    static: frozenset[Value]  # the inputs that it is compiled for by value


@dataclass(frozen=True)
class Hosted:
    op: Op
    reason: str


def value_operands(op: Op) -> list[Value]:
    """The operands of which the op reads more than the shape."""
    shape_only = op.rule.shape_only
    return [value for name, value in op.uses if name not in shape_only]


def _is_tiny(value: Value) -> bool:
    shape = value.type.shape
    return shape is not None and min(shape, default=0) >= 0 and math.prod(shape) <= TINY


class _Known:
    """Which values NumPy can compute while some ops are traced, and from which outer values. Add the ops in order."""

    def __init__(self) -> None:
        self.sources: set[Value] = set()  # the outer values behind all that has been required
        self._producers: dict[Value, Op | None] = {}  # None for a value that takes the device
        self._required: set[Value] = set()

    def add(self, op: Op) -> None:
        is_known = is_pure_and_light(op) and all(
            self._producers.get(value, _is_tiny(value)) for value in value_operands(op)
        )
        self._producers.update(dict.fromkeys(op.outputs, op if is_known else None))

    def allows(self, value: Value) -> bool:
        return value not in self._producers or self._producers[value] is not None

    def require(self, values: Iterable[Value]) -> None:
        pending = list(values)
        while pending:
            if (value := pending.pop()) not in self._required:
                self._required.add(value)
                if op := self._producers.get(value):
                    pending += value_operands(op)
                else:
                    self.sources.add(value)


def demands(op: Op) -> tuple[str | None, set[Value]]:
    """Why the op cannot be traced, if so, and the operands that must be known to trace it."""
    rule = op.rule
    if reason := rule.host_reason(op.args):
        return reason, set()
    if any(value.type.kind == VarType.DENSE_TENSOR_ARRAY for value in (*op.operands, *op.outputs)):
        return "it takes or gives a tensor array, which is a list on the host", set()
    needed = {value for name, value in op.uses if rule.params[name].static}
    for region in op.regions:
        known, params = _Known(), set(region.params)
        for inner in region.ops:
            reason, values = demands(inner)
            if reason:
                return f"it contains {inner.origin}: {reason}", set()
            for value in values:
                known.require([value])
                if not known.allows(value) or not known.sources.isdisjoint(params):
                    return f"{inner.origin} needs the value of {value.name}, which is computed inside it", set()
            known.add(inner)
        needed |= known.sources
    return None, needed


def light_tail(region: Region) -> set[Op]:
    """The ops that NumPy can run, along with everything that depends on them."""
    tail, heavy = set(), set[Value]()
    for op in reversed(region.ops):
        if is_pure_and_light(op) and heavy.isdisjoint(op.outputs):
            tail.add(op)
        else:
            heavy.update(op.operands)
    return tail


def partition(region: Region, forced: Mapping[Op, str]) -> list[Traced | Hosted]:
    """The steps, in an order in which they can run. `forced` gives the ops that tracing has found to need the host.

    Each op goes to the earliest stage that its operands allow. Even stages are segments; odd ones, from -1 on, are
    host steps.
    """
    stage_of: dict[Value, int] = {}
    stages: dict[int, list[Op]] = defaultdict(list)
    known: dict[int, _Known] = defaultdict(_Known)
    reasons: dict[Op, str] = {}
    tail: dict[Value, Op] = {}  # host values whose shape depends on data, and the op that made it so
    recompiled: set[Value] = set()  # device values that were computed from those
    in_numpy = light_tail(region)
    last_effect = -1
    for op in region.ops:
        reason, needed = (forced[op], set()) if op in forced else demands(op)
        is_apart = op.rule.opaque or op.regions or op in forced or op.name == AS_SIZES
        cause = op if reason and not is_apart else None
        upstream = next((tail[value] for value in op.operands if value in tail), None)
        if not reason and upstream and is_pure_and_light(op) and recompiled.isdisjoint(op.operands):
            cause, reason = upstream, f"its shapes depend on the data, through {upstream.origin}"
        stage = max((stage_of.get(value, -1) for value in op.operands), default=-1)
        if has_effect(op):
            stage = max(stage, last_effect)
        waits = not reason and not all(map(known[stage + stage % 2].allows, needed))
        if waits and op in in_numpy:  # a further segment would be compiled for each value
            cause, reason = op, "its shapes depend on a value that is computed on the device"
        stage += stage % 2 != bool(reason)
        if reason:
            reasons[op] = reason
            tail.update({value: cause for value in op.outputs if cause})
        else:
            stage += 2 * waits
            known[stage].require(needed)
            known[stage].add(op)
            if upstream or not recompiled.isdisjoint(op.operands):
                recompiled.update(op.outputs)
        if has_effect(op):
            last_effect = stage
        stages[stage].append(op)
        stage_of.update(dict.fromkeys(op.outputs, stage))
    steps: list[Traced | Hosted] = []
    for stage, ops in sorted(stages.items()):
        if stage % 2:
            steps += [
                Traced((op,), frozenset(demands(op)[1])) if reasons[op] == APART else Hosted(op, reasons[op])
                for op in ops
            ]
        else:
            steps.append(Traced(tuple(ops), frozenset(known[stage].sources)))
    return steps


def with_own_sizes(steps: Iterable[Traced | Hosted]) -> Iterator[Traced | Hosted]:
    """Each segment repeats the arithmetic on shapes that it needs. Given the results, it would be compiled for each."""
    makers: dict[Value, Op] = {}  # in order, of what earlier segments make from shapes and constants alone
    for step in steps:
        if isinstance(step, Hosted):
            yield step
            continue
        needed = {value for op in step.ops for value in op.operands}
        for value, op in reversed(makers.items()):
            if value in needed:
                needed.update(op.operands)
        ops = (*dict.fromkeys(op for value, op in makers.items() if value in needed), *step.ops)
        known = _Known()
        for op in ops:
            known.require(demands(op)[1])
            known.add(op)
            if is_pure_and_light(op) and all(value in makers for value in value_operands(op)):
                makers.update(dict.fromkeys(op.outputs, op))
        yield Traced(ops, frozenset(known.sources))
