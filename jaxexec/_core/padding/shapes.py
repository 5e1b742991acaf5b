"""Sizes that are known only when a padded executable is called."""

from __future__ import annotations

import math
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
    """How every size follows from the inputs' sizes, and what must hold of them. Each call evaluates it.

    A term is an input's size, a constant, or an operation on two earlier terms, which it names by their numbers.
    """

    terms: list[tuple[Any, ...]] = field(default_factory=list)
    guards: set[tuple[int, int]] = field(default_factory=set)  # pairs of terms that must be equal
    axes: set[tuple[int, int]] = field(default_factory=set)  # a term that is the size of an axis, and its bound

    def assumes_a_remainder(self) -> bool:
        """Whether it serves only sizes with the remainders of its bounds. Other guards only pair up axes."""
        return any(self.terms[term][0] == "%" for guard in self.guards for term in guard)

    def evaluate(self, inputs: Sequence[int]) -> list[int] | None:
        """The value of each term, or None if the executable does not serve these sizes."""
        values: list[int] = []
        for kind, *args in self.terms:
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
        return None if any(not 1 <= values[term] <= most for term, most in self.axes) else values


class ShapeEnv:
    """Builds `Formulas` while a segment is traced."""

    def __init__(self) -> None:
        self.formulas = Formulas()
        self.bounds: list[int] = []  # the value of each term when the inputs are at their bounds
        self._numbers: dict[tuple[Any, ...], int] = {}

    def term(self, bound: int, *term: Any) -> int:
        if term not in self._numbers:
            self._numbers[term] = len(self.bounds)
            self.formulas.terms.append(term)
            self.bounds.append(bound)
        return self._numbers[term]

    def term_of(self, size: Dim) -> int:
        """Only now does a product become a term, which every call must then evaluate."""
        if not isinstance(size, SymbolicDim):
            return self.term(int(size), "constant", int(size))
        total, *rest = *size.factors, *([self.term_of(size.coefficient)] if size.coefficient != 1 else [])
        for factor in rest:
            total = self.term(self.bounds[total] * self.bounds[factor], "*", total, factor)
        return total

    def product(self, coefficient: int, factors: Sequence[int]) -> Dim:
        if not coefficient or not factors:
            return coefficient
        bound = coefficient * math.prod(self.bounds[factor] for factor in factors)
        return SymbolicDim(self, coefficient, tuple(sorted(factors)), bound)

    def input(self, number: int, bound: int) -> Dim:
        return self.product(1, [self.term(bound, "input", number)])

    def quotient(self, a: Dim, b: Dim) -> Dim | None:
        """None unless `b` divides `a` at all sizes. Only axes cancel, since another factor could be 0."""
        (dividend, factors), (divisor, cancelled) = _factored(a), _factored(b)
        rest = list(factors)
        for factor in cancelled:
            if factor not in rest or (factor, self.bounds[factor]) not in self.formulas.axes:
                return None
            rest.remove(factor)
        return None if dividend % divisor else self.product(dividend // divisor, rest)

    def require_equal(self, a: Dim, b: Dim) -> None:
        """Serve only the calls in which the two are equal."""
        if bound_of(a) != bound_of(b):
            raise Unpaddable("two sizes that must be equal have different bounds")
        if a != b:
            self.formulas.guards.add((self.term_of(a), self.term_of(b)))


@dataclass(frozen=True, slots=True)
class SymbolicDim:
    """An integer that depends on the inputs' sizes, as a number times some terms that are not themselves products.

    So two ways to compute the same count or stride compare equal. `bound` is its value at the inputs' bounds.
    """

    shape_env: ShapeEnv
    coefficient: int
    factors: tuple[int, ...]  # in order
    bound: int

    @property
    def term(self) -> int:
        return self.shape_env.term_of(self)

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


def _factored(size: Dim) -> tuple[int, tuple[int, ...]]:
    return (size.coefficient, size.factors) if isinstance(size, SymbolicDim) else (int(size), ())


def combine(kind: str, a: Dim, b: Dim) -> Dim:
    bound = _OPERATIONS[kind](bound_of(a), bound_of(b))
    if not (env := getattr(a, "shape_env", None) or getattr(b, "shape_env", None)):
        return bound
    if kind == "*":
        (first, left), (second, right) = _factored(a), _factored(b)
        return env.product(first * second, left + right)
    if kind in ("+", "-") and b == 0:
        return a
    if kind in ("//", "%") and (quotient := env.quotient(a, b)) is not None:
        return quotient if kind == "//" else 0
    return env.product(1, [env.term(bound, kind, env.term_of(a), env.term_of(b))])
