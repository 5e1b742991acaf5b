"""A file of arrays that are mapped, so that all the processes that read them hold one copy.

It is written once. Each array has a checksum, and is compared with it before it is used.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import pickle
import struct
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import jax
import numpy as np

from jaxexec._core import registry
from jaxexec._core.threads import in_parallel
from jaxexec._core.values import ALIGNMENT, Encoded, decoded, to_host
from jaxexec._formats.summaries import Summary, bytes_of, checksum_of, summary_of

HUGE_PAGE = 1 << 21
WINDOW = 8 * HUGE_PAGE  # bytes that are mapped at a time, to be checked or copied
MIN_PIECE_BYTES = 1 << 14  # a smaller array stays in the table
_HEADER = struct.Struct("<QQ16s")  # the table's start, size and checksum. Written last, it makes the file whole


@dataclass(frozen=True)
class Piece:
    """Stands for an array in a value."""

    start: int
    summary: Summary


class WeightFile:
    """It keeps `stream` open, and so its contents, even if the file is deleted. Its methods may raise OSError."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._stamp = stream, _stamp_of(stream)
        self._sound: dict[bytes, Piece] = {}  # those that were written or checked here, by checksum
        self._end, self._size = ALIGNMENT, 0  # of what has been added, and of the file
        self._whole: Callable[[], mmap.mmap | None] = lambda: None  # its mapping, for as long as a view has it
        self.is_damaged = False
        weakref.finalize(self, stream.close).atexit = False

    def add(self, value: Any) -> Any:
        """Write its arrays, each of them once. Return it with pieces in their places."""
        return jax.tree.map(lambda leaf: self._append(leaf) if _is_large(leaf) else leaf, to_host(value))

    def finish(self, table: dict[Hashable, Any]) -> None:
        """`table` has values that `add` gave, for other processes to find."""
        piece = self._append(np.frombuffer(pickle.dumps(table), np.uint8))
        self._write(0, _HEADER.pack(piece.start, piece.summary.nbytes, piece.summary.checksum))
        self.table, self._stamp = table, _stamp_of(self._stream)

    @cached_property
    def table(self) -> dict[Hashable, Any]:
        start, size, checksum = _HEADER.unpack(self._map(0, _HEADER.size))
        if start + size > os.fstat(self._stream.fileno()).st_size:
            raise OSError("it is truncated")
        data = self.copy(Piece(start, Summary(np.dtype("uint8"), (size,), checksum)))
        registry.translators()  # the backend that made the values imports from it
        with registry.importing():
            table: dict[Hashable, Any] = pickle.loads(data.data)
        return table

    def holds(self, values: Iterable[Any]) -> bool:
        """Whether their arrays are as they were written. It reads each once, and leaves none in this process."""
        if self.is_intact():
            pieces = (leaf for leaf in jax.tree.leaves(list(values)) if isinstance(leaf, Piece))
            self._check([piece for piece in pieces if piece.summary.checksum not in self._sound])
        return not self.is_damaged

    def is_intact(self) -> bool:
        """Whether what has been checked may still be read. Unless the file was touched, this takes one system call."""
        try:
            if not self.is_damaged and (stamp := _stamp_of(self._stream)) != self._stamp:
                self._check(list(self._sound.values()))
                self._stamp = stamp
        except OSError:  # a network file system has lost it
            self.is_damaged = True
        return not self.is_damaged

    def view(self, value: Any) -> Any:
        """With read-only arrays that lie in the file. It must hold them, and be given no more."""
        whole = self._whole() or self._map(0, 0)
        self._whole = weakref.ref(whole)

        def array(piece: Piece) -> np.ndarray:
            if piece.start + piece.summary.nbytes > len(whole):
                raise OSError("it is truncated")
            return np.ndarray(piece.summary.shape, piece.summary.dtype, whole, piece.start)

        return _with_arrays(value, array)

    def copy(self, value: Any) -> Any:
        """With arrays of its own."""

        def array(piece: Piece) -> np.ndarray:
            found, start = np.empty(piece.summary.shape, piece.summary.dtype), 0
            for part in self._parts(piece):
                bytes_of(found)[start : (start := start + len(part))] = part
            if summary_of(found) != piece.summary:
                raise OSError("it has been changed")
            return found

        return _with_arrays(value, array)

    def _check(self, pieces: list[Piece]) -> None:
        try:
            is_sound = all(in_parallel(lambda piece: checksum_of(self._parts(piece)) == piece.summary.checksum, pieces))
        except OSError:
            is_sound = False
        if is_sound:
            self._sound |= {piece.summary.checksum: piece for piece in pieces}
        else:
            self.is_damaged = True

    def _parts(self, piece: Piece) -> Iterator[memoryview]:
        """Its bytes. Each part has a mapping of its own, which goes with it."""
        end = piece.start + piece.summary.nbytes
        for start in range(piece.start - piece.start % HUGE_PAGE, end, WINDOW):
            yield memoryview(self._map(start, min(WINDOW, end - start)))[max(piece.start - start, 0) :]

    def _map(self, start: int, size: int) -> mmap.mmap:
        try:
            mapping = mmap.mmap(self._stream.fileno(), size, access=mmap.ACCESS_READ, offset=start)
        except (ValueError, OverflowError):
            raise OSError("it is truncated") from None
        with contextlib.suppress(AttributeError, OSError):  # Linux then reads from the disk into huge pages
            mapping.madvise(mmap.MADV_HUGEPAGE)
        return mapping

    def _append(self, array: np.ndarray) -> Piece:
        summary = summary_of(array)
        if same := self._sound.get(summary.checksum):
            return Piece(same.start, summary)
        piece, end = Piece(self._end, summary), self._end + summary.nbytes
        # Linux gives a part of a file a huge page only if the first write to it covers it whole.
        if (last := (end - 1) // HUGE_PAGE * HUGE_PAGE) >= self._size:
            self._write(last, bytes(HUGE_PAGE))
            self._size = last + HUGE_PAGE
        self._write(piece.start, bytes_of(array))
        self._sound[summary.checksum], self._end = piece, end + -end % ALIGNMENT
        return piece

    def _write(self, start: int, data: bytes | memoryview) -> None:
        self._stream.seek(start)
        rest = memoryview(data)
        while rest:
            rest = rest[self._stream.write(rest) :]


@dataclass(frozen=True, eq=False)
class Stored(Encoded):
    """What a variable holds while its value lies in a file, plain or packed. Each reader gets a copy."""

    file: WeightFile
    value: Any  # with pieces
    summary: Summary  # of the plain value
    recover: Callable[[OSError], np.ndarray] | None = None  # gets it elsewhere, if the file has lost it
    is_exact = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.summary.shape

    def decoded(self) -> np.ndarray:
        try:
            array: np.ndarray = decoded(self.file.copy(self.value))
        except OSError as error:
            if not self.recover:
                raise
            return self.recover(error)
        return array


def _is_large(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.nbytes >= MIN_PIECE_BYTES


def _with_arrays(value: Any, array: Callable[[Piece], np.ndarray]) -> Any:
    return jax.tree.map(lambda leaf: array(leaf) if isinstance(leaf, Piece) else leaf, value)


def _stamp_of(stream: IO[bytes]) -> tuple[int, int, int]:
    """Every write changes it."""
    status = os.fstat(stream.fileno())
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
