"""The checks that an op makes of its input's values. Each gives the same tensor, or fails as the op's rule does."""

from .elementwise import combined, step
from .table import Lazy


def ensured(x: Lazy, holds: Lazy, otherwise: str) -> Lazy:
    """`otherwise` is the error, unless the condition holds for each element."""
    return Lazy.elementwise("ensure", x.dtype, x, holds.astype(bool), failure=otherwise)


def probabilities(x: Lazy, otherwise: str) -> Lazy:
    return ensured(x, combined("equal", x.shared().then(step("clamp", 0, 1)), x), otherwise)
