"""The one way to run a region. `Executor`, `Model`, predictors and `to_static` all come through `Runner.run`."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxexec._compiler.target import Target
from jaxexec._core import context
from jaxexec._core.evaluate import Env
from jaxexec._core.ir import Region, Value
from jaxexec._core.values import is_inherited, is_jax, ready
from jaxexec._runtime.checks import Checks
from jaxexec._runtime.fast_path import FastPath, find_fast_path, may_serve_any_shape
from jaxexec._runtime.schedule import Schedule
from jaxexec._runtime.scope import Scope
from jaxexec._runtime.transaction import Transaction
from jaxexec._runtime.weight_file import Stamp, WeightFile
from jaxexec.errors import Error

MAX_FAST_PATHS = 8
MAX_MAPPED_ATTEMPTS = 3  # at one run, after which the weights are no longer mapped


class Paths(NamedTuple):
    by_shapes: dict[Hashable, FastPath | Literal[False] | None]  # None until a feed's shapes have come twice
    for_any: list[FastPath]  # each serves many shapes

    def to_try(self, shapes: Hashable) -> Sequence[FastPath]:
        return [path] if (path := self.by_shapes.get(shapes)) else self.for_any if shapes is not None else ()


class Results(NamedTuple):
    values: list[Any]
    checks: Checks  # that are still to raise
    by_fast_path: bool = False  # so they are finished and checked


class Runner:
    """A region whose params are all fed. `PreparedProgram` adds names, and the variables of a scope."""

    def __init__(
        self,
        region: Region,
        target: Target,
        updates: Mapping[Value, Value] | None = None,
        transient: Collection[Value] = (),
    ) -> None:
        self.target, self.schedule = target, Schedule(region, target, updates, transient=transient)
        self.is_random = any(op.rule.is_random(op.args) for op in region.walk())
        self._params: dict[Hashable, Value] = {param: param for param in region.params}  # by their keys in a feed
        self._written = frozenset[str]()
        self._fast_paths: tuple[int, Paths] = -1, Paths({}, [])

    def run(self, feed: Mapping[Any, Any], scope: Scope, key: Any, waits: bool = True) -> Results:
        """Call it `in_xla`. `key` is for the random ops, and `waits` promises to read the values at once.

        If a file of weights changes under it, it starts again.
        """
        attempts = 0
        while True:
            transaction = Transaction(scope, self._written)
            try:
                results = self._attempt(feed, transaction, key, waits)
                if not transaction.stamps or transaction.has_read_soundly():
                    return results
            except (Error, MemoryError, jax.errors.JaxRuntimeError):  # which wrong weights can cause
                if transaction.has_read_soundly():
                    raise
            if (attempts := attempts + 1) >= MAX_MAPPED_ATTEMPTS:
                self._stop_mapping()

    def _attempt(self, feed: Mapping[Any, Any], transaction: Transaction, key: Any, waits: bool) -> Results:
        scope, shapes = transaction.scope, shapes_of(feed) if waits and not self._written else None
        # Ctrl-C inside a JAX op can leave the thread without a current trace. Leaving `eval_context` puts it back.
        with jax.core.eval_context(), jax.enable_x64(True), transaction.running:
            try:
                transaction.begin()  # for a fast path too, or another thread's step could take over its weights
                for path in self._known_paths().to_try(shapes):
                    if values := path(feed, self._weights(scope, transaction.stamps), key):
                        return Results(values, transaction.checks, by_fast_path=True)
                self.target.eager_code.start_run()
                with context.entering(self.target.rule_context(key=key)):
                    values = self._by_steps(feed, transaction, waits)
                # The files are looked at, and the variables updated in place, once nothing reads them any more.
                if transaction.stamps or (scope._storages.lent and not self._written):
                    transaction.checks.failure()
                    jax.tree.map(ready, values)
            finally:
                scope.runs.discard(transaction)  # a signal could keep a Python function from starting, but not this
                transaction.end()
            if shapes is not None:
                self._learn_path(shapes, feed, scope)
        return Results(values, transaction.checks)

    def _learn_path(self, shapes: Hashable, feed: Mapping[Any, Any], scope: Scope) -> None:
        known, for_any = self._known_paths()
        if known.get(shapes) is not None:
            return
        has_come = shapes in known
        path = self._fast_path(feed, scope) if has_come or may_serve_any_shape(self.schedule) else None
        if not path or not path.sizes:
            known[shapes] = (path or False) if has_come else None
        elif all(other.executable != path.executable for other in for_any):
            for_any.insert(0, path)

    def _known_paths(self) -> Paths:
        """A new executable starts new ones, so what a slower thread adds is never stale."""
        seen, paths = self._fast_paths
        if seen != (arrivals := self.target.cache.arrivals) or len(paths.by_shapes) > MAX_FAST_PATHS:
            self._fast_paths = arrivals, (paths := Paths({}, []))
        return paths

    def _weights(self, scope: Scope, stamps: dict[WeightFile, Stamp]) -> Env:
        return {}

    def _stop_mapping(self) -> None:
        pass

    def _by_steps(self, feed: Mapping[Any, Any], transaction: Transaction, waits: bool) -> list[Any]:
        return self.schedule.run(dict(feed), transaction)

    def _fast_path(self, feed: Mapping[Any, Any], scope: Scope) -> FastPath | None:
        return find_fast_path(self.schedule, self._params, feed, dict(feed))


def shapes_of(feed: Mapping[Any, Any]) -> Hashable:
    """None unless it has only plain arrays."""
    shapes = [(name, x.shape, x.dtype) for name, x in feed.items() if type(x) is np.ndarray or _is_plain_jax(x)]
    return tuple(shapes) if len(shapes) == len(feed) else None


def _is_plain_jax(value: Any) -> bool:
    return is_jax(value) and not is_inherited(value)
