"""A convolution with its bias and ReLU as one op, whose filter is stored in the order that cuDNN reads."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxexec._core.ir import Op, Value, type_of
from jaxexec._core.traits import WINDOW
from jaxexec._core.values import aligned_shape
from jaxexec._passes.layout import TO_FIRST, TO_LAST
from jaxexec._passes.precision import HALVES, may_be_depthwise
from jaxexec._passes.rewrite import ADD, Declined, Match, Rewrite, RewriteBuilder, either_way, require, rewrite
from jaxexec.rules import Array, Pads, rule
from jaxexec.translators.image import _padding
from jaxexec.translators.image.convolution import conv_bias

RELU = Match("relu")


@rule(
    "cuda.conv2d",
    padding=Pads(_padding.convolution, f"{WINDOW} bias dilations groups data_format channels_last relu"),
    exact_rank=True,
    autocast=("x", "filter", "bias"),
)
def conv2d(
    x: Array,
    filter: Array,
    bias: Array | None = None,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    padding_algorithm: str = "EXPLICIT",
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
    channels_last: bool = False,
    relu: bool = False,
) -> Array:
    """With `channels_last`, the filter is [outputs, height, width, inputs]. XLA does not copy it to transpose it."""
    window: dict[str, Any] = {"strides": strides, "paddings": paddings, "padding_algorithm": padding_algorithm}
    filter = filter.transpose(TO_FIRST) if channels_last else filter
    bias = None if bias is None else bias.reshape(-1)
    out = conv_bias(x, filter, bias, **window, dilations=dilations, groups=groups, data_format=data_format)
    return jax.nn.relu(out) if relu else out


def fuse_convolution(is_half: bool, prefers_channels_last: bool) -> Rewrite:
    """XLA fuses only arithmetic of one type, so the three ops must be one before `precision=` rounds it."""

    @rewrite(Match("conv2d", f"{WINDOW} dilations groups data_format"))
    def fuse_convolution(b: RewriteBuilder, conv: Op) -> Value:
        filter, declared = conv["filter"], type_of(conv["filter"])
        require(b.is_fixed(filter), "its filter is not a weight")
        if declared.shape is None or len(declared.shape) != 4 or declared.dtype not in (np.float32, *HALVES.values()):
            raise Declined("its filter is not declared with four axes, in float32 or a half type")
        fused: dict[str, Any] = {}
        if (add := b.only_reader(conv.result)) and (bias := _bias(b, conv, add)):
            b.replaced, fused["bias"] = add, bias
        if (relu := b.only_reader(b.replaced.result)) and RELU(relu):
            b.replaced, fused["relu"] = relu, True
        if prefers_channels_last or declared.dtype != np.float32 or (is_half and not may_be_depthwise(conv)):
            moved = Value(filter.name, replace(declared, shape=tuple(declared.shape[axis] for axis in TO_LAST)))
            fused |= {"filter": b.emit("transpose", conv, moved, x=filter, perm=TO_LAST), "channels_last": True}
        return b.emit("cuda.conv2d", conv, **{**conv.args, **fused})

    return fuse_convolution


def _bias(b: RewriteBuilder, conv: Op, add: Op) -> Value | None:
    """The weight that an op adds to each channel of the convolution's result, if it does that."""
    filter = type_of(conv["filter"])
    assert filter.shape
    per_channel = (1, 1, 1, filter.shape[0]) if conv["data_format"].endswith("C") else (1, filter.shape[0], 1, 1)
    for result, bias in either_way(add if ADD(add) else None):
        shape = type_of(bias).shape
        is_weight = result is conv.result and b.is_fixed(bias) and type_of(bias).dtype == filter.dtype
        if is_weight and shape is not None and aligned_shape(shape, add["axis"], 4) == per_channel:
            found: Value = bias
            return found
    return None
