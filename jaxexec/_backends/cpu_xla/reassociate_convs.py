"""Lateral branches: a 1x1 convolution that widens a few channels to many, which a gate may then scale.

What is linear in such a branch can be computed from the few channels, so that the many are never written.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxexec._core.ir import Op, Region, Type, Value
from jaxexec._core.traits import WINDOW, Pattern, each
from jaxexec._passes.builder import ADD, MULTIPLY, Builder, either_way, type_of

MIN_CHANNEL_EXPANSION = 3

_POINTWISE = Pattern("conv2d", "padding_algorithm dilations", paddings=each(0), data_format=["NHWC"])
_UNUSED = f"{WINDOW} ceil_mode exclusive"  # by a mean of the whole image
_GLOBAL_MEANS = (
    Pattern("pool2d", f"{_UNUSED} kernel_size", global_pooling=[True], pooling_type=["avg"], data_format=["NHWC"]),
    Pattern("pool2d", _UNUSED, adaptive=[True], kernel_size=[(1, 1)], pooling_type=["avg"], data_format=["NHWC"]),
)


@dataclass(frozen=True)
class Lateral:
    widening: Op
    gate: Any = None  # a factor for each image and channel
    is_residual: bool = False  # whether the scaled channels are added to the plain ones

    @property
    def channels(self) -> int:
        return int(self.widening.args["filter"].type.shape[0])

    def add_convolved(self, builder: Builder, conv: Op, term: Value) -> None:
        """Define the result of `conv` as `term` plus its convolution of this branch."""
        gate = builder.emit("add", conv, x=self.gate, y=np.ones((), np.float32)) if self.is_residual else self.gate
        args = {"y": self.widening.args["x"], "widening": self.widening.args["filter"], "filter": conv.args["filter"]}
        builder.emit("cpu.add_lateral", conv, conv.result, x=term, **args, gate=gate)


def lateral_of(builder: Builder, image: Any) -> Lateral | None:
    """For a region that is channels-last."""
    if widening := _widening(builder, image):
        return Lateral(widening)
    for plain, scaled in either_way(builder.producer(image, ADD)):
        if (gated := _gated(builder, scaled)) and gated.widening.result is plain:
            return replace(gated, is_residual=True)
    return _gated(builder, image)


def pool_before_widening(region: Region) -> Region:
    """The mean of a widened image is the widened mean."""
    builder = Builder(region)
    for op in region.ops:
        is_mean = op.result and any(mean.matches(op) for mean in _GLOBAL_MEANS)
        if is_mean and (widening := _widening(builder, op.args["x"])):
            narrow = Value("mean", Type(dtype=np.dtype("float32")))
            builder.emit("pool2d", op, narrow, **{**op.args, "x": widening.args["x"]})
            builder.emit("conv2d", widening, op.result, **{**widening.args, "x": narrow})
        else:
            builder.ops.append(op)
    return builder.finish()


def _widening(builder: Builder, image: Any) -> Op | None:
    conv = builder.producer(image, _POINTWISE)
    if not conv:
        return None
    filter = conv.args["filter"]
    if not isinstance(filter, Value) or filter.type.dtype != np.float32:
        return None
    shape = filter.type.shape or ()
    return conv if shape[2:] == (1, 1) and 0 < MIN_CHANNEL_EXPANSION * shape[1] <= shape[0] else None


def _gated(builder: Builder, image: Any) -> Lateral | None:
    for wide, gate in either_way(builder.producer(image, MULTIPLY)):
        if (widening := _widening(builder, wide)) and type_of(gate).dtype == np.float32:
            lateral = Lateral(widening, gate)
            return lateral if (type_of(gate).shape or ())[1:] == (1, 1, lateral.channels) else None
    return None
