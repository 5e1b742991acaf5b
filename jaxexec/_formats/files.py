"""Files and folders that are only read, whether on disk, in memory or in an archive."""

from __future__ import annotations

import io
import itertools
import lzma
import os
import tarfile
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import IO

from jaxexec.errors import FileError

Location = str | os.PathLike[str] | bytes | bytearray | memoryview  # a path, or a file's contents
_SEARCHED_FOLDERS = 256


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Turn what the system and the decompressors raise into a FileError."""
    try:
        yield
    except (OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile) as error:
        if isinstance(error, OSError) and error.errno:
            raise FileError(f"cannot read {label}: {error.strerror}") from error
        raise FileError(f"{label} is truncated or damaged ({error}). Fetch it again.") from error


@dataclass(frozen=True)
class File:
    label: str  # for messages
    size: int
    opener: Callable[[], IO[bytes]]
    position: int = 0  # in its archive: a compressed one is read fastest from front to back

    @staticmethod
    def at(location: Location, role: str = "the file") -> File:
        """The file at a path, or with those contents."""
        if isinstance(location, bytes | bytearray | memoryview):
            data = bytes(location)
            return File(f"{role} in memory", len(data), lambda: io.BytesIO(data))
        path = path_of(location)
        if not os.path.isfile(path):
            raise FileError(f"cannot find {role}: there is no such file as {path}")
        return File(str(path), path.stat().st_size, lambda: path.open("rb"))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with reading(self.label), self.opener() as stream:
            yield stream

    def read(self, limit: int = -1) -> bytes:
        with self.open() as stream:
            return stream.read(limit)


def path_of(location: object) -> Path:
    if not isinstance(location, str | os.PathLike):
        raise FileError(f"expected a path or a file's bytes, not {location!r:.60}")
    return Path(os.path.expanduser(os.fsdecode(location)))


def is_inside(name: str) -> bool:
    """Whether a relative name stays in the folder that it is joined to, on any system."""
    path = PureWindowsPath(name)
    return bool(path.parts) and not path.anchor and ".." not in path.parts and "\0" not in name


class Folder(ABC):
    label: str

    @abstractmethod
    def names(self) -> list[str]:
        """Of the files directly in it, in order, without hidden ones."""

    @abstractmethod
    def below(self) -> list[Folder]:
        """The folders in it where a model is worth looking for."""

    @abstractmethod
    def _file(self, name: str) -> File | None: ...

    def file(self, name: str) -> File | None:
        """The file of that name, which may come from a model and so is never followed out of the folder."""
        if not is_inside(name):
            raise FileError(f"the name {name!r} leads outside {self.label}, so it is not read")
        return self._file(name)


class DiskFolder(Folder):
    def __init__(self, path: Path) -> None:
        self.path, self.label = path, str(path)

    def names(self) -> list[str]:
        with reading(self.label), os.scandir(self.path) as entries:
            return sorted(entry.name for entry in entries if os.path.isfile(entry) and not entry.name.startswith("."))

    def below(self) -> list[Folder]:
        """Two levels, which reach a snapshot from the root of Hugging Face's cache of a model."""
        found = (path for pattern in ("[!.]*", "[!.]*/[!.]*") for path in self.path.glob(pattern))
        folders = (path for path in found if os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK))
        return [DiskFolder(path) for path in sorted(itertools.islice(folders, _SEARCHED_FOLDERS))]

    def _file(self, name: str) -> File | None:
        path = self.path.absolute() / name
        if os.path.islink(path) and not os.path.exists(path):
            raise FileError(
                f"{path} is a link to a file that is missing. Copy the folder with `cp -rL`, or fetch it again."
            )
        return File.at(path) if os.path.isfile(path) else None
