"""Lateral branches: a 1x1 convolution that widens a few channels to many, which a gate may then scale.

What is linear in such a branch can be computed from the few channels, so that the many are never written. The rewrites
here are for a region that is channels-last.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxexec._core.ir import Op, Type, Value, type_of
from jaxexec._core.traits import WINDOW, each
from jaxexec._passes.rewrite import ADD, MULTIPLY, Match, RewriteBuilder, either_way, profitable, require, rewrite

MIN_CHANNEL_EXPANSION = 3  # a 1x1 convolution that widens less saves too little to be computed a second time
_POINTWISE = Match("conv2d", "padding_algorithm dilations", paddings=each(0), data_format=["NHWC"])
_UNUSED = f"{WINDOW} ceil_mode exclusive"  # by a mean of the whole image


@dataclass(frozen=True)
class Lateral:
    widening: Op
    gate: Any = None  # a factor for each image and channel
    is_residual: bool = False  # whether the scaled channels are added to the plain ones

    @property
    def channels(self) -> int:
        return int(self.widening["filter"].type.shape[0])

    def require_profit(self) -> None:
        inputs = self.widening["filter"].type.shape[1]
        is_wide = self.channels >= MIN_CHANNEL_EXPANSION * inputs
        profitable(is_wide, f"{inputs} to {self.channels} channels is too little growth")

    def add_convolved(self, b: RewriteBuilder, conv: Op, term: Value) -> Value:
        """`term` plus the convolution of this branch by `conv`."""
        gate = b.add("add", x=self.gate, y=np.ones((), np.float32)) if self.is_residual else self.gate
        args = {"y": self.widening["x"], "widening": self.widening["filter"], "filter": conv["filter"]}
        return b.add("pyramid.add_lateral", x=term, **args, gate=gate)


def lateral_of(b: RewriteBuilder, image: Any) -> Lateral | None:
    for plain, scaled in either_way(b.producer(image, ADD)):
        if (gated := _gated(b, scaled)) and gated.widening.result is plain:
            return replace(gated, is_residual=True)
    return _plain(b, image) or _gated(b, image)


@rewrite(
    Match("pool2d", f"{_UNUSED} kernel_size", global_pooling=[True], pooling_type=["avg"], data_format=["NHWC"]),
    Match("pool2d", _UNUSED, adaptive=[True], kernel_size=[(1, 1)], pooling_type=["avg"], data_format=["NHWC"]),
)
def pool_before_pointwise_conv(b: RewriteBuilder, pool: Op) -> Value:
    """mean(conv1x1(x)) equals conv1x1(mean(x)), which pools fewer channels."""
    lateral = _plain(b, pool["x"])
    require(lateral, "its input does not come from a 1x1 convolution")
    assert lateral
    lateral.require_profit()
    mean = b.clone(pool, Value("mean", Type(dtype=np.dtype("float32"))), x=lateral.widening["x"])
    return b.clone(lateral.widening, x=mean)


def _plain(b: RewriteBuilder, image: Any) -> Lateral | None:
    conv = b.producer(image, _POINTWISE)
    if not conv or not isinstance(conv["filter"], Value) or conv["filter"].type.dtype != np.float32:
        return None
    shape = conv["filter"].type.shape or ()
    return Lateral(conv) if shape[2:] == (1, 1) and min(shape) > 0 else None


def _gated(b: RewriteBuilder, image: Any) -> Lateral | None:
    for wide, gate in either_way(b.producer(image, MULTIPLY)):
        if (lateral := _plain(b, wide)) and type_of(gate).dtype == np.float32:
            return replace(lateral, gate=gate) if (type_of(gate).shape or ())[1:] == (1, 1, lateral.channels) else None
    return None
