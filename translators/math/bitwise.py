"""Operations on the bits of integers and booleans."""

from jaxexec.rules import Array, namespace, rule

from .._shared.broadcasting import binary

binary("bitwise_and", lambda xp, x, y: x & y)
binary("bitwise_or", lambda xp, x, y: x | y)
binary("bitwise_xor", lambda xp, x, y: x ^ y)


@rule("bitwise_not", elementwise=True)
def bitwise_not(x: Array) -> Array:
    return ~x


def _fits(x: Array, shift: Array) -> Array:
    return (shift >= 0) & (shift < 8 * x.dtype.itemsize)


@rule("bitwise_left_shift", elementwise=True)
def bitwise_left_shift(x: Array, y: Array, *, is_arithmetic: bool = True) -> Array:
    """To the left, an arithmetic shift and a logical one are the same."""
    return namespace(x, y).where(_fits(x, y), x << y, 0)


@rule("bitwise_right_shift", elementwise=True)
def bitwise_right_shift(x: Array, y: Array, *, is_arithmetic: bool = True) -> Array:
    xp = namespace(x, y)
    if is_arithmetic and x.dtype.kind == "i":
        return x >> xp.where(_fits(x, y), y, 8 * x.dtype.itemsize - 1)
    unsigned = f"u{x.dtype.itemsize}"
    return xp.where(_fits(x, y), (x.astype(unsigned) >> y.astype(unsigned)).astype(x.dtype), 0)
