"""The tensor that users put into a scope, feed with LoD, and get from a run with `return_numpy=False`."""

import itertools
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from jaxexec._core.threads import in_xla
from jaxexec._core.values import Ragged, decoded, dense, ready, to_host, without_inherited
from jaxexec._runtime.checks import Checks, LateChecks
from jaxexec._runtime.storage import Storage
from jaxexec.errors import FeedError, ProgramError


class Revision:
    """Changes whenever any variable does, so that a run can tell at once that its weights have not."""

    _counter = itertools.count(1)
    number = 0

    @classmethod
    def advance(cls) -> None:
        cls.number = next(cls._counter)


class Tensor:
    """A dense tensor with optional LoD, like Paddle's `LoDTensor`. `numpy.array(tensor)` gives a copy of its values."""

    _lock: Any = nullcontext()  # the lock of its scope, since a step may be taking over its buffer
    _version = 0  # how often it has been set
    _buffer: Any = None  # its `SharedBuffer`, if other variables are views of its data
    _storage: Storage | None = None  # if steps update it in place. `_value` is then that memory
    _unchecked: LateChecks | None = None  # the steps in its scope, any of which may have failed to update it

    def __init__(self, value: Any = None, checks: Checks | None = None) -> None:
        self._value = value
        self._checks = checks  # the checks of the run that is computing this tensor

    @property
    def value(self) -> Any:
        """The array or `Ragged`, which may still be on its way."""
        value, storage = self._value, self._storage  # in the opposite order to `_hold`, as this takes no lock
        return storage.give_away() if storage else decoded(value)

    @value.setter
    def value(self, value: Any) -> None:
        with self._lock:
            self._hold(without_inherited(value), self._version + 1)
            Revision.advance()

    def _hold(self, value: Any, version: int, storage: Storage | None = None) -> None:
        if self._storage and self._storage is not storage:
            self._storage.is_exclusive = False
        self._storage, self._value, self._version = storage, value, version

    def _raise_failure(self) -> None:
        """Before the user reads it."""
        if self._checks:
            self._checks.raise_failure()
        if self._unchecked:
            self._unchecked.raise_failure()

    def _data(self) -> Any:
        self._raise_failure()
        if self._value is None:
            raise ProgramError("the tensor holds nothing yet. Run the startup program, or call set() on it.")
        return dense(self.value)

    def set(self, array: Any, place: Any = None) -> None:
        """Hold a copy of `array`, with its LoD if it is a Tensor. It moves to the device when a run needs it."""
        data, offsets = np.array(array), array.lod() if hasattr(array, "lod") else []
        value, self._checks = Ragged.of(data, offsets) if offsets else data, None
        with self._lock:
            new = self._buffer.with_views({self: value}) if self._buffer else {self: value}
            for tensor, value in new.items():
                tensor.value = value

    def shape(self) -> list[int]:
        """The size of each axis."""
        return [] if self._value is None else list(dense(self._value).shape)

    def lod(self) -> list[list[int]]:
        """For each level, where its sequences start, and where the last one ends."""
        return [np.asarray(level).tolist() for level in self._value.offsets] if isinstance(self._value, Ragged) else []

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """Group the rows in sequences, by offsets."""
        with self._lock:
            data = self._data()
            sizes = [*(len(level) - 1 for level in lod[1:]), *data.shape[:1]]
            for level, size in itertools.zip_longest(lod, sizes[: len(lod)]):
                if len(level) < 1 or level[0] != 0 or level[-1] != size or (np.diff(level) < 0).any():
                    raise FeedError(
                        f"the LoD offsets {list(level)!s:.80} must rise from 0 to {size}, the number of items below"
                    )
            self.value = Ragged.of(data, lod) if len(lod) else data

    def recursive_sequence_lengths(self) -> list[list[int]]:
        """For each level, the lengths of its sequences."""
        return [np.diff(level).tolist() for level in self.lod()]

    def set_recursive_sequence_lengths(self, lengths: Sequence[Sequence[int]]) -> None:
        """Group the rows in sequences, by lengths."""
        self.set_lod([[0, *itertools.accumulate(map(int, level))] for level in lengths])

    def _is_initialized(self) -> bool:
        return self._value is not None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        with in_xla, self._lock:
            if self._storage:  # a copy leaves the memory to the variable
                self._raise_failure()
                return np.array(self._value, dtype)
            return np.array(ready(self._data()), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        with in_xla, self._lock:
            self._raise_failure()
            return Tensor, (to_host(self.value),)

    def __dlpack__(self, **options: Any) -> Any:
        return self._data().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._data().__dlpack_device__()

    def __repr__(self) -> str:
        held = "empty" if self._value is None else f"{dense(decoded(self._value)).dtype} {self.shape()}"
        return f"Tensor({held}{f', lod={self.lod()}' if self.lod() else ''})"


def create_lod_tensor(data: Any, recursive_seq_lens: Sequence[Sequence[int]], place: Any = None) -> Tensor:
    """A tensor of sequences, from their rows one after another, or from a list of sequences of ids."""
    if isinstance(data, list):
        if [[len(sequence) for sequence in data]] != [list(level) for level in recursive_seq_lens]:
            raise FeedError("the lengths in recursive_seq_lens are not those of the sequences in data")
        rows = np.array([item for sequence in data for item in sequence])
        data = rows[:, None] if rows.ndim == 1 else rows
    tensor = Tensor(np.array(data))
    tensor.set_recursive_sequence_lengths(recursive_seq_lens)
    return tensor
