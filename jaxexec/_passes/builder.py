"""Building the ops that replace those of a region."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from jaxexec._core.ir import Op, Region, Value, values_in
from jaxexec._core.registry import builtin
from jaxexec._passes.constant_folding import is_pure_and_light


class Builder:
    """Collects new ops, and knows who writes and who reads each value of the old ones."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.ops: list[Op] = []

    @cached_property
    def producers(self) -> dict[Value, Op]:
        return {value: op for op in self.region.ops for value in op.outputs}

    @cached_property
    def readers(self) -> dict[Value, list[Op]]:
        readers: dict[Value, list[Op]] = {}
        for op in self.region.ops:
            for value in op.operands:
                readers.setdefault(value, []).append(op)
        return readers

    @cached_property
    def uses(self) -> Counter[Value]:
        return Counter([*values_in(self.region.results), *(value for op in self.region.ops for _, value in op.uses)])

    def emit(self, name: str, source: Op, result: Value | None = None, /, **args: Any) -> Value:
        """Add a built-in op that does part of the work of `source`."""
        result = result or Value(f"{source.outputs[0].name}@{name}")
        self.emit_with(name, source, [result], **args)
        return result

    def emit_with(self, name: str, source: Op, results: Sequence[Value], /, **args: Any) -> None:
        """The same for an op that has several results."""
        self.ops.append(Op(builtin(name), args, tuple((result,) for result in results), source.origin))

    def only_reader(self, value: Value | None) -> Op | None:
        return self.readers[value][0] if value and value in self.readers and self.uses[value] == 1 else None

    def finish(self) -> Region:
        return replace(self.region, ops=tuple(self.ops))


def fixed_values(region: Region, weights: Collection[Value]) -> set[Value]:
    """The weights, and what `hoist_weights` will compute from them ahead of any run."""
    fixed = set(weights)
    for op in region.ops:
        if op.operands and fixed.issuperset(op.operands) and is_pure_and_light(op):
            fixed.update(op.outputs)
    return fixed
