"""Memory that a variable has to itself, so that a training step can update it in place.

Runs read it only while they are in `scope.runs`. Whoever else gets the array may keep it, and so it is *given away*:
it is never written again, and the variable's next update starts with a copy.
"""

from __future__ import annotations

import threading
import weakref
from typing import Any

import jax
import numpy as np

from jaxexec._compiler.target import Target
from jaxexec._core.values import aligned_zeros, is_inherited


class Storages:
    """Those of a scope, and of the scopes inside it."""

    def __init__(self) -> None:
        self.writing = threading.RLock()  # held during an update. Unlike the scope's lock, a helper thread may take it
        self.lent = weakref.WeakValueDictionary[int, Storage]()  # by the id of the JAX array on its memory

    def give_away(self, value: Any) -> Any:
        """For a value of a run's, which is about to reach code that may keep it."""
        if not (storage := self._under(value)):
            return value
        if storage.is_foreign:
            return jax.device_put(value, may_alias=False).block_until_ready()
        storage.give_away()
        return value

    def detach(self, value: Any) -> Any:
        """For a run's result, which must not change with the variable that it may be."""
        return storage.memory.copy() if (storage := self._under(value)) else value

    def _under(self, value: Any) -> Storage | None:
        storage = self.lent.get(id(value))
        return storage if storage and storage._array is value else None


class Storage:
    """is_foreign: another library owns the memory and goes on writing it, so only copies of it are given away."""

    __slots__ = "__weakref__", "_array", "address", "is_exclusive", "is_foreign", "memory", "owner"

    def __init__(self, memory: np.ndarray, owner: Storages, is_foreign: bool = False) -> None:
        self.memory, self.owner, self.is_foreign = memory, owner, is_foreign
        self.address: int = memory.ctypes.data
        self.is_exclusive = True
        self._array: Any = None

    @classmethod
    def copy_of(cls, array: np.ndarray, owner: Storages) -> Storage:
        memory = aligned_zeros(array.shape, array.dtype)
        memory[...] = array
        return cls(memory, owner)

    def give_away(self) -> np.ndarray:
        with self.owner.writing:
            if self.is_foreign:
                return self.memory.copy()
            self.is_exclusive = False
            return self.memory

    def lend(self, target: Target) -> jax.Array:
        """The array for a run on the CPU, which has the scope's lock."""
        if self._array is not None and not is_inherited(self._array):
            return self._array
        array: jax.Array = target.put(self.memory, only_read=True).block_until_ready()
        if array.unsafe_buffer_pointer() == self.address:  # XLA copies memory that is not aligned
            self.owner.lent[id(array)], self._array = self, array
        return array
