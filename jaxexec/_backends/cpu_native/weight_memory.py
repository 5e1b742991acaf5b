"""Memory for packed weights, on huge pages where the system has them.

A model reads all its weights on every call. On small pages each 4 KB of them is a miss of the TLB, which costs up to a
tenth of the time. A huge page is larger than most weights, so several share a slab. It is freed with the last.
"""

import contextlib
import mmap
import threading
import weakref
from typing import Any

import numpy as np

from jaxexec._core.values import ALIGNMENT, aligned_zeros

SLAB_BYTES = 16 << 20
MIN_SLAB_SHARE = 1 << 19  # bytes. A smaller weight is soon copied into a bundle, and would leave a hole


class _Slabs:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: weakref.ref[mmap.mmap] | None = None
        self._used = 0

    def take(self, size: int) -> tuple[mmap.mmap, int]:
        """A slab, and where that many fresh bytes start in it."""
        with self._lock:
            slab = self._last() if self._last else None
            if slab is None or self._used + size > len(slab):
                slab = mmap.mmap(-1, SLAB_BYTES, access=mmap.ACCESS_COPY)
                with contextlib.suppress(AttributeError, OSError):  # only Linux knows this advice
                    slab.madvise(mmap.MADV_HUGEPAGE)
                self._last, self._used = weakref.ref(slab), 0
            start, self._used = self._used, self._used + size + -size % ALIGNMENT
            return slab, start


_SLABS = _Slabs()


def weight_zeros(count: int, dtype: np.dtype[Any]) -> np.ndarray:
    """An aligned array that will be kept for as long as a model is."""
    if not MIN_SLAB_SHARE < count * dtype.itemsize <= SLAB_BYTES // 4:  # NumPy itself asks for huge pages beyond that
        return aligned_zeros((count,), dtype)
    slab, start = _SLABS.take(count * dtype.itemsize)
    return np.frombuffer(slab, dtype, count, start)
