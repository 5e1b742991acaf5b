"""Large blocks of host memory that go from one call to a later one, as a training step's activations do.

Fresh pages take about as long to get as the step takes to fill them, so a block is kept once its last array is gone.
"""

import numpy as np

MAX_IDLE_BYTES = 2 << 30  # for the whole process
MIN_RECYCLED_BYTES = 1 << 20  # malloc has a smaller block at hand
MAX_WASTE = 4  # how many times too large a block may be

_IDLE: dict[int, np.ndarray] = {}  # by id. Each operation on it is atomic, and a finalizer could not take a lock


class _Lease:
    """The owner of a block's arrays, to NumPy."""

    def __init__(self, block: np.ndarray) -> None:
        self.block, self.__array_interface__ = block, block.__array_interface__

    def __del__(self, idle: dict[int, np.ndarray] = _IDLE, most: int = MAX_IDLE_BYTES) -> None:  # also at exit
        if sum(block.size for block in idle.copy().values()) + self.block.size <= most:
            idle[id(self.block)] = self.block


def recycled(size: int) -> np.ndarray:
    """At least that many bytes, which may hold any values."""
    if size < MIN_RECYCLED_BYTES:
        return np.empty(size, np.uint8)
    for block in sorted(_IDLE.copy().values(), key=len):
        if size <= block.size <= MAX_WASTE * size and _IDLE.pop(id(block), None) is not None:
            return np.asarray(_Lease(block))
    release_recycled()  # so that no more is ever held than was once in use together
    return np.asarray(_Lease(np.empty(size + size // 8, np.uint8)))  # pages that are never touched cost nothing


def release_recycled() -> None:
    _IDLE.clear()
