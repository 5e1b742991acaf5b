"""Writing a .npz whose members stay inside the folder in which it is unpacked, whatever the arrays are called."""

import itertools
import re
import zipfile
from collections.abc import Sequence

import numpy as np

from jaxexec._core.vartype import SPELLINGS
from jaxexec.errors import FileError

MAX_NAME_CHARS = 1024  # characters


def keys_for(names: Sequence[str]) -> list[str]:
    """A different key for each name. A name that is a plain relative path is its own key."""
    taken = {name for name in names if _plain(name) == name}
    unclaimed, keys = set(taken), []
    for name in names:
        key = _plain(name)
        if name not in unclaimed:
            numbered = (f"{key}_{number}" for number in itertools.count(2))
            key = next(choice for choice in itertools.chain([key], numbered) if choice not in taken)
        unclaimed.discard(name)
        taken.add(key)
        keys.append(key)
    return keys


def _plain(name: str) -> str:
    """Windows also parts a path at a backslash, reads a colon as a drive, and ignores trailing dots and spaces."""
    kept = "".join(char if char.isprintable() and char not in "\\:" else "_" for char in name[:MAX_NAME_CHARS])
    return "/".join("_" if re.fullmatch(r"[. ]*", part) else part for part in kept.split("/"))


def save(path: str, keys: Sequence[str], arrays: Sequence[np.ndarray]) -> None:
    """Unlike `numpy.savez`, this keeps the path as it is and takes any key. The format has no bfloat16 or float8."""
    try:
        with zipfile.ZipFile(path, "w") as archive:
            for key, array in zip(keys, arrays):
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, array.astype(np.float32) if array.dtype in SPELLINGS else array)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from error
