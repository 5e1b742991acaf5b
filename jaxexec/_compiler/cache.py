"""The executables that one executor holds in memory."""

import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

from jaxexec._core.threads import Workers

CAPACITY = 128  # an executable holds about 36 of a process's 65,530 memory maps

_COMPILER = Workers("jaxexec-compile", 1)


class CacheInfo(NamedTuple):
    """`compiles` counts every XLA compilation so far; `size` is the number of executables held, at most `capacity`."""

    compiles: int
    size: int
    capacity: int


class ExecutableCache:
    """Drops the least recently used entry when full. However many threads ask for a key, one builds it."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, Any] = OrderedDict()
        self._building: dict[Hashable, threading.Lock] = {}
        self._lock = threading.Lock()
        self._background: set[Future[Any]] = set()
        self._reported: set[str] = set()
        self._compiles = 0
        self.arrivals = 0  # counts the entries that were compiled or loaded

    def peek(self, key: Hashable, touch: bool = True) -> Any:
        with self._lock:
            if (found := self._entries.get(key)) is not None and touch:
                self._entries.move_to_end(key)
            return found

    def get(self, key: Hashable, build: Callable[[], Any]) -> Any:
        if (found := self.peek(key)) is not None:
            return found
        with self._lock:
            turn = self._building.setdefault(key, threading.Lock())
        try:
            with turn:
                if (found := self.peek(key)) is None:
                    found = build()
                    with self._lock:
                        self._entries[key] = found
                        self.arrivals += 1
                        while len(self._entries) > CAPACITY:
                            self._entries.popitem(last=False)
                return found
        finally:
            with self._lock:
                self._building.pop(key, None)

    def in_background(self, build: Callable[[], Any]) -> Future[Any]:
        """Start a compilation that no call waits for, so that a failure can only be a warning. `settle` waits."""

        def attempt() -> None:
            try:
                build()
            except Exception as error:
                if (cause := f"{type(error).__name__}: {error}") not in self._reported:
                    self._reported.add(cause)
                    message = "jaxexec could not compile faster code in the background, and keeps to the code it has"
                    warnings.warn(f"{message}. {cause}", RuntimeWarning, stacklevel=1)
                raise

        building = _COMPILER.submit(attempt)
        self._background.add(building)
        building.add_done_callback(self._background.discard)
        return building

    def settle(self, timeout: float | None = None) -> None:
        wait(list(self._background), timeout)

    def replace_each(self, change: Callable[[Any], Any]) -> None:
        """An entry that changes to None is dropped."""
        with self._lock:
            changed = ((key, change(entry)) for key, entry in self._entries.items())
            self._entries = OrderedDict((key, entry) for key, entry in changed if entry is not None)
            self.arrivals += 1

    def count_compilation(self) -> None:
        with self._lock:
            self._compiles += 1

    def values(self) -> list[Any]:
        with self._lock:
            return list(self._entries.values())

    def info(self) -> CacheInfo:
        return CacheInfo(self._compiles, len(self._entries), CAPACITY)

    def clear(self) -> None:
        self.settle()
        with self._lock:
            self._entries.clear()
