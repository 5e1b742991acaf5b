"""Comparing stretches of the memory that Paddle owns."""

import ctypes
import os
from collections.abc import Collection, Iterable
from typing import NamedTuple

from jaxexec.errors import ProgramError

_memcmp = ctypes.CDLL("msvcrt" if os.name == "nt" else None).memcmp
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t


class Span(NamedTuple):
    """Where a variable's elements lie."""

    address: int
    size: int
    name: str


def same_bytes(address: int, other: int, size: int) -> bool:
    return bool(_memcmp(address, other, size) == 0)


def require_apart(spans: Iterable[Span], written: Collection[str]) -> None:
    """jaxexec gives each variable a value of its own, so a write to one would not reach another in the same memory."""
    reaching: list[Span] = []
    for span in sorted(span for span in spans if span.size):
        reaching = [earlier for earlier in reaching if earlier.address + earlier.size > span.address]
        for earlier in reaching:
            if earlier.name != span.name and (earlier.name in written or span.name in written):
                raise ProgramError(f"{earlier.name!r} and {span.name!r} share their memory, and it writes to that")
        reaching.append(span)
