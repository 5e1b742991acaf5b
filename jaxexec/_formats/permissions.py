"""Which folders the ops of a running program may read and write. A program chooses its paths, so by default none."""

import os
from contextvars import ContextVar
from pathlib import Path

from jaxexec.errors import FileError

allowed_folders: ContextVar[tuple[Path, ...]] = ContextVar("jaxexec_allowed_folders", default=())


def real_path(path: str | Path) -> Path:
    """With no links and no `..` left in it."""
    return Path(os.path.realpath(path))


def permitted(file_path: str, verb: str) -> Path:
    """Where a path in a program leads, if that is inside an allowed folder."""
    if not file_path or "\0" in file_path:
        raise FileError(f"the program would {verb} {file_path!r:.100}, which is not a path")
    path = real_path(file_path)
    if set(allowed_folders.get()).isdisjoint(path.parents):
        raise FileError(
            f"the program would {verb} {path}, which is outside the folders that it may use. "
            f"If you trust it, pass allow_files={str(path.parent)!r} to the Executor."
        )
    return path
