"""Running a region that is one executable with next to no Python around it."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxexec._compiler.dispatch import Sizes
from jaxexec._compiler.executable import Executable
from jaxexec._compiler.padding.bucket import extents_of
from jaxexec._compiler.segment import Segment
from jaxexec._compiler.staging import Staging
from jaxexec._core.evaluate import Env, read
from jaxexec._core.interrupts import is_from_signal
from jaxexec._core.ir import Value, values_in
from jaxexec._core.values import ready
from jaxexec._runtime.schedule import Schedule, SegmentStep


@dataclass(frozen=True, slots=True)
class FastPath:
    """Good for feeds of the shapes and dtypes that it was found with, or with `sizes` for any that it may serve.

    It keeps neither code nor weights alive.
    """

    executable: weakref.ref[Executable]
    segment: Segment
    fed: Mapping[Hashable, Value]
    results: tuple[Any, ...]
    in_place: set[Value]  # the feeds that XLA reads in the host's memory, and that are no results
    sizes: Sizes | None

    def __call__(self, feed: Mapping[Any, Any], env: Env, key: Any) -> list[Any] | None:
        """`env` has the weights. Return None if the call or a check fails, which the steps will then report."""
        if not (executable := self.executable()):
            return None
        try:
            env.update({param: feed[name] for name, param in self.fed.items()})
            dynamic = self.segment.dynamic
            sizes = self.sizes and self.sizes(executable, tuple([extents_of(env[value]) for value in dynamic]))
            if self.sizes and not sizes:
                return None
            with Staging() as staging:
                for param in self.in_place:
                    if type(env[param]) is np.ndarray:
                        env[param] = staging.aligned(env[param])
                made, failure, _ = executable.run_to_end(
                    [env[value] for value in dynamic], key, sizes, self.segment.target
                )
                env.update(zip(self.segment.region.results, made))
        except (MemoryError, RuntimeError, TypeError, ValueError) as error:  # such as for a weight of another shape
            if is_from_signal(error):
                raise
            return None
        return None if failure is not None and np.asarray(ready(failure)) else read(self.results, env)


def find_fast_path(
    schedule: Schedule, fed: Mapping[Hashable, Value], feed: Mapping[Any, Any], env: Env
) -> FastPath | None:
    """`env` is what the schedule has just run on."""
    step = schedule.steps[0] if len(schedule.steps) == 1 else None
    if not isinstance(step, SegmentStep) or step.replacement or step.has_dynamic_slice:
        return None
    segment, target = step.segment, step.segment.target
    if segment.static or target.mesh or any(env[param] is not feed[name] for name, param in fed.items()):
        return None
    executable, sizes = target.cache.peek(segment.key(inputs := segment.inputs(env))), None
    if not executable and step.dispatch.lends:
        executable, sizes = step.dispatch.lending(inputs) or (None, None)
    if not executable or not jax.tree_util.all_leaves(x for x in executable.compiled.out_info[0] if x is not None):
        return None
    read_on_host, results = fed.values() if target.place.platform == "cpu" else (), schedule.region.results
    lent = [segment.dynamic[number] for number, _ in executable.loans.inputs] if executable.loans else []
    in_place = set(read_on_host).difference(values_in(results), lent)
    return FastPath(weakref.ref(executable), segment, fed, results, in_place, sizes)


def may_serve_any_shape(schedule: Schedule) -> bool:
    """Whether a fast path may be worth finding for a shape that has come only once."""
    steps = schedule.steps
    return len(steps) == 1 and isinstance(steps[0], SegmentStep) and steps[0].dispatch.lends
