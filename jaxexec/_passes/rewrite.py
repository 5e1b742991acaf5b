"""Declared rewrites, and the driver that applies them and records why one did not fire."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxexec._core.ir import Op, Origin, Region, Value, type_of
from jaxexec._core.traits import Accepts, Allowed
from jaxexec._passes.builder import Builder, fixed_values
from jaxexec._passes.ranks import guessed_ranks

_LOG = logging.getLogger("jaxexec.passes")
_ATTEMPTS: ContextVar[list[Attempt] | None] = ContextVar("jaxexec_attempts", default=None)
checks_profit = True  # tests turn it off, so that tiny graphs reach every rewrite


class Declined(Exception):
    """Says why a rewrite leaves an op as it is."""


class Attempt(NamedTuple):
    """A rewrite was tried on an op. `declined` is the reason that it did not fire, or empty if it did."""

    rewrite: str
    origin: Origin
    declined: str


class Match(Accepts):
    """Built-in ops of those `names`, with the arguments that `Accepts` describes."""

    def __init__(self, names: str, free: str = "", /, **values: Allowed) -> None:
        super().__init__(free, **values)
        self.names = names.split()

    def __call__(self, op: Op | None) -> bool:
        return op is not None and op.name in self.names and op.has(self)


ADD, MULTIPLY = Match("add", "axis"), Match("multiply", "axis")


class RewriteBuilder(Builder):
    """What a rewrite works with. The ops that it emits are thrown away if it then declines."""

    def __init__(self, region: Region, weights: Collection[Value]) -> None:
        super().__init__(region)
        self._weights = weights
        self.replaced: Op  # the op that the pattern matched, unless the rewrite chooses a later one

    @cached_property
    def fixed(self) -> set[Value]:
        return fixed_values(self.region, self._weights)

    @cached_property
    def guessed(self) -> set[Value]:
        """The values whose declared rank may be wrong."""
        captures = self.region.captures
        return guessed_ranks(self.region, [*captures, *self.region.params] if captures else ())

    def add(self, name: str, /, **args: Any) -> Value:
        """Emit an op that does part of the work of the replaced one."""
        return self.emit(name, self.replaced, **args)

    def clone(self, op: Op, result: Value | None = None, /, **changes: Any) -> Value:
        return self.emit(op.name, op, result, **{**op.args, **changes})

    def producer(self, arg: Any, match: Match) -> Op | None:
        """The op that made an operand, if it matches."""
        op = self.producers.get(arg) if isinstance(arg, Value) else None
        return op if match(op) else None

    def is_fixed(self, arg: Any) -> bool:
        """Whether an operand is computed from the weights alone, so that work on it is done only once."""
        return isinstance(arg, Value) and arg in self.fixed


@dataclass(frozen=True)
class Rewrite:
    """`function` returns the value that replaces the op's result, or an op that has the same results."""

    patterns: Sequence[Match]
    function: Callable[[RewriteBuilder, Op], Value | Op]


def rewrite(*patterns: Match) -> Callable[[Callable[[RewriteBuilder, Op], Value | Op]], Rewrite]:
    """Declare a rewrite of the ops that match any of the patterns."""
    return lambda function: Rewrite(patterns, function)


def require(condition: Any, otherwise: str) -> None:
    """Decline, because the rewrite would not be right."""
    if not condition:
        raise Declined(otherwise)


def profitable(condition: Any, otherwise: str) -> None:
    """Decline, because the rewrite would not be faster."""
    require(condition or not checks_profit, otherwise)


def float32_shape(op: Op, name: str, rank: int) -> tuple[int, ...]:
    """The shape of an operand. Declines unless the file declares it whole, and in float32."""
    declared = type_of(op[name])
    shape = declared.shape or ()
    require(declared.dtype == np.float32, f"its {name} is not float32")
    require(len(shape) == rank and min(shape) > 0, f"its {name} does not have {rank} axes of known sizes")
    return shape


def either_way(op: Op | None) -> list[tuple[Any, Any]]:
    """The operands of a binary op, in both orders."""
    return [(op["x"], op["y"]), (op["y"], op["x"])] if op else []


@contextmanager
def recording() -> Iterator[list[Attempt]]:
    """Yield a list that collects every attempted rewrite until the block ends."""
    attempts: list[Attempt] = []
    token = _ATTEMPTS.set(attempts)
    try:
        yield attempts
    finally:
        _ATTEMPTS.reset(token)


def apply_rewrites(rewrites: Sequence[Rewrite], region: Region, weights: Collection[Value]) -> Region:
    """On each op, at any depth, the first rewrite that does not decline fires. Dead code is left behind."""
    builder, replacements = RewriteBuilder(region, weights), dict[Op, list[Op]]()
    names = {name for candidate in rewrites for match in candidate.patterns for name in match.names}
    for op in region.ops:
        for candidate in rewrites if op.name in names else ():
            if op not in replacements and op.outputs and any(op.name in match.names for match in candidate.patterns):
                builder.replaced, builder.ops = op, []
                if not _attempt(candidate, builder, op):
                    replacements.setdefault(builder.replaced, builder.ops)
        if op.regions:  # work inside a region is not hoisted, so nothing there counts as a weight
            replacements[op] = [op.map_regions(lambda inner: apply_rewrites(rewrites, inner, ()))]
    if not replacements:
        return region
    return replace(region, ops=tuple(new for op in region.ops for new in replacements.get(op, [op])))


def _attempt(candidate: Rewrite, builder: RewriteBuilder, op: Op) -> str:
    """Put the replacement in `builder.ops`, or return the reason why the rewrite declines."""
    try:
        if not any(match(op) for match in candidate.patterns):
            own = (match for match in candidate.patterns if op.name in match.names)
            refused = min((match.refused(op.rule.params, op.args) for match in own), key=len)
            raise Declined(f"the pattern does not allow its {', '.join(refused)}")
        _define_result(builder, candidate.function(builder, op))
        declined = ""
    except Declined as reason:
        declined = str(reason)
    note_attempt(candidate.function.__name__, op.origin, declined)
    return declined


def note_attempt(name: str, origin: Origin, declined: str) -> None:
    _LOG.debug("%s on %s: %s", name, origin, declined or "fired")
    if (attempts := _ATTEMPTS.get()) is not None:
        attempts.append(Attempt(name, origin, declined))


def _define_result(builder: RewriteBuilder, new: Value | Op) -> None:
    if isinstance(new, Op):
        builder.ops.append(new)
    else:
        last = builder.ops[-1]
        assert last.result is new, "a rewrite returns the result of the last op that it emits"
        builder.ops[-1] = replace(last, results=((builder.replaced.result,),))
