"""Calling a segment: choosing between an executable for the exact shapes, a padded one, and a batch in parts."""

import os
import warnings
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import jax

from jaxexec._compiler.batch_split import SplitBatchCall, on_two_threads, split
from jaxexec._compiler.bucket_dispatch import BucketDispatcher
from jaxexec._compiler.executable import Executable, Outcome
from jaxexec._compiler.padding.bucket import Address, Bucket, extents_of, sizes_in
from jaxexec._compiler.segment import Inputs, Segment, Trace, contents, signature
from jaxexec._core import context
from jaxexec._core.ir import Value
from jaxexec._core.text import escaped
from jaxexec._core.values import Ragged, Structured, dense
from jaxexec._passes.sharding import split_inputs

MAX_BUCKET_DISPATCHERS = 64
WARN_AFTER = 16  # compilations of one segment
MIN_SPLIT_ELEMENTS = 1 << 15  # elements in a batch of images; a smaller one is not worth a second thread


class Dispatcher:
    def __init__(self, segment: Segment) -> None:
        self.segment, self.cache = segment, segment.target.cache
        self._bucket_dispatchers: dict[Hashable, BucketDispatcher] = {}
        # For the last batch whose parts filled their executable: its key in the cache, their number, and the sizes.
        self._settled: dict[Hashable, tuple[Hashable, int, list[int]]] = {}
        self._misses = 0
        self._generates = False  # an input has been empty, as a decoder's cache is at its first call
        is_plain = not (segment.donated or segment.is_random or segment.target.mesh)
        self._may_split = is_plain and segment.policy.splits_batches and _cores() > 1
        self._split = split_inputs(segment.region)

    def __call__(
        self, env: Mapping[Value, Any], donate: Callable[[Segment, Executable, Inputs, Any], Outcome]
    ) -> Outcome:
        """`donate` makes the call if it takes over the buffers of variables."""
        inputs, running = self.place(self.segment.inputs(env)), context.current()
        key = running.key if self.segment.is_random else None
        if self.segment.donated:
            found = self.cache.peek(self.segment.key(inputs))
            found = found or self._exact(inputs, "a step that updates variables is not padded")
            return donate(self.segment, found, inputs, key)
        batch = self._batch(inputs) if running.waits else ()
        if self._is_large(inputs, batch) and (results := self._run_split(inputs, batch)):
            return Outcome(results, None, [])
        if found := self.cache.peek(self.segment.key(inputs)):
            return found(inputs.dynamic, [], key)
        if self.segment.target.mesh:
            return self._exact(inputs, "a step that runs on several places is not padded")(inputs.dynamic, [], key)
        # A small batch after large ones need not be compiled for.
        if batch and self._bucket_dispatcher(inputs, batch).compiled and (results := self._run_split(inputs, batch)):
            return Outcome(results, None, [])
        padded = self._bucket_dispatcher(inputs, ())
        self._generates = self._generates or any(0 in extents_of(given)[1:] for given in inputs.dynamic)
        if (bucket := padded.choose(inputs, self._generates)) and (results := padded.run(bucket, inputs, key)):
            return Outcome(results, None, [])
        return self._exact(inputs, next(iter(padded.refused.values()), ""))(inputs.dynamic, [], key)

    def place(self, inputs: Inputs) -> Inputs:
        """On several places, the inputs laid out as the executable takes them."""
        target = self.segment.target
        if not target.mesh:
            return inputs
        named = zip(self.segment.dynamic, inputs.dynamic)
        dynamic = [
            target.split(given) if value in self._split else jax.tree.map(target.put, given) for value, given in named
        ]
        return Inputs(inputs.static, dynamic, jax.tree.map(target.put, inputs.donated))

    def splits_batch(self, inputs: Inputs) -> bool:
        """Whether a run that waits for its results would try these inputs as two halves."""
        return self._is_large(inputs, self._batch(inputs))

    def settled(self, inputs: Inputs) -> SplitBatchCall | None:
        """How to run a batch like the last one, if that left nothing to choose."""
        key, count, sizes = self._settled.get(self.segment.key(inputs), (None, 0, []))
        found = key and self.cache.peek(key)
        return SplitBatchCall(found, self._batch(inputs), count, sizes) if found else None

    def compile_ahead(self, inputs: Inputs, trace: Trace) -> Executable:
        """Build what a run that waits for its results will use for exactly these shapes."""
        if self._is_large(inputs, batch := self._batch(inputs)):
            extents, padded = tuple(map(extents_of, inputs.dynamic)), self._bucket_dispatcher(inputs, batch)
            half = Bucket.around(extents, (batch,), [(_rows(inputs, batch) + 1) // 2], rowwise=True)
            if padded.compile(half, inputs):
                return padded.executable(half, inputs)
        return self.segment.executable(inputs, trace=trace)

    def _batch(self, inputs: Inputs) -> tuple[Address, ...]:
        """The first axes of the inputs, if they are a batch of images."""
        if not self._may_split:
            return ()
        declared = zip(self.segment.dynamic, inputs.dynamic)
        free = {number: given for number, (value, given) in enumerate(declared) if (value.type.shape or (0,))[0] == -1}
        if any(given is None or isinstance(given, Structured) or not given.ndim for given in free.values()):
            return ()
        rows = {given.shape[0] for given in free.values()}
        return tuple((number, 0) for number in free) if len(rows) == 1 and min(rows) else ()

    def _is_large(self, inputs: Inputs, batch: tuple[Address, ...]) -> bool:
        return (
            sum(inputs.dynamic[number].size for number, _ in batch) >= MIN_SPLIT_ELEMENTS and _rows(inputs, batch) > 1
        )

    def _run_split(self, inputs: Inputs, batch: tuple[Address, ...]) -> list[Any] | None:
        if settled := self.settled(inputs):
            return settled(inputs.dynamic)
        padded, rows = self._bucket_dispatcher(inputs, batch), _rows(inputs, batch)
        # Halves, or more parts of a size that has been compiled for.
        largest = max((bucket.bounds[0] for bucket in list(padded.compiled)), default=rows)
        count = min(2 * -(-rows // (2 * largest)), rows)
        parts = [inputs._replace(dynamic=part) for part in split(inputs.dynamic, batch, count)]
        bucket = padded.choose(parts[0])
        crops = padded.executable(bucket, inputs).crops if bucket else None
        whole = tuple(map(extents_of, inputs.dynamic))
        if not bucket or not crops or not crops.formulas.evaluate(sizes_in(whole, bucket.groups), bounded=False):
            return None
        is_own = bucket == padded.buckets.exact(tuple(map(extents_of, parts[-1].dynamic)))
        if is_own and (own := padded.compiled.get(bucket)):
            sizes = crops.formulas.evaluate(bucket.bounds)
            self._settled = {self.segment.key(inputs): (own, count, sizes)} if sizes else {}
        return on_two_threads(parts, partial(padded.run, bucket, key=None))

    def _bucket_dispatcher(self, inputs: Inputs, batch: tuple[Address, ...]) -> BucketDispatcher:
        key = (batch, *map(contents, inputs.static), *map(_kind, inputs.dynamic))
        if key not in self._bucket_dispatchers and len(self._bucket_dispatchers) >= MAX_BUCKET_DISPATCHERS:
            self._bucket_dispatchers.clear()
        return self._bucket_dispatchers.get(key) or self._bucket_dispatchers.setdefault(
            key, BucketDispatcher(self.segment, inputs, batch)
        )

    def _exact(self, inputs: Inputs, why: str) -> Executable:
        executable = self.segment.executable(inputs)
        self._misses += 1
        if self._misses == WARN_AFTER:
            names = ", ".join(value.name for value in self.segment.static)
            why = why or (f"it needs the value of {names}, which changes" if names else "its inputs keep changing")
            message = f"jaxexec has compiled the same part of a program {WARN_AFTER} times: {escaped(why)}."
            warnings.warn(f'{message} Feed fewer distinct shapes, or use mode="eager".', RuntimeWarning, stacklevel=2)
        return executable


def _rows(inputs: Inputs, batch: tuple[Address, ...]) -> int:
    return int(inputs.dynamic[batch[0][0]].shape[0])


def _kind(value: Any) -> Hashable:
    """What padding cannot change about an input. An empty axis stays empty."""
    if value is None or (isinstance(value, Structured) and not isinstance(value, Ragged)):
        return signature(value)
    return (
        dense(value).dtype,
        tuple(map(bool, dense(value).shape)),
        len(value.offsets) if isinstance(value, Ragged) else 0,
    )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
