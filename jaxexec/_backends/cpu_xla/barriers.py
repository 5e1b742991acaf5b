"""Having XLA write to memory the values that it would otherwise compute again for each reader."""

from collections.abc import Collection
from dataclasses import replace

from jaxexec._core.ir import Op, Region, Value
from jaxexec._passes.builder import Builder, fixed_values


def insert_barriers(region: Region, weights: Collection[Value]) -> Region:
    builder = Builder(region)
    # XLA would fuse what feeds a reduction into it, products and all.
    apart = {op["x"] for op in region.ops if _reduces(op) and isinstance(op["x"], Value)}
    apart |= _residuals(builder, fixed_values(region, weights))
    for op in region.ops:
        behind = {value: Value(value.name, value.type) for value in op.outputs if value in apart}
        results = tuple(tuple(value and behind.get(value, value) for value in group) for group in op.results)
        builder.ops.append(replace(op, results=results).map_regions(lambda inner: insert_barriers(inner, ())))
        for value, inner in behind.items():
            builder.emit("cpu.barrier", op, value, x=inner)
    return builder.finish()


def _reduces(op: Op) -> bool:
    return op.name == "softmax" or (op.name == "pool2d" and (op["global_pooling"] or op["adaptive"]))


def _residuals(builder: Builder, fixed: set[Value]) -> set[Value]:
    """The sums that are added to again and also read elsewhere. XLA would compute each from all the terms before it."""
    sums: set[Value] = set()
    found = set()
    for op in builder.region.ops:
        terms = [value for value in op.operands if value not in fixed]
        is_sum = op.name == "add" and len(terms) == 2
        if is_sum:
            found |= {value for value in terms if value in sums and builder.uses[value] > 1}
        if op.result and (is_sum or (len(terms) == 1 and terms[0] in sums and op.rule.elementwise)):
            sums.add(op.result)
    return found
