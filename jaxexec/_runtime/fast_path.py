"""Calling a model that is one executable with next to no Python around it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import jax

from jaxexec._compiler.cache import ExecutableCache
from jaxexec._compiler.executable import Executable
from jaxexec._compiler.staging import staged
from jaxexec._core import registry
from jaxexec._runtime.fetches import adopted
from jaxexec._runtime.prepared_program import PreparedProgram
from jaxexec._runtime.schedule import SegmentStep
from jaxexec._runtime.scope import Scope
from jaxexec._runtime.tensor import Revision

MAX_FAST_PATHS = 8


@dataclass(frozen=True, slots=True)
class FastPath:
    """Good for feeds of the shapes and dtypes that it was found with, while no variable and no rule changes."""

    executable: Executable
    arguments: list[Any]  # the weights, and None where a feed goes
    places: list[tuple[int, int]]  # each feed's position in the arguments and in the model's inputs
    order: list[int]  # the position of each fetch among the results
    wide: bool  # whether an argument has 64 bits
    is_staged: bool  # whether the device reads the host's memory in place

    def __call__(self, feeds: Sequence[Any]) -> list[Any] | None:
        """Return None if the call or a check fails. The ordinary path then reports the error."""
        arguments = self.arguments.copy()
        try:
            with staged() as staging:
                for place, number in self.places:
                    arguments[place] = staging.aligned(feeds[number]) if self.is_staged else feeds[number]
                return self._run(arguments)
        except (RuntimeError, ValueError):  # such as when a step in another thread has just taken over the weights
            return None

    def _run(self, arguments: list[Any]) -> list[Any] | None:
        with jax.enable_x64(True) if self.wide else _AS_IT_IS:
            results, failure = self.executable.compiled(arguments, [], None, None)
        if failure is not None and int(failure):
            return None
        return [adopted(results[position]) for position in self.order]


_AS_IT_IS = nullcontext()


class FastPaths:
    """One model's, by the shapes and dtypes of the feeds. None says there is none until another executable arrives."""

    def __init__(self, cache: ExecutableCache) -> None:
        self.cache = cache
        self._latest: tuple[tuple[int, ...], dict[Any, FastPath | None]] = (), {}

    def current(self) -> dict[Any, FastPath | None]:
        """Each change starts a new dict, so what a slower thread adds to an older one is never used."""
        revisions = (Revision.number, registry.revision, self.cache.arrivals)
        seen, paths = self._latest
        if seen != revisions or len(paths) > MAX_FAST_PATHS:
            paths = {}
            self._latest = revisions, paths
        return paths


def find_fast_path(prepared: PreparedProgram, feed: Mapping[str, Any], scope: Scope) -> FastPath | None:
    """The feed must just have been run, and its names must be in the order in which the arrays will be passed."""
    step = prepared.schedule.steps[0] if len(prepared.schedule.steps) == 1 else None
    if (
        not isinstance(step, SegmentStep)
        or step.replacement
        or step.has_window
        or step.dispatch.was_padded
        or prepared.mutated_variables
        or prepared.state
    ):
        return None
    segment, fetches = step.segment, prepared.schedule.region.results
    if (
        segment.static
        or prepared.target.mesh
        or segment.is_random
        or len(set(map(id, fetches))) < len(fetches)
        or not all(any(fetch is made for made in segment.region.results) for fetch in fetches)
    ):
        return None
    env = prepared.inputs(feed, scope, borrow=True)
    inputs = segment.inputs(env)
    executable = prepared.target.cache.peek(segment.key(inputs))
    if (
        not executable
        or executable.known
        or executable.workspace
        or any(env[param] is not feed[param.name] for param in prepared.fed)
    ):
        return None
    if not jax.tree_util.all_leaves([*(env[param] for param in prepared.fed), *executable.compiled.out_info[0]]):
        return None
    names = list(feed)
    places = [(place, names.index(value.name)) for place, value in enumerate(segment.dynamic) if value in prepared.fed]
    arguments = [None if value in prepared.fed else given for value, given in zip(segment.dynamic, inputs.dynamic)]
    order = [segment.region.results.index(fetch) for fetch in fetches]
    wide = any(given.dtype.itemsize >= 8 for given in jax.tree.leaves(inputs.dynamic))
    return FastPath(executable, arguments, places, order, wide, prepared.target.place.platform == "cpu")
