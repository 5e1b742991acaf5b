"""Real Paddle: finding it, and importing it later than the script asked for it."""

from __future__ import annotations

import builtins
import ctypes
import importlib
import logging
import os
import random
import signal
import sys
import threading
import time
import traceback
import zlib  # noqa: F401  Paddle 2.6 exports a zlib of its own, which crashes Python's unless that was loaded first
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_LONGEST_WAIT = 10  # seconds, for an import in another thread, which takes milliseconds


def is_paddles(module_name: str) -> bool:
    return module_name.partition(".")[0] == "paddle"


def imported() -> ModuleType | None:
    """Real Paddle, if it is in use. Both stand-ins are of subclasses of `ModuleType`."""
    return importlib.import_module("paddle") if type(sys.modules.get("paddle")) is ModuleType else None


def find_spec(behind: MetaPathFinder) -> ModuleSpec | None:
    """What the finders after that one would import as `paddle`."""
    specs = (finder.find_spec("paddle", None) for finder in sys.meta_path[sys.meta_path.index(behind) + 1 :])
    return next(filter(None, specs), None)


def replace(pairs: Sequence[tuple[Any, Any]]) -> None:
    """Put the second of each pair in place of the first, under every name that Paddle has for that."""
    new = {id(own): ours for own, ours in pairs}
    for module in [module for name, module in sys.modules.copy().items() if is_paddles(name)]:
        vars(module).update({name: new[id(value)] for name, value in vars(module).copy().items() if id(value) in new})


class Request:
    """A script's `import paddle` that has been put off.

    Importing Paddle has effects on the process. Those that would undo what the script has done since are kept from it.
    """

    def __init__(self) -> None:
        self._thread, self._flags = threading.current_thread(), _flags()

    @contextmanager
    def being_met(self, lock: threading.RLock) -> Iterator[None]:
        """Import Paddle in this context, holding the lock."""
        with _others_waiting(lock), _flags_as(self._flags), _settings_kept():
            yield
            if threading.current_thread() is not self._thread:
                _hand_over_dynamic_mode(self._thread)


def _flags() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.upper().startswith("FLAGS_")}


@contextmanager
def _flags_as(then: Mapping[str, str]) -> Iterator[None]:
    """Paddle reads its flags from the environment as it is imported, and so does not see later changes."""
    now = _flags()
    _change_environment(now, then)
    try:
        yield
    finally:
        _change_environment(then, now)


def _change_environment(old: Mapping[str, str], new: Mapping[str, str]) -> None:
    for name in old.keys() - new.keys():
        os.environ.pop(name, None)
    os.environ.update(new.items() - old.items())


@contextmanager
def _settings_kept() -> Iterator[None]:
    """Paddle's import draws from `random`, takes over SIGTERM, and configures the root logger."""
    # The `signal` module could set a handler only in the main thread.
    get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(("PyOS_setsig", ctypes.pythonapi))
    draws, on_termination = random.getstate(), get_handler(signal.SIGTERM)
    level, handlers = logging.root.level, list(logging.root.handlers)
    try:
        yield
    finally:
        random.setstate(draws)
        if on_termination:
            set_handler(signal.SIGTERM, on_termination)
        if handlers:
            logging.root.handlers = handlers
            logging.root.setLevel(level)


@contextmanager
def _others_waiting(lock: threading.RLock) -> Iterator[None]:
    """Hold back the threads that import a part of Paddle meanwhile. Its imports are circular, so they would fail."""

    def held_back(own: Callable[..., Any]) -> Callable[..., Any]:
        def wait_and_import(name: str, *args: Any, **kwargs: Any) -> Any:
            if is_paddles(name):
                with lock:
                    pass
            return own(name, *args, **kwargs)

        return wait_and_import

    own = builtins.__import__, importlib.import_module
    builtins.__import__, importlib.import_module = held_back(own[0]), held_back(own[1])
    try:
        deadline = time.monotonic() + _LONGEST_WAIT
        while _is_another_thread_importing() and time.monotonic() < deadline:
            time.sleep(0.001)
        yield
    finally:
        builtins.__import__, importlib.import_module = own


def _is_another_thread_importing() -> bool:
    return any(
        frame.f_globals.get("__name__") in ("importlib", "importlib._bootstrap")
        and is_paddles(str(frame.f_locals.get("name")))
        for thread, innermost in sys._current_frames().items()
        if thread != threading.get_ident()
        for frame, _ in traceback.walk_stack(innermost)
    )


def _hand_over_dynamic_mode(owner: threading.Thread) -> None:
    """The thread that imports Paddle holds its dynamic mode. Only that one can leave the mode, and it ends with it."""
    state = importlib.import_module("paddle.base.framework").global_var
    guard, start = state._functional_dygraph_context_manager, type(state).__init__
    state._functional_dygraph_context_manager = None

    def start_in_thread(self: Any) -> None:
        start(self)
        if threading.current_thread() is owner:
            self._functional_dygraph_context_manager = guard

    type(state).__init__ = start_in_thread
