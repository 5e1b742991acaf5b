"""Sizes that are known only when a padded executable is called."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

Factors = tuple[int, ...]  # the numbers of some terms, in order
Sum = dict[Factors, int]  # the coefficient of each product; that of no factors is the constant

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


class BoundsDiffer(Unpaddable):
    """Two sizes must be equal, but the arrays that they describe are not."""

    def __init__(self, a: Dim, b: Dim) -> None:
        super().__init__("two sizes that must be equal have different bounds")
        self.smaller, self.larger = sorted((a, b), key=bound_of)


@dataclass
class Formulas:
    """How every size follows from the inputs' sizes, and what must hold of them. Each call evaluates it.

    A term is an input's size, a constant, or an operation on two earlier terms, which it names by their numbers.
    """

    terms: list[tuple[Any, ...]] = field(default_factory=list)
    guards: set[tuple[int, int]] = field(default_factory=set)  # pairs of terms that must be equal
    axes: set[int] = field(default_factory=set)  # terms that are the size of an axis, and so at least 1
    limits: dict[int, int] = field(default_factory=dict)  # the most that some terms may be
    is_partial: bool = False  # a guard fixes an axis or the outcome of a comparison, so it cannot serve a whole range

    def assumes_a_remainder(self) -> bool:
        """Whether it serves only sizes with the remainders of its bounds. Other guards only pair up axes."""
        return any(self.terms[term][0] == "%" for guard in self.guards for term in guard)

    def is_at_a_limit(self, inputs: Sequence[int]) -> bool:
        values = self.evaluate(inputs)
        return not values or any(values[term] == most for term, most in self.limits.items())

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
        if min(values, default=0) < -(2**31) or max(values, default=0) >= 2**31:  # executables take int32
            return None
        if any(values[a] != values[b] for a, b in self.guards) or any(values[term] < 1 for term in self.axes):
            return None
        return None if any(values[term] > most for term, most in self.limits.items()) else values


class ShapeEnv:
    """Builds `Formulas` while a segment is traced.

    Sums and quotients have a normal form, and sizes that a guard makes equal are unified. So one size is mostly one
    product, however it was reached.

    A size may exceed its bound in a call, unless `guards.at_most` limits it, as for every axis of a padded array.
    """

    def __init__(self) -> None:
        self.formulas = Formulas()
        self.bounds: list[int] = []  # the value of each term when the inputs are at their bounds
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._sums: dict[int, Sum] = {}  # what some terms add up
        self._quotients: dict[int, tuple[Dim, int]] = {}  # the dividend and the fixed divisor of others
        self._unified: dict[int, tuple[int, Factors]] = {}  # the product that stands for a term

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

    def factored(self, size: Dim) -> tuple[int, Factors]:
        """Its coefficient and its factors, none of which has been unified with another."""
        if not isinstance(size, SymbolicDim):
            return int(size), ()
        coefficient, factors = size.coefficient, size.factors
        while self._unified and not self._unified.keys().isdisjoint(factors):
            parts = [self._unified.get(factor, (1, (factor,))) for factor in factors]
            coefficient *= math.prod(number for number, _ in parts)
            factors = tuple(sorted(factor for _, own in parts for factor in own))
        return coefficient, factors

    def quotient(self, a: Dim, b: Dim) -> Dim | None:
        """None unless `b` divides `a` at all sizes. Only axes cancel, since another factor could be 0."""
        (dividend, factors), (divisor, cancelled) = self.factored(a), self.factored(b)
        rest, left = self._cancelled(factors, cancelled)
        return None if left or dividend % divisor else self.product(dividend // divisor, rest)

    def added(self, a: Dim, b: Dim, sign: int = 1) -> Dim:
        parts = self._expanded(a)
        for factors, coefficient in self._expanded(b).items():
            parts[factors] = parts.get(factors, 0) + sign * coefficient
        return self._total(parts)

    def floored(self, size: Dim, divisor: int) -> Dim:
        """`size // divisor`, for a positive one. What divides evenly stands apart, and two divisions become one."""
        parts = self._expanded(size)
        whole = {factors: n // divisor for factors, n in parts.items() if not factors or not n % divisor}
        rest = {factors: n - divisor * whole.get(factors, 0) for factors, n in parts.items()}
        constant = rest.pop((), 0)
        if not (common := math.gcd(*rest.values())):
            return self._total(whole)
        common = math.gcd(common, divisor)
        constant, divisor = constant // common, divisor // common
        inner = self._total({factors: n // common for factors, n in rest.items()})
        coefficient, factors = self.factored(inner)
        if coefficient == len(factors) == 1 and factors[0] in self._quotients:
            inner, first = self._quotients[factors[0]]
            constant, divisor = constant * first, divisor * first
        dividend = inner + constant
        term = self.term(bound_of(dividend) // divisor, "//", self.term_of(dividend), self.term_of(divisor))
        self._quotients[term] = dividend, divisor
        return self.added(self._total(whole), self.product(1, [term]))

    def guard(self, a: Dim, b: Dim) -> None:
        """Serve only the calls in which the two are equal, whatever their bounds."""
        self.formulas.guards.add((self.term_of(a), self.term_of(b)))

    def require_equal(self, a: Dim, b: Dim) -> None:
        """Guard two sizes of the same bound. From now on they compare equal, if one is a single term."""
        if bound_of(a) != bound_of(b):
            raise BoundsDiffer(a, b)
        if a == b:
            return
        self.guard(a, b)
        (first, left), (second, right) = self.factored(a), self.factored(b)
        sides = sorted(zip(self._cancelled(left, right), (first, second)), reverse=True)  # the later term gives way
        for (own, divisor), (others, dividend) in sides, sides[::-1]:
            if len(own) == 1 and own[0] not in others and not dividend % divisor:
                self._unified[own[0]] = dividend // divisor, others
                return

    def _cancelled(self, a: Factors, b: Factors) -> tuple[Factors, Factors]:
        """Both, without the axes that they share."""
        left, right = list(a), []
        for factor in b:
            if factor in left and factor in self.formulas.axes:
                left.remove(factor)
            else:
                right.append(factor)
        return tuple(left), tuple(right)

    def _expanded(self, size: Dim) -> Sum:
        coefficient, factors = self.factored(size)
        if len(factors) != 1 or factors[0] not in self._sums:
            return {factors: coefficient}
        parts: Sum = {}
        for own, number in self._sums[factors[0]].items():
            number, own = self.factored(self.product(coefficient * number, own))
            parts[own] = parts.get(own, 0) + number
        return parts

    def _total(self, parts: Sum) -> Dim:
        """A sum of several products is their common divisor times one term."""
        ordered = sorted(((factors, number) for factors, number in parts.items() if number), reverse=True)
        if len(ordered) < 2:
            return self.product(*ordered[0][::-1]) if ordered else 0
        common = math.gcd(*parts.values())
        total, *rest = (self.term_of(self.product(number // common, factors)) for factors, number in ordered)
        for term in rest:
            total = self.term(self.bounds[total] + self.bounds[term], "+", total, term)
        self._sums[total] = {factors: number // common for factors, number in ordered}
        return self.product(common, [total])


@dataclass(eq=False, slots=True)
class SymbolicDim:
    """An integer that depends on the inputs' sizes, as a number times some terms that are not themselves products.

    So two ways to compute the same count or stride compare equal. `bound` is its value at the inputs' bounds.
    """

    shape_env: ShapeEnv
    coefficient: int
    factors: Factors
    bound: int

    def __eq__(self, other: object) -> bool:
        """Whether the two are known to be equal in every call that is served."""
        if type(other) is SymbolicDim:
            if self.bound != other.bound or self.factors == other.factors:
                return self.bound == other.bound and self.coefficient == other.coefficient
            return self.shape_env.factored(self) == self.shape_env.factored(other)
        return isinstance(other, int) and self.bound == other and not self.shape_env.factored(self)[1]

    def __hash__(self) -> int:
        return self.bound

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
        """Lowerings multiply far more often than anything else, so this takes no detour."""
        if isinstance(other, SymbolicDim):
            factors = tuple(sorted(self.factors + other.factors))
            return SymbolicDim(self.shape_env, self.coefficient * other.coefficient, factors, self.bound * other.bound)
        if (number := int(other)) == 1:
            return self
        return number and SymbolicDim(self.shape_env, self.coefficient * number, self.factors, self.bound * number)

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
    env: ShapeEnv | None = getattr(a, "shape_env", None) or getattr(b, "shape_env", None)
    if not env:
        return bound
    (first, left), (second, right) = env.factored(a), env.factored(b)
    if kind == "*":
        return env.product(first * second, left + right)
    if not left and not right:
        return bound
    if kind in ("+", "-"):
        return a if b == 0 else env.added(a, b, 1 if kind == "+" else -1)
    if kind in ("//", "%") and (quotient := env.quotient(a, b)) is not None:
        return quotient if kind == "//" else 0
    if kind == "//" and not right and second > 0:
        return env.floored(a, second)
    if kind in ("min", "max") and a == b:
        return a
    return env.product(1, [env.term(bound, kind, env.term_of(a), env.term_of(b))])
