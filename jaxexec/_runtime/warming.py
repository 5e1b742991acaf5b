"""Compiling ahead for ranges of shapes."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxexec._compiler.padding.bucket import Bucket, extents_of
from jaxexec._compiler.segment import Inputs
from jaxexec._core.padding.shapes import Unpaddable
from jaxexec._runtime.abstract_interpreter import AbstractInterpreter, device_values
from jaxexec._runtime.prepared_program import PreparedProgram
from jaxexec._runtime.schedule import SegmentStep
from jaxexec._runtime.scope import Scope
from jaxexec.errors import FeedError, OpError

Item = Mapping[str, Any]  # for each input, its sizes or an example

_MULTIPLES = (1, 32, 64, 128)  # a network that halves an image and doubles it again takes only such sizes


def ranges_in(item: Item) -> list[range]:
    """Axes that are given equal ranges are taken to be empty together."""
    sizes = (size for shape in item.values() if isinstance(shape, tuple | list) for size in shape)
    return list(dict.fromkeys(size for size in sizes if isinstance(size, range)))


def with_sizes(item: Item, choose: Callable[[range], int | range]) -> dict[str, Any]:
    return {
        name: tuple(choose(size) if isinstance(size, range) else size for size in shape)
        if isinstance(shape, tuple | list)
        else shape
        for name, shape in item.items()
    }


def without_empty(item: Item) -> Iterator[Item]:
    """An empty axis cannot be padded, so a range from 0 becomes two items. A range of one size becomes that size."""
    spans = ranges_in(item)
    if any(not span or span.step < 0 or span[0] < 0 for span in spans):
        raise FeedError(f"a range of sizes must rise, and hold at least one size: {spans}")
    for choice in itertools.product(*([span[:1], span[1:]] if span[0] == 0 and span[1:] else [span] for span in spans)):
        chosen = {span: part if part[1:] else part[0] for span, part in zip(spans, choice)}
        yield with_sizes(item, chosen.__getitem__)


def every_shape(item: Item) -> Iterator[Item]:
    shapes = {name: shape for name, shape in item.items() if isinstance(shape, tuple | list)}
    each = (itertools.product(*(size if isinstance(size, range) else [size] for size in s)) for s in shapes.values())
    return ({**item, **dict(zip(shapes, chosen))} for chosen in itertools.product(*each))


def count_shapes(item: Item) -> int:
    sizes = (size for shape in item.values() if isinstance(shape, tuple | list) for size in shape)
    return math.prod(len(size) for size in sizes if isinstance(size, range))


def example_feed(prepared: PreparedProgram, item: Item) -> dict[str, Any]:
    return {
        name: np.zeros(shape, prepared.feed_types[name].dtype) if isinstance(shape, tuple | list) else shape
        for name, shape in item.items()
    }


def padded_builds(prepared: PreparedProgram, item: Item, scope: Scope) -> list[Callable[[], Any]]:
    """For each segment, what compiles the one executable that serves the whole range. Any may raise `Unpaddable`."""
    highest = _segments(prepared, scope, [with_sizes(item, lambda r, m=m: -(-r[-1] // m) * m) for m in _MULTIPLES])  # type: ignore[misc]
    lowest: dict[SegmentStep, Inputs] = {}
    if any(value not in prepared.schedule.region.params for step in highest for value in step.reads):
        lows = [with_sizes(item, lambda r, m=m: -(-r[0] // m) * m) for m in _MULTIPLES]  # type: ignore[misc]
        lowest = _segments(prepared, scope, [*lows, with_sizes(item, lambda span: span[len(span) // 2])])
    builds: list[Callable[[], Any]] = []
    for step, inputs in highest.items():
        segment, extents = step.segment, tuple(map(extents_of, inputs.dynamic))
        others = tuple(map(extents_of, lowest.get(step, inputs).dynamic))
        fed = [item[value.name] if value in prepared.fed else None for value in segment.dynamic]
        limits = {}
        for number, (own, other, given) in enumerate(zip(extents, others, fed)):
            for axis, (high, low) in enumerate(zip(own, other)):
                span = given[axis] if isinstance(given, tuple | list) else None
                if isinstance(span, range) or (given is None and low != high):
                    limits[number, axis] = span if isinstance(span, range) else None
        if any(a.tobytes() != b.tobytes() for a, b in zip(inputs.static, lowest.get(step, inputs).static)):
            raise Unpaddable(f"{segment.region.ops[0].origin} follows a host step, and needs the value of a size")
        bucket = Bucket(extents, tuple((address,) for address in limits))
        pin = functools.partial(step.dispatch.pin, inputs, bucket, tuple(limits.values()))
        builds.append(pin if limits else functools.partial(segment.executable, inputs, ahead=True))
    return builds


def _segments(prepared: PreparedProgram, scope: Scope, items: Sequence[Item]) -> dict[SegmentStep, Inputs]:
    """The inputs of each segment whose shapes are known ahead, for the first of the items that the program takes."""
    refusals = []
    for item in items:
        try:
            env = prepared.inputs(example_feed(prepared, item), scope, borrow=True)
            walked = AbstractInterpreter(env, device_values(env), ()).walk(prepared.schedule)
        except OpError as error:
            refusals.append(error)
        else:
            return {
                one.step: one.inputs
                for top in walked
                for one in top.nested()
                if isinstance(one.step, SegmentStep) and one.inputs
            }
    prepared.restate(refusals[0], example_feed(prepared, items[0]), scope)
    raise refusals[0]
