"""Pausing the garbage collector for work that makes many objects and hardly any garbage.

It would walk through them again and again, which takes a fifth of the time of an import or of preparing a program.
This file is imported before JAX is, so it imports none of jaxexec's.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_PAUSES: set[object] = set()  # those in progress


@contextmanager
def collector_paused(long_lived: bool = False) -> Iterator[None]:
    """The pause is the whole process's, so it is not for work that waits or that calls XLA's compiler.

    long_lived: what the block makes stays for good, as modules do, so it joins the oldest generation unexamined.
    """
    if not gc.isenabled():  # by the user, or by a block that will turn it on again
        yield
        return
    promotes, pause = long_lived and not gc.get_freeze_count(), object()  # what the user has frozen must stay so
    try:
        _PAUSES.add(pause)
        gc.disable()
        yield
    finally:
        if promotes:
            gc.freeze()
            gc.unfreeze()
        gc.enable()
        _PAUSES.discard(pause)


def _resume_in_child() -> None:
    """The thread that would end the pause may not exist there."""
    if _PAUSES:
        _PAUSES.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
