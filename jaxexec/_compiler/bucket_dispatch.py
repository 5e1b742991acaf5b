"""The calls of one segment that differ only in their sizes, and the padded executables that serve them."""

import functools
import logging
import threading
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxexec._compiler import buckets
from jaxexec._compiler.executable import Executable
from jaxexec._compiler.padding.bucket import Bucket, Extents, Groups, extents_of, sizes_in
from jaxexec._compiler.segment import Inputs, NotCompiled, Segment
from jaxexec._compiler.staging import Staging
from jaxexec._core.interrupts import is_from_signal
from jaxexec._core.ir import Op
from jaxexec._core.padding.shapes import Unpaddable
from jaxexec._core.values import Ragged

Limits = tuple[range | None, ...]  # for each run-time size of a bucket

_LOG = logging.getLogger("jaxexec")


class BucketDispatcher:
    """A call that some executable serves never waits for a compilation.

    unlendable: the run-time sizes with which the segment has turned out to need XLA, and so cannot be lent its arrays.
    """

    def __init__(self, segment: Segment, example: Inputs, kind: Hashable, unlendable: set[Groups]) -> None:
        self.segment, self.cache, self._unlendable = segment, segment.target.cache, unlendable
        ragged = {number: x.data.ndim for number, x in enumerate(example.dynamic) if isinstance(x, Ragged)}
        self.buckets = buckets.Buckets([value.type.shape or () for value in segment.dynamic], ragged)
        self.compiled: dict[Bucket, Hashable] = {}  # each one's key in the cache
        self.refused: dict[Bucket, str] = {}
        self.culprit: Op | None = None  # an op that keeps the segment from being padded
        self._index = segment.disk_entry(("pinned", kind))
        # The buckets that lend or were compiled ahead, here or by another process, and the sizes that each is for.
        self._pinned: dict[Bucket, list[Limits]] = (self._index and self._index.read()) or {}
        self._first: Extents | None = None
        self._started: set[Bucket | Extents] = set()  # in the background; what has failed there would fail again
        self._lock = threading.Lock()
        self._lending_lock = threading.Lock()  # held while tracing for all sizes, which may serve the others too
        self._last: tuple[Bucket | None, Extents, list[int] | None] = None, (), None  # what `sizes` gave last

    def choose(self, inputs: Inputs, generates: bool = False) -> Bucket | None:
        """A compiled bucket that serves the inputs, or None if they are to be compiled for as they are."""
        extents = tuple(map(extents_of, inputs.dynamic))
        with self._lock:
            self.buckets.recent.append(extents)
            is_frequent = self.buckets.is_frequent(extents)
        for bucket in self._pinned:
            if not self.cache.peek(self.compiled.get(bucket), touch=False) and bucket.covers(extents):
                self.compile(bucket, inputs)
        if found := self.serving(extents):
            if is_frequent and not found.lends:
                self._in_background(None, inputs)
            return found
        candidates = list(self._candidates(extents, generates))
        if self._may_lend and (found := self._compile_lending(inputs, extents, candidates)):
            return found
        for bucket in candidates:
            is_worth_trying = len(self.refused) < buckets.POLICY.refusals + len(self.compiled)
            if is_worth_trying and bucket.groups and bucket.covers(extents) and self.compile(bucket, inputs):
                if self._serves(bucket, extents):
                    return bucket
                self.refused[bucket] = "its sizes do not fit together once they are padded"
                self.compiled.pop(bucket, None)
        return None

    def serving(self, extents: Extents) -> Bucket | None:
        """Of the compiled buckets that serve those sizes, the one that wastes least and assumes most."""
        ordered = sorted(self.compiled.copy(), key=lambda one: (0 if one.lends else one.volume, len(one.groups)))
        return next((bucket for bucket in ordered if self._serves(bucket, extents)), None)

    def sizes(self, bucket: Bucket, executable: Executable, extents: Extents) -> list[int] | None:
        """The values of the formulas of the bucket's executable, or None if it does not serve those extents."""
        last_bucket, last_extents, values = self._last
        if last_bucket is bucket and last_extents == extents:
            return values
        if not executable.crops or not bucket.covers(extents):
            return None
        sizes = sizes_in(extents, bucket.groups)
        if not self.segment.target.compiles and bucket in self._pinned:
            within = (
                [not span or span[0] <= size <= span[-1] for span, size in zip(one, sizes)]
                for one in self._pinned[bucket]
            )
            if not any(map(all, within)):
                return None
        if values := executable.crops.formulas.evaluate(sizes):
            self._last = bucket, extents, values
        return values

    def pin(self, inputs: Inputs, bucket: Bucket, limits: Limits) -> None:
        """Compile a bucket ahead, and note it on the disk for other processes. It must serve every size within it."""
        if self._may_lend:
            with suppress(Unpaddable):
                return self._pin(inputs, replace(bucket, lends=True), limits)
        return self._pin(inputs, bucket, limits)

    def _pin(self, inputs: Inputs, bucket: Bucket, limits: Limits) -> None:
        crops = self.segment.executable(_stand_ins(inputs, bucket), bucket, ahead=True).crops
        if crops and crops.formulas.assumes_a_remainder():
            raise Unpaddable("windows whose places depend on the size")
        if crops and crops.formulas.is_partial:
            raise Unpaddable("an op that pairs an axis of the range with a fixed one")
        self._note(bucket, limits)

    def _note(self, bucket: Bucket, limits: Limits) -> None:
        with self._lock:
            known = {**self._pinned, **((self._index and self._index.read()) or {})}
            self._pinned = known | {bucket: list(dict.fromkeys([*known.get(bucket, ()), limits]))}
            if self._index:
                self._index.write(self._pinned)

    @property
    def _may_lend(self) -> bool:
        return self.segment.policy.lends and not self.buckets.ragged

    def _compile_lending(self, inputs: Inputs, extents: Extents, candidates: Sequence[Bucket]) -> Bucket | None:
        with self._lending_lock:
            for bucket in () if self.serving(extents) else self._lending(inputs, extents, candidates):
                if (
                    (bucket.groups or bucket.hosted)
                    and bucket.groups not in self._unlendable
                    and self.compile(bucket, inputs)
                ):
                    self._note(bucket, (None,) * len(bucket.groups))
                    if self._serves(bucket, extents):
                        return bucket
        return self.serving(extents)

    def _lending(self, inputs: Inputs, extents: Extents, candidates: Sequence[Bucket]) -> list[Bucket]:
        """The buckets to try before any that pads. None is worth a trace if the disk has code for the inputs."""
        lending = [bucket for bucket in self._pinned if bucket.lends]
        if not self.segment.target.compiles or len(lending) >= buckets.POLICY.examples:
            return []
        is_stored = (self.segment.is_on_disk(_stand_ins(inputs, bucket), bucket) for bucket in candidates)
        if self.segment.is_on_disk(inputs) or any(is_stored):
            return []
        for bucket in lending:
            built = self.cache.peek(self.compiled.get(bucket), touch=False)
            if built and built.crops.formulas.is_at_a_limit(bucket.bounds):  # XLA makes a mask, say, which needs room
                return [replace(roomy, lends=True) for roomy in candidates if roomy.covers(extents)][:1]
        lendable, given = self.segment.policy.lendable(), enumerate(zip(self.segment.dynamic, inputs.dynamic))
        on_host = [
            n for n, (param, x) in given if param in lendable and type(x) is np.ndarray and x.dtype == param.type.dtype
        ]
        with self._lock:
            return list(self.buckets.lending(extents, on_host, bool(self.segment.transient)))

    def _candidates(self, extents: Extents, generates: bool) -> Iterable[Bucket]:
        with self._lock:
            self._first = self._first or extents
            if extents == self._first and not generates:
                return list(self.buckets.page(extents)) if self.segment.policy.compiles_slowly else ()
            cost = self.segment.last_cost
            is_cheap = bool(cost and cost.call * buckets.POLICY.recent < cost.compilation)
            return dict.fromkeys(self.buckets.covering(extents, generates, is_cheap))

    def executable(self, bucket: Bucket, inputs: Inputs) -> Executable:
        found = self.cache.peek(self.compiled.get(bucket))
        return found or self.segment.executable(_stand_ins(inputs, bucket), bucket)

    def compile(self, bucket: Bucket, inputs: Inputs) -> bool:
        if bucket in self.refused:
            return False
        try:
            self.executable(bucket, inputs)
        except NotCompiled:
            return False
        except Unpaddable as reason:
            if bucket.lends:
                self._unlendable.add(bucket.groups)
                _LOG.debug("a segment cannot be traced for all sizes at once: %s", reason)
                return False
            self.refused[bucket], self.culprit = str(reason), reason.op
            _LOG.info("a segment cannot be padded, so each shape is compiled for: %s", reason)
            return False
        self.compiled[bucket] = self.segment.key(_stand_ins(inputs, bucket), bucket)
        return True

    def run(self, bucket: Bucket, inputs: Inputs, key: Any) -> list[Any] | None:
        """Return None if the bucket does not fit the inputs after all, or if the call or a check fails.

        The padding may be the cause of that, so an exact executable has the last word.
        """
        extents, executable = tuple(map(extents_of, inputs.dynamic)), self.executable(bucket, inputs)
        if not (sizes := self.sizes(bucket, executable, extents)):
            return None
        target = self.segment.target
        try:
            with jax.enable_x64(True), Staging() as staging:
                on_device = target.backend.runs_ahead and target.compiles
                resident = bucket.pad_on_device(inputs.dynamic) if on_device else None
                results, failure, _ = executable(
                    resident or bucket.pad(inputs.dynamic, staging), [], key, sizes, bool(resident)
                )
                if staging.used or not target.backend.runs_ahead:
                    jax.block_until_ready(results)
        except (jax.errors.JaxRuntimeError, MemoryError, ValueError) as error:  # JAX passes XLA's on in two classes
            if is_from_signal(error):
                raise
            _LOG.info("a padded executable failed, so this shape is compiled for: %s", error)
            return None
        if failure is not None and int(failure):
            return None
        if extents != bucket.extents and not bucket.lends:
            with self._lock:
                tighter = self.buckets.refined(bucket, extents, executable.cost)
            if tighter:
                self._in_background(tighter, inputs)
        return results

    def _serves(self, bucket: Bucket, extents: Extents) -> bool:
        if not (found := self.cache.peek(self.compiled.get(bucket), touch=False)):
            self.compiled.pop(bucket, None)
        return bool(found and self.sizes(bucket, found, extents))

    def _in_background(self, bucket: Bucket | None, inputs: Inputs) -> None:
        """Without a bucket, compile for exactly these inputs."""
        name = bucket or tuple(map(extents_of, inputs.dynamic))
        if name not in self._started and self.segment.target.compiles:
            self._started.add(name)
            shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), inputs.dynamic)
            task = functools.partial(self.compile, bucket) if bucket else self.segment.executable
            self.cache.in_background(functools.partial(task, inputs._replace(dynamic=shapes)))


def _stand_ins(inputs: Inputs, bucket: Bucket) -> Inputs:
    return inputs._replace(dynamic=bucket.abstract(inputs.dynamic))
