"""Convolving before upsampling instead of after it, in a region that is channels-last.

A 3x3 convolution of a nearest-upsampled image multiplies each pixel by each tap many times over. The products are taken
once at the low resolution, and only added up at the high one. Feature pyramids first join several such images, or add
one to a lateral branch.
"""

import itertools
from typing import Any

from jaxexec._backends.pyramids.laterals import lateral_of
from jaxexec._core.ir import Op, Type, Value, type_of
from jaxexec._core.traits import each
from jaxexec._passes.rewrite import ADD, Declined, Match, RewriteBuilder, either_way, float32_shape, require, rewrite

_CONVOLUTION = Match("conv2d", paddings=each(1), data_format=["NHWC"])
_JOINING = Match("concat", axis=[3, -1])
_UPSAMPLING = Match(
    "nearest_interp",
    "out_d out_h out_w align_mode scale_sets_ratio scale_in_double single_at_start",
    scale=list(itertools.product((2, 4, 8, 16, 32), repeat=2)),
    interp_method=["nearest"],
    align_corners=[False],
    data_format=["NHWC"],
)


@rewrite(_CONVOLUTION)
def convolve_top_down_sum(b: RewriteBuilder, conv: Op) -> Value:
    """Convolve the sum of an upsampled image and a lateral branch term by term."""
    channels = _input_channels(b, conv)
    for coarse, fine in either_way(b.producer(conv["x"], ADD)):
        upsampling, lateral = b.producer(coarse, _UPSAMPLING), lateral_of(b, fine)
        if upsampling and lateral and (type_of(coarse).shape or (-1,))[-1] == lateral.channels == channels:
            lateral.require_profit()
            return lateral.add_convolved(b, conv, _convolved(b, conv, coarse, range(channels)))
    raise Declined("its input is not the sum of an upsampled image and a lateral branch")


@rewrite(_CONVOLUTION)
def convolve_before_upsampling(b: RewriteBuilder, conv: Op) -> Value:
    """Convolve each of the images that the input joins, and add the results."""
    channels, joining = _input_channels(b, conv), b.producer(conv["x"], _JOINING)
    images = joining["xs"] if joining else [conv["x"]]
    counts = [(type_of(image).shape or (-1,))[-1] for image in images] if joining else [channels]
    require(any(b.producer(image, _UPSAMPLING) for image in images), "no part of its input is upsampled")
    require(min(counts) > 0 and sum(counts) == channels, "the channels of the parts of its input are not known")
    total, *terms = (
        _convolved(b, conv, image, range(end - count, end))
        for image, count, end in zip(images, counts, itertools.accumulate(counts))
    )
    for term in terms:
        total = b.add("add", x=total, y=term)
    return total


def _input_channels(b: RewriteBuilder, conv: Op) -> int:
    _, inputs, *window = float32_shape(conv, "filter", 4)
    require(window == [3, 3], "its window is not 3x3")
    require(b.is_fixed(conv["filter"]), "its filter is not a weight")
    return inputs


def _convolved(b: RewriteBuilder, conv: Op, image: Any, channels: range) -> Value:
    whole = conv["filter"]
    part = Value(whole.name, Type(dtype=whole.type.dtype, shape=(whole.type.shape[0], len(channels), 3, 3)))
    b.emit("slice", conv, part, x=whole, starts=(channels.start,), ends=(channels.stop,), axes=(1,))
    if not (upsampling := b.producer(image, _UPSAMPLING)):
        return b.clone(conv, Value("part", type_of(conv.result)), x=image, filter=part)
    shape = (9 * whole.type.shape[0], len(channels), 1, 1)
    taps = Value(whole.name, Type(dtype=whole.type.dtype, shape=shape))
    b.emit("reshape", conv, taps, x=b.add("transpose", x=part, perm=(2, 3, 0, 1)), shape=shape)
    products = b.add("conv2d", x=upsampling["x"], filter=taps, data_format="NHWC")
    return b.add("pyramid.add_taps", x=products, block=tuple(map(int, upsampling["scale"])))
