"""Channels-last convolutions in the forms that XLA runs fastest on a CPU."""

import functools
import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax

from jaxexec._backends.cpu_xla import tuning
from jaxexec._core.traits import WINDOW
from jaxexec._core.windows import Window
from jaxexec.rules import Array, Pads, rule
from jaxexec.translators._shared.axes import collapse
from jaxexec.translators._shared.barriers import materialize
from jaxexec.translators.image import _padding
from jaxexec.translators.image.convolution import explicit_padding
from jaxexec.translators.image.pooling import at_least_lowest


def taps_of(x: Array, window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> list[Array]:
    """For each place in the window, what it sees of the padded input from every output pixel."""
    reach = [Window(k, 1, d).travel(size) + 1 for size, k, d in zip(x.shape[1:3], window, dilations)]
    if any(isinstance(size, int) and size < 1 for size in reach):  # no window fits
        sizes = [max(-(-size // stride), 0) for size, stride in zip(reach, strides)]
        return [jnp.zeros((x.shape[0], *sizes, x.shape[3]), x.dtype)] * math.prod(window)
    starts = [(i * dilations[0], j * dilations[1]) for i in range(window[0]) for j in range(window[1])]
    return [
        lax.slice(x, (0, i, j, 0), (x.shape[0], i + reach[0], j + reach[1], x.shape[3]), (1, *strides, 1))
        for i, j in starts
    ]


def _sum_of_products(pairs: list[tuple[Array, Array]]) -> Array:
    total = pairs[0][0] * pairs[0][1]
    for x, weight in pairs[1:]:
        total = total + x * weight
    return total


def _trimmed(
    filter: Array,
    padding: Sequence[Sequence[int]],
    sizes: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> tuple[Array, list[tuple[int, int]]]:
    """The filter and padding without the taps that see nothing but padding, as on a line of text two pixels high."""
    trimmed = []
    for axis, ((before, after), size, stride, dilation) in enumerate(zip(padding, sizes, strides, dilations)):
        width = filter.shape[axis]
        if isinstance(size, int) and (travel := Window(width, stride, dilation, before, after).travel(size)) >= 0:
            first = min(max(before - travel // stride * stride, 0) // dilation, width - 1)
            last = min(max(after - travel, 0) // dilation, width - 1 - first)
            filter = lax.slice_in_dim(filter, first, width - last, axis=axis) if first or last else filter
            before, after = before - first * dilation, after - last * dilation
        trimmed.append((before, after))
    return filter, trimmed


@rule("cpu.conv2d", padding=Pads(_padding.convolution, f"{WINDOW} dilations groups"), autocast=("x", "filter"))
def conv2d(
    x: Array,
    filter: Array,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    padding_algorithm: str = "EXPLICIT",
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
) -> Array:
    """`filter` is [height, width, inputs of a group, outputs]."""
    inputs, outputs = filter.shape[2:]
    if x.shape[3] != inputs * groups:
        raise ValueError(f"the filter is for {inputs * groups} channels, and the input has {x.shape[3]}")
    padding = explicit_padding(x.shape[1:3], filter.shape[:2], strides, dilations, paddings, padding_algorithm)
    filter, padding = _trimmed(filter, padding, x.shape[1:3], strides, dilations)
    padded, window = jnp.pad(x, [(0, 0), *padding, (0, 0)]), filter.shape[:2]
    taps = window[0] * window[1]
    if taps == 1 and groups == 1:
        (x,) = taps_of(padded, window, strides, dilations)
        return (x.reshape(-1, inputs) @ filter[0, 0]).reshape(*x.shape[:3], outputs)
    if inputs == 1 and outputs == groups and taps <= tuning.MAX_DEPTHWISE_TAPS:
        padded = materialize(padded)
        return _sum_of_products(list(zip(taps_of(padded, window, strides, dilations), filter.reshape(taps, outputs))))
    if groups == 1 and inputs * taps <= tuning.MAX_STEM_PRODUCTS:
        planes = materialize(padded.transpose(3, 0, 1, 2))
        seen = [taps_of(plane[..., None], window, strides, dilations) for plane in planes]
        weights = filter.reshape(taps, inputs, outputs)
        pairs = [(seen[c][t], weights[t, c]) for c in range(inputs) for t in range(taps)]
        return materialize(_sum_of_products(pairs))
    pixels = math.prod(x.shape[:3]) // math.prod(strides)  # symbolic in an export
    is_small = isinstance(pixels, int) and pixels <= tuning.MAX_UNFOLDED_PIXELS
    if is_small and groups == 1 and taps <= 9 and inputs >= tuning.MIN_UNFOLDED_CHANNELS:
        patches = jnp.concatenate(taps_of(materialize(padded), window, strides, dilations), 3)
        return (collapse(patches, 0, 3) @ collapse(filter, 0, 3)).reshape(*patches.shape[:3], outputs)
    numbers = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        jnp.asarray(x), jnp.asarray(filter), strides, padding, None, dilations, numbers, groups
    )


@rule("cpu.depth_to_space", padding=Pads(_padding.enlarge, "block"), merging="never")
def depth_to_space(x: Array, *, block: Sequence[int]) -> Array:
    """Lay each pixel's channels out as a block of pixels."""
    batch, height, width, channels = x.shape
    channels //= block[0] * block[1]
    blocks = x.reshape(batch, height, width, *block, channels).transpose(0, 1, 3, 2, 4, 5)
    return blocks.reshape(batch, height * block[0], width * block[1], channels)


@rule("cpu.max_pool2d", padding=Pads(_padding.max_pool, f"{WINDOW} kernel_size"), merging="never")
def max_pool2d(
    x: Array,
    *,
    kernel_size: Sequence[int],
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    padding_algorithm: str = "EXPLICIT",
) -> Array:
    padding = explicit_padding(x.shape[1:3], kernel_size, strides, (1, 1), paddings, padding_algorithm)
    padded = materialize(jnp.pad(x, [(0, 0), *padding, (0, 0)], constant_values=-jnp.inf))
    return at_least_lowest(functools.reduce(jnp.maximum, taps_of(padded, kernel_size, strides, (1, 1))))


@rule("cpu.barrier", elementwise=True, merging="never")
def barrier(x: Array) -> Array:
    """Makes XLA write the tensor to memory once."""
    return materialize(x)
