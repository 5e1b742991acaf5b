"""Running a batch in parts. XLA's own threads get about 1.4 times out of a second core; two separate calls get more."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jaxexec._compiler.executable import Executable
from jaxexec._compiler.padding.bucket import Address
from jaxexec._core.threads import Workers
from jaxexec._core.values import ready

Part = TypeVar("Part")

_SECOND_THREAD = Workers("jaxexec-half")


class SplitBatchCall(NamedTuple):
    """Runs a batch whose parts each fill the executable exactly. Gives None if a check fails."""

    executable: Executable
    batch: tuple[Address, ...]
    parts: int
    sizes: list[int]

    def __call__(self, dynamic: list[Any]) -> list[Any] | None:
        return on_two_threads(split(dynamic, self.batch, self.parts), self._run)

    def _run(self, dynamic: list[Any]) -> list[Any] | None:
        with jax.enable_x64(True):
            results, failure, _ = self.executable(dynamic, [], None, self.sizes)
        return None if failure is not None and int(failure) else results


def split(dynamic: list[Any], batch: tuple[Address, ...], count: int) -> list[list[Any]]:
    parts = [dynamic.copy() for _ in range(count)]
    for number, _ in batch:
        for part, rows in zip(parts, np.array_split(np.asarray(dynamic[number]), count)):
            part[number] = rows
    return parts


def on_two_threads(parts: Sequence[Part], run: Callable[[Part], list[Any] | None]) -> list[Any] | None:
    """The parts' results joined, or None if any has none."""
    middle = (len(parts) + 1) // 2
    later = _SECOND_THREAD.submit(lambda: list(map(run, parts[middle:])))
    results: list[Any] = [*map(run, parts[:middle]), *later.result()]
    return [np.concatenate(list(map(ready, column))) for column in zip(*results)] if all(results) else None
