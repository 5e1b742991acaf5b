"""The queues that `read` ops take their batches from, and the threads that fill them."""

import os
import queue
import threading
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from jaxexec._compiler.cache import ExecutableCache
from jaxexec._compiler.target import Target
from jaxexec._core.ir import Value
from jaxexec._core.threads import in_xla
from jaxexec._runtime.feeds import convert_feed
from jaxexec._runtime.tensor import Tensor
from jaxexec.errors import EOFException, FeedError

_END = object()
_POLL = 0.05  # seconds for which a wait can miss that the reader was stopped


class _Reader:
    """One pass over an iterable, at most `capacity` batches ahead of the program."""

    def __init__(self, name: str, batches: Iterable[Any], capacity: int, sharding: Any) -> None:
        self.name, self.sharding, self.capacity = name, sharding, capacity
        # Ctrl-C can leave a `Queue` locked, but not a `SimpleQueue`.
        self.queue: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.taken: queue.SimpleQueue[None] = queue.SimpleQueue()  # wakes the thread
        self.stopped, self.process = threading.Event(), os.getpid()
        self.thread = threading.Thread(target=self._fill, args=(iter(batches),), name=f"jaxexec {name}", daemon=True)
        self.thread.start()

    def _fill(self, batches: Iterable[Any]) -> None:
        try:
            for batch in batches:
                if not isinstance(batch, tuple | list):
                    raise FeedError(f"a batch of {self.name!r} must be a tuple of arrays, not a {type(batch).__name__}")
                if not self._put([self._send(item) for item in batch]):
                    return
            self._put(_END)
        except BaseException as error:  # the run that would have read the batch raises it
            self._put(error)

    def _send(self, item: Any) -> Any:
        """A copy, since the iterable may reuse its arrays. Whatever is not a plain array is left to `convert_feed`."""
        if isinstance(item, np.ndarray) and item.dtype.kind in "biufc":
            with in_xla, jax.enable_x64(True):
                return jax.device_put(item.copy(), self.sharding)
        return Tensor(item.value) if isinstance(item, Tensor) else item

    def _put(self, item: Any) -> bool:
        while not self.stopped.is_set():
            if self.queue.qsize() < self.capacity:
                self.queue.put(item)
                return not self.stopped.is_set()
            with suppress(queue.Empty):
                self.taken.get(timeout=_POLL)
        return False

    def take(self) -> list[Any]:
        if self.process != os.getpid():
            raise FeedError(f"the reader {self.name!r} was attached before this process was forked. Attach it again.")
        item = _END
        while item is _END and not self.stopped.is_set():
            in_xla.check()
            with suppress(queue.Empty):
                item = self.queue.get(timeout=_POLL)
                if self.taken.empty():
                    self.taken.put(None)
                if not isinstance(item, list):
                    self.stopped.set()
        if isinstance(item, BaseException):
            raise item
        if not isinstance(item, list):
            raise EOFException(f"the reader {self.name!r} has no more data. Attach it again to start the next epoch.")
        return item


class Readers:
    """The readers of one executor, by name."""

    def __init__(self) -> None:
        self._attached: dict[str, _Reader] = {}

    def attach(self, name: str, batches: Iterable[Any], capacity: int, sharding: Any) -> None:
        if not isinstance(batches, Iterable):
            raise FeedError(f"a reader takes an iterable of batches, not {batches!r:.60}. Call a generator function.")
        if not isinstance(capacity, int) or capacity < 1:
            raise FeedError(f"a reader's capacity must be a whole number of at least 1, not {capacity!r}")
        self.stop([name])
        self._attached[name] = _Reader(name, batches, capacity, sharding)

    def take(self, name: str, outputs: Sequence[Value | None]) -> tuple[Any, ...]:
        """The next batch, held to the types of the variables that take it."""
        if name not in self._attached:
            raise FeedError(f"the program reads from {name!r}. Give it data with exe.attach_reader({name!r}, batches).")
        batch = self._attached[name].take()
        if len(batch) != len(outputs):
            raise FeedError(f"the program reads {len(outputs)} tensors from {name!r}, but a batch has {len(batch)}")
        return tuple(out and convert_feed(out.name, item, out.type) for item, out in zip(batch, outputs))

    def stop(self, names: Iterable[str] | None = None, timeout: float = 1.0) -> None:
        """A thread that is held up inside the iterable for more than `timeout` seconds ends when it gets out."""
        for name in list(self._attached if names is None else names):
            if reader := self._attached.pop(name, None):
                reader.stopped.set()
                if timeout:
                    reader.thread.join(timeout)


_READERS: weakref.WeakKeyDictionary[ExecutableCache, Readers] = weakref.WeakKeyDictionary()


def readers_of(target: Target) -> Readers:
    """An executor's targets share one cache, and so one set of readers."""
    if (cache := target.cache) not in _READERS:
        weakref.finalize(cache, _READERS.setdefault(cache, Readers()).stop, None, 0)
    return _READERS[cache]
