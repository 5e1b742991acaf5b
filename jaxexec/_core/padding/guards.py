"""What a padding rule or a lowering may assume of sizes. Calls in which it fails are left to another executable."""

from collections.abc import Sequence

from jaxexec._core.padding.shapes import Dim, SymbolicDim, Unpaddable, bound_of, combine

ENDLESS = 2**31 - 1  # how Paddle writes the end of `x[i:]`


def positive(size: Dim) -> Dim:
    """The size of an axis, which is not empty. If its bound is 1, it is assumed always to be 1."""
    if bound_of(size) < 1:
        raise Unpaddable("a tensor is empty")
    if isinstance(size, SymbolicDim):
        size.shape_env.formulas.axes.update(size.factors)
        if size.bound == 1:
            size.shape_env.require_equal(size, 1)
    return 1 if bound_of(size) == 1 else size


def at_most(size: Dim, most: int) -> bool:
    """Whether its bound is no larger. If so, it is assumed never to be. A bound alone is no limit."""
    if isinstance(size, SymbolicDim) and size.bound <= most:
        limits = size.shape_env.formulas.limits
        limits[size.term] = min(most, limits.get(size.term, most))
    return bound_of(size) <= most


def is_negative(size: Dim) -> bool:
    """Whether its bound is, which is then assumed of every call."""
    if isinstance(size, SymbolicDim):
        size.shape_env.guard(size, combine("min", size, -1) if size.bound < 0 else combine("max", size, 0))
        size.shape_env.formulas.is_partial = True
    return bound_of(size) < 0


def same(a: Dim, b: Dim) -> Dim:
    """Two sizes that an op pairs up. They are one from now on."""
    if a != b:
        if not (symbolic := [size for size in (a, b) if isinstance(size, SymbolicDim)]):
            raise Unpaddable("it pairs axes of different sizes")
        symbolic[0].shape_env.require_equal(a, b)
        symbolic[0].shape_env.formulas.is_partial |= len(symbolic) == 1
    return a if isinstance(b, SymbolicDim) else b


def agree(a: Dim, b: Dim) -> bool:
    """Whether two sizes are equal at their bounds. If so, they are one from now on."""
    if is_equal := bound_of(a) == bound_of(b):
        same(a, b)
    return is_equal


def broadcast(*shapes: Sequence[Dim]) -> tuple[Dim, ...]:
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size != 1:
                result[axis] = size if result[axis] == 1 else same(result[axis], size)
    return tuple(result)


def fixed(size: Dim) -> int:
    if isinstance(size, SymbolicDim) and size != size.bound:  # which it is once it has been paired with a fixed axis
        raise Unpaddable("it works along an axis that is padded")
    return bound_of(size)


def sliced(size: Dim, first: Dim, last: Dim, step: int, dropped: bool = False) -> tuple[Dim, Dim]:
    """Where `[first:last:step]` starts on an axis, and its length. The step is positive."""
    start, width = _place(first, size), None
    if isinstance(first, int) and isinstance(last, int) and (first < 0) == (last < 0 or last >= ENDLESS):
        width = -((first - (0 if last >= ENDLESS else last)) // step)  # both ends count from the same side
    return start, as_expected((_place(last, size) - start + (step - 1)) // step, 1 if dropped else width)


def as_expected(length: Dim, expected: int | None) -> Dim:
    """If the length of a slice is the expected one at the bounds, it is assumed always to be."""
    if isinstance(length, SymbolicDim) and length.bound == expected:
        length.shape_env.require_equal(length, length.bound)
        return length.bound
    return length


def _place(index: Dim, size: Dim) -> Dim:
    if isinstance(index, SymbolicDim):
        index.shape_env.require_equal(index, combine("max", index, 0))
    elif index <= 0:
        return combine("max", size + max(index, -ENDLESS), 0) if index else 0
    return size if index == size or (isinstance(index, int) and index >= ENDLESS) else combine("min", index, size)
