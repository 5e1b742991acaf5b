"""Lending the host's arrays to an executable that serves every size.

XLA's arrays have fixed shapes, but native kernels need only an address. So a tensor whose size varies stays with NumPy,
and the call passes a table of addresses after its sizes. Nothing is padded, cropped or copied.
"""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxexec._core.padding.context import MAX_SIZE_TERMS, Lent
from jaxexec._core.padding.shapes import ShapeEnv
from jaxexec._core.values import ALIGNMENT, ready

_TABLE = 4 * MAX_SIZE_TERMS  # the byte at which it starts


def vector_length(slots: int) -> int:
    """Of the int32 vector: the sizes, the table's own address, each array's address and bytes, and a control word."""
    return MAX_SIZE_TERMS + 2 + 4 * slots + 1


class _Memory(bytearray):
    """That of the vector. XLA holds it until the call has ended, so the arrays outlive a wait that is interrupted."""

    arrays: list[np.ndarray]


class Loan(NamedTuple):
    """The arrays of one call."""

    dynamic: list[Any]  # the inputs, with None for those that are lent
    vector: np.ndarray
    results: dict[int, np.ndarray]  # by position
    held: list[np.ndarray]  # by the vector, which JAX lets go of only at its next call; clear it once this has ended


class _Result(NamedTuple):
    position: int
    terms: tuple[int, ...]  # of its shape
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Loans:
    """The inputs and results that an executable is lent, in the order of their slots."""

    inputs: tuple[tuple[int, np.dtype[Any]], ...]  # the number and the dtype of each
    results: tuple[_Result, ...]
    length: int  # of the vector

    @classmethod
    def of(cls, inputs: Sequence[Any], results: Sequence[Any], shape_env: ShapeEnv, length: int) -> Loans:
        made = sorted((one.slot, position) for position, one in enumerate(results) if isinstance(one, Lent))
        return cls(
            tuple((number, given.dtype) for number, given in enumerate(inputs) if isinstance(given, Lent)),
            tuple(_Result(at, tuple(map(shape_env.term_of, results[at].dims)), results[at].dtype) for _, at in made),
            length,
        )

    def lend(self, dynamic: Sequence[Any], sizes: Sequence[int]) -> Loan:
        memory, kept, results = _Memory(4 * self.length + ALIGNMENT), list(dynamic), {}
        start = _address(memory)
        skipped = -start % ALIGNMENT
        memory.arrays, table = [], [start + skipped + _TABLE]
        for number, dtype in self.inputs:
            array, kept[number] = _readable(dynamic[number], dtype), None
            memory.arrays.append(array)
            table += _address(array) if array.flags.writeable else array.ctypes.data, array.nbytes
        for position, terms, dtype in self.results:
            shape = [sizes[term] for term in terms]
            block = np.empty((count := math.prod(shape) * dtype.itemsize) + ALIGNMENT, np.uint8)
            offset = -(address := _address(block)) % ALIGNMENT
            results[position] = np.ndarray(shape, dtype, block, offset)
            memory.arrays.append(block)
            table += address + offset, count
        struct.pack_into(f"{min(len(sizes), MAX_SIZE_TERMS)}i", memory, skipped, *sizes[:MAX_SIZE_TERMS])
        struct.pack_into(f"{len(table)}Q", memory, skipped + _TABLE, *table)
        return Loan(kept, np.ndarray(self.length, np.int32, memory, skipped), results, memory.arrays)


def _address(writable: Any) -> int:
    """In a third of the time of NumPy's `ctypes.data`."""
    return ctypes.addressof(ctypes.c_char.from_buffer(writable))


def _readable(given: Any, dtype: np.dtype[Any]) -> np.ndarray:
    array = given if type(given) is np.ndarray else np.asarray(ready(given))
    if array.dtype != dtype:
        raise TypeError(f"the executable takes {dtype}, and not {array.dtype}")
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()
