"""The one way to run a region. `Executor`, `Model`, predictors and `to_static` all come through `Runner.run`."""

from collections.abc import Hashable, Mapping
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxexec._compiler.target import Target
from jaxexec._core import context
from jaxexec._core.evaluate import Env
from jaxexec._core.ir import Region, Value
from jaxexec._core.values import is_jax
from jaxexec._runtime.checks import Checks
from jaxexec._runtime.fast_path import FastPath, find_fast_path
from jaxexec._runtime.schedule import Schedule
from jaxexec._runtime.scope import Scope
from jaxexec._runtime.transaction import Transaction

MAX_FAST_PATHS = 8
Paths = dict[Hashable, FastPath | Literal[False] | None]  # by a feed's shapes; None until those have come twice


class Results(NamedTuple):
    values: list[Any]
    checks: Checks  # that are still to raise
    by_fast_path: bool = False  # so they are finished and checked


class Runner:
    """A region whose params are all fed. `PreparedProgram` adds names, and the variables of a scope."""

    def __init__(self, region: Region, target: Target, updates: Mapping[Value, Value] | None = None) -> None:
        self.target, self.schedule = target, Schedule(region, target, updates)
        self.is_random = any(op.rule.is_random(op.args) for op in region.walk())
        self._params: dict[Hashable, Value] = {param: param for param in region.params}  # by their keys in a feed
        self._written = frozenset[str]()
        self._fast_paths: tuple[int, Paths] = -1, {}

    def run(self, feed: Mapping[Any, Any], scope: Scope, key: Any, waits: bool = True) -> Results:
        """Call it `in_xla`. `key` is for the random ops, and `waits` promises to read the values at once."""
        shapes = _shapes_of(feed) if waits and not self._written else None
        transaction = Transaction(scope, self._written)
        # Ctrl-C inside a JAX op can leave the thread without a current trace. Leaving `eval_context` puts it back.
        with jax.core.eval_context(), jax.enable_x64(True), transaction.running:
            try:
                transaction.begin()  # for a fast path too, or another thread's step could take over its weights
                if (path := self._known_paths().get(shapes)) and (values := path(feed, self._weights(scope), key)):
                    return Results(values, transaction.checks, by_fast_path=True)
                self.target.eager_code.start_run()
                with context.entering(self.target.rule_context(key=key)):
                    values = self._by_steps(feed, transaction, waits)
            finally:
                scope.runs.discard(transaction)  # a signal could keep a Python function from starting, but not this
                transaction.end()
            if shapes is not None and (paths := self._known_paths()).get(shapes) is None:
                paths[shapes] = (self._fast_path(feed, scope) or False) if shapes in paths else None
        return Results(values, transaction.checks)

    def _known_paths(self) -> Paths:
        """A new executable starts a new dict, so what a slower thread adds is never stale."""
        seen, paths = self._fast_paths
        if seen != (arrivals := self.target.cache.arrivals) or len(paths) > MAX_FAST_PATHS:
            self._fast_paths = arrivals, (paths := {})
        return paths

    def _weights(self, scope: Scope) -> Env:
        return {}

    def _by_steps(self, feed: Mapping[Any, Any], transaction: Transaction, waits: bool) -> list[Any]:
        return self.schedule.run(dict(feed), transaction)

    def _fast_path(self, feed: Mapping[Any, Any], scope: Scope) -> FastPath | None:
        return find_fast_path(self.schedule, self._params, feed, dict(feed))


def _shapes_of(feed: Mapping[Any, Any]) -> Hashable:
    """None unless it has only plain arrays."""
    shapes = [(name, x.shape, x.dtype) for name, x in feed.items() if type(x) is np.ndarray or is_jax(x)]
    return tuple(shapes) if len(shapes) == len(feed) else None
