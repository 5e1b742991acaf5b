"""Putting calls of hooks around ops. It runs before every other pass, so hooks see what the program wrote."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxexec._core.ir import Op, Region, Value, substitute, substitute_operands
from jaxexec._core.registry import builtin
from jaxexec._core.threads import in_xla
from jaxexec._core.values import Ragged, Structured, dense, to_host
from jaxexec.errors import Error


@dataclass(frozen=True)
class OpInfo:
    """An op as a hook sees it: its type in the file, where it stands, and the variables that it uses."""

    type: str
    block: int
    index: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Hook:
    function: Callable[[OpInfo, dict[str, Any]], Mapping[str, Any] | None]
    types: frozenset[str] | None
    after: bool

    def __call__(self, op: OpInfo, values: Sequence[Any]) -> list[Any]:
        named = dict(zip(op.outputs if self.after else op.inputs, values))
        shown = {name: _shown(value) for name, value in named.items() if value is not None}
        with in_xla.left():
            changes = self.function(op, shown)
        if not isinstance(changes, Mapping):
            return list(values)
        if unknown := changes.keys() - shown.keys():
            raise Error(
                f"a hook on {op.type} returned {sorted(unknown)}, but the values that it was given are {list(shown)}"
            )
        names = op.outputs if self.after else op.inputs
        return [_replaced(value, changes[name]) if name in changes else value for name, value in zip(names, values)]


def _shown(value: Any) -> Any:
    return to_host(value) if isinstance(dense(value), Structured) else np.array(to_host(dense(value)))


def _replaced(old: Any, new: Any) -> Any:
    if isinstance(dense(old), Structured):
        return new
    array = np.array(new, dense(old).dtype)
    return old.with_data(array) if isinstance(old, Ragged) else array


def insert_hooks(region: Region, hooks: Sequence[Hook], is_declared: Callable[[str], bool]) -> Region:
    ops: list[Op] = []
    seen: dict[Value, Value] = {}  # what later ops read in place of an output

    def call(hook: Hook, info: OpInfo, op: Op, values: Sequence[Value], changes: dict[Value, Value]) -> None:
        passed = tuple(Value(value.name, value.type) for value in values)
        args = {"values": substitute(tuple(values), changes), "function": functools.partial(hook, info)}
        ops.append(Op(builtin("hook.call"), args, (passed,), op.origin))
        changes.update(zip(values, passed))

    # One op of the file may have become several.
    for origin, parts in itertools.groupby(region.ops, key=lambda op: op.origin):
        group = [
            substitute_operands(op, seen).map_regions(lambda r: insert_hooks(r, hooks, is_declared)) for op in parts
        ]
        made = [value for op in group for value in op.outputs]
        inputs = [value for value in Region((), tuple(group), ()).captures if is_declared(value.name)]
        outputs = [value for value in made if is_declared(value.name)]
        names = (tuple(value.name for value in values) for values in (inputs, outputs))
        info = OpInfo(origin.type, origin.block, origin.index, *names)
        watching = [hook for hook in hooks if hook.types is None or origin.type in hook.types]
        given: dict[Value, Value] = {}
        for hook in (hook for hook in watching if not hook.after):
            call(hook, info, group[0], inputs, given)
        ops += [substitute_operands(op, given) for op in group]
        for hook in (hook for hook in watching if hook.after):
            call(hook, info, group[0], outputs, seen)
    return Region(region.params, tuple(ops), substitute(region.results, seen))
