"""Show or clear the compiled code that is kept on disk."""

import argparse

from jaxexec._compiler import disk
from jaxexec._core.text import escaped
from jaxexec.errors import Error


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="remove every entry")


def run(args: argparse.Namespace) -> None:
    if disk.folder() is None:
        print("The cache is off: JAXEXEC_CACHE_DIR is empty.")
        return
    if args.clear:
        try:
            disk.shrink(0)
        except OSError as error:
            raise Error(f"cannot clear the cache: {error}") from error
    files = disk.files()
    size, programs = sum(status.st_size for _, status in files), sum(disk.PROGRAM in path.suffixes for path, _ in files)
    held = f"{len(files) - programs} executables, {programs} prepared programs"
    folder = escaped(str(disk.folder()))
    print(f"{folder}: {held}, {size / 2**20:.1f} of {disk.MAX_FOLDER_BYTES >> 20} MiB")
