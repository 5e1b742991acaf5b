"""Writing files so that a kill or a full disk leaves the earlier ones whole.

One file is written aside and renamed. Several must change together, for any reader, so each name briefly becomes a
link through `current`, a link in a hidden folder that a single rename turns from the old files to the new ones.
Without links, as on Windows, they are renamed one by one, and put back if one fails.
"""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from jaxexec._formats.files import is_inside
from jaxexec._formats.tensors import write_value
from jaxexec.errors import FileError

Writer = Callable[[IO[bytes]], object]
_STAGE = ".jaxexec-saving-"
_SHARING_VIOLATION = 32  # Windows's error for a file that is open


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


if sys.platform == "win32":

    @contextmanager
    def _turn(folder: Path) -> Iterator[None]:
        """Windows cannot lock a folder. It lets nobody remove an open file, so the writer keeps one open."""
        path, lock = folder / ".jaxexec-lock", None
        while not lock:
            try:
                path.unlink(missing_ok=True)
                lock = path.open("xb")
            except OSError as error:
                if not isinstance(error, FileExistsError) and error.winerror != _SHARING_VIOLATION:
                    raise
                time.sleep(0.01)
        try:
            with suppress(OSError):
                _clear_up(folder)
            yield
        finally:
            lock.close()
            with suppress(OSError):  # the next writer has it
                path.unlink()

else:
    import fcntl

    @contextmanager
    def _turn(folder: Path) -> Iterator[None]:
        """Wait for other writers in the folder, clear up after any that was killed, and in the end flush the names."""
        handle = os.open(folder, os.O_RDONLY)
        try:
            with suppress(OSError):  # some network file systems cannot lock a folder
                fcntl.flock(handle, fcntl.LOCK_EX)
                _clear_up(folder)
            yield
            with suppress(OSError):
                os.fsync(handle)
        finally:
            os.close(handle)


def _clear_up(folder: Path) -> None:
    for stage in folder.glob(f"{_STAGE}*"):
        if not any(path.is_symlink() for path in (stage, stage / "old", stage / "new")):
            _settle(stage)


def _with_folder(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _stage(path: Path, writer: Writer, earlier: Path) -> None:
    with path.open("xb") as stream:  # on Windows and macOS, two names that differ only in case are one file
        with suppress(OSError):
            shutil.copymode(earlier, path)
        writer(stream)
        stream.flush()
        os.fsync(stream.fileno())


def _commit(stage: Path, names: list[str]) -> None:
    folder = stage.parent
    if len(names) == 1 or not _start_links(stage):
        _rename_each(stage, names)
        return
    for name in names:
        _keep_old(stage, name)
        _link(stage, _through_current(stage, name), _with_folder(folder / name))
    _link(stage, "new", stage / "current")


def _rename_each(stage: Path, names: list[str]) -> None:
    """Failing halfway is ordinary on Windows, which does not replace a file that some program has open."""
    with ExitStack() as undo:
        for name in names[:-1]:
            path, kept = _with_folder(stage.parent / name), _keep_old(stage, name)
            os.replace(stage / "new" / name, path)
            undo.callback(partial(os.replace, kept, path) if kept else path.unlink)
        for name in names[-1:]:
            os.replace(stage / "new" / name, _with_folder(stage.parent / name))
        undo.pop_all()


def _keep_old(stage: Path, name: str) -> Path | None:
    if not (stage.parent / name).exists():
        return None
    earlier, kept = (stage.parent / name).resolve(), _with_folder(stage / "old" / name)
    try:
        os.link(earlier, kept)
    except OSError:
        shutil.copy(earlier, kept)
    return kept


def _start_links(stage: Path) -> bool:
    """False if the file system has no symbolic links. Windows may have them, but cannot replace one to a folder."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.symlink("old", stage / "current")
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
    shutil.rmtree(stage, ignore_errors=True)  # Windows keeps a second name of an open file, until a later save


def _leads(path: Path, target: str) -> bool:
    return path.is_symlink() and os.readlink(path) == target
