"""Show or clear the compiled code and the weights that are kept on disk."""

import argparse
import os

from jaxexec._compiler import disk
from jaxexec._core.text import escaped
from jaxexec.errors import Error


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="remove every entry")


def run(args: argparse.Namespace) -> None:
    if disk.folder() is None:
        print(f"The cache is off: JAXEXEC_CACHE_DIR is empty or {os.devnull}.")
        return
    if args.clear:
        _clear()
    files = disk.files()
    code = [status.st_size for path, status in files if path.suffix not in (disk.WEIGHTS, disk.LOCK)]
    weights = [status.st_size for path, status in files if path.suffix == disk.WEIGHTS]
    programs = sum(disk.PROGRAM in path.suffixes for path, _ in files)
    print(
        f"{escaped(str(disk.folder()))}: {len(code) - programs} executables, {programs} prepared programs, "
        f"{sum(code) / 2**20:.1f} of {disk.MAX_CODE_BYTES >> 20} MiB; "
        f"{len(weights)} files of weights, {sum(weights) / 2**20:.1f} MiB"
    )


def _clear() -> None:
    """All that can go. Windows keeps a file that a process has mapped."""
    failures = []
    for path, _ in disk.files():
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            failures.append(error)
    if failures:
        raise Error(f"cannot clear the cache: {failures[0]}") from failures[0]
