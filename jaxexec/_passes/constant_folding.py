"""Evaluating small constant ops once, and writing their results into the ops that read them."""

from typing import Any

import numpy as np

from jaxexec._core import context
from jaxexec._core.evaluate import apply, as_static, read
from jaxexec._core.ir import Op, Region, Value, substitute, substitute_operands, values_in
from jaxexec.errors import OpError

MAX_CONSTANT_ELEMENTS = 1024  # elements; a larger fill is cheaper for XLA to compute than to store


def is_pure_and_light(op: Op) -> bool:
    """Whether NumPy can run the op at any time, with the same result."""
    rule = op.rule
    return rule.light and not (rule.effect or op.regions or rule.is_random(op.args) or rule.host_reason(op.args))


def fold_constants(region: Region) -> Region:
    changes: dict[Value, Any] = {}
    ops = []
    for op in region.ops:
        op = substitute_operands(op, changes).map_regions(fold_constants)
        if op.rule.identity and op.result is not None and is_pure_and_light(op):
            changes[op.result] = op[op.rule.identity]
        elif (constants := _evaluate(op)) is not None:
            changes.update(constants)
        else:
            ops.append(_with_plain_statics(op))
    return Region(region.params, tuple(ops), substitute(region.results, changes))


def _evaluate(op: Op) -> dict[Value, Any] | None:
    if op.operands or not is_pure_and_light(op):
        return None
    try:
        with context.entering(context.RuleContext()):
            results = apply(op, {})
    except OpError:  # it may stand in a branch that is never taken
        return None
    small = all(isinstance(result, np.ndarray) and result.size <= MAX_CONSTANT_ELEMENTS for result in results.values())
    return results if small else None


def _with_plain_statics(op: Op) -> Op:
    """Constant operands that are static become plain Python, so that later passes read them like attributes."""
    changes = {}
    for name, arg in op.args.items():
        param = op.rule.params[name]
        has_array = isinstance(arg, np.ndarray) or (
            isinstance(arg, tuple) and any(isinstance(x, np.ndarray) for x in arg)
        )
        if has_array and param.static and "Array" not in param.kinds and not any(values_in(arg)):
            plain = as_static(read(arg, {}), param)
            changes[name] = tuple(plain) if isinstance(plain, list) else plain
    return op.with_args(**changes) if changes else op
