"""Restating an op's error in the terms of the user's program.

The passes transpose images, pack and slice filters, and put one op in the place of several, so an error that arises
after them has sizes, and may name an op, that the user would not know. The ops are therefore tried again as written.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from jaxexec._compiler.cache import ExecutableCache
from jaxexec._compiler.segment import NotCompiled
from jaxexec._compiler.target import Target
from jaxexec._core import context
from jaxexec._core.evaluate import Env
from jaxexec._core.ir import Origin, Region, Value
from jaxexec._core.registry import builtin
from jaxexec._passes.dce import is_repeatable
from jaxexec._runtime.abstract_interpreter import AbstractInterpreter
from jaxexec._runtime.schedule import Schedule
from jaxexec._runtime.scope import Scope
from jaxexec._runtime.transaction import Transaction
from jaxexec.errors import Error, OpError


def is_from_changed_op(error: OpError, written: Region, optimized: list[Region]) -> bool:
    """Whether a pass has made or changed the op that raised. A failed check in compiled code has no such op."""
    origin, own = getattr(error, "origin", None), set(written.walk())
    return any(op.origin == origin and op not in own for region in optimized for op in region.walk())


def as_written(error: OpError, attempt: Callable[[], object]) -> OpError:
    """The error that `attempt` raises, which runs the ops as they are written."""
    try:
        attempt()
    except OpError as found:
        return found
    except Error:
        pass
    error.args = (f'{error.args[0]}\nThis op has been optimized. With mode="eager", it runs as it is written.',)
    return error


def rehearse(written: Region, env: Env, target: Target, batches: Mapping[Origin, Any] | None, key: Any) -> None:
    """Run a program for its errors alone: it changes no variable, and prints, saves and takes nothing.

    batches: what each `read` op took in the run that failed. None stands for a plan, which only follows the shapes.
    """
    for op in written.ops:
        if batches and op.origin in batches:
            env = env | {value: item for value, item in zip(op.results[0], batches[op.origin]) if value}
    plain = replace(target, chosen=(target.place,), precision="float32", cache=ExecutableCache(), local=None)
    region = _without_effects(written, set(env))
    with context.entering(plain.rule_context(key=key)):
        if batches is not None:
            with suppress(NotCompiled):
                Schedule(region, plain.without_native).run(dict(env), Transaction(Scope(), frozenset()))
                return
        AbstractInterpreter(env, (), ()).walk(Schedule(region, plain.without_native))


def _without_effects(region: Region, known: set[Value]) -> Region:
    """Less the ops that cannot be repeated, and whatever needs their results."""
    ops = []
    for op in _quiet(region).ops:
        inner = Region((), (op,), ()).walk()
        if known.issuperset(op.operands) and all(map(is_repeatable, inner)):
            ops.append(op)
            known.update(op.outputs)
    return Region(region.params, tuple(ops), ())


def _quiet(region: Region) -> Region:
    """At any depth, an op that prints only passes its operand on, and one that saves is gone."""
    ops = []
    for op in region.ops:
        if op.rule.effect and op.rule.identity:
            ops.append(replace(op, rule=builtin("assign"), args={"x": op[op.rule.identity]}))
        elif op.outputs or is_repeatable(op):
            ops.append(op.map_regions(_quiet))
    return replace(region, ops=tuple(ops))
