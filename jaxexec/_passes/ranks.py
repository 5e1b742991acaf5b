"""Finding the values whose declared rank is only Paddle's guess."""

from __future__ import annotations

from collections.abc import Collection

from jaxexec._core.evaluate import rule_of
from jaxexec._core.ir import Op, Region, Value, values_in
from jaxexec._core.vartype import VarType
from jaxexec._passes.builder import argument, type_of

_OWN_RANK = {"conv2d", "conv2d_transpose", "pool2d", "shape", "shape64"}  # whatever the ranks of their operands


def guessed_ranks(region: Region, given: Collection[Value] = ()) -> set[Value]:
    """`given` are those among the region's params and captures."""
    guessed = set(given)
    for op in region.ops:
        is_stated = op.name in _OWN_RANK or (op.name == "reshape" and isinstance(op.args["shape"], tuple))
        if not is_stated and (_guesses(op) or not guessed.isdisjoint(op.operands)):
            guessed.update(op.outputs)
    return guessed


def _guesses(op: Op) -> bool:
    """Whether the rank of a result depends on the path taken, or on sizes or values that the file does not have."""
    if op.regions or op.name == "select_input" or any(v.type.kind != VarType.DENSE_TENSOR for v in op.operands):
        return True
    if op.name == "squeeze":
        shape, axes = type_of(op.args["x"]).shape, argument(op, "axis")
        if shape is None or not isinstance(axes, tuple) or any(values_in(axes)):
            return True
        return any(size < 0 for at, size in enumerate(shape) if not axes or at in axes or at - len(shape) in axes)
    lists = [arg for name, arg in op.args.items() if rule_of(op).params[name].static and isinstance(arg, Value)]
    return any(arg.type.shape is None or -1 in arg.type.shape for arg in lists)
