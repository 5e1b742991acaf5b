"""The host interpreter: it runs a region as compiled segments and host steps, and frees values after their last use."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import jax

from jaxexec._compiler.dispatch import Dispatcher, Unshared
from jaxexec._compiler.segment import Segment, Untraceable, signature
from jaxexec._compiler.target import Target
from jaxexec._core import context
from jaxexec._core.evaluate import Env, apply, read
from jaxexec._core.ir import Op, Region, Value, values_in
from jaxexec._core.place import CPUPlace
from jaxexec._core.threads import in_xla
from jaxexec._core.values import to_host
from jaxexec._passes.constant_folding import is_pure_and_light
from jaxexec._passes.dynamic_slices import has_dynamic_slice
from jaxexec._passes.partition import APART, AS_SIZES, Hosted, Traced, partition, with_own_sizes
from jaxexec._passes.updates import pays_to_split, split_updates
from jaxexec._runtime.readers import readers_of
from jaxexec._runtime.transaction import Transaction

HOST_STEP_EVENT = "jaxexec host step: "  # then the op's type, a colon and the reason, in a `jax.profiler` trace
MIN_SPLIT_OPS = 4  # a smaller segment is compiled as soon as its parts would be
MAX_OPS_APART = 8  # each adds two calls to a run
_IN_NUMPY = "it cannot be padded, and NumPy needs no compilation"


class HostStep:
    """One op, run by the interpreter. Its regions have schedules of their own."""

    def __init__(self, op: Op, reason: str, target: Target, forced: Mapping[Op, str]) -> None:
        self.op, self.reason, self.target = op, reason, target
        self.reads = op.operands
        self.schedules = {region: Schedule(region, target, forced=forced) for region in op.regions}
        rule = op.rule
        # On the CPU NumPy reads a device buffer in place, and needs no compilation.
        in_numpy = rule.light and (target.jit or target.place.platform == "cpu")
        self.on_host = in_numpy or bool(rule.host_reason(op.args))
        self._first_shapes: Hashable = None

    def _code(self, env: Env) -> AbstractContextManager[None]:
        """JAX's own dispatch is faster but frees nothing, so in eager mode it serves only the op's first shapes."""
        if self.target.jit or self.op.regions or self.op.name == "hook.call":
            return nullcontext()
        shapes = tuple(signature(env[value]) for value in self.reads)
        self._first_shapes = self._first_shapes or shapes
        return nullcontext() if shapes == self._first_shapes else self.target.eager_code.active()

    def run(self, env: Env, transaction: Transaction) -> None:
        def run_region(region: Region, inner: Env) -> list[Any]:
            results = self.schedules[region].run(inner, transaction)
            transaction.checks.raise_failure()
            return results

        transaction.checks.raise_failure()  # the op must not act on the results of a failed one
        in_xla.check()
        if (storages := transaction.scope._storages).lent:  # a hook may keep an operand, and NumPy makes views
            env.update({value: storages.give_away(env[value]) for value in self.reads})
        op = self.op
        if op.name == "read":
            batch = transaction.batches[op.origin] = readers_of(self.target).take(op.args["reader"], op.results[0])
            op = op.with_args(batch=batch)
        event = f"{HOST_STEP_EVENT}{op.origin.type}: {self.reason}"
        timed = nullcontext() if op.regions else jax.profiler.TraceAnnotation(event)
        with self.target.active(), self._code(env), timed:
            if not _is_pinned(op, self.target):
                env.update(apply(op, env, run_region, self.on_host))
                return
            with jax.default_device(CPUPlace().device), context.nested(platform="cpu", capability=0.0):
                env.update({value: to_host(result) for value, result in apply(op, env, on_host=True).items()})


def _is_pinned(op: Op, target: Target) -> bool:
    return op.origin.device == "cpu" and target.place.platform != "cpu" and not op.regions


def _may_donate(region: Region, target: Target) -> bool:
    """A call that fails loses what was donated, and a user's rule may raise from a callback inside compiled code."""
    is_builtin = all(op.rule.builtin for op in region.walk())
    return is_builtin and not any(map(has_dynamic_slice, region.ops)) and not target.backend.may_fail(region)


class SegmentStep:
    """A segment. If tracing finds an op in it that needs the host, a schedule that is cut there takes its place.

    If its shapes keep changing and it cannot be padded whole, it is split round what cannot.
    """

    def __init__(self, segment: Segment, forced: Mapping[Op, str]) -> None:
        self.segment, self.forced = segment, forced
        has_room = sum(reason in (APART, _IN_NUMPY) for reason in forced.values()) < MAX_OPS_APART
        self.dispatch = Dispatcher(segment, has_room and len(segment.region.ops) >= MIN_SPLIT_OPS)
        self.parts: Schedule | None = None  # serves the shapes that the segment has not been compiled for
        self.reads = segment.region.params
        self.replacement: Schedule | None = None
        self.has_dynamic_slice = any(map(has_dynamic_slice, segment.region.ops))

    @cached_property
    def with_slices_on_host(self) -> Schedule:
        """For a run in which a slice may have reached past the end of its tensor, where Paddle cuts it short."""
        region = self.segment.region
        forced = {op: "a slice is out of range" for op in region.walk() if has_dynamic_slice(op)}
        return Schedule(region, self.segment.target, forced={**self.forced, **forced})

    def cut(self, found: Untraceable) -> None:
        segment, forced = self.segment, {**self.forced, found.op: found.reason}
        self.replacement = Schedule(segment.region, segment.target, segment.updates, forced)

    def _split(self, op: Op | None) -> None:
        segment, forced = self.segment, dict(self.forced)
        if op:
            forced[op] = _IN_NUMPY if is_pure_and_light(op) and segment.target.place.platform == "cpu" else APART
        parts = Schedule(segment.region, segment.target, segment.updates, forced, updates_apart=True)
        self.parts, self.dispatch.may_split = parts if len(parts.steps) > 1 else None, False

    def run(self, env: Env, transaction: Transaction) -> None:
        env.update(zip(self.segment.region.results, self._results(env, transaction)))

    def _results(self, env: Env, transaction: Transaction) -> list[Any]:
        def run(schedule: Schedule) -> list[Any]:
            return schedule.run({value: env[value] for value in self.reads}, transaction)

        if self.replacement:
            return run(self.replacement)
        if self.segment.static or self.segment.donated or self.has_dynamic_slice:
            transaction.checks.raise_failure()
            env.update({value: transaction.scope._storages.detach(env[value]) for value in self.segment.static})
        if self.parts and not self.dispatch.has_exact(env):
            return run(self.parts)
        try:
            results, failure, messages = self.dispatch(env, transaction.donate)
        except Untraceable as found:
            self.cut(found)
        except Unshared as found:
            self._split(found.op)
        else:
            if failure is not None and self.has_dynamic_slice and int(failure):
                return run(self.with_slices_on_host)
            if failure is not None:
                transaction.checks.pending.append((failure, messages))
            return results
        return self._results(env, transaction)


class Schedule:
    """`updates` maps each result that replaces a variable's value to the param that holds the old one.

    updates_apart: the ops that write those results get a segment of their own. Some programs have that anyway.
    transient: the results that only another schedule reads.
    """

    def __init__(
        self,
        region: Region,
        target: Target,
        updates: Mapping[Value, Value] | None = None,
        forced: Mapping[Op, str] | None = None,
        updates_apart: bool = False,
        transient: Collection[Value] = (),
    ) -> None:
        self.region = region
        pinned = {op: "its op_device pins it to the CPU" for op in region.walk() if _is_pinned(op, target)}
        forced = {**pinned, **(forced or {})}
        # Ranks exchange values only inside compiled code.
        compiles = target.jit or any(op.name == "places.ranks" for op in region.ops)
        parts = partition(region, forced) if compiles else [Hosted(op, "eager mode") for op in region.ops]
        if (
            updates
            and parts
            and isinstance(parts[-1], Traced)
            and not target.mesh
            and (updates_apart or pays_to_split(region) or target.backend.may_fail(Region((), parts[-1].ops, ())))
        ):
            parts[-1:] = [
                part
                for ops in split_updates(parts[-1].ops, updates)
                for part in partition(Region((), tuple(ops), ()), forced)
            ]
        if any(reason in (APART, _IN_NUMPY) for reason in forced.values()) or any(
            op.name == AS_SIZES for op in region.ops
        ):
            parts = list(with_own_sizes(parts))
        self.steps: list[HostStep | SegmentStep] = []
        self.frees: list[list[Value]] = []
        later = set(values_in(region.results))
        lasting = later.difference(transient)
        for part in reversed(parts):
            step: HostStep | SegmentStep
            if isinstance(part, Traced):
                made = [value for op in part.ops for value in op.outputs if value in later]
                if not made and all(map(is_pure_and_light, part.ops)):  # later segments repeat all of it
                    continue
                inner = Region(Region((), part.ops, ()).captures, part.ops, tuple(made))
                # Only the last step donates: nothing after it can fail or read the old value.
                donates = updates and not self.steps and _may_donate(inner, target)
                own = {new: old for new, old in (updates or {}).items() if donates and new in made and old not in later}
                step = SegmentStep(Segment(inner, part.static, own, target, set(made) - lasting), forced)
            else:
                step = HostStep(part.op, part.reason, target, forced)
                lasting.update(step.reads)  # it may pass one on as it is
            self.steps.append(step)
            self.frees.append([value for value in step.reads if value not in later])
            later.update(step.reads)
        self.steps.reverse()
        self.frees.reverse()

    def run(self, env: Env, transaction: Transaction) -> list[Any]:
        """The region's results. `env` holds its params and captures, and is used up."""
        for step, frees in zip(self.steps, self.frees):
            step.run(env, transaction)
            for value in frees:
                del env[value]
        return read(self.region.results, env)
