"""Large blocks of host memory that go from one call to a later one, as a training step's activations do.

Fresh pages take about as long to get as the step takes to fill them, so a block is kept once its last array is gone.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from jaxexec._core.values import ALIGNMENT

MIN_RECYCLED_BYTES = 1 << 20  # malloc has a smaller block at hand
MAX_WASTE = 4  # how many times too large a block may be
HUGE_BYTES = 2 << 30  # a larger block is kept only if it is not the first, so that one huge input leaves nothing

_IDLE: dict[int, np.ndarray] = {}  # by id. Each operation on it is atomic, and a finalizer could not take a lock
_has_lent_huge = False


class _Lease:
    """The owner of a block's arrays, to NumPy. It hands the block back to `idle`."""

    def __init__(self, block: np.ndarray, idle: dict[int, np.ndarray]) -> None:
        self.block, self.idle, self.__array_interface__ = block, idle, block.__array_interface__

    def __del__(self) -> None:
        self.idle[id(self.block)] = self.block


def recycled(size: int) -> np.ndarray:
    """At least that many bytes, which may hold any values."""
    global _has_lent_huge
    if size < MIN_RECYCLED_BYTES:
        return np.empty(size, np.uint8)
    if block := _take(size):
        return np.asarray(block)
    release_recycled()  # so that no more is ever held than was once in use together
    if size > HUGE_BYTES and not _has_lent_huge:
        _has_lent_huge = True
        return np.empty(size, np.uint8)
    return np.asarray(_Lease(np.empty(size + size // 3, np.uint8), _IDLE))  # pages that are never touched cost nothing


def copies_of(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """They lie in one such block."""
    *starts, size = accumulate((array.nbytes + -array.nbytes % ALIGNMENT for array in arrays), initial=0)
    block = recycled(size)
    copies = [np.ndarray(array.shape, array.dtype, block, start) for array, start in zip(arrays, starts)]
    for copy, array in zip(copies, arrays):
        copy[...] = array
    return copies


def _take(size: int) -> _Lease | None:
    for block in sorted(_IDLE.copy().values(), key=len):
        if size <= block.size <= MAX_WASTE * size and _IDLE.pop(id(block), None) is not None:
            return _Lease(block, _IDLE)
    return None


def release_recycled() -> None:
    _IDLE.clear()
