"""Shape arithmetic in a padded trace: ops on small integer tensors that hold symbolic sizes."""

from typing import Any

import numpy as np

from jaxexec._core import context
from jaxexec._core.padding.context import PaddingContext, SymbolicTensor, is_symbolic, symbolic
from jaxexec._core.padding.guards import is_negative
from jaxexec._core.traits import Formula, Inequality, Rearranges


def on_sizes(ctx: PaddingContext) -> Any:
    """The op's result, if it is shape arithmetic that stays exact; else None."""
    trait = ctx.rule.integers
    if not trait or not ctx.op.has(trait):
        return None
    if isinstance(trait, Rearranges):
        return _rearranged(ctx)
    if isinstance(trait, Inequality) and not context.current().lends:
        return None
    return _computed(ctx, trait)


def _computed(ctx: PaddingContext, formula: Formula) -> Any:
    tensors = [name for name in formula.names if "Array" in ctx.rule.params[name].kinds]
    operands = [_objects(ctx[name]) if name in tensors else _whole(ctx[name]) for name in formula.names]
    if any(operand is None for operand in operands):
        return None
    items = np.frompyfunc(formula.function, len(operands), 1)(*operands)
    if isinstance(formula, Inequality):  # so a branch on a size needs no XLA
        return np.vectorize(is_negative, [bool])(items)
    return symbolic(items, np.result_type(*(ctx[name].dtype for name in tensors)))


def _rearranged(ctx: PaddingContext) -> Any:
    """The op runs on the positions of the elements."""
    data = next(iter(ctx.rule.params))
    others = [value for name, value in ctx.args.items() if name != data]
    if not is_symbolic(ctx[data]) or not all(map(_is_constant, others)):
        return None
    given = ctx[data] if isinstance(ctx[data], list) else [ctx[data]]
    table: list[Any] = []
    positions = []
    for value in given:
        if (items := _objects(value)) is None:
            return None
        positions.append(np.arange(len(table), len(table) + items.size, dtype=value.dtype).reshape(items.shape))
        table += list(items.flat)
    moved = ctx.run(**{data: positions if isinstance(ctx[data], list) else positions[0]})[0]

    def look_up(found: np.ndarray) -> Any:
        return symbolic(np.asarray(table, object)[found], found.dtype)

    return [look_up(part) for part in moved] if isinstance(moved, list) else look_up(moved)


def _is_constant(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_constant, value))
    return isinstance(value, np.ndarray | np.dtype | int | float | str | None)


def _whole(value: Any) -> int | None:
    if not isinstance(value, np.ndarray | int | float) or np.size(value) != 1:
        return None
    number = float(np.ravel(value)[0])
    return int(number) if number.is_integer() else None


def _objects(value: Any) -> np.ndarray | None:
    if isinstance(value, SymbolicTensor):
        return value.items
    return value.astype(object) if isinstance(value, np.ndarray) and value.dtype.kind == "i" else None
