"""Index arithmetic as sums, so that passes can prove that two indices are a constant apart."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxexec._core.ir import Op, Value
from jaxexec._core.traits import Formula, Inequality, Rearranges

MAX_TERMS = 32  # a longer sum counts as one unknown, so that each op costs a bounded time


@dataclass(frozen=True)
class Sum:
    """An integer: `constant` plus each of `terms` times its factor."""

    constant: int = 0
    terms: Mapping[Value, int] = field(default_factory=dict)

    def __add__(self, other: Sum | int) -> Sum:
        other = other if isinstance(other, Sum) else Sum(other)
        terms = {value: self.terms.get(value, 0) + other.terms.get(value, 0) for value in {**self.terms, **other.terms}}
        return Sum(self.constant + other.constant, {value: factor for value, factor in terms.items() if factor})

    def __mul__(self, factor: int) -> Sum:
        if not isinstance(factor, int):
            return NotImplemented
        return Sum(self.constant * factor, {value: own * factor for value, own in self.terms.items() if factor})

    def __sub__(self, other: Sum | int) -> Sum:
        return self + other * -1

    def __rsub__(self, other: int) -> Sum:
        return self * -1 + other

    __radd__, __rmul__ = __add__, __mul__

    def is_small(self) -> bool:
        return len(self.terms) <= MAX_TERMS and all(abs(n) < 2**63 for n in (self.constant, *self.terms.values()))


def whole_number(arg: Any) -> int | None:
    """The argument as an int, if it is one constant without a fraction."""
    if not isinstance(arg, int | float | np.ndarray | np.generic) or np.size(arg) != 1:
        return None
    number = np.asarray(arg).item()
    return int(number) if isinstance(number, int) or (isinstance(number, float) and number.is_integer()) else None


def is_integer(arg: Any) -> bool:
    dtype = arg.type.dtype if isinstance(arg, Value) else np.asarray(arg).dtype
    return dtype is not None and dtype.kind == "i" and dtype.itemsize >= 4


def _in_order(op: Op) -> Any:
    """The operand, or the list of them, whose elements the op gives unchanged and in order; else None."""
    trait = op.rule.integers
    if not isinstance(trait, Rearranges) or not trait.in_order or not op.has(trait):
        return None
    first = op[next(iter(op.rule.params))]
    return first if "dtype" not in op.args or is_integer(first) else None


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
                arg = op and _in_order(op)
        return None

    def computed(self, op: Op) -> Sum | None:
        """What the op's `Formula` gives, if that is a sum."""
        formula = op.rule.integers
        if not isinstance(formula, Formula) or not op.has(formula):
            return None
        operands: list[Sum | int] = []
        for name in formula.names:
            is_tensor = "Array" in op.rule.params[name].kinds or isinstance(op[name], Value)
            found = None if is_tensor and not is_integer(op[name]) else self.as_sum(op[name])
            if found is None or (found.terms and "Array" not in op.rule.params[name].kinds):
                return None
            operands.append(found if found.terms else found.constant)
        try:
            return Sum() + formula.function(*operands)
        except (TypeError, ZeroDivisionError):  # the formula is not linear
            return None

    def _through(self, op: Op) -> Sum | None:
        source = _in_order(op)
        if isinstance(source, tuple):
            source = source[0] if len(source) == 1 else None
        if source is not None:
            return self.as_sum(source)
        return None if isinstance(op.rule.integers, Inequality) else self.computed(op)
