"""The disk cache's files of weights, for one family of models: those whose weights have the same names and shapes."""

import contextlib
import os
import shutil
import time
import weakref
from collections.abc import Collection, Hashable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jaxexec._compiler import disk
from jaxexec._runtime.weight_file import WeightFile

MAX_WAIT = 120.0  # seconds, for another process that is writing the same weights
MIN_SPARE_DISK = 0.5  # times a new file's size, which must stay free
TOUCH_INTERVAL = 3600.0  # seconds. Marking a file as used makes every process that has mapped it check it again

_OPEN: weakref.WeakValueDictionary[Hashable, WeightFile] = weakref.WeakValueDictionary()  # by `_identity`


class Found(NamedTuple):
    file: WeightFile
    value: Any  # with pieces


class WeightCache:
    def __init__(self, home: Path, family: Any) -> None:
        self.home, self._subject = home, disk.digest((family, disk.installation()))
        self._damaged: list[Path] = []

    def files(self) -> list[tuple[Path, os.stat_result]]:
        """Most recently used first."""
        found = reversed(disk.files(self._subject))
        return [(path, status) for path, status in found if path.suffix == disk.WEIGHTS and disk.is_trusted(status)]

    def find(self, keys: Collection[Hashable]) -> dict[Hashable, Found]:
        """Those that a sound file has."""
        found, self._damaged = dict[Hashable, Found](), []
        for path, status in self.files():
            if absent := [key for key in keys if key not in found]:
                try:
                    found |= _found_in(path, status, absent)
                except OSError:
                    self._damaged.append(path)
        return found

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """One process writes, and the others then find its file. The system unlocks when a process dies."""
        import filelock  # slow to import

        disk.try_writing(self.home)  # on Windows, a lock that may not be made looks like one that is held
        with filelock.FileLock(self.home / f"{self._subject:0<64}{disk.LOCK}", timeout=MAX_WAIT):
            yield

    def remove_damaged(self) -> None:
        """Those that the last `find` met. If that had the lock, a file that was not whole has lost its writer."""
        for path in self._damaged:
            with contextlib.suppress(OSError):
                path.unlink()

    @contextlib.contextmanager
    def new_file(self, size: int) -> Iterator[WeightFile]:
        """For about `size` bytes. The block finishes it. It is named at once, as Windows renames no open file."""
        if shutil.disk_usage(self.home).free < size * (1 + MIN_SPARE_DISK):
            raise OSError("the disk is nearly full")
        path = self.home / f"{self._subject}{os.urandom(16).hex()}{disk.WEIGHTS}"
        stream = open(path, "xb+", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
        file = WeightFile(stream)
        try:
            yield file
        except BaseException:
            with contextlib.suppress(OSError):
                path.unlink()
            raise
        _OPEN[_identity(path, os.fstat(stream.fileno()))] = file
        disk.shrink()


def _found_in(path: Path, status: os.stat_result, keys: Collection[Hashable]) -> dict[Hashable, Found]:
    file = _opened(path, status)
    values = {key: file.table[key] for key in keys if key in file.table}
    if values and time.time() - status.st_mtime > TOUCH_INTERVAL:
        with contextlib.suppress(OSError):
            os.utime(path)
    if not file.holds(values.values()):
        raise OSError(f"{path} is damaged")
    return {key: Found(file, value) for key, value in values.items()}


def _opened(path: Path, status: os.stat_result) -> WeightFile:
    """All the models of a process share one mapping of it."""
    if (file := _OPEN.get(_identity(path, status))) is None:
        file = WeightFile(stream := path.open("rb", buffering=0))
        if not disk.is_trusted(status := os.fstat(stream.fileno())):
            raise PermissionError(f"{path} belongs to another user")
        _OPEN[_identity(path, status)] = file
    return file


def _identity(path: Path, status: os.stat_result) -> Hashable:
    return path, status.st_ino
