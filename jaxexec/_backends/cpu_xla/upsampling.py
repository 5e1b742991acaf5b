"""Convolving before upsampling instead of after it.

A 3x3 convolution of a nearest-upsampled image multiplies each pixel by each tap many times over. The products are taken
once at the low resolution, and only added up at the high one. Feature pyramids first join several such images, or add
one to a lateral branch.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection
from typing import Any

import numpy as np

from jaxexec._backends.cpu_xla.reassociate_convs import lateral_of
from jaxexec._core.ir import Op, Region, Type, Value
from jaxexec._core.traits import Pattern, each
from jaxexec._passes.builder import ADD, Builder, argument, either_way, fixed_values, type_of

_CONVOLUTION = Pattern("conv2d", paddings=each(1), data_format=["NHWC"])
_JOINING = Pattern("concat", axis=[3, -1])
_UPSAMPLING = Pattern(
    "nearest_interp",
    "out_d out_h out_w align_mode scale_sets_ratio scale_in_double single_at_start",
    scale=list(itertools.product((2, 4, 8, 16, 32), repeat=2)),
    interp_method=["nearest"],
    align_corners=[False],
    data_format=["NHWC"],
)


def convolve_before_upsampling(region: Region, weights: Collection[Value]) -> Region:
    """For a region that is channels-last."""
    builder, fixed = Builder(region), fixed_values(region, weights)
    for op in region.ops:
        is_plain = _is_plain_3x3(op) and op.args["filter"] in fixed
        if is_plain and _top_down(builder, op):
            continue
        parts = _parts(builder, op) if is_plain else []
        if not any(scale for _, _, scale in parts):
            builder.ops.append(op)
            continue
        start, total = 0, None
        for number, (x, channels, scale) in enumerate(parts, 1):
            term = _convolved(builder, op, x, range(start, start := start + channels), scale)
            result = op.result if number == len(parts) else None
            total = (
                builder.emit("add", op, result, x=total, y=term)
                if total
                else builder.emit("assign", op, result, x=term)
            )
    return builder.finish()


def _is_plain_3x3(op: Op) -> bool:
    if not _CONVOLUTION.matches(op) or not op.result:
        return False
    filter = op.args["filter"]
    return isinstance(filter, Value) and filter.type.dtype == np.float32 and (filter.type.shape or ())[2:] == (3, 3)


def _top_down(builder: Builder, conv: Op) -> bool:
    """Convolve the sum of an upsampled image and a lateral branch term by term."""
    channels = conv.args["filter"].type.shape[1]
    for coarse, fine in either_way(builder.producer(conv.args["x"], ADD)):
        upsampling, lateral = builder.producer(coarse, _UPSAMPLING), lateral_of(builder, fine)
        if not (upsampling and lateral):
            continue
        if (type_of(coarse).shape or (-1,))[-1] == lateral.channels == channels:
            term = _convolved(builder, conv, upsampling.args["x"], range(channels), _factors(upsampling))
            lateral.add_convolved(builder, conv, term)
            return True
    return False


def _parts(builder: Builder, conv: Op) -> list[tuple[Any, int, tuple[int, ...]]]:
    """The images that the input joins: each before any upsampling, its channels, and the factors if it is upsampled."""
    x, channels = conv.args["x"], conv.args["filter"].type.shape[1]
    joining = builder.producer(x, _JOINING)
    parts = []
    for image in joining.args["xs"] if joining else [x]:
        source = builder.producer(image, _UPSAMPLING)
        scale = _factors(source) if source else ()
        own = (type_of(image).shape or (-1,))[-1] if joining else channels
        parts.append((source.args["x"] if source else image, own, scale))
    counts = [own for _, own, _ in parts]
    return parts if min(counts) > 0 and sum(counts) == channels else []


def _factors(op: Op) -> tuple[int, ...]:
    return tuple(map(int, argument(op, "scale")))


def _convolved(builder: Builder, conv: Op, x: Any, channels: range, scale: tuple[int, ...]) -> Value:
    whole = conv.args["filter"]
    part = Value(whole.name, Type(dtype=whole.type.dtype, shape=(whole.type.shape[0], len(channels), 3, 3)))
    builder.emit("slice", conv, part, x=whole, starts=(channels.start,), ends=(channels.stop,), axes=(1,))
    if not scale:
        return builder.emit(
            "conv2d", conv, Value("part", type_of(conv.result)), **{**conv.args, "x": x, "filter": part}
        )
    filter = builder.emit("transpose", conv, x=part, perm=(1, 2, 3, 0))
    filter = builder.emit("reshape", conv, x=filter, shape=(1, 1, len(channels), -1))
    products = builder.emit("cpu.conv2d", conv, x=x, filter=filter)
    return builder.emit("cpu.add_taps", conv, x=products, block=scale)
