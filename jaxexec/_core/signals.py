"""Putting off Ctrl-C, and every other signal that has a Python handler, until some work is whole."""

import _signal  # `signal` wraps each result in an enum, which would cost more than a small training step
import signal
import threading
from itertools import compress
from typing import Any

from jaxexec._core.interrupts import let_calls_finish

_NUMBERS = sorted(map(int, signal.valid_signals()))


class HeldSignals:
    """Handlers run only in the main thread, so in any other this does nothing."""

    def __init__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._arrived: dict[int, Any] | None = None

    def hold(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._arrived = {}
            for number in compress(_NUMBERS, map(callable, map(_signal.getsignal, _NUMBERS))):
                self._handlers[number] = _signal.getsignal(number)
                _signal.signal(number, self._note)

    def release(self, *_: object) -> None:
        """Put the handlers back, and call those whose signals have arrived."""
        arrived = self._arrived or {}
        let_calls_finish()
        try:
            for number, handler in self._handlers.items():
                _signal.signal(number, handler)
        finally:
            self._arrived = None
        for number, frame in arrived.items():
            self._handlers[number](number, frame)

    __enter__, __exit__ = hold, release

    def _note(self, number: int, frame: Any) -> None:
        if self._arrived is None:  # another signal cut `release` short
            _signal.signal(number, self._handlers[number])
            self._handlers[number](number, frame)
        else:
            self._arrived[number] = frame
