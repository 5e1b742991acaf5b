"""Convolutions and transposed convolutions, in two and three dimensions."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from jaxexec._core.traits import WINDOW
from jaxexec._core.windows import Sizes, windows_over
from jaxexec.rules import Array, ChannelsLast, OpError, Pads, Vjp, rule

from .._shared.padding import per_image
from . import _padding

_TRANSPOSED = "strides paddings output_padding groups dilations data_format"


def spatial_axes(rank: int, data_format: str) -> tuple[int, ...]:
    """The axes that are neither the batch nor the channels. Paddle names layouts loosely: "NHWC" may have five axes."""
    return tuple(range(1, rank - 1) if data_format.endswith("C") else range(2, rank))


def channel_axis(rank: int, data_format: str) -> int:
    return rank - 1 if data_format.endswith("C") else min(1, rank - 1)


def explicit_padding(
    sizes: Sizes, window: Sizes, strides: Sizes, dilations: Sizes, paddings: Sizes, padding_algorithm: str
) -> list[tuple[int, int]]:
    """The padding with which XLA's convolution gives Paddle's."""
    windows = windows_over(sizes, window, strides, dilations, paddings, padding_algorithm)
    fitted = [one.fitted(size, is_empty=size == 0) for one, size in zip(windows, sizes)]
    return [(one.before, one.after) for one in fitted]


def _dimension_numbers(rank: int, data_format: str) -> lax.ConvDimensionNumbers:
    image = (0, channel_axis(rank, data_format), *spatial_axes(rank, data_format))
    return lax.ConvDimensionNumbers(image, tuple(range(rank)), image)


@rule("conv3d", grad=Vjp(), padding=Pads(per_image, f"{WINDOW} dilations groups data_format"), autocast=("x", "filter"))
@rule(
    "conv2d",
    grad=Vjp(),
    padding=Pads(_padding.convolution, f"{WINDOW} dilations groups data_format"),
    layout=ChannelsLast(f"{WINDOW} dilations groups", preferred=True),
    exact_rank=True,
    autocast=("x", "filter"),
)
def conv(
    x: Array,
    filter: Array,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    padding_algorithm: str = "EXPLICIT",
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
) -> Array:
    sizes = [x.shape[axis] for axis in spatial_axes(x.ndim, data_format)]
    padding = explicit_padding(sizes, filter.shape[2:], strides, dilations, paddings, padding_algorithm)
    numbers = _dimension_numbers(x.ndim, data_format)
    return lax.conv_general_dilated(
        jnp.asarray(x), jnp.asarray(filter, x.dtype), strides, padding, None, dilations, numbers, groups
    )


@rule(
    "conv_bias",
    grad=Vjp(),
    autocast=("x", "filter", "bias"),
    padding=Pads(_padding.convolution, f"{WINDOW} bias dilations groups data_format"),
)
def conv_bias(
    x: Array,
    filter: Array,
    bias: Array | None = None,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    padding_algorithm: str,
    dilations: Sequence[int],
    groups: int,
    data_format: str,
) -> Array:
    window: dict[str, Any] = {"strides": strides, "paddings": paddings, "dilations": dilations}
    out = conv(x, filter, **window, padding_algorithm=padding_algorithm, groups=groups, data_format=data_format)
    return out if bias is None else out + jnp.expand_dims(bias, range(1, x.ndim - channel_axis(x.ndim, data_format)))


@rule(
    "conv3d_transpose",
    grad=Vjp(),
    autocast=("x", "filter"),
    padding=Pads(per_image, f"{_TRANSPOSED} padding_algorithm output_size"),
)
@rule(
    "conv2d_transpose",
    grad=Vjp(),
    padding=[
        Pads(_padding.transposed_convolution, _TRANSPOSED, padding_algorithm=["EXPLICIT", "VALID"]),
        Pads(per_image, f"{_TRANSPOSED} padding_algorithm output_size"),
    ],
    layout=ChannelsLast(f"{WINDOW} dilations groups output_size output_padding", preferred=True),
    exact_rank=True,
    autocast=("x", "filter"),
)
def conv_transpose(
    x: Array,
    filter: Array,
    output_size: Sequence[int] = (),
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    output_padding: Sequence[int] = (),
    padding_algorithm: str = "EXPLICIT",
    groups: int = 1,
    dilations: Sequence[int] = (1, 1),
    data_format: str = "NCHW",
) -> Array:
    sizes, window = [x.shape[axis] for axis in spatial_axes(x.ndim, data_format)], filter.shape[2:]
    # "SAME" pads as a convolution of the input would, so the result is not always `size * stride` long.
    padding = []
    for axis, one in enumerate(windows_over(sizes, window, strides, dilations, paddings, padding_algorithm)):
        extra = output_padding[axis] if output_padding else 0
        if output_size:
            extra = output_size[axis] - one.covered(sizes[axis])
            if not 0 <= extra < one.stride:
                raise OpError(f"an input of size {sizes} cannot give the output_size {list(output_size)}")
        padding.append((one.reach - 1 - one.before, one.reach - 1 - one.after + extra))
    kernel = filter.astype(x.dtype).reshape(groups, -1, *filter.shape[1:]).swapaxes(1, 2)
    kernel = jnp.flip(kernel.reshape(-1, *kernel.shape[2:]), range(2, x.ndim))
    numbers = _dimension_numbers(x.ndim, data_format)
    return lax.conv_general_dilated(
        jnp.asarray(x), kernel, [1] * len(sizes), padding, strides, dilations, numbers, groups
    )
