"""Mapping a file that someone may truncate. A read past its end would kill the process; here it gives zeros.

The handler for that is in the native library (`csrc/truncation.cc`). Windows refuses to truncate a mapped file.
"""

import contextlib
import ctypes
import functools
import mmap
import sys
from collections.abc import Callable
from typing import IO

import numpy as np

from jaxexec._backends.cpu_native import library


class Mapping(mmap.mmap):
    """Read-only. Call `mapped` to make one."""

    is_lost: ctypes.c_bool  # which must outlive the guard
    unguard: Callable[[], None] | None = None

    def __del__(self) -> None:
        """A weak reference's callback would come after the unmapping, when the addresses may be another's."""
        if self.unguard:
            self.unguard()


def mapped(stream: IO[bytes], start: int, size: int, is_lost: ctypes.c_bool) -> Mapping:
    """A `size` of 0 means all. `is_lost` is set if zeros take the place of its contents."""
    try:
        mapping = Mapping(stream.fileno(), size, access=mmap.ACCESS_READ, offset=start)
    except (ValueError, OverflowError):
        raise OSError("it is truncated") from None
    with contextlib.suppress(AttributeError, OSError):  # Linux then reads from the disk into huge pages
        mapping.madvise(mmap.MADV_HUGEPAGE)
    if functions := _functions():
        address, mapping.is_lost = np.frombuffer(mapping, np.uint8).ctypes.data, is_lost
        guard = functions.jaxexec_guard(address, len(mapping), ctypes.byref(is_lost))
        mapping.unguard = functools.partial(functions.jaxexec_unguard, guard)
    return mapping


def survives_truncation() -> bool:
    return sys.platform == "win32" or _functions() is not None


def catch_truncation() -> None:
    """Call before reading an older mapping. Someone may have set another handler since, as `faulthandler` does."""
    if functions := _functions():
        functions.jaxexec_catch_truncation()


@functools.cache
def _functions() -> ctypes.PyDLL | None:
    with contextlib.suppress(OSError):  # it was not built
        if sys.platform != "win32":
            functions = ctypes.PyDLL(str(library.PATH))  # whose calls keep Python's lock
            functions.jaxexec_guard.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p
            functions.jaxexec_guard.restype = ctypes.c_void_p
            functions.jaxexec_unguard.argtypes = (ctypes.c_void_p,)
            return functions
    return None
