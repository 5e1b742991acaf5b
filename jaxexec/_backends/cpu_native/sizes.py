"""Sizes, strides and offsets, which may depend on the sizes that an executable is called with.

A `SymbolicDim` is opaque, so two ways to compute the same stride would differ. Here a product is kept as its factors,
which makes equal products compare equal.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from jaxexec._core.padding.shapes import Dim, SymbolicDim, combine
from jaxexec._passes.rewrite import require


@dataclass(frozen=True, slots=True)
class Product:
    """A number times some run-time sizes, which are in the order of their steps."""

    coefficient: int
    factors: tuple[SymbolicDim, ...]

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, Product):
            return _product(self.coefficient * other.coefficient, self.factors + other.factors)
        return _product(self.coefficient * other, self.factors)

    def __floordiv__(self, other: Size) -> Size:
        divisor = other if isinstance(other, Product) else Product(other, ())
        rest = list(self.factors)
        for factor in divisor.factors:
            if factor in rest:
                rest.remove(factor)
        if len(rest) + len(divisor.factors) == len(self.factors) and self.coefficient % divisor.coefficient == 0:
            return _product(self.coefficient // divisor.coefficient, rest)
        return computed("//", self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return computed("//", other, self)

    def __add__(self, other: Size) -> Size:
        return computed("+", self, other) if other else self

    def __sub__(self, other: Size) -> Size:
        return computed("-", self, other)

    def __rsub__(self, other: Size) -> Size:
        return computed("-", other, self)

    __radd__, __rmul__ = __add__, __mul__


Size = int | Product
Shape = tuple[Size, ...]


def _product(coefficient: int, factors: Sequence[SymbolicDim]) -> Size:
    if not coefficient or not factors:
        return coefficient
    return Product(coefficient, tuple(sorted(factors, key=lambda factor: factor.step)))


def size_of(dim: Dim) -> Size:
    if not isinstance(dim, SymbolicDim):
        return int(dim)
    kind, *operands = dim.shape_env.formulas.steps[dim.step]
    if kind == "*":
        return count_of(size_of(dim.shape_env.dims[step]) for step in operands)
    return Product(1, (dim,))


def dim_of(size: Size) -> Dim:
    if not isinstance(size, Product):
        return size
    first, *rest = size.factors
    dim: Any = math.prod(rest, start=first)
    return combine("*", dim, size.coefficient)


def computed(operation: str, a: Size, b: Size) -> Size:
    """One of the operations that `Formulas` has."""
    return size_of(combine(operation, dim_of(a), dim_of(b)))


def bound(size: Size) -> int:
    """Its value when the executable's inputs are at their largest."""
    if not isinstance(size, Product):
        return size
    return size.coefficient * math.prod(factor.bound for factor in size.factors)


def count_of(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def positive(size: Size) -> Size:
    """The size of an axis. Calls in which it is empty or above its bound are left to another executable."""
    require(bound(size) > 0, "a tensor is empty")
    for factor in size.factors if isinstance(size, Product) else ():
        factor.shape_env.formulas.axes.add((factor.step, factor.bound))
    return 1 if bound(size) == 1 else size


def same(a: Size, b: Size) -> Size:
    """Two sizes that an op pairs up. Calls in which they differ are left to another executable."""
    if a == b:
        return a
    require(isinstance(a, Product) and isinstance(b, Product) and bound(a) == bound(b), "its sizes do not agree")
    assert isinstance(a, Product)
    a.factors[0].shape_env.require_equal(dim_of(a), dim_of(b))
    return a


def at_bound(size: Size) -> int:
    """Calls in which the size is not at its bound are left to another executable."""
    if isinstance(size, Product):
        size.factors[0].shape_env.require_equal(dim_of(size), bound(size))
    return bound(size)


def fixed(size: Size) -> int:
    require(not isinstance(size, Product), "a size that it needs is known only at run time")
    return bound(size)


def broadcast_shape(a: Shape, b: Shape) -> Shape:
    a, b = (1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b
    return tuple(y if x == 1 else x if y == 1 else same(x, y) for x, y in zip(a, b))
