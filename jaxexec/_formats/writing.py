"""Writing files so that a kill or a full disk leaves the earlier ones whole.

One file is written aside and renamed. Several must change together, for any reader, so each name briefly becomes a
link through `current`, a link in a hidden folder that a single rename turns from the old files to the new ones.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from jaxexec._formats.files import is_inside
from jaxexec._formats.tensors import write_value
from jaxexec.errors import FileError

if sys.platform != "win32":
    import fcntl

Writer = Callable[[IO[bytes]], object]
_STAGE = ".jaxexec-saving-"


def write_values(values: Iterable[Any], stream: IO[bytes]) -> None:
    """Variables one after another, as in a combined weights file."""
    for value in values:
        write_value(stream, value)


def write_file(path: Path, writer: Writer) -> None:
    write_files(path.parent, {path.name: writer})


def write_files(folder: Path, writers: Mapping[str, Writer]) -> None:
    """Make or replace all of these files, or none. Whatever else the folder holds is left alone."""
    try:
        for name in writers:
            if not is_inside(name):
                raise FileError(f"the name {name!r} leads outside {folder}, so nothing is written")
            if (folder / name).is_dir():
                raise FileError(f"cannot write {folder / name}: it is a folder. Name a file.")
        folder.mkdir(parents=True, exist_ok=True)
        with _turn(folder):
            stage = Path(tempfile.mkdtemp(prefix=_STAGE, dir=folder))
            try:
                for name, writer in writers.items():
                    _stage(_with_folder(stage / "new" / name), writer, folder / name)
                _commit(stage, list(writers))
            finally:
                _settle(stage)
    except OSError as error:
        raise FileError(f"cannot write {', '.join(list(writers)[:3])} in {folder}: {error.strerror}") from error


@contextmanager
def _turn(folder: Path) -> Iterator[None]:
    """Wait for other writers in the folder, clear up after any that was killed, and in the end flush the names."""
    if sys.platform == "win32":
        yield
        return
    handle = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems cannot lock a folder
            fcntl.flock(handle, fcntl.LOCK_EX)
            for stage in folder.glob(f"{_STAGE}*"):
                if not any(path.is_symlink() for path in (stage, stage / "old", stage / "new")):
                    _settle(stage)
        yield
        with suppress(OSError):
            os.fsync(handle)
    finally:
        os.close(handle)


def _with_folder(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _stage(path: Path, writer: Writer, earlier: Path) -> None:
    with path.open("wb") as stream:
        with suppress(OSError):
            shutil.copymode(earlier, path)
        writer(stream)
        stream.flush()
        os.fsync(stream.fileno())


def _commit(stage: Path, names: list[str]) -> None:
    folder = stage.parent
    if len(names) == 1 or not _start_links(stage):
        for name in names:
            os.replace(stage / "new" / name, _with_folder(folder / name))
        return
    for name in names:
        if (folder / name).exists():
            earlier, kept = (folder / name).resolve(), _with_folder(stage / "old" / name)
            try:
                os.link(earlier, kept)
            except OSError:
                shutil.copy(earlier, kept)
        _link(stage, _through_current(stage, name), _with_folder(folder / name))
    _link(stage, "new", stage / "current")


def _start_links(stage: Path) -> bool:
    """False if the file system has no symbolic links."""
    with suppress(OSError):
        os.symlink("old", stage / "current", target_is_directory=True)
    return (stage / "current").is_symlink()


def _link(stage: Path, target: str, path: Path) -> None:
    os.symlink(target, stage / "link")
    os.replace(stage / "link", path)


def _through_current(stage: Path, name: str | Path) -> str:
    return os.path.relpath(stage.resolve() / "current" / name, (stage.parent / name).parent.resolve())


def _settle(stage: Path) -> None:
    """Turn each link back into the file that it leads to, old or new, and remove the hidden folder."""
    side = "new" if _leads(stage / "current", "new") else "old"
    for name in [path.relative_to(stage / "new") for path in (stage / "new").rglob("*")]:
        path = stage.parent / name
        if _leads(path, _through_current(stage, name)):
            if (stage / side / name).exists():
                os.replace(stage / side / name, path)
            else:
                path.unlink()
    shutil.rmtree(stage)


def _leads(path: Path, target: str) -> bool:
    return path.is_symlink() and os.readlink(path) == target
