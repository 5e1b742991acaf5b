"""Walking a schedule on shapes alone: what would be compiled, copied and held, without running anything."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxexec._compiler.executable import Executable
from jaxexec._compiler.segment import Inputs, Trace, Untraceable
from jaxexec._core.ir import Value, values_in
from jaxexec._core.values import is_jax
from jaxexec._runtime.schedule import HostStep, Schedule, SegmentStep


@dataclass
class StepEstimate:
    """One step, and the copies before it."""

    step: HostStep | SegmentStep
    to_device: list[str]
    to_host: list[str]
    inner: list[list[StepEstimate]] = field(default_factory=list)  # a host step has a list for each of its regions
    trace: Callable[[], Trace] | None = None  # a segment has one if its input shapes are known ahead
    inputs: Inputs | None = None
    build: Callable[[], Executable] | None = None
    held: int = 0  # bytes of the values that pass between steps and are alive during it

    def nested(self) -> list[StepEstimate]:
        return [self, *(deeper for region in self.inner for one in region for deeper in one.nested())]


def size_of(values: Iterable[Any]) -> int:
    leaves = {id(leaf): leaf for leaf in jax.tree.leaves(list(values)) if hasattr(leaf, "shape")}
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in leaves.values())


class AbstractInterpreter:
    """`env` has what is known of each value: itself, or a `ShapeDtypeStruct`. What depends on data is absent."""

    def __init__(self, env: Mapping[Value, Any], on_device: Iterable[Value], kept: Iterable[Value]) -> None:
        self.env, self.on_device = dict(env), set(on_device)
        self.on_host = set(env) - self.on_device
        self.kept, self.alive = {*env, *kept}, set[Value]()

    def walk(self, schedule: Schedule) -> list[StepEstimate]:
        found: list[StepEstimate] = []
        for step, frees in zip(schedule.steps, schedule.frees):
            new = [self._host_step(step)] if isinstance(step, HostStep) else self._segment(step)
            for estimate in new:
                estimate.held = estimate.held or size_of(self.env.get(value) for value in self.alive - self.kept)
            self.alive -= set(frees)
            found += new
        return found

    def fetch(self, values: Iterable[Value]) -> list[str]:
        """The names of those that must be copied to the host."""
        return self._copy(values, self.on_device, self.on_host)

    def _copy(self, values: Iterable[Value], source: set[Value], destination: set[Value]) -> list[str]:
        moved = [value for value in dict.fromkeys(values) if value in source and value not in destination]
        destination.update(moved)
        return [value.name for value in moved]

    def _host_step(self, step: HostStep) -> StepEstimate:
        op = step.op
        stays = op.rule.opaque or bool(op.regions) or not step.on_host
        estimate = StepEstimate(step, [], self.fetch(() if stays and op.name != "hook.call" else op.operands))
        for region, schedule in step.schedules.items():
            state = op.args["state"]
            start = dict(zip(region.params[len(region.params) - len(state) :], state))
            known = {
                param: self.env[value]
                for param, value in start.items()
                if isinstance(value, Value) and value in self.env
            }
            known |= {param: value for param, value in start.items() if isinstance(value, np.ndarray)}
            estimate.inner.append(
                AbstractInterpreter(self.env | known, {*self.on_device, *region.params}, ()).walk(schedule)
            )
        if op.rule.identity:
            for result, value in zip(op.results[0], values_in(op.args[op.rule.identity])):
                if result and value in self.env:
                    self.env[result] = self.env[value]
        (self.on_device if stays else self.on_host).update(op.outputs)
        self.alive.update(op.outputs)
        return estimate

    def _segment(self, step: SegmentStep) -> list[StepEstimate]:
        segment, env = step.segment, self.env
        estimate = StepEstimate(step, [], [])
        is_concrete = all(value in env and not _is_abstract(env[value]) for value in segment.static)
        if step.replacement is None and is_concrete and all(value in env for value in step.reads):
            inputs = step.dispatch.place(segment.inputs(env))
            try:
                self._results(step, inputs, estimate)
            except Untraceable as found:
                step.cut(found)
        if step.replacement:
            return self.walk(step.replacement)
        estimate.to_host = self.fetch(segment.static)
        estimate.to_device = self._copy([*segment.dynamic, *segment.donated], self.on_host, self.on_device)
        self.on_device.update(segment.region.results)
        self.alive.update(segment.region.results)
        return [estimate]

    def _results(self, step: SegmentStep, inputs: Inputs, estimate: StepEstimate) -> None:
        segment, sharding = step.segment, step.segment.target.sharding
        trace = segment.trace(inputs)
        estimate.inputs = inputs
        estimate.trace = lambda: trace
        estimate.build = functools.partial(segment.executable, inputs, trace=trace, ahead=True)
        for position, (value, result) in enumerate(zip(segment.region.results, trace.stage.out_info[0])):
            shaped = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), result)
            self.env[value] = trace.known.get(position, shaped)
            if position in trace.known:
                self.on_host.add(value)


def _is_abstract(value: Any) -> bool:
    return any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in jax.tree.leaves(value))


def device_values(env: Mapping[Value, Any]) -> list[Value]:
    return [value for value, held in env.items() if any(map(is_jax, jax.tree.leaves(held)))]
