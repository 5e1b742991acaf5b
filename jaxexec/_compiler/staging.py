"""Host memory in which inputs are laid out for a call. Each thread keeps its own, since fresh pages are slow."""

import functools
import math
import threading

import numpy as np

from jaxexec._core.values import ALIGNMENT, aligned_zeros

MAX_KEPT_BYTES = 64 << 20  # for one thread
MIN_STAGED_BYTES = 1 << 14  # malloc has a smaller block at hand

_KEPT = threading.local()
_NOTHING = np.zeros(0, np.uint8)


class Staging:
    """A `with` block that uses its memory must wait for the call that reads it. After an exception none is reused."""

    def __enter__(self) -> "Staging":
        _let_malloc_keep_results()
        self.memory, self.used = vars(_KEPT).pop("memory", _NOTHING), 0
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if not error:
            grows = self.memory.size < self.used <= MAX_KEPT_BYTES
            _KEPT.memory = aligned_zeros((self.used,), _NOTHING.dtype) if grows else self.memory

    def room(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """An array that XLA reads in place. One of floats may hold any values, and any other holds zeros."""
        size = math.prod(shape) * dtype.itemsize
        if dtype.kind != "f" or size < MIN_STAGED_BYTES:
            return aligned_zeros(shape, dtype)
        start, self.used = self.used, self.used + size + -size % ALIGNMENT
        fits = self.used <= self.memory.size
        return self.memory[start : start + size].view(dtype).reshape(shape) if fits else aligned_zeros(shape, dtype)

    def aligned(self, array: np.ndarray) -> np.ndarray:
        """XLA would copy a misaligned array itself, into fresh memory and on another thread."""
        if array.nbytes < MIN_STAGED_BYTES or (array.flags.c_contiguous and array.ctypes.data % ALIGNMENT == 0):
            return array
        room = self.room(array.shape, array.dtype)
        room[...] = array
        return room


def release_staging() -> None:
    """Free what every thread keeps. One that is in a call has taken its memory out."""
    global _KEPT
    _KEPT = threading.local()


@functools.cache
def _let_malloc_keep_results() -> None:
    """glibc hands freed memory back to the system, unless the process has once freed a block about half as large.

    So every call's results would land on fresh pages. This block is never touched, and costs nothing.
    """
    np.empty(30 << 20, np.uint8)
