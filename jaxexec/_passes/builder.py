"""What the passes that replace ops share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from jaxexec._core.evaluate import rule_of
from jaxexec._core.ir import Op, Region, Type, Value, values_in
from jaxexec._core.traits import Pattern
from jaxexec._passes.constant_folding import is_pure_and_light

ADD, MULTIPLY = Pattern("add", "axis"), Pattern("multiply", "axis")


class Builder:
    """Collects the ops that replace those of a region."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.ops: list[Op] = []
        self.producers = {value: op for op in region.ops for value in op.outputs}
        self.readers = {value: op for op in region.ops for value in op.operands}
        self.uses = Counter(
            [*values_in(region.results), *(v for op in region.ops for a in op.args.values() for v in values_in(a))]
        )

    def emit(self, name: str, source: Op, result: Value | None = None, /, **args: Any) -> Value:
        """Add an op that does part of the work of `source`."""
        result = result or Value(f"{source.outputs[0].name}@{name}")
        self.ops.append(Op(name, args, ((result,),), source.origin))
        return result

    def producer(self, arg: Any, pattern: Pattern) -> Op | None:
        """The op that made an operand, if it matches."""
        op = self.producers.get(arg) if isinstance(arg, Value) else None
        return op if op and pattern.matches(op) else None

    def only_reader(self, value: Value | None) -> Op | None:
        return self.readers.get(value) if value is not None and self.uses[value] == 1 else None

    def finish(self) -> Region:
        return replace(self.region, ops=tuple(self.ops))


def argument(op: Op, name: str) -> Any:
    """An argument, or the rule's default for it."""
    return op.args.get(name, rule_of(op).params[name].default)


def either_way(op: Op | None) -> list[tuple[Any, Any]]:
    """The operands of a binary op, in both orders."""
    return [(op.args["x"], op.args["y"]), (op.args["y"], op.args["x"])] if op else []


def type_of(arg: Any) -> Type:
    if isinstance(arg, Value):
        return arg.type
    return Type(dtype=arg.dtype, shape=arg.shape) if isinstance(arg, np.ndarray) else Type()


def fixed_values(region: Region, weights: Collection[Value]) -> set[Value]:
    """The weights, and what `hoist` will compute from them ahead of any run."""
    fixed = set(weights)
    for op in region.ops:
        if op.operands and fixed.issuperset(op.operands) and is_pure_and_light(op):
            fixed.update(op.outputs)
    return fixed


def aligned_shape(shape: tuple[Any, ...], axis: int, rank: int) -> tuple[Any, ...]:
    """An elementwise operand's shape with the ones that broadcasting to `rank` axes adds; `axis` is the op's."""
    if len(shape) >= rank:
        return shape
    start = axis if axis >= 0 else rank - len(shape) + axis + 1
    return (*[1] * start, *shape, *[1] * rank)[:rank]
