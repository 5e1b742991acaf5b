"""Telling tensors by their contents. A file's name, size and times cannot, since they outlive a change or a copy."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

MIN_SUMMARIZED_BYTES = 1 << 16  # a smaller weight is simply read


@dataclass(frozen=True)
class Summary:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    checksum: bytes

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def summary_of(array: np.ndarray) -> Summary:
    return Summary(array.dtype, array.shape, checksum_of([bytes_of(array)]))


def checksum_of(parts: Iterable[memoryview]) -> bytes:
    """About as fast as memory is read."""
    import xxhash  # a small model needs none

    checksum = xxhash.xxh3_128()
    for part in parts:
        checksum.update(part)
    return checksum.digest()


def bytes_of(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
