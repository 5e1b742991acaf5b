"""Zip and tar archives as folders. Nothing is unpacked: members are read where they lie."""

import bz2
import gzip
import lzma
import posixpath
import tarfile
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, Any

from jaxexec._formats.files import File, Folder, is_inside
from jaxexec.errors import FileError

MAX_MEMBERS = 100_000
MAX_RATIO = 100  # of the unpacked size to the archive's; weights hardly compress at all
ALWAYS_ALLOWED = 256 << 20  # unpacked bytes, whatever the ratio

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ\0": lzma.open}
_ZIP = (b"PK\3\4", b"PK\5\6")

Tree = dict[str, dict[str, File]]  # by folder, then by name


def is_archive(head: bytes) -> bool:
    return head.startswith((*_ZIP, *_DECOMPRESSORS)) or head[257:263] in (b"ustar\0", b"ustar ")


class ArchiveFolder(Folder):
    def __init__(self, archive: str, tree: Tree, path: str = "") -> None:
        self.archive, self.tree, self.path = archive, tree, path
        self.label = f"{archive}/{path}".rstrip("/")

    def names(self) -> list[str]:
        return sorted(name for name in self.tree.get(self.path, ()) if not name.startswith("."))

    def below(self) -> list[Folder]:
        inner = (path for path in sorted(self.tree) if path != self.path and path.startswith(self.path))
        return [ArchiveFolder(self.archive, self.tree, path) for path in inner if "/." not in f"/{path}"]

    def _file(self, name: str) -> File | None:
        folder, base = posixpath.split(posixpath.join(self.path, name))
        return self.tree.get(folder, {}).get(base)


@contextmanager
def open_archive(archive: File) -> Iterator[Folder]:
    """Its root. The members can be read until the `with` block ends."""
    limit = max(ALWAYS_ALLOWED, MAX_RATIO * archive.size)
    head, tree, total = archive.read(8), defaultdict[str, dict[str, File]](dict), 0
    with archive.open() as stream, ExitStack() as stack:
        decompress = next((found for magic, found in _DECOMPRESSORS.items() if head.startswith(magic)), None)
        if head.startswith(_ZIP):
            members = _zip_members(stream, archive.label)
        else:
            plain = stack.enter_context(decompress(stream)) if decompress else stream
            members = _tar_members(_Bounded(plain, limit, archive.label))
        try:
            for count, (name, size, opener) in enumerate(members, 1):
                total += size
                if total > limit or size < 0:
                    raise _too_large(archive.label, limit)
                if count > MAX_MEMBERS:
                    raise FileError(f"{archive.label} has more than {MAX_MEMBERS:,} members. Unpack it yourself.")
                if opener and is_inside(name := posixpath.normpath(name.replace("\\", "/").lstrip("/"))):
                    folder, base = posixpath.split(name)
                    tree[folder][base] = File(f"{archive.label}/{name}", size, opener, count)
        except (ValueError, NotImplementedError, RecursionError, IndexError) as error:
            raise FileError(f"{archive.label} is damaged ({error}). Fetch it again.") from error
        yield ArchiveFolder(archive.label, dict(tree))


Member = tuple[str, int, Callable[[], Any] | None]  # name, size and, for a file, how to open it


def _zip_members(stream: IO[bytes], label: str) -> Iterator[Member]:
    archive = zipfile.ZipFile(stream)

    def opener(info: zipfile.ZipInfo) -> IO[bytes]:
        # zipfile puts no bound on what the other methods unpack at once.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or info.flag_bits & 1:
            raise FileError(f"{label} is encrypted, or compressed by a method other than deflate. Unpack it yourself.")
        try:
            return archive.open(info)
        except (ValueError, NotImplementedError, OverflowError) as error:
            raise FileError(f"{label} is damaged ({error}). Fetch it again.") from error

    for info in archive.infolist():
        yield info.filename, info.file_size, None if info.filename.endswith("/") else partial(opener, info)


def _tar_members(stream: Any) -> Iterator[Member]:
    archive, files, links = tarfile.TarFile(fileobj=stream), {}, []
    for info in archive:
        if info.isfile():
            files[posixpath.normpath(info.name)] = info
        elif info.issym() or info.islnk():
            links.append(info)
        yield info.name, info.size, partial(archive.extractfile, info) if info.isfile() else None
    while stream.read(1 << 16):  # a compressed stream's checksum is at its end
        pass
    for link in links:  # followed only to a file of the archive
        base = posixpath.dirname(link.name) if link.issym() else ""
        if target := files.get(posixpath.normpath(posixpath.join(base, link.linkname))):
            yield link.name, target.size, partial(archive.extractfile, target)


class _Bounded:
    """A stream that refuses to go past `limit`, before any work is done to get there."""

    def __init__(self, stream: IO[bytes], limit: int, label: str) -> None:
        self.stream, self.limit, self.label, self.tell = stream, limit, label, stream.tell

    def read(self, size: int) -> bytes:
        if size < 0 or self.tell() + size > self.limit:
            raise _too_large(self.label, self.limit)
        return self.stream.read(size)

    def seek(self, position: int) -> int:
        if not 0 <= position <= self.limit:
            raise _too_large(self.label, self.limit)
        return self.stream.seek(position)

    def seekable(self) -> bool:
        return True


def _too_large(label: str, limit: int) -> FileError:
    return FileError(
        f"{label} would unpack to more than {limit >> 20:,} MiB, the limit for an archive of its size. "
        "If you trust it, unpack it yourself."
    )
