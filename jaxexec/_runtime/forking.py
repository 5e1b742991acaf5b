"""XLA's threads do not survive a fork, so a child would wait for them for ever.

If they were all at rest, they hold no lock, and the child starts XLA anew at its first call (`restarting.py`).
Otherwise that call is refused. Only the parent can tell which, so it looks just before it forks.
"""

import ctypes
import os
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxexec._compiler.target import TARGETS
from jaxexec._core.interrupts import INTERPRETER
from jaxexec._core.threads import TIMEOUT, in_xla
from jaxexec.errors import PlaceError

MAX_SETTLING = 2.0  # seconds for which a fork waits for XLA's threads to fall asleep
_TASKS = Path("/proc/self/task")
_BUSY = "it was at work during the fork"
_UNSEEN = "Python's fork handlers were not run"


class _Fork(NamedTuple):
    """What the parent found."""

    obstacle: str | None  # to starting XLA anew
    entries: int  # into `in_xla` so far
    pools: list[Any]  # of threads


_owner: int | None = None  # the process whose XLA this is, once it has started
_obstacle: str | None = _UNSEEN
_fork = _Fork(_BUSY, 0, [])
_restarting = threading.Lock()
_has_restarted = False


def require_own_backend() -> None:
    """Call before anything that uses XLA."""
    global _owner
    if _owner is None:
        _owner = os.getpid()
    elif _owner != os.getpid():
        _take_over()


def has_parents_backend() -> bool:
    """Whether this is a child that has not started XLA anew."""
    return _owner not in (None, os.getpid())


def require_own_compiler() -> None:
    """Call before compiling for another device than the CPU."""
    require_own_backend()
    if _has_restarted:
        raise _refusal("the code is for a GPU")


def comes_to_rest() -> bool:
    """Whether a child that is forked now would inherit no call of jaxexec's or JAX's that is half done."""
    if not has_parents_backend():
        _finish_compiling()
    return _is_at_rest()


def _take_over() -> None:
    global _owner, _obstacle, _has_restarted
    if _obstacle:
        raise _refusal(_obstacle)
    from jaxexec._runtime.restarting import restart

    with _restarting, in_xla:
        if _owner != os.getpid():
            restart()
            _owner, _obstacle, _has_restarted = os.getpid(), _UNSEEN, True


def _refusal(obstacle: str) -> PlaceError:
    return PlaceError(
        f"this process was forked after XLA had started, and cannot use it, because {obstacle}. Start workers with "
        'multiprocessing.get_context("spawn"), or fork after loading the model but before the first call.'
    )


def _before_fork() -> None:
    global _owner, _fork
    _fork = _Fork(_BUSY, 0, [])  # in case a signal cuts this short
    if _owner is None and any(b"XLA" in name for name in _of_threads("comm").values()):
        _owner = os.getpid()  # the user's own JAX code has started it. JAX has no public call that tells
    if _owner != os.getpid():
        _fork = _Fork(_obstacle or (None if in_xla.is_empty else _BUSY), in_xla.entries, [])
        return
    from jax._src.interpreters.mlir import global_thread_pool
    from jax.extend.backend import backends

    clients = backends()
    _fork = _fork._replace(pools=[*clients.values(), global_thread_pool])
    if sys.platform != "linux":
        _fork = _fork._replace(obstacle="only on Linux can it be started anew")
    elif clients.keys() != {"cpu"} or jax.distributed.is_initialized():
        _fork = _fork._replace(obstacle="it holds an accelerator, or is connected to other processes")
    else:
        _finish_compiling()
        entries = in_xla.entries
        if _is_at_rest() and _threads_settle():
            _fork = _fork._replace(obstacle=None, entries=entries)


def _in_child() -> None:
    global _obstacle, _restarting
    INTERPRETER.main_thread = threading.get_ident()
    if _owner is not None:
        _obstacle = _fork.obstacle or (None if _fork.entries == in_xla.entries else _BUSY)
        _restarting = threading.Lock()
        for pool in _fork.pools:  # its destructor would wait for its threads, so not even the exit may free it
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool))


def _finish_compiling() -> None:
    for target in list(TARGETS):
        target.cache.settle(TIMEOUT)


def _is_at_rest() -> bool:
    """Whether no thread is in jaxexec, or in the user's own JAX code."""
    frames = (frame for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top))
    return in_xla.is_empty and not any(frame.f_globals.get("__name__", "").startswith("jax.") for frame in frames)


def _threads_settle() -> bool:
    """Wait until those that are not Python's are all asleep at once. XLA's tidy up after they have given a result."""
    deadline, last = time.monotonic() + MAX_SETTLING, None
    while time.monotonic() < deadline:
        pythons = {threading.get_native_id(), *(thread.native_id for thread in threading.enumerate())}
        states = {
            number: [line for line in status.splitlines() if line.startswith(b"State:") or b"ctxt_switches" in line]
            for number, status in _of_threads("status").items()
            if number not in pythons
        }
        if not all(b"sleeping" in state for state, *_ in states.values()):
            time.sleep(0.001)
        elif states == last:  # none has run in between, so none has woken one that had been looked at
            return bool(states)
        last = states
    return False


def _of_threads(name: str) -> dict[int, bytes]:
    """That file in /proc for each thread of the process."""
    found = {}
    for path in _TASKS.glob(f"*/{name}"):
        with suppress(OSError):  # the thread has ended
            found[int(path.parent.name)] = path.read_bytes()
    return found


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
