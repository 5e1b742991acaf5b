"""Moving the work that depends only on weights out of the program, so that it is done once."""

from collections.abc import Collection

from jaxexec._core.ir import Region, Value
from jaxexec._passes.constant_folding import is_pure_and_light
from jaxexec._passes.dce import drop_unused_params


def hoist_weights(region: Region, weights: Collection[Value]) -> tuple[Region, Region]:
    """A region from the weights to their prepared forms, and the rest, which takes those as its last params."""
    fixed = dict.fromkeys(weights)
    prelude, rest = [], []
    for op in region.ops:
        if op.operands and all(value in fixed for value in op.operands) and is_pure_and_light(op):
            prelude.append(op)
            fixed.update(dict.fromkeys(op.outputs))
        else:
            rest.append(op)
    varying = tuple(param for param in region.params if param not in fixed)
    prepared = drop_unused_params(Region(tuple(fixed), tuple(rest), region.results)).params
    return Region(tuple(weights), tuple(prelude), prepared), Region(varying + prepared, tuple(rest), region.results)
