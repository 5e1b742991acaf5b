"""A traceable run of ops, and its executables."""

import logging
import os
import time
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxexec._backends.cuda.cards import leave_attention_unbuilt
from jaxexec._compiler import buckets, disk
from jaxexec._compiler.cost import Cost, cost_of
from jaxexec._compiler.executable import Executable
from jaxexec._compiler.fingerprint import fingerprint
from jaxexec._compiler.options import compile_with
from jaxexec._compiler.padding.bucket import Bucket, Crops, extents_of
from jaxexec._compiler.padding.lending import Loans, vector_length
from jaxexec._compiler.padding.tracing import apply_padded
from jaxexec._compiler.target import Target
from jaxexec._core import context, registry
from jaxexec._core.collector import collector_paused
from jaxexec._core.evaluate import Env, RunRegion, apply
from jaxexec._core.interrupts import control_word
from jaxexec._core.ir import Op, Region, Value
from jaxexec._core.padding.context import MAX_PASSED_LOANS, MAX_SIZE_TERMS, Lent, Padding
from jaxexec._core.text import escaped
from jaxexec._core.values import Encoded, Structured, is_jax, to_host
from jaxexec.errors import Error

MAX_DESCRIBED = 8  # inputs, in a line of the log

_LOG = logging.getLogger("jaxexec")


class Untraceable(Exception):
    """Tracing found that one op of a segment needs the host."""

    def __init__(self, op: Op, reason: str) -> None:
        self.op, self.reason = op, reason


class NotCompiled(Exception):
    """A run needs an executable that does not exist, and may not compile."""


class Inputs(NamedTuple):
    static: list[Any]  # NumPy values, which the executable is compiled for
    dynamic: list[Any]
    donated: list[Any]


@dataclass
class Trace:
    """What tracing a segment found."""

    stage: Any = None  # the `jax.stages.Traced`
    known: Any = None  # the results that came out as NumPy, by position
    messages: Any = None  # of its checks
    crops: Crops | None = None
    loans: Loans | None = None
    left_to_xla: Any = None  # the reason for each op that a backend's own kernels do not compute
    seconds: float = 0.0


def signature(value: Any) -> Hashable:
    if isinstance(value, Encoded):
        return value.signature
    if value is None or isinstance(value, Structured):
        leaves, structure = jax.tree.flatten(value)
        return structure, *(signature(leaf) if hasattr(leaf, "shape") else leaf for leaf in leaves)
    return value.shape, value.dtype


def contents(value: Any) -> Hashable:
    return signature(value), *(leaf.tobytes() for leaf in jax.tree.leaves(value) if hasattr(leaf, "shape"))


class Segment:
    """`updates` maps each result that replaces a variable's value to the input whose buffer it may take over.

    transient: the results that only later segments read, and that no user or scope gets.
    """

    def __init__(
        self,
        region: Region,
        static: frozenset[Value],
        updates: Mapping[Value, Value],
        target: Target,
        transient: Collection[Value] = (),
    ) -> None:
        self.region, self.target = region, target
        self.transient = tuple(position for position, value in enumerate(region.results) if value in transient)
        self.updates = {new: old for new, old in updates.items() if old in region.params and old not in static}
        self.static = [value for value in region.params if value in static]
        self.donated = list(dict.fromkeys(self.updates.values()))
        apart = {*self.static, *self.donated}
        self.dynamic = [value for value in region.params if value not in apart]
        self.policy = target.backend.policy(region)
        self.last_cost: Cost | None = None  # of the executable that was built last
        self.is_random = any(op.rule.is_random(op.args) for op in region.walk())

    @cached_property
    def _identity(self) -> tuple[str, int]:
        """The same for segments that compute the same. A user's rule may be another one in the next process."""
        is_builtin = all(op.rule.builtin for op in self.region.walk())
        roles = (*self.static, None, *self.donated, None, *self.updates, None, *self.updates.values(), self.transient)
        return fingerprint(self.region, roles), 0 if is_builtin else registry.revision

    def inputs(self, env: Mapping[Value, Any]) -> Inputs:
        static = [to_host(env[value]) for value in self.static]
        return Inputs(static, [env[value] for value in self.dynamic], [env[value] for value in self.donated])

    def key(self, inputs: Inputs, bucket: Bucket | None = None) -> Hashable:
        given = (*map(contents, inputs.static), *map(signature, inputs.dynamic), *map(signature, inputs.donated))
        return self._identity, self.target.backend.name, given, bucket and (bucket.groups, bucket.lends, bucket.hosted)

    def disk_entry(self, key: Hashable) -> disk.Entry | None:
        """If it may not compile, code for another number of threads will do."""
        own = self._entry(key, self.target.is_serial)
        if self.target.compiles or not own or os.path.exists(own.path):
            return own
        other = self._entry(key, not self.target.is_serial)
        return other if other and os.path.exists(other.path) else own

    def _options(self, is_serial: bool) -> dict[str, Any]:
        return {**self.policy.xla_options, **(self.policy.serial_options if is_serial else {})}

    def _entry(self, key: Hashable, is_serial: bool) -> disk.Entry | None:
        # Code for an absent card is not tuned, so a real one must never be given it.
        is_kept = not self._identity[1] and not self.target.mesh and not self.target.is_absent
        backend = self.target.backend
        described = self._identity, backend.name, backend.needs(self.region), key, self._options(is_serial)
        return disk.entry(described, self.target) if is_kept else None

    def is_on_disk(self, inputs: Inputs, bucket: Bucket | None = None) -> bool:
        entry = self.disk_entry(self.key(inputs, bucket))
        return bool(entry and os.path.exists(entry.path))

    def executable(
        self, inputs: Inputs, bucket: Bucket | None = None, trace: Trace | None = None, ahead: bool = False
    ) -> Executable:
        """From memory, from the disk, or from XLA. With a bucket, `inputs` are padded to it.

        ahead: no run waits for it, so it may always be compiled, and it is always kept on the disk.
        """
        key = self.key(inputs, bucket)

        def build() -> Executable:
            entry = self.disk_entry(key)
            found = entry and entry.load()
            if found:
                _LOG.info("loaded %s from the disk cache", self._describe(inputs, bucket))
            elif not (ahead or self.target.compiles):
                if not bucket:
                    self.trace(
                        inputs
                    )  # the inputs may be wrong, or a run may have to cut the segment as warming it did
                raise NotCompiled
            else:
                found = self._compile(trace or self.trace(inputs, bucket), self._options(self.target.is_serial))
                reason = "its first call" if not self.last_cost else "no executable that it has serves these inputs"
                seconds = sum(found.seconds.values())
                _LOG.info("compiled %s in %.2f s: %s", self._describe(inputs, bucket), seconds, reason)
                if entry:
                    entry.store(found, always=ahead)
            self.last_cost = found.cost
            return replace(found, control=control_word(self.target.threads) if self.target.backend.has_kernels else 0)

        executable: Executable = self.target.cache.get(key, build)
        return executable

    def _describe(self, inputs: Inputs, bucket: Bucket | None) -> str:
        free = [pair for pair in zip(self.dynamic, inputs.dynamic) if min(pair[0].type.shape or [0]) < 0]
        named = (f"{escaped(value.name)} {list(extents_of(given))}" for value, given in free[:MAX_DESCRIBED])
        shapes = ", ".join(named) + f" and {len(free) - MAX_DESCRIBED} more" * (len(free) > MAX_DESCRIBED)
        relation = "for" if not bucket else "for all sizes like" if bucket.lends else "padded up to"
        sizes = f" {relation} {shapes}" if shapes else ""
        return f"a segment of {len(self.region.ops)} ops on {self.target.place}{sizes}"

    def _compile(self, trace: Trace, options: dict[str, Any]) -> Executable:
        start = time.perf_counter()
        with self.target.active():
            stage, workspace = trace.stage, None
            if not self.target.mesh:
                stage, workspace = self.target.backend.prepare(stage, self.target.sharding)
            lowered = stage.lower()
            if self.target.is_absent:
                options = options | leave_attention_unbuilt(lowered)
            middle = time.perf_counter()
            try:
                compiled = compile_with(lowered, options, self.target.compiler_options)
            except jax.errors.JaxRuntimeError as error:
                raise Error(f"XLA could not compile the program for {self.target.place}: {error}") from error
        seconds = {"trace": trace.seconds, "lower": middle - start, "compile": time.perf_counter() - middle}
        cost = cost_of(trace.stage.jaxpr.jaxpr)
        return Executable(
            compiled, trace.known, trace.messages, trace.crops, workspace, cost, seconds, trace.left_to_xla, trace.loans
        )

    def trace(self, inputs: Inputs, bucket: Bucket | None = None) -> Trace:
        for value, given in zip(self.dynamic, inputs.dynamic):
            if not all(hasattr(leaf, "shape") for leaf in jax.tree.leaves(given)):
                reader = next(op for op in self.region.ops if value in op.operands)
                raise Untraceable(reader, f"it reads a {given.kind.name}, which lives on the host")
        trace, static, start = Trace(known={}, messages=[]), inputs.static, time.perf_counter()
        lends = bool(bucket and bucket.lends)
        slots = len(self.dynamic) + len(self.region.results) + MAX_PASSED_LOANS
        length = vector_length(slots) if lends else MAX_SIZE_TERMS + 1
        passed = bucket.for_xla(inputs.dynamic) if bucket else inputs.dynamic
        lent = [given if own is None else None for given, own in zip(inputs.dynamic, passed)]  # only stand-ins
        is_hosted = bucket and len(bucket.hosted) >= buckets.POLICY.hosted
        lent_results = set(self.region.results if is_hosted else (self.region.results[at] for at in self.transient))

        def segment(dynamic: list[Any], donated: list[Any], key: Any, sizes: Any) -> tuple[list[Any], Any]:
            padding = Padding(sizes, lent_results=lent_results)
            if bucket:
                dynamic = bucket.enter([own if x is None else x for x, own in zip(dynamic, lent)], padding)
            env = dict(zip([*self.static, *self.dynamic, *self.donated], [*static, *dynamic, *donated]))

            def apply_op(op: Op, env: Env, run_region: RunRegion) -> Env:
                try:
                    with jax.named_scope(op.origin.type):
                        return apply_padded(op, env, padding, run_region) if bucket else apply(op, env, run_region)
                except context.NeedsHost as reason:
                    if op not in self.region.ops:  # it is the branch or loop around it that needs the host
                        raise
                    raise Untraceable(op, str(reason)) from None

            setting = self.target.rule_context(
                key=key, tracing=True, lends=lends, vector=sizes, messages=trace.messages
            )
            with context.entering(setting) as traced:
                made = self.policy.trace(self.region, env, padding if bucket else None, apply_op)
            results, trace.left_to_xla = [], traced.left_to_xla
            for position, (value, result) in enumerate(zip(self.region.results, padding.plain(made))):
                if value in self.updates and traced.failure is not None:
                    result = _unless_failed(traced.failure, result, env[self.updates[value]])
                if isinstance(result, Lent):
                    result = None
                elif not any(map(is_jax, jax.tree.leaves(result))):
                    trace.known[position], result = result, None
                results.append(result)
            trace.crops = Crops.of(made, padding) if bucket else None
            if lends:
                trace.loans = Loans.of(dynamic, made, padding, set(self.transient))
                results.append(padding.done)
            return results, traced.failure

        def abstract(leaf: Any) -> Any:
            own = self.target.mesh and getattr(leaf, "sharding", None)
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=own or self.target.sharding)

        extras = (
            np.zeros(2, np.int32) if self.is_random else None,
            np.zeros(length if bucket else 1, np.int32) if bucket or self.target.backend.has_kernels else None,
        )
        segment.__name__ = f"segment_{self._identity[0][:8]}"  # the name of XLA's module, in a profile
        with self.target.active(), collector_paused():
            jitted = jax.jit(segment, donate_argnums=1, out_shardings=self.target.sharding)
            trace.stage = jitted.trace(*jax.tree.map(abstract, (passed, inputs.donated, *extras)))
        trace.seconds = time.perf_counter() - start
        return trace


def _unless_failed(failure: Any, new: Any, old: Any) -> Any:
    """The old buffer is gone once it is donated, so a run that fails a check hands its contents back."""
    if signature(new) != signature(old):
        return new
    return jax.tree.map(lambda new, old: jnp.where(failure == 0, new, old), new, old)
