"""Giving back the memory that is kept from call to call. What a running call has borrowed stays with it."""

import ctypes
import gc
import sys

from jaxexec._compiler.recycling import release_recycled
from jaxexec._compiler.staging import release_staging
from jaxexec._compiler.target import Target
from jaxexec._core.threads import in_xla
from jaxexec._runtime.forking import has_parents_backend


def _has_backend(target: Target) -> bool:
    return "backend" in vars(target) and not has_parents_backend()  # asking for it would start XLA


def idle_bytes(target: Target) -> int:
    return target.backend.idle_bytes() if _has_backend(target) else 0


def release_temporaries(target: Target) -> None:
    """Hand them to malloc. All the executors on a kind of device share them."""
    if _has_backend(target):
        with in_xla:
            target.backend.release_memory()
    release_staging()
    gc.collect(0)  # at which JAX lets go of the arrays that its last call read
    release_recycled()


def shrink_memory(target: Target) -> int:
    """Hand them to the system, with all else that malloc has to spare. Return the bytes that the process has lost."""
    import psutil  # slow to import

    process = psutil.Process()
    before: int = process.memory_info().rss
    release_temporaries(target)
    trim_malloc()
    return max(before - process.memory_info().rss, 0)


def trim_malloc() -> None:
    """Hand what it has to spare to the system."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):  # only glibc has it
        trim(ctypes.c_size_t(0))
