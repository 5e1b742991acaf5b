"""Letting Ctrl-C, or any signal whose handler raises, stop native kernels halfway.

Python runs handlers only on its main thread, and XLA runs a call either there or on a thread of its own.

- On the main thread, the kernels themselves have Python run its handlers now and then (`csrc/stopping.h`). If one
  raises, they keep the exception and stop, and `raise_kept` raises it.
- Otherwise the main thread waits in JAX, which runs the handlers. The exception then passes `abandon_calls`, which
  stops the kernels through their *control word*: the last of the call's vector of sizes, which they read in place.
"""

import ctypes
import threading
import traceback
from collections import deque

import jax
import numpy as np

from jaxexec._core.cores import thread_count

STOP = -1
_FUNCTIONS = "PyThread_get_thread_ident", "PyGILState_Ensure", "PyGILState_Release", "PyErr_CheckSignals", "PyErr_Fetch"
_Exception = ctypes.c_void_p * 3  # its class, its value and its traceback


class Interpreter(ctypes.Structure):
    """What the kernels need of Python, to which they are not linked."""

    _fields_ = (
        ("functions", ctypes.c_void_p * len(_FUNCTIONS)),
        ("main_thread", ctypes.c_ulong),
        ("kept", _Exception),
    )


INTERPRETER = Interpreter(
    tuple(ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p) for name in _FUNCTIONS),
    threading.main_thread().ident,
)
_restore = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("PyErr_Restore", ctypes.pythonapi))
_kept = INTERPRETER.kept
_started: deque[np.ndarray] = deque(maxlen=64)  # the main thread's latest vectors; XLA queues only 32 calls


def _is_main() -> bool:
    return bool(threading.get_ident() == INTERPRETER.main_thread)


def control_word(threads: int) -> int:
    """For a call on at most that many threads. Its upper half is the cores that calls at the same time divide."""
    return threads | thread_count() << 16


def start_call(vector: np.ndarray, word: int) -> None:
    vector[-1] = word
    if _is_main():
        _started.append(vector)


def raise_kept() -> None:
    """Raise what a signal handler raised during the call that has just returned, if it did."""
    if _kept[0] and _is_main():
        exception, _kept[:] = _kept[:], (None, None, None)
        _restore(*exception)


def let_calls_finish() -> None:
    """Someone has their results, or will be given them."""
    if _started and _is_main():
        _started.clear()


def abandon_calls() -> None:
    while _started and _is_main():
        _started.pop()[-1] = STOP


def is_from_signal(error: BaseException) -> bool:
    """For an error out of an executable's call, in which a handler is the only code of the user's that can run."""
    if isinstance(error, jax.errors.JaxRuntimeError):
        return False
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(name.partition(".")[0] not in ("jaxexec", "jax", "jaxlib", "numpy", "contextlib") for name in modules)
