"""What a lowering may assume of sizes, which can depend on those that an executable is called with."""

from jaxexec._core.padding.shapes import Dim, SymbolicDim, bound_of
from jaxexec._passes.rewrite import require

Shape = tuple[Dim, ...]


def positive(size: Dim) -> Dim:
    """The size of an axis. Calls in which it is empty or above its bound are left to another executable."""
    require(bound_of(size) > 0, "a tensor is empty")
    if isinstance(size, SymbolicDim):
        size.shape_env.formulas.axes.update((factor, size.shape_env.bounds[factor]) for factor in size.factors)
    return 1 if bound_of(size) == 1 else size


def same(a: Dim, b: Dim) -> Dim:
    """Two sizes that an op pairs up. Calls in which they differ are left to another executable."""
    if a == b:
        return a
    require(
        isinstance(a, SymbolicDim) and isinstance(b, SymbolicDim) and bound_of(a) == bound_of(b),
        "its sizes do not agree",
    )
    assert isinstance(a, SymbolicDim)
    a.shape_env.require_equal(a, b)
    return a


def at_bound(size: Dim) -> int:
    """Calls in which the size is not at its bound are left to another executable."""
    if isinstance(size, SymbolicDim):
        size.shape_env.require_equal(size, bound_of(size))
    return bound_of(size)


def fixed(size: Dim) -> int:
    require(not isinstance(size, SymbolicDim), "a size that it needs is known only at run time")
    return bound_of(size)


def broadcast_shape(a: Shape, b: Shape) -> Shape:
    a, b = (1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b
    return tuple(y if x == 1 else x if y == 1 else same(x, y) for x, y in zip(a, b))
