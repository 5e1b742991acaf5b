"""Calling a segment: choosing between an executable for the exact shapes and a padded one."""

import warnings
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import jax

from jaxexec._compiler.bucket_dispatch import BucketDispatcher, Limits
from jaxexec._compiler.executable import Executable, Outcome
from jaxexec._compiler.padding.bucket import Bucket, Extents, Groups, extents_of
from jaxexec._compiler.segment import Inputs, Segment, contents, signature
from jaxexec._core import context
from jaxexec._core.ir import Op, Value
from jaxexec._core.text import escaped
from jaxexec._core.values import Ragged, Structured, dense
from jaxexec._passes.sharding import split_inputs
from jaxexec.errors import Error

MAX_BUCKET_DISPATCHERS = 64
SPLIT_AFTER = 2  # compilations of one segment, such as for an epoch's full batches and its last
WARN_AFTER = 16

Sizes = Callable[[Executable, Extents], list[int] | None]  # the values of its formulas, if it serves those extents


class Unshared(Exception):
    """Shapes keep changing, and the segment cannot be padded whole: because of `op`, or else of its updates."""

    def __init__(self, op: Op | None) -> None:
        self.op = op


class Dispatcher:
    """While `may_split`, a segment that would be compiled again and again raises `Unshared` instead."""

    def __init__(self, segment: Segment, may_split: bool) -> None:
        self.may_split = may_split
        self.segment, self.cache = segment, segment.target.cache
        self._bucket_dispatchers: dict[Hashable, BucketDispatcher] = {}
        self._unlendable: set[Groups] = set()
        self._misses = 0
        self._generates = False  # an input has been empty, as a decoder's cache is at its first call
        self._split = split_inputs(segment.region)

    def __call__(
        self, env: Mapping[Value, Any], donate: Callable[[Segment, Executable, Inputs, Any], Outcome]
    ) -> Outcome:
        """`donate` makes the call if it takes over the buffers of variables."""
        inputs = self.place(self.segment.inputs(env))
        key = context.current().key if self.segment.is_random else None
        found = self.cache.peek(self.segment.key(inputs))
        if not found and self.segment.target.mesh:
            found = self._exact(inputs, "a step that runs on several places is not padded")
        if self.segment.donated:
            if not found and self.may_split and self._misses >= SPLIT_AFTER:
                raise Unshared(None)
            found = found or self._exact(inputs, "the shapes of the variables that it updates keep changing")
            return donate(self.segment, found, inputs, key)
        if found:
            return found(inputs.dynamic, [], key)
        padded = self._bucket_dispatcher(inputs)
        if (bucket := padded.choose(inputs, self._generates)) and (results := padded.run(bucket, inputs, key)):
            return Outcome(results, None, [])
        if padded.culprit and self.may_split and self._misses >= SPLIT_AFTER:
            raise Unshared(padded.culprit)
        return self._exact(inputs, next(iter(padded.refused.values()), ""))(inputs.dynamic, [], key)

    def has_exact(self, env: Mapping[Value, Any]) -> bool:
        return self.cache.peek(self.segment.key(self.segment.inputs(env))) is not None

    @property
    def lends(self) -> bool:
        """Whether it has an executable for all sizes."""
        dispatchers = self._bucket_dispatchers.copy().values()
        return any(bucket.lends for padded in dispatchers for bucket in padded.compiled.copy())

    @property
    def result_shapes(self) -> dict[Value, tuple[int, ...] | None]:
        """Those that a trace for all sizes has found. Each size that varies has a number below -1. None is fixed."""
        keys = (key for padded in self._bucket_dispatchers.copy().values() for key in padded.compiled.copy().values())
        for executable in filter(None, map(self.cache.peek, keys)):
            if executable.loans:
                return {value: executable.loans.shapes.get(at) for at, value in enumerate(self.segment.region.results)}
        return {}

    def lending(self, inputs: Inputs) -> tuple[Executable, Sizes] | None:
        """The executable for all sizes that serves these inputs, if there is one, and what gives its sizes."""
        padded = self._bucket_dispatcher(inputs)
        bucket = padded.serving(tuple(map(extents_of, inputs.dynamic)))
        executable = bucket and bucket.lends and self.cache.peek(padded.compiled.get(bucket))
        return (executable, partial(padded.sizes, bucket)) if bucket and executable else None

    def pin(self, inputs: Inputs, bucket: Bucket, limits: Limits) -> None:
        self._bucket_dispatcher(inputs).pin(inputs, bucket, limits)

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

    def _bucket_dispatcher(self, inputs: Inputs) -> BucketDispatcher:
        key = (*map(contents, inputs.static), *map(_kind, inputs.dynamic))
        if key not in self._bucket_dispatchers:
            self._generates |= any(0 in extents_of(given)[1:] for given in inputs.dynamic)
        if key not in self._bucket_dispatchers and len(self._bucket_dispatchers) >= MAX_BUCKET_DISPATCHERS:
            self._bucket_dispatchers.clear()
        return self._bucket_dispatchers.get(key) or self._bucket_dispatchers.setdefault(
            key, BucketDispatcher(self.segment, inputs, key, self._unlendable)
        )

    def _exact(self, inputs: Inputs, why: str) -> Executable:
        try:
            executable = self.segment.executable(inputs)
        except Error:
            self._unlendable.clear()  # it may have been these inputs that no kernel took
            raise
        self._misses += 1
        if self._misses == WARN_AFTER:
            names = ", ".join(value.name for value in self.segment.static)
            why = why or (f"it needs the value of {names}, which changes" if names else "its inputs keep changing")
            message = f"jaxexec has compiled the same part of a program {WARN_AFTER} times: {escaped(why)}."
            warnings.warn(f"{message} Resize or pad the inputs to fewer distinct shapes.", RuntimeWarning, stacklevel=2)
        return executable


def _kind(value: Any) -> Hashable:
    """What padding cannot change about an input. An empty axis stays empty."""
    if value is None or (isinstance(value, Structured) and not isinstance(value, Ragged)):
        return signature(value)
    return (
        dense(value).dtype,
        tuple(map(bool, dense(value).shape)),
        len(value.offsets) if isinstance(value, Ragged) else 0,
    )
