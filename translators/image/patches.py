"""Moving the patches of an image into channels and back, and channels among themselves."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec._core.windows import Window
from jaxexec.rules import Array, OpError, Pads, Vjp, rule

from .._shared.padding import per_image
from . import _padding
from .convolution import channel_axis


@rule("pixel_shuffle", padding=Pads(_padding.shuffle, "upscale_factor data_format"))
def pixel_shuffle(x: Array, *, upscale_factor: int = 1, data_format: str = "NCHW") -> Array:
    k = upscale_factor
    if data_format == "NHWC":
        n, h, w, c = x.shape
        return x.reshape(n, h, w, c // k**2, k, k).transpose(0, 1, 4, 2, 5, 3).reshape(n, h * k, w * k, c // k**2)
    n, c, h, w = x.shape
    return x.reshape(n, c // k**2, k, k, h, w).transpose(0, 1, 4, 2, 5, 3).reshape(n, c // k**2, h * k, w * k)


@rule("pixel_unshuffle", padding=Pads(_padding.shuffle, "downscale_factor data_format"))
def pixel_unshuffle(x: Array, *, downscale_factor: int = 1, data_format: str = "NCHW") -> Array:
    k = downscale_factor
    if data_format == "NHWC":
        n, h, w, c = x.shape
        return x.reshape(n, h // k, k, w // k, k, c).transpose(0, 1, 3, 5, 2, 4).reshape(n, h // k, w // k, c * k**2)
    n, c, h, w = x.shape
    return x.reshape(n, c, h // k, k, w // k, k).transpose(0, 1, 3, 5, 2, 4).reshape(n, c * k**2, h // k, w // k)


@rule("pixel_shuffle_grad", padding=Pads(_padding.shuffle, "upscale_factor data_format"))
def pixel_shuffle_grad(out_grad: Array, *, upscale_factor: int = 1, data_format: str = "NCHW") -> Array:
    return pixel_unshuffle(out_grad, downscale_factor=upscale_factor, data_format=data_format)


@rule("pixel_unshuffle_grad", padding=Pads(_padding.shuffle, "downscale_factor data_format"))
def pixel_unshuffle_grad(out_grad: Array, *, downscale_factor: int = 1, data_format: str = "NCHW") -> Array:
    return pixel_shuffle(out_grad, upscale_factor=downscale_factor, data_format=data_format)


@rule("channel_shuffle", padding=Pads(_padding.shuffle, "groups data_format"))
def channel_shuffle(x: Array, *, groups: int, data_format: str = "NCHW") -> Array:
    axis = channel_axis(x.ndim, data_format)
    split = x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
    return split.swapaxes(axis, axis + 1).reshape(x.shape)


@rule("channel_shuffle_grad", padding=Pads(_padding.shuffle, "groups data_format"))
def channel_shuffle_grad(out_grad: Array, *, groups: int, data_format: str = "NCHW") -> Array:
    channels = out_grad.shape[channel_axis(out_grad.ndim, data_format)]
    return channel_shuffle(out_grad, groups=channels // groups, data_format=data_format)


def _shift_in_time(x: Array, step: int, seg_num: int, shift_ratio: float, data_format: str) -> Array:
    """Delay one share of the channels by `step` frames, and advance the next share."""
    clips, axis = x.reshape(x.shape[0] // seg_num, seg_num, *x.shape[1:]), channel_axis(x.ndim, data_format) + 1
    cuts = [int(np.float32(clips.shape[axis] * times) * np.float32(shift_ratio)) for times in (1, 2)]
    parts = [
        lax.pad(part, np.zeros((), x.dtype), [(0, 0, 0), (delay, -delay, 0), *[(0, 0, 0)] * (x.ndim - 1)])
        for part, delay in zip(jnp.split(clips, cuts, axis), (step, -step, 0))
    ]
    return jnp.concatenate(parts, axis).reshape(x.shape)


@rule("temporal_shift")
def temporal_shift(x: Array, *, seg_num: int, shift_ratio: float = 0.25, data_format: str = "NCHW") -> Array:
    return _shift_in_time(x, 1, seg_num, shift_ratio, data_format)


@rule("temporal_shift_grad")
def temporal_shift_grad(
    out_grad: Array, *, seg_num: int, shift_ratio: float = 0.25, data_format: str = "NCHW"
) -> Array:
    return _shift_in_time(out_grad, -1, seg_num, shift_ratio, data_format)


@rule("unfold", grad=Vjp(), padding=Pads(per_image, "kernel_sizes strides paddings dilations"))
def unfold(
    x: Array, *, kernel_sizes: Sequence[int], strides: Sequence[int], paddings: Sequence[int], dilations: Sequence[int]
) -> Array:
    top, left, bottom, right = paddings
    x = jnp.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)])
    cuts = []
    for size, width, stride, dilation in zip(x.shape[2:], kernel_sizes, strides, dilations, strict=True):
        room = Window(width, stride, dilation).travel(size) + 1
        if isinstance(room, int) and room < 1:
            raise OpError(f"its window {list(kernel_sizes)} does not fit in a padded image of size {list(x.shape[2:])}")
        cuts.append([(tap * dilation, tap * dilation + room, stride) for tap in range(width)])
    taps = [
        lax.slice_in_dim(lax.slice_in_dim(x, *rows, axis=2), *columns, axis=3)
        for rows, columns in itertools.product(*cuts)
    ]
    return lax.collapse(lax.collapse(jnp.stack(taps, 2), 3), 1, 3)


@rule("fold", grad=Vjp())
def fold(
    x: Array,
    *,
    output_sizes: Sequence[int],
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Array:
    def patches(image: Array) -> Array:
        return unfold(image, kernel_sizes=kernel_sizes, strides=strides, paddings=paddings, dilations=dilations)

    channels = x.shape[1] // (kernel_sizes[0] * kernel_sizes[1])
    return jax.linear_transpose(patches, jax.ShapeDtypeStruct((x.shape[0], channels, *output_sizes), x.dtype))(x)[0]


@rule("correlation", grad=Vjp())
def correlation(
    input1: Array,
    input2: Array,
    *,
    pad_size: int,
    kernel_size: int,
    max_displacement: int,
    stride1: int,
    stride2: int,
    corr_type_multiply: int = 1,
) -> Array:
    """FlowNet's cost volume: for each displacement, the mean product of a patch of one image and a patch of the other.

    Paddle multiplies whatever `corr_type_multiply` says.
    """
    if kernel_size != 1:
        raise OpError(f"Paddle reads outside the images for a kernel_size of {kernel_size}; only 1 is supported")
    first, second = (jnp.pad(x, [(0, 0), (0, 0), (pad_size,) * 2, (pad_size,) * 2]) for x in (input1, input2))
    spans = [size - 2 * max_displacement for size in first.shape[2:]]
    if min(spans) < 1:
        raise OpError(f"its max_displacement of {max_displacement} leaves no pixel of the padded images")

    def shifted(x: Array, offset: Array) -> Array:
        start = [0, 0, *(offset + max_displacement)]
        return lax.dynamic_slice(x, jnp.array(start, np.int64), [*x.shape[:2], *spans])[:, :, ::stride1, ::stride1]

    reach = max_displacement // stride2
    offsets = np.array(list(itertools.product(range(-reach, reach + 1), repeat=2))) * stride2
    centre = shifted(first, np.zeros(2, np.int64))
    return jnp.moveaxis(lax.map(lambda offset: (centre * shifted(second, offset)).mean(1), offsets), 0, 1)
