"""The calls of one segment that differ only in their sizes, and the padded executables that serve them."""

import functools
import logging
import threading
import time
from collections import deque
from collections.abc import Hashable
from concurrent.futures import Future
from typing import Any

import jax

from jaxexec._compiler.buckets import Buckets
from jaxexec._compiler.executable import Executable
from jaxexec._compiler.padding.bucket import Address, Bucket, Extents, extents_of, sizes_in
from jaxexec._compiler.segment import Inputs, Segment
from jaxexec._core.padding.shapes import Unpaddable
from jaxexec._core.values import Ragged

EXACT_OPS = 400  # a segment is compiled for its first shapes exactly, as long as that takes no more ops in all
MAX_EXACT_SHAPES = 4
RECENT, FREQUENT = 128, 32  # a shape that made up that many of the recent calls gets an executable of its own
CONSTANT = 3  # so does the only shape that has come, after that many calls
MAX_REFUSALS = 3

_LOG = logging.getLogger("jaxexec")


class BucketDispatcher:
    """With `batch`, the inputs are parts of a batch, along those extents."""

    def __init__(self, segment: Segment, example: Inputs, batch: tuple[Address, ...]) -> None:
        self.segment, self.cache = segment, segment.target.cache
        ragged = {number: x.data.ndim for number, x in enumerate(example.dynamic) if isinstance(x, Ragged)}
        self.buckets = Buckets(batch, ragged)
        self.compiled: dict[Bucket, Hashable] = {}  # each one's key in the cache
        self.refused: dict[Bucket, str] = {}
        self._exact: set[Extents] = set()
        self._most_exact = 1 if ragged else min(max(EXACT_OPS // len(segment.region.ops), 1), MAX_EXACT_SHAPES)
        self._declared = [value.type.shape or () for value in segment.dynamic]
        self._recent: deque[Extents] = deque(maxlen=RECENT)
        self._background: Future[Any] | None = None
        self._lock = threading.RLock()

    def choose(self, inputs: Inputs) -> Bucket | None:
        """A compiled bucket that serves the inputs, or None if they are to be compiled for as they are."""
        extents = tuple(map(extents_of, inputs.dynamic))
        with self._lock:
            self.buckets.observe(extents)
            self._recent.append(extents)
            own = self.buckets.exact(extents)
            if serving := [bucket for bucket in list(self.compiled) if self._serves(bucket, extents)]:
                best = min(serving, key=lambda bucket: (bucket.waste(extents), len(bucket.groups)))
                if best != own and self._recent.count(extents) >= min(FREQUENT, max(len(self._recent), CONSTANT)):
                    self._in_background(own, inputs)
                return best
            if len(self.refused) >= MAX_REFUSALS + len(self.compiled):
                return None
            if extents in self._exact or len(self._exact) < self._most_exact:
                self._exact.add(extents)
                wanted = self.buckets.page(extents, self._declared) if self.segment.policy.compiles_slowly else None
            else:
                wanted = self.buckets.covering_bucket(extents)
            for bucket in (wanted, own):
                if bucket and bucket.groups and bucket.covers(extents) and self.compile(bucket, inputs):
                    if self._serves(bucket, extents):
                        return bucket
                    self.refused[bucket] = "its sizes do not fit together once they are padded"
                    self.compiled.pop(bucket, None)
            return None

    def executable(self, bucket: Bucket, inputs: Inputs) -> Executable:
        return self.segment.executable(inputs._replace(dynamic=bucket.abstract(inputs.dynamic)), bucket)

    def compile(self, bucket: Bucket, inputs: Inputs) -> bool:
        if bucket in self.refused:
            return False
        try:
            self.executable(bucket, inputs)
        except Unpaddable as reason:
            self.refused[bucket] = str(reason)
            _LOG.info("a segment cannot be padded, so each shape is compiled for: %s", reason)
            return False
        key = self.segment.key(inputs._replace(dynamic=bucket.abstract(inputs.dynamic)), bucket)
        with self._lock:
            self.compiled[bucket] = key
        return True

    def run(self, bucket: Bucket, inputs: Inputs, key: Any) -> list[Any] | None:
        """Return None if the bucket does not fit the inputs after all, or if a check fails, as padding may cause."""
        extents, executable = tuple(map(extents_of, inputs.dynamic)), self.executable(bucket, inputs)
        sizes = executable.crops and executable.crops.formulas.evaluate(sizes_in(extents, bucket.groups))
        if not sizes:
            return None
        start = time.perf_counter()
        with jax.enable_x64(True):
            results, failure, _ = executable(bucket.pad(inputs.dynamic), [], key, sizes)
        if failure is not None and int(failure):
            return None
        if extents != bucket.extents:
            # Two parts of a batch run at once, so each costs half of its time.
            seconds = (time.perf_counter() - start) / (2 if bucket.rowwise else 1)
            with self._lock:
                if tighter := self.buckets.record_padding_cost(
                    bucket, extents, seconds, sum(executable.seconds.values())
                ):
                    self._in_background(tighter, inputs)
        return results

    def _serves(self, bucket: Bucket, extents: Extents) -> bool:
        if not bucket.covers(extents):
            return False
        if not (found := self.cache.peek(self.compiled[bucket], touch=False)):
            del self.compiled[bucket]
        return bool(found and found.crops.formulas.evaluate(sizes_in(extents, bucket.groups)))

    def _in_background(self, bucket: Bucket | None, inputs: Inputs) -> None:
        last = self._background
        if last is None or (last.done() and not last.exception()):  # what has failed would fail again
            shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), inputs.dynamic)
            task = functools.partial(self.compile, bucket) if bucket else self.segment.executable
            self._background = self.cache.in_background(functools.partial(task, inputs._replace(dynamic=shapes)))
