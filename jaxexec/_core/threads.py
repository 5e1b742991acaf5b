"""Threads and the end of the process.

Python stops a daemon thread at exit by unwinding its stack, which aborts the process if XLA is on it. So whatever uses
XLA does so `with in_xla`. At exit such calls are waited for, and a daemon thread that starts another ends quietly.
On its way out of such a call, a failure to get memory becomes one of jaxexec's errors, and any error stops the
kernels that are still at work for it.
"""

import atexit
import re
import threading
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, TypeVar

import jax  # noqa: F401  # its exit handler, which drops the backends, must be registered first so as to run last

from jaxexec._core import interrupts
from jaxexec._core.cores import thread_count
from jaxexec.errors import PlaceError

TIMEOUT = 60.0  # seconds for which the exit waits for calls
GRACE = 0.5  # and then for their threads to free their arrays
MAX_PARALLEL = 4  # threads that copy memory; more gain little

Item = TypeVar("Item")
Result = TypeVar("Result")


def _is_out_of_memory(error: BaseException) -> bool:
    """XLA has no class for it, and JAX passes its message on in either of two."""
    is_xlas = isinstance(error, RuntimeError | ValueError) and re.search("RESOURCE_EXHAUSTED|Out of memory", str(error))
    return isinstance(error, MemoryError) or bool(is_xlas)


class _Gate:
    def __init__(self) -> None:
        self._depths = Counter[int]()  # how many nested calls each thread is in
        self._absent = 0  # the calls that have `left` for a while
        self.entries = 0
        self.closer: int | None = None  # the thread that is ending the process

    @property
    def is_empty(self) -> bool:
        return not self._absent and not any(list(self._depths.values()))

    def __enter__(self) -> None:
        thread = threading.get_ident()
        self.entries += 1
        self._depths[thread] += 1
        if self.closer not in (None, thread):
            self._depths[thread] -= 1
            raise SystemExit

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        thread = threading.get_ident()
        self._depths[thread] -= 1
        if not self._depths[thread]:
            interrupts.abandon_calls() if error else interrupts.let_calls_finish()
        if error and _is_out_of_memory(error):
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise PlaceError(f"out of memory: {cause}. Give it a smaller batch or input, or more memory.") from error

    def check(self) -> None:
        """End a daemon thread here if the process is ending."""
        if self.closer not in (None, threading.get_ident()):
            raise SystemExit

    @contextmanager
    def left(self) -> Iterator[None]:
        """Around the user's own code, which may wait for ever."""
        thread = threading.get_ident()
        self._absent += 1
        depth = self._depths.pop(thread, 0)
        try:
            yield
        finally:
            self._depths[thread] = depth
            self._absent -= 1
        self.check()

    def close(self) -> None:
        self.closer = threading.get_ident()
        busy = [one for one in threading.enumerate() if one.ident != self.closer and self._depths[one.ident or 0]]
        deadline = time.monotonic() + TIMEOUT
        while any(self._depths[one.ident or 0] for one in busy) and time.monotonic() < deadline:
            time.sleep(0.005)
        deadline = time.monotonic() + GRACE
        for one in busy:
            one.join(max(deadline - time.monotonic(), 0))


in_xla = _Gate()
atexit.register(in_xla.close)


def in_parallel(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """For work that releases the GIL. The caller takes part, and no thread is left afterwards, so it may fork."""
    pending, results, errors = deque(enumerate(items)), dict[int, Result](), list[BaseException]()

    def work() -> None:
        while not errors:
            try:
                number, item = pending.popleft()
            except IndexError:
                return
            try:
                results[number] = function(item)
            except BaseException as error:
                errors.append(error)

    helpers = []
    try:
        with suppress(RuntimeError):  # Python may be unable to start a thread
            for _ in range(min(len(items), thread_count(), MAX_PARALLEL) - 1):
                (helper := threading.Thread(target=work, name="jaxexec", daemon=True)).start()
                helpers.append(helper)
        work()
    finally:
        pending.clear()
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[0]
    return [results[number] for number in range(len(items))]


class Workers:
    """A pool that goes on working after the main thread has returned, which a `ThreadPoolExecutor` refuses to."""

    def __init__(self, name: str, most: int | None = None) -> None:
        self._name, self._most = name, most
        self._start_empty()
        _POOLS.add(self)

    def _start_empty(self) -> None:
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        self._unfinished: set[Future[Any]] = set()
        self._threads = 0
        self._lock = threading.Lock()

    def submit(self, task: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock, suppress(RuntimeError):  # Python may be unable to start a thread
            if in_xla.closer is None and self._threads < min(len(self._unfinished) + 1, self._most or thread_count()):
                threading.Thread(target=self._work, name=self._name, daemon=True).start()
                self._threads += 1
        if self._threads and in_xla.closer is None:
            self._unfinished.add(future)
            self._tasks.put((future, task))
        else:
            self._do(future, task)
        return future

    def _work(self) -> None:
        while in_xla.closer is None or not self._tasks.empty():
            self._do(*self._tasks.get())

    def _do(self, future: Future[Any], task: Callable[[], Any]) -> None:
        try:
            with in_xla:
                result = task()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)
        self._unfinished.discard(future)


_POOLS = weakref.WeakSet[Workers]()


def forget_workers() -> None:
    """In a forked child, which has none of their threads."""
    for pool in _POOLS:
        pool._start_empty()
