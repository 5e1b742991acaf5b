"""Taking the optimizer's ops out of a branch, where gradient merging puts them, so that they can run in place."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxexec._backends.cpu_native.optimizers import formulas_of, is_float_tensor, replaced_by
from jaxexec._core.ir import Op, Region, Type, Value, substitute, substitute_operands, type_of
from jaxexec._passes.branches import does_nothing
from jaxexec._passes.builder import Builder

# What averages, clips, decays and clears gradients. These are cheap and cannot fail, so they may run in every step.
_HARMLESS = {"add", "add_n", "clip_by_norm", "divide", "full", "maximum", "multiply", "rounding.round", "scale"}
_HARMLESS |= {"sqrt", "squared_l2_norm"}


def unconditional(region: Region) -> tuple[Region, dict[Op, Value]]:
    """The region with such branches written out, and for each of their optimizers what tells it to skip a step."""
    builder, skips = Builder(region), dict[Op, Value]()
    for op in region.ops:
        if op.name == "if" and _only_updates(op):
            skips |= _write_out(builder, op)
        else:
            builder.ops.append(op)
    return builder.finish() if skips else region, skips


def _only_updates(op: Op) -> bool:
    condition, branch = type_of(op["cond"]), op["then"]
    others = [one for one in branch.ops if not formulas_of(one)]
    if len(others) == len(branch.ops) or not does_nothing(op["otherwise"]):
        return False
    pairs = [(type_of(old), type_of(new)) for old, new in zip(op["state"], branch.results)]
    return (
        condition.dtype == np.bool_
        and condition.shape in ((), (1,))
        and all(one.name in _HARMLESS and all(map(is_float_tensor, one.operands)) for one in others)
        and all(isinstance(old, Value) and is_float_tensor(old) for old in op["state"])
        and all((old.shape, old.dtype) == (new.shape, new.dtype) for old, new in pairs)
        and all(len(old.shape or ()) >= len(condition.shape) for old, _ in pairs)
    )


def _write_out(builder: Builder, op: Op) -> dict[Op, Value]:
    state = dict(zip(op["then"].params, op["state"], strict=True))
    ops = [substitute_operands(one, state) for one in op["then"].ops]
    skip = Value(f"{op.outputs[0].name}@skip", Type(dtype=np.dtype(bool), shape=type_of(op["cond"]).shape))
    builder.emit("logical_not", op, skip, x=op["cond"])
    updated = {new: old for one in ops if formulas_of(one) for new, old in replaced_by(one).items()}
    renamed: dict[Value, Any] = {}  # a skipped update leaves the old value, as the branch that is not taken does
    chosen = []
    for out, old, new in zip(op.results[0], op["state"], substitute(op["then"].results, state), strict=True):
        if out and isinstance(new, Value) and updated.get(new) is old and new not in renamed:
            renamed[new] = out
        elif out:
            chosen.append((out, old, new))
    ops = [substitute_operands(one, renamed) for one in ops]
    ops = [replace(one, results=tuple(substitute(group, renamed) for group in one.results)) for one in ops]
    builder.ops += ops
    for out, old, new in chosen:
        builder.emit("where", op, out, condition=skip, x=old, y=substitute(new, renamed))
    return {one: skip for one in ops if formulas_of(one)}
