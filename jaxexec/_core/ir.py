"""The immutable SSA graph that both of Paddle's formats become."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from jaxexec._core.registry import Rule
from jaxexec._core.text import escaped
from jaxexec._core.traits import Accepts
from jaxexec._core.vartype import VarType


@dataclass(frozen=True, slots=True)
class Type:
    """What the file declares about a variable. Only feeds and weights are held to it: the rest is a hint."""

    kind: VarType = VarType.DENSE_TENSOR
    dtype: np.dtype[Any] | None = None
    shape: tuple[int, ...] | None = None  # -1 where a size is free
    lod_level: int = 0

    def __str__(self) -> str:
        if self.kind != VarType.DENSE_TENSOR or self.dtype is None:
            return self.kind.name
        return f"{self.dtype} {list(self.shape)}" if self.shape is not None else str(self.dtype)


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """One write of a variable. Values compare by identity."""

    name: str
    type: Type = Type()


@dataclass(frozen=True, slots=True)
class Origin:
    """Where in the file an op stands. The ops that a pass makes of it have the same origin."""

    type: str
    block: int = 0
    index: int = 0
    device: str = ""  # Paddle's op_device
    exact: bool = False  # a later op would show its rounding, so its sums must be the plain ones
    runs_in: str = field(default="", compare=False)  # the type of a product's arithmetic, if it is narrowed
    precision: str = ""  # what the script permits this op, whatever the executor permits the others
    stretch: int | None = None  # the call of `recompute` that made it

    def __str__(self) -> str:
        return f"{escaped(self.type)} (block {self.block}, op {self.index})"


@dataclass(frozen=True)
class Problem:
    """Why an op cannot run. It is reported only if a run needs the op."""

    reason: str = ""  # empty when there is no rule at all
    signature: str = ""  # the signature of the rule that a user would write


@dataclass(frozen=True, eq=False)
class Op:
    """A call of a rule.

    An argument is a Value, a constant, a Region, or a tuple of Values and constants. `results` has a tuple for each
    output of the rule, since an output may be a list; None stands for a result that nobody reads.
    """

    rule: Rule
    args: Mapping[str, Any]
    results: tuple[tuple[Value | None, ...], ...]
    origin: Origin
    problem: Problem | None = None

    # Every pass reads these of every op.
    name: str = field(init=False, repr=False)  # the rule's. A user's has a prefix, so that no pass matches it
    regions: tuple[Region, ...] = field(init=False, repr=False)
    uses: tuple[tuple[str, Value], ...] = field(init=False, repr=False)  # each value in each argument, by its name
    operands: tuple[Value, ...] = field(init=False, repr=False)  # those once each. A region uses what it captures
    outputs: tuple[Value, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        holders = {name: arg for name, arg in self.args.items() if isinstance(arg, _HOLDERS)}
        uses = [(name, value) for name, arg in holders.items() for value in values_in(arg)]
        vars(self).update(
            name=self.rule.name if self.rule.builtin else f"user.{self.rule.name}",
            regions=tuple([arg for arg in holders.values() if isinstance(arg, Region)]),
            uses=tuple(uses),
            operands=tuple({value: None for _, value in uses}),
            outputs=tuple([value for group in self.results for value in group if value is not None]),
        )

    def __getitem__(self, name: str) -> Any:
        """An argument, or the rule's default for it."""
        return self.args[name] if name in self.args else self.rule.params[name].default

    def has(self, accepted: Accepts) -> bool:
        """Whether its arguments are among the accepted ones."""
        return not accepted.refused(self.rule.params, self.args)

    @property
    def result(self) -> Value | None:
        """The first output, which most ops have alone."""
        return self.results[0][0] if self.results and self.results[0] else None

    def result_at(self, number: int) -> Value | None:
        """That output, unless nothing reads it."""
        return next(iter(self.results[number]), None) if number < len(self.results) else None

    def with_args(self, /, **changes: Any) -> Op:
        return Op(self.rule, {**self.args, **changes}, self.results, self.origin, self.problem)

    def map_regions(self, change: Callable[[Region], Region]) -> Op:
        if not self.regions:
            return self
        return self.with_args(**{name: change(arg) for name, arg in self.args.items() if isinstance(arg, Region)})


@dataclass(frozen=True, eq=False)
class Region:
    """A function of `params`. It may also read values of the regions around it.

    The op that owns it has an argument `state`: the outer variables that its regions overwrite. Those are the last
    params and the last results of each region, and the op's last output.
    """

    params: tuple[Value, ...]
    ops: tuple[Op, ...]
    results: tuple[Any, ...]  # Values or constants; None is a variable that nothing has written

    @cached_property
    def captures(self) -> tuple[Value, ...]:
        own = {*self.params, *(value for op in self.ops for value in op.outputs)}
        read = [*(value for op in self.ops for value in op.operands), *values_in(self.results)]
        return tuple(dict.fromkeys(value for value in read if value not in own))

    @property
    def has_gradients(self) -> bool:
        return any(op.name.endswith("_grad") for op in self.walk())

    def walk(self) -> Iterator[Op]:
        """Every op, at any depth."""
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


_HOLDERS = Value, tuple, Region  # the arguments that may hold values


def type_of(arg: Any) -> Type:
    if isinstance(arg, Value):
        return arg.type
    return Type(dtype=arg.dtype, shape=arg.shape) if isinstance(arg, np.ndarray) else Type()


def values_in(arg: Any) -> Sequence[Value]:
    if isinstance(arg, Value):
        return (arg,)
    if isinstance(arg, tuple):
        return [item for item in arg if isinstance(item, Value)]
    return arg.captures if isinstance(arg, Region) else ()


def substitute(arg: Any, changes: Mapping[Value, Any]) -> Any:
    """An argument with some of its values replaced by others, or by constants."""
    if isinstance(arg, Value):
        return changes.get(arg, arg)
    if isinstance(arg, tuple):
        return tuple(changes.get(item, item) if isinstance(item, Value) else item for item in arg)
    if isinstance(arg, Region) and any(value in changes for value in arg.captures):
        ops = tuple(substitute_operands(op, changes) for op in arg.ops)
        return Region(arg.params, ops, substitute(arg.results, changes))
    return arg


def substitute_operands(op: Op, changes: Mapping[Value, Any]) -> Op:
    if changes.keys().isdisjoint(op.operands):
        return op
    return op.with_args(**{name: substitute(arg, changes) for name, arg in op.args.items()})
