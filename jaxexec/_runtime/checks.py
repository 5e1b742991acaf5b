"""Errors that compiled code has found, which are raised once it has finished."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from jaxexec.errors import OpError


@dataclass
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

    def raise_failure(self) -> None:
        """Wait for them, and raise the first that failed."""
        for failure, messages in self.pending:
            if number := int(failure):
                self.has_raised = True
                raise OpError(messages[number - 1])
        self.pending = []


def raise_late(steps: list[Checks], newest: Checks | None = None) -> None:
    """Wait for the training steps that did not wait for their own checks, except the `newest`. Each raises once."""
    while steps and steps[0] is not newest:
        if not (checks := steps.pop(0)).has_raised:
            try:
                checks.raise_failure()
            except OpError as error:
                raise OpError(f"an earlier step failed, and so changed no variable: {error}") from None
