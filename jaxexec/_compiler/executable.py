"""A compiled segment."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxexec._backends.interface import Workspace
from jaxexec._compiler.cost import Cost
from jaxexec._compiler.padding.bucket import Crops
from jaxexec._compiler.padding.lending import Loans
from jaxexec._compiler.target import Target
from jaxexec._core import interrupts
from jaxexec._core.ir import Origin
from jaxexec._core.padding.context import MAX_SIZE_TERMS
from jaxexec._core.values import aligned_zeros, ready

_WORD = np.dtype(np.int32)


class Outcome(NamedTuple):
    results: list[Any]
    failure: Any  # None, or on the device the number of the check that failed, or 0
    messages: list[str]  # the message of each check


@dataclass(frozen=True, eq=False)
class Executable:
    compiled: Any
    known: dict[int, Any]  # the results that tracing gave as NumPy, by position
    messages: list[str]
    crops: Crops | None  # if it is padded
    workspace: Workspace | None
    cost: Cost
    seconds: dict[str, float]  # spent on "trace", "lower" and "compile", when it was first built
    left_to_xla: dict[Origin, str]  # the reason for each op that the backend's own kernels do not compute
    loans: Loans | None = None  # if it serves every size
    control: int = 0  # the control word of its calls, if the backend has kernels. Each process sets its own
    serialized: Any = None  # what it was loaded from, since XLA cannot serialize it again

    @cached_property
    def allocated(self) -> int:
        """The bytes that a call allocates on each device."""
        found = self.compiled.memory_analysis()
        return found.temp_size_in_bytes + max(found.output_size_in_bytes - found.alias_size_in_bytes, 0) if found else 0

    def __call__(
        self,
        dynamic: list[Any],
        donated: list[Any],
        key: Any,
        sizes: Sequence[int] | None = None,
        on_device: bool = False,
    ) -> Outcome:
        """`sizes` are the values of a padded executable's formulas. The host crops, unless `on_device`."""
        if self.loans and sizes:
            dynamic, vector, filled, held = self.loans.lend(dynamic, sizes)
            results, failure = self._run(dynamic, donated, key, vector)
            for array in results.pop(), failure, *results:  # all that may wait for a kernel that has a loan
                ready(array)
            held.clear()
        else:
            results, failure = self._run(dynamic, donated, key, self._vector(sizes))
            filled = {}
        for position, value in (self.known | filled).items():
            results[position] = value
        if self.crops and sizes and self.crops.terms:
            results = self.crops.apply(results, sizes, on_device)
        return Outcome(results, failure, self.messages)

    def run_to_end(self, dynamic: list[Any], key: Any, sizes: Sequence[int] | None, target: Target) -> Outcome:
        """The results are finished, so a later call can use the same control word."""
        if sizes or self.known or not self.control:
            results, failure, _ = self(dynamic, [], key, sizes)
            return Outcome(list(map(ready, results)), failure, self.messages)
        try:
            word, placed = self._idle_words.pop()
        except IndexError:
            (word := aligned_zeros((1,), _WORD)).fill(self.control)
            placed = target.put(word, only_read=True)
        results, failure = self._run(dynamic, [], key, word, placed)
        results = list(map(ready, results))
        interrupts.let_calls_finish()
        self._idle_words.append((word, placed))
        return Outcome(results, failure, self.messages)

    @cached_property
    def _idle_words(self) -> list[tuple[np.ndarray, Any]]:
        return []

    def _run(
        self, dynamic: list[Any], donated: list[Any], key: Any, vector: Any, placed: Any = None
    ) -> tuple[list[Any], Any]:
        """`placed` is JAX's array on the vector's memory, which it would take a while to make."""
        if self.control:
            interrupts.start_call(vector, self.control)
        vector = vector if placed is None else placed
        key = key if key is None else key.view(np.int32)  # a type that native kernels read
        try:
            if not self.workspace:
                results, failure = self.compiled(dynamic, donated, key, vector)
                return results, failure
            with self.workspace.lent(self.compiled.input_shardings[0][-1][0]) as blocks:
                results, failure, blocks[:] = self.compiled(dynamic, donated, key, vector, blocks)
            return results, failure
        finally:
            interrupts.raise_kept()

    def _vector(self, sizes: Sequence[int] | None) -> np.ndarray | None:
        """The sizes, and room for the control word."""
        if sizes is None:
            return aligned_zeros((1,), _WORD) if self.control else None
        vector, sizes = aligned_zeros((MAX_SIZE_TERMS + 1,), _WORD), sizes[:MAX_SIZE_TERMS]
        vector[: len(sizes)] = np.array(sizes).astype(_WORD)
        return vector
