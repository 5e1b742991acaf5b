"""Sizes that are known only when a padded executable is called."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
}


class Unpaddable(Exception):
    """Says why padding could change a result, and which op is to blame if one is."""

    def __init__(self, reason: str, op: Any = None) -> None:
        super().__init__(reason)
        self.op = op


@dataclass
class Formulas:
    """How every size follows from the inputs' sizes, and what must hold of them. Each call evaluates it."""

    steps: list[tuple[Any, ...]] = field(default_factory=list)
    guards: set[tuple[int, int]] = field(default_factory=set)  # pairs of steps that must be equal
    axes: set[tuple[int, int]] = field(default_factory=set)  # a step that is the size of an axis, and its bound

    def assumes_a_remainder(self) -> bool:
        """Whether it serves only sizes with the remainders of its bounds. Other guards only pair up axes."""
        return any(self.steps[step][0] == "%" for guard in self.guards for step in guard)

    def evaluate(self, inputs: Sequence[int]) -> list[int] | None:
        """The value of each step, or None if the executable does not serve these sizes."""
        values: list[int] = []
        for kind, *args in self.steps:
            if kind in ("//", "%") and not values[args[1]]:
                return None
            if kind in _OPERATIONS:
                values.append(_OPERATIONS[kind](values[args[0]], values[args[1]]))
            else:
                values.append(inputs[args[0]] if kind == "input" else args[0])
        if not all(-(2**31) <= value < 2**31 for value in values):  # executables take int32, in which a size may wrap
            return None
        if any(values[a] != values[b] for a, b in self.guards):
            return None
        return None if any(not 1 <= values[step] <= most for step, most in self.axes) else values


class ShapeEnv:
    """Builds `Formulas` while a segment is traced."""

    def __init__(self) -> None:
        self.formulas = Formulas()
        self.dims: dict[int, Dim] = {}  # the size that each step gives
        self._numbers: dict[tuple[Any, ...], int] = {}

    def step(self, *step: Any) -> int:
        if step not in self._numbers:
            self._numbers[step] = len(self.formulas.steps)
            self.formulas.steps.append(step)
        return self._numbers[step]

    def step_of(self, size: Dim) -> int:
        if isinstance(size, SymbolicDim):
            return size.step
        step = self.step("constant", int(size))
        self.dims[step] = int(size)
        return step

    def dim(self, step: int, bound: int) -> Dim:
        return self.dims.setdefault(step, SymbolicDim(self, step, bound))

    def input(self, number: int, bound: int) -> Dim:
        return self.dim(self.step("input", number), bound)

    def require_equal(self, a: Dim, b: Dim) -> None:
        """Serve only the calls in which the two are equal."""
        if bound_of(a) != bound_of(b):
            raise Unpaddable("two sizes that must be equal have different bounds")
        if self.step_of(a) != self.step_of(b):
            self.formulas.guards.add((self.step_of(a), self.step_of(b)))


@dataclass(frozen=True, eq=False)
class SymbolicDim:
    """An integer that depends on the inputs' sizes. `bound` is its value when they are at their bounds."""

    shape_env: ShapeEnv
    step: int
    bound: int

    def __add__(self, other: Dim) -> Dim:
        return combine("+", self, other)

    def __sub__(self, other: Dim) -> Dim:
        return combine("-", self, other)

    def __rsub__(self, other: Dim) -> Dim:
        return combine("-", other, self)

    def __mul__(self, other: Dim) -> Dim:
        return combine("*", self, other)

    def __floordiv__(self, other: Dim) -> Dim:
        return combine("//", self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return combine("//", other, self)

    def __mod__(self, other: Dim) -> Dim:
        return combine("%", self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return combine("%", other, self)

    __radd__, __rmul__ = __add__, __mul__


Dim = int | SymbolicDim


def bound_of(size: Dim) -> int:
    return size.bound if isinstance(size, SymbolicDim) else int(size)


def combine(kind: str, a: Dim, b: Dim) -> Dim:
    bound = _OPERATIONS[kind](bound_of(a), bound_of(b))
    sizes = [size for size in (a, b) if isinstance(size, SymbolicDim)]
    if not sizes:
        return bound
    if not isinstance(b, SymbolicDim) and (kind, b) in (("+", 0), ("-", 0), ("*", 1), ("//", 1)):
        return a
    shape_env = sizes[0].shape_env
    step = shape_env.step(kind, shape_env.step_of(a), shape_env.step_of(b))
    return shape_env.dim(step, bound)
