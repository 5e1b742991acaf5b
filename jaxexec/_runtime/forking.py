"""XLA's threads do not survive a fork, so a child would wait for them for ever. This refuses the call instead."""

import os
from contextlib import suppress
from pathlib import Path

from jaxexec.errors import PlaceError

_started = False  # XLA runs in this process, or ran in one that it was forked from
_orphaned = False


def require_own_backend() -> None:
    """Call before anything that uses XLA."""
    global _started
    if _orphaned:
        raise PlaceError(
            "this process was forked after XLA had started, and cannot use it. Start workers with "
            'multiprocessing.get_context("spawn"), or fork after loading the model but before the first call.'
        )
    _started = True


def _look_for_xla() -> None:
    """The user's own JAX code may have started it. JAX has no public call that tells, but Linux names threads."""
    global _started
    for name in () if _started else Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # the thread has ended
            _started = _started or b"XLA" in name.read_bytes()


def _note_fork() -> None:
    global _orphaned
    _orphaned = _started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_look_for_xla, after_in_child=_note_fork)
