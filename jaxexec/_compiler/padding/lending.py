"""Lending the host's arrays to an executable that serves every size.

XLA's arrays have fixed shapes, but native kernels need only an address. So a tensor whose size varies stays with NumPy,
and the call passes a table of addresses after its sizes. Nothing is padded, cropped or copied.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxexec._compiler.recycling import recycled
from jaxexec._core.padding.context import MAX_SIZE_TERMS, Lent, Padding
from jaxexec._core.padding.shapes import Dim, bound_of
from jaxexec._core.values import ALIGNMENT, address_of, ready

_TABLE = 4 * MAX_SIZE_TERMS  # the byte at which it starts


def vector_length(slots: int) -> int:
    """Of the int32 vector: the sizes, the table's own address, each array's address and bytes, and a control word."""
    return MAX_SIZE_TERMS + 2 + 4 * slots + 1


class _Memory(bytearray):
    """That of the vector. XLA holds it until the call has ended, so the arrays outlive a wait that is interrupted."""

    arrays: list[np.ndarray]


class _Block(np.ndarray):
    """The memory of one result."""


def is_whole_result(value: Any) -> bool:
    """Whether it is an array that a call was lent for one result, and neither a view of that nor transient."""
    return type(value) is np.ndarray and type(value.base) is _Block


class Loan(NamedTuple):
    """The arrays of one call."""

    dynamic: list[Any]  # the inputs, with None for those that are lent
    vector: np.ndarray
    results: dict[int, np.ndarray]  # by position
    held: list[np.ndarray]  # by the vector, which JAX lets go of only at its next call; clear it once this has ended


class _Result(NamedTuple):
    position: int | None  # None if it only passes from one call of the kernels to the next
    terms: tuple[int, ...]  # of its shape
    dtype: np.dtype[Any]
    is_transient: bool  # no user gets it, so it may keep others alive


@dataclass(frozen=True)
class Loans:
    """The inputs and results that an executable is lent, in the order of their slots."""

    inputs: tuple[tuple[int, np.dtype[Any]], ...]  # the number and the dtype of each
    results: tuple[_Result, ...]
    shapes: dict[int, tuple[int, ...]]  # of the results by position. Each size that varies has a number below -1
    length: int  # of the vector

    @classmethod
    def of(cls, inputs: Sequence[Any], results: Sequence[Any], padding: Padding, transient: Collection[int]) -> Loans:
        """`transient` are the positions of the results that only later segments read."""
        given = tuple((number, one.dtype) for number, one in enumerate(inputs) if isinstance(one, Lent))
        positions = {one: position for position, one in enumerate(results) if isinstance(one, Lent)}
        made = (
            _Result(
                at := positions.get(one),
                tuple(map(padding.shape_env.term_of, one.dims)),
                one.dtype,
                at is None or at in transient,
            )
            for one in padding.lent[len(given) :]
        )
        names: dict[Dim, int] = {}
        shapes = {
            at: tuple(bound_of(n) if n == bound_of(n) else names.setdefault(n, -2 - len(names)) for n in one.dims)
            for one, at in positions.items()
        }
        return cls(given, tuple(made), shapes, len(padding.vector))

    def lend(self, dynamic: Sequence[Any], sizes: Sequence[int]) -> Loan:
        memory, kept, results = _Memory(4 * self.length + ALIGNMENT), list(dynamic), {}
        start = address_of(np.frombuffer(memory, np.uint8))
        skipped = -start % ALIGNMENT
        memory.arrays, table = [], [start + skipped + _TABLE]
        for number, dtype in self.inputs:
            array, kept[number] = _readable(dynamic[number], dtype), None
            memory.arrays.append(array)
            table += address_of(array), array.nbytes
        shapes = [[sizes[term] for term in result.terms] for result in self.results]
        counts = [math.prod(shape) * result.dtype.itemsize for shape, result in zip(shapes, self.results)]
        together = [count + ALIGNMENT for count, result in zip(counts, self.results) if result.is_transient]
        shared, used = recycled(sum(together)) if together else None, 0
        for (position, _, dtype, is_transient), shape, count in zip(self.results, shapes, counts):
            block = shared if shared is not None and is_transient else _Block(count + ALIGNMENT, np.uint8)
            address, offset = address_of(block), used if is_transient else 0
            offset += -(address + offset) % ALIGNMENT
            if is_transient:
                used = offset + count
            if position is not None:
                results[position] = np.ndarray(shape, dtype, block, offset)
            memory.arrays.append(block)
            table += address + offset, count
        struct.pack_into(f"{min(len(sizes), MAX_SIZE_TERMS)}i", memory, skipped, *sizes[:MAX_SIZE_TERMS])
        struct.pack_into(f"{len(table)}Q", memory, skipped + _TABLE, *table)
        return Loan(kept, np.ndarray(self.length, np.int32, memory, skipped), results, memory.arrays)


def _readable(given: Any, dtype: np.dtype[Any]) -> np.ndarray:
    array = given if type(given) is np.ndarray else np.asarray(ready(given))
    if array.dtype != dtype:
        raise TypeError(f"the executable takes {dtype}, and not {array.dtype}")
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()
