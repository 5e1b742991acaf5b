"""Keeping exact weights out of memory while kernels read narrower copies.

They go to an unnamed temporary file, and are mapped from there: the system reads a page only when something uses it.
The model's own file would not do, since it may be compressed, and may change or be overwritten by `save`.
"""

import mmap
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import IO, Any

import numpy as np

from jaxexec._core.values import is_jax
from jaxexec._runtime.scope import Variable

MIN_SPILLED_BYTES = 1 << 18  # of a variable
MIN_TOTAL_BYTES = 1 << 25  # less is not worth a file


class Spill(ExitStack):
    """A file with a place for each of the variables that is large. The mapping outlives it."""

    def __init__(self, variables: Iterable[Variable]) -> None:
        super().__init__()
        self._places: dict[Variable, int] = {}
        self._size = 0
        self._opened: tuple[IO[bytes], mmap.mmap] | None = None
        for variable in variables:
            if _is_resident(variable.held) and variable.held.nbytes >= MIN_SPILLED_BYTES:
                self._places[variable] = self._size
                self._size += -(-variable.held.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE

    def move(self, variable: Variable, version: int) -> None:
        """Where no file can be written, the variable stays in memory."""
        held, place = variable.held, self._places.pop(variable, None)
        if place is None or self._size < MIN_TOTAL_BYTES or variable.version != version:
            return
        array = np.ascontiguousarray(held)
        try:
            file, mapping = self._opened = self._opened or self._open()
            file.seek(place)
            file.write(array.reshape(-1).view(np.uint8).data)
            file.flush()
        except OSError:
            self._places.clear()
        else:
            variable.recast(np.ndarray(array.shape, array.dtype, mapping, place), version)

    def _open(self) -> tuple[IO[bytes], mmap.mmap]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        self.callback(_close, file)
        file.truncate(self._size)
        return file, mmap.mmap(file.fileno(), self._size, access=mmap.ACCESS_READ)


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # on a full disk, the last write fails once more
        file.close()


def _is_resident(value: Any) -> bool:
    return is_jax(value) or (isinstance(value, np.ndarray) and not isinstance(value.base, mmap.mmap))
