"""A file of arrays that are mapped, so that all the processes that read them hold one copy.

It is written once. Each array has a checksum, and is compared with it before it is used. Someone may still
write to it, so what is computed from a view counts only if the file has kept its *stamp* meanwhile.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import pickle
import struct
import time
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
from jaxexec._runtime.mapping import Mapping, catch_truncation, mapped

HUGE_PAGE = 1 << 21
WINDOW = 8 * HUGE_PAGE  # bytes that are mapped at a time, to be checked or copied
MIN_PIECE_BYTES = 1 << 14  # a smaller array stays in the table
CLOCK_TICK = 0.02  # seconds, for which a file's times may stand still
_HEADER = struct.Struct("<QQ16s")  # the table's start, size and checksum. Written last, it makes the file whole

Stamp = tuple[int, int, int]  # a file's size and times. Every write changes it as it starts


@dataclass(frozen=True)
class Piece:
    """Stands for an array in a value."""

    start: int
    summary: Summary


class WeightFile:
    """It keeps `stream` open, and so its contents, even if the file is deleted. Its methods may raise OSError."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._used: dict[bytes, Piece] = {}  # those that were written or asked for here, by checksum. It only grows
        self._checked: tuple[Stamp | None, int] = None, 0  # under that stamp, so many of them were sound
        self._end, self._size = ALIGNMENT, 0  # of what has been added, and of the file
        self._whole: Callable[[], Mapping | None] = lambda: None  # its mapping, for as long as a view has it
        self._is_damaged = ctypes.c_bool()  # for good. A read past its end sets it too
        weakref.finalize(self, stream.close).atexit = False

    def add(self, value: Any) -> Any:
        """Write its arrays, each of them once. Return it with pieces in their places."""
        return jax.tree.map(lambda leaf: self._append(leaf) if _is_large(leaf) else leaf, to_host(value))

    def finish(self, table: dict[Hashable, Any]) -> None:
        """`table` has values that `add` gave, for other processes to find."""
        piece = self._append(np.frombuffer(pickle.dumps(table), np.uint8))
        self._write(0, _HEADER.pack(piece.start, piece.summary.nbytes, piece.summary.checksum))
        self.table = table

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
        pieces = (leaf for leaf in jax.tree.leaves(list(values)) if isinstance(leaf, Piece))
        self._used |= {piece.summary.checksum: piece for piece in pieces}
        return self.stamp() is not None

    def stamp(self) -> Stamp | None:
        """One under which the arrays in use are sound, or None. They are read again only if the file was touched."""
        stamp, (seen, count) = self._stamp_now(), self._checked
        if stamp and (stamp, len(self._used)) != (seen, count):
            pieces = list(self._used.values())
            self._wait_for_writes(stamp)
            if not self._are_sound(pieces[count if stamp == seen else 0 :]):
                self._is_damaged.value = True
                return None
            self._checked = stamp, len(pieces)
        catch_truncation()
        return stamp

    def has_kept(self, stamp: Stamp) -> bool:
        """Whether its views have read the right values ever since it gave that stamp."""
        return self._stamp_now() == stamp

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

    def _stamp_now(self) -> Stamp | None:
        try:
            status = os.fstat(self._stream.fileno())
        except OSError:  # a network file system has lost it
            self._is_damaged.value = True
        return None if self._is_damaged else (status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def _wait_for_writes(self, stamp: Stamp) -> None:
        """For those that leave the stamp as it is: any that starts in the same tick, and any that is under way."""
        time.sleep(min(max(stamp[-1] / 1e9 + CLOCK_TICK - time.time(), 0), CLOCK_TICK))
        with contextlib.suppress(AttributeError, OSError):  # one of these needs the lock that a write holds
            os.pread(self._stream.fileno(), 1, 0)  # on XFS
            os.lseek(self._stream.fileno(), 0, os.SEEK_DATA)  # on ext4 and tmpfs

    def _are_sound(self, pieces: list[Piece]) -> bool:
        try:
            return all(in_parallel(lambda piece: checksum_of(self._parts(piece)) == piece.summary.checksum, pieces))
        except OSError:
            return False

    def _parts(self, piece: Piece) -> Iterator[memoryview]:
        """Its bytes. Each part has a mapping of its own, which goes with it."""
        end = piece.start + piece.summary.nbytes
        for start in range(piece.start - piece.start % HUGE_PAGE, end, WINDOW):
            yield memoryview(self._map(start, min(WINDOW, end - start)))[max(piece.start - start, 0) :]

    def _map(self, start: int, size: int) -> Mapping:
        return mapped(self._stream, start, size, self._is_damaged)

    def _append(self, array: np.ndarray) -> Piece:
        summary = summary_of(array)
        if same := self._used.get(summary.checksum):
            return Piece(same.start, summary)
        piece, end = Piece(self._end, summary), self._end + summary.nbytes
        # Linux gives a part of a file a huge page only if the first write to it covers it whole.
        if (last := (end - 1) // HUGE_PAGE * HUGE_PAGE) >= self._size:
            self._write(last, bytes(HUGE_PAGE))
            self._size = last + HUGE_PAGE
        self._write(piece.start, bytes_of(array))
        self._used[summary.checksum], self._end = piece, end + -end % ALIGNMENT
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
