"""Forking the workers of `paddle.io.DataLoader` once XLA has started.

JAX warns at every fork, because a child that uses it would wait for threads that it lacks. A worker hardly ever does,
and jaxexec starts XLA anew for one that calls a model. So only a worker that runs JAX code of its own gets a warning.
"""

import gc
import importlib
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any

import jax

from jaxexec._compiler.target import TARGETS
from jaxexec._runtime.forking import comes_to_rest, has_parents_backend
from jaxexec._runtime.shrinking import release_temporaries, trim_malloc

_STARTS_WORKERS = ContextVar("jaxexec_starts_workers", default=False)
_IGNORE_JAX = ("ignore", re.compile(r"os\.fork\(\) was called.*JAX"), RuntimeWarning, None, 0)


def install() -> None:
    """Hook the imported Paddle."""
    iterator = importlib.import_module("paddle.io.dataloader.dataloader_iter")._DataLoaderIterMultiProcess
    iterator._init_workers = _prepared(iterator._init_workers)


def _prepared(own: Callable[[Any], None]) -> Callable[[Any], None]:
    @wraps(own)
    def start_workers(iterator: Any) -> None:
        # The next step would overwrite these pages, and leave the workers with old copies that nothing reads.
        for target in list(TARGETS):
            release_temporaries(target)
        trim_malloc()
        token = _STARTS_WORKERS.set(True)
        try:
            with _without_warning() if comes_to_rest() else nullcontext():
                own(iterator)
        finally:
            _STARTS_WORKERS.reset(token)

    return start_workers


@contextmanager
def _without_warning() -> Iterator[None]:
    """`catch_warnings` would have each warning that is shown only once come again in every epoch."""
    filters: Any = warnings.filters
    filters.insert(0, _IGNORE_JAX)
    try:
        yield
    finally:
        with suppress(ValueError):  # another thread has reset them
            filters.remove(_IGNORE_JAX)


def _in_child() -> None:
    if _STARTS_WORKERS.get():
        gc.freeze()  # a collection would write to, and so copy, every page that holds an object of the parent's
        jax.monitoring.register_event_duration_secs_listener(_warn_of_own_jax)


def _warn_of_own_jax(event: str, duration_secs: float, **_: Any) -> None:
    if event == "/jax/core/compile/jaxpr_trace_duration" and has_parents_backend():
        warnings.warn(
            "this DataLoader worker runs JAX code, and may wait for ever, because it was forked after XLA had started. "
            "Use NumPy in the dataset, or num_workers=0.",
            RuntimeWarning,
            stacklevel=1,
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
