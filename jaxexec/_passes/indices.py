"""Index arithmetic as sums, so that passes can prove that two indices are a constant apart."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxexec._core.evaluate import rule_of
from jaxexec._core.ir import Op, Value

MAX_TERMS = 32  # a longer sum counts as one unknown, so that each op costs a bounded time
_RESHAPES = {"assign", "flatten", "reshape", "squeeze", "unsqueeze"}
_JOINS = {"concat", "stack"}


@dataclass(frozen=True)
class Sum:
    """An integer: `constant` plus each of `terms` times its factor."""

    constant: int = 0
    terms: Mapping[Value, int] = field(default_factory=dict)

    def __add__(self, other: Sum) -> Sum:
        terms = {value: self.terms.get(value, 0) + other.terms.get(value, 0) for value in {**self.terms, **other.terms}}
        return Sum(self.constant + other.constant, {value: factor for value, factor in terms.items() if factor})

    def __mul__(self, factor: int) -> Sum:
        return Sum(self.constant * factor, {value: own * factor for value, own in self.terms.items() if factor})

    def __sub__(self, other: Sum) -> Sum:
        return self + other * -1

    def is_small(self) -> bool:
        return len(self.terms) <= MAX_TERMS and all(abs(n) < 2**63 for n in (self.constant, *self.terms.values()))


def operands_of(op: Op) -> list[Any]:
    """The op's arguments in the order of its rule's parameters, with their defaults."""
    return [op.args.get(name, param.default) for name, param in rule_of(op).params.items()]


def whole_number(arg: Any) -> int | None:
    """The argument as an int, if it is one constant without a fraction."""
    if not isinstance(arg, int | float | np.ndarray | np.generic) or np.size(arg) != 1:
        return None
    number = np.asarray(arg).item()
    return int(number) if isinstance(number, int) or (isinstance(number, float) and number.is_integer()) else None


def is_integer(arg: Any) -> bool:
    dtype = arg.type.dtype if isinstance(arg, Value) else np.asarray(arg).dtype
    return dtype is not None and dtype.kind == "i" and dtype.itemsize >= 4


def _passed_on(op: Op) -> Any:
    """The operand whose elements the op gives unchanged, if any."""
    if op.name not in {*_RESHAPES, *_JOINS, "cast"}:
        return None
    first = operands_of(op)[0]
    if op.name == "cast":
        return first if is_integer(first) and is_integer(np.zeros((), op.args["dtype"])) else None
    if op.name in _JOINS and isinstance(first, tuple):
        return first[0] if len(first) == 1 else None
    return first


class Indices:
    """What is known of the integers that some ops compute. Add the ops in order."""

    def __init__(self, ops: Iterable[Op] = ()) -> None:
        self.producers: dict[Value, Op] = {}
        self._sums: dict[Value, Sum] = {}
        for op in ops:
            self.add(op)

    def add(self, op: Op) -> None:
        self.producers.update(dict.fromkeys(op.outputs, op))
        if op.result and (found := self._through(op)) and found.is_small():
            self._sums[op.result] = found

    def as_sum(self, arg: Any) -> Sum | None:
        """An integer of one element, in terms of the values that the analysis cannot see through."""
        if isinstance(arg, Value):
            return self._sums.get(arg) or Sum(0, {arg: 1})
        number = whole_number(arg)
        return None if number is None else Sum(number)

    def elements(self, arg: Any, count: int) -> tuple[Any, ...] | None:
        """The `count` constants and one-element values that an integer list is put together from."""
        while arg is not None:
            if isinstance(arg, tuple):
                if len(arg) == count:
                    return arg
                arg = arg[0] if len(arg) == 1 else None
            elif not isinstance(arg, Value):
                return tuple(np.ravel(arg).tolist()) if np.size(arg) == count else None
            elif count == 1:
                return (arg,)
            else:
                op = self.producers.get(arg)
                arg = op and (operands_of(op)[0] if op.name in _JOINS else _passed_on(op))
        return None

    def _through(self, op: Op) -> Sum | None:
        if (source := _passed_on(op)) is not None:
            return self.as_sum(source)
        if op.name not in ("add", "subtract", "multiply", "increment", "scale"):
            return None
        first, second, *_ = operands_of(op)
        if not is_integer(first) or (op.name in ("add", "subtract", "multiply") and not is_integer(second)):
            return None
        x, y = self.as_sum(first), self.as_sum(second)
        if x is None or y is None:
            return None
        if op.name == "scale":
            bias = self.as_sum(op.args.get("bias", 0))
            if y.terms or bias is None or bias.terms:
                return None
            return x * y.constant + bias if op.args.get("bias_after_scale", True) else (x + bias) * y.constant
        if op.name == "multiply":
            return None if x.terms and y.terms else x * y.constant if x.terms else y * x.constant
        return x - y if op.name == "subtract" else x + y
