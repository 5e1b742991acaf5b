"""Finding the values whose declared rank is only Paddle's guess."""

from collections.abc import Collection

from jaxexec._core.ir import Op, Region, Value
from jaxexec._core.vartype import VarType


def guessed_ranks(region: Region, given: Collection[Value] = ()) -> set[Value]:
    """`given` are those among the region's params and captures."""
    guessed = set(given)
    for op in region.ops:
        is_exact = op.rule.exact_rank(op.args) if callable(op.rule.exact_rank) else op.rule.exact_rank
        if is_exact is None:
            is_exact = guessed.isdisjoint(op.operands) and not _guesses(op)
        if not is_exact:
            guessed.update(op.outputs)
    return guessed


def _guesses(op: Op) -> bool:
    """Whether the rank of a result depends on the path taken, or on sizes or values that the file does not have."""
    if op.regions or any(value.type.kind != VarType.DENSE_TENSOR for value in op.operands):
        return True
    lists = [arg for name, arg in op.args.items() if op.rule.params[name].static and isinstance(arg, Value)]
    return any(arg.type.shape is None or -1 in arg.type.shape for arg in lists)
