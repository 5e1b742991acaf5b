"""Errors that compiled code has found, which are raised once it has finished."""

from __future__ import annotations

import atexit
import itertools
from dataclasses import dataclass, field
from typing import Any

from jaxexec.errors import OpError


@dataclass(eq=False)
class Checks:
    """The checks of segments that may still be running: each one's failure number and its messages."""

    pending: list[tuple[Any, list[str]]] = field(default_factory=list)
    has_raised: bool = False

    def inherit(self, earlier: Checks) -> None:
        """Fail too if an earlier run does, whose result this one reads."""
        known = {id(failure) for failure, _ in self.pending}
        for failure, messages in earlier.pending:
            if id(failure) not in known and (not failure.is_ready() or int(failure)):
                self.pending.append((failure, messages))

    def failure(self) -> str | None:
        """Wait for them, and give the message of the first that failed."""
        for failure, messages in self.pending:
            if number := int(failure):
                return messages[number - 1]
        self.pending = []
        return None

    def raise_failure(self) -> None:
        if self.pending and (message := self.failure()):
            self.has_raised = True
            raise OpError(message)


class LateChecks:
    """The training steps in one scope that did not wait for their own checks. Each failure is reported once.

    If nobody asks, it is written to standard error when the scope is freed or the process ends.
    """

    def __init__(self) -> None:
        self.steps: dict[Checks, None] = {}  # oldest first. Each use is one operation, so threads need no lock
        self._is_watched = False

    def add(self, checks: Checks) -> None:
        self.steps[checks] = None
        if not self._is_watched:
            from multiprocessing.util import Finalize  # unlike `weakref.finalize`, it runs at a forked worker's end too

            self._is_watched = True
            atexit.register(Finalize(self, _raise_late, (self.steps,), exitpriority=0))  # to run before JAX shuts down

    def raise_failure(self, before: Checks | None = None) -> None:
        """Wait for the steps, or for those `before` one, and raise if any has failed."""
        if self.steps:
            _raise_late(self.steps, before)


def _raise_late(steps: dict[Checks, None], before: Checks | None = None) -> None:
    waited = list(itertools.takewhile(lambda checks: checks is not before, list(steps)))
    failures = [message for checks in waited if not checks.has_raised and (message := checks.failure())]
    for checks in waited:  # only now, so that an interrupted wait loses none
        steps.pop(checks, None)
    if failures:
        raise OpError("\n".join(f"an earlier step failed, and so changed no variable: {one}" for one in failures))
