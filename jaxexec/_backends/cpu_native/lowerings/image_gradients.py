"""Training image models: batch norm with its gradient, and the gradients of convolutions and global pools."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxexec._backends.cpu_native.instructions import Window
from jaxexec._backends.cpu_native.lowerings.convolution import conv2d, folded, reaches_of
from jaxexec._backends.cpu_native.lowerings.elementwise import (
    Operand,
    combined,
    number_of,
    scaled_and_shifted,
    step,
    with_operand,
)
from jaxexec._backends.cpu_native.lowerings.images import channels_last, in_format, margins, window_count
from jaxexec._backends.cpu_native.lowerings.normalization import inverse_root
from jaxexec._backends.cpu_native.lowerings.pooling import reduced
from jaxexec._backends.cpu_native.lowerings.table import lowers
from jaxexec._backends.cpu_native.sizes import Size, bound, count_of, fixed, positive, same
from jaxexec._backends.cpu_native.tensor import Tensor
from jaxexec._passes.rewrite import require

MAX_PARTS = 32  # a long sum is taken in this many parts, which threads share out
PARTIAL_FLOATS = 1 << 18  # the parts of a filter's gradient together, so that they stay in the cache
MAX_TERMS = 1 << 15  # of one part, whose rounding error grows with its length


def _parts(terms: Size, most: int = MAX_PARTS) -> int:
    return max(min(bound(terms) // 256, most, MAX_PARTS), -(-bound(terms) // MAX_TERMS))


def _counted(sizes: Sequence[Size]) -> Tensor:
    """Their product as a float. A size that is known only at run time is a sum of ones."""
    total = Tensor.of(np.full(1, math.prod(size for size in sizes if isinstance(size, int)), np.float32))
    for size in sizes:
        if not isinstance(size, int):
            ones = Tensor.of(np.ones(1, np.float32)).broadcast_to((size,))
            total = combined("multiply", reduced(ones, [0], "sum"), total)
    return total.shared()


def _same_shape(grad: Tensor, shape: Sequence[Size]) -> Tensor:
    require(grad.ndim == len(shape), "its gradient has another rank")
    for pair in zip(grad.shape, shape):
        same(*pair)
    return grad


@lowers("conv2d_grad", heavy=True, groups=[1])
def conv2d_grad(
    x: Tensor,
    filter: Tensor,
    out_grad: Tensor,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: str,
    dilations: list[int],
    data_format: str,
) -> tuple[Tensor, Tensor]:
    image = channels_last(x.shared(), data_format)
    require(filter.ndim == 4 and image.shape[3] == filter.shape[1], "its filter does not fit its input's channels")
    outputs, inputs, *window = map(fixed, filter.shared().shape)
    reaches = reaches_of(window, dilations)
    padding = [(fixed(a), fixed(b)) for a, b in margins(image, reaches, strides, paddings, padding_algorithm)]
    counts = map(window_count, image.shape[1:3], reaches, strides, map(sum, padding))
    grad = _same_shape(channels_last(out_grad.shared(), data_format), (image.shape[0], *counts, outputs))
    grad = grad.laid_out().shared()

    rows, columns = map(Window, window, strides, dilations, (before for before, _ in padding))
    depth = math.prod(window) * inputs
    parts = _parts(count_of(grad.shape[:3]), PARTIAL_FLOATS // (depth * outputs))
    sums = Tensor.computed_by("filter_grad", (1, parts, depth, outputs), image, grad, y=rows, x=columns)
    filter_grad = reduced(sums, [1], "sum").reshape(*window, inputs, outputs).transpose(3, 2, 0, 1)

    around = [reach - 1 - margin for reach, pair in zip(reaches, padding) for margin in pair]
    if strides == [1, 1] and min(around) >= 0:
        x_grad = conv2d(grad, _turned(filter), strides, around, "EXPLICIT", dilations, 1, "NHWC")
    else:
        x_grad = folded(grad, filter, image.shape[1:3], rows, columns)
    return in_format(x_grad, data_format), filter_grad


def _turned(filter: Tensor) -> Tensor:
    """The filter of the convolution that takes the result's gradient to the input's."""
    swapped, (height, width) = filter.swapaxes(0, 1), map(fixed, filter.shape[2:])
    if height == width == 1:
        return swapped
    out = Tensor.dense(swapped.shape, (2, 3, 1, 0))
    for y, x in itertools.product(range(height), range(width)):
        swapped[:, :, height - 1 - y, width - 1 - x].write_to(out[:, :, y, x])
    return out


@lowers("pool2d_grad", "out strides paddings ceil_mode exclusive padding_algorithm", pooling_type=["avg"])
def pool2d_grad(
    x: Tensor, out_grad: Tensor, kernel_size: list[Size], global_pooling: bool, adaptive: bool, data_format: str
) -> Tensor:
    require(kernel_size == [1, 1] if adaptive else global_pooling, "it is not a global pool")
    shape = channels_last(x, data_format).shape
    grad = _same_shape(channels_last(out_grad, data_format), (shape[0], 1, 1, shape[3]))
    each = combined("divide", grad, _counted(shape[1:3])).laid_out().shared()
    return in_format(each.broadcast_to(shape).laid_out(), data_format)


class _Channels:
    """A tensor as a matrix with a column for each channel."""

    def __init__(self, x: Tensor, data_format: str) -> None:
        require(x.ndim >= 2, "its input has no channels")
        channel = x.ndim - 1 if data_format.endswith("C") else 1
        self.order = sorted(range(x.ndim), key=lambda axis: axis == channel)
        self.shape = x.permuted(self.order).shape
        self.count = _counted(self.shape[:-1])
        positive(count_of(self.shape[:-1]) - 1)  # Paddle passes a single value per channel through

    def last(self, x: Tensor) -> Tensor:
        """With the channels last, in its shape and in memory."""
        require(x.ndim == len(self.order), "its gradient has another rank")
        return _same_shape(x.shared().permuted(self.order), self.shape).laid_out().shared()

    def each(self, values: Tensor) -> Tensor:
        return values.reshape(self.shape[-1]).laid_out().shared()

    def total(self, x: Tensor) -> Tensor:
        return self.each(reduced(x, range(x.ndim - 1), "sum"))

    def comoment(self, x: Tensor, a: Tensor, y: Tensor, b: Tensor | None = None) -> Tensor:
        """For each channel, the sum of `(x - a) * (y - b)`."""
        b = b or Tensor.of(np.zeros(fixed(self.shape[-1]), np.float32))
        operands = [z.reshape(1, 1, -1, self.shape[-1]) for z in (x, a, y, b)]
        shape = (1, _parts(operands[0].shape[2]), 1, self.shape[-1])
        return self.total(Tensor.computed_by("comoment", shape, *operands))


def _times(x: Tensor, y: Tensor | None) -> Tensor:
    return combined("multiply", x, y.reshape(x.shape)).shared() if y else x


@lowers("batch_norm", heavy=True)
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    momentum: Operand,
    epsilon: float,
    data_format: str,
) -> Iterator[Any]:
    channels, kept = _Channels(x, data_format), float(np.float32(number_of(momentum)))
    x = channels.last(x)
    center = combined("divide", channels.total(x), channels.count).shared()
    spread = combined("divide", channels.comoment(x, center, x, center), channels.count).shared()
    inverse = inverse_root(spread, epsilon).shared()
    out = scaled_and_shifted(combined("subtract", x, center), _times(inverse, scale), bias and channels.each(bias))
    yield out.unpermuted(channels.order)
    for old, new in (mean, center), (variance, spread):
        shares = channels.each(old).then(step("multiply", kept)), new.then(step("multiply", 1 - kept))
        yield combined("add", *shares)
    yield from (center, inverse, np.zeros(0, np.uint8))


@lowers("batch_norm_grad", heavy=True)
def batch_norm_grad(
    x: Tensor, saved_mean: Tensor, saved_variance: Tensor, out_grad: Tensor, scale: Tensor | None, data_format: str
) -> tuple[Tensor, Tensor, Tensor]:
    channels = _Channels(x, data_format)
    x, grad, center, inverse = *map(channels.last, (x, out_grad)), *map(channels.each, (saved_mean, saved_variance))
    scale_grad, bias_grad = _times(channels.comoment(x, center, grad), inverse), channels.total(grad)
    slope, level = (combined("divide", y, channels.count).shared() for y in (_times(scale_grad, inverse), bias_grad))
    fitted = scaled_and_shifted(combined("subtract", x, center), slope, level)
    steps = with_operand("subtract_from", x, grad), with_operand("multiply", x, _times(inverse, scale))
    return fitted.then(*steps).unpermuted(channels.order), scale_grad, bias_grad


@lowers("batch_norm_inference_grad", "bias", heavy=True)
def batch_norm_inference_grad(
    x: Tensor, mean: Tensor, variance: Tensor, scale: Tensor | None, out_grad: Tensor, epsilon: float, data_format: str
) -> tuple[Tensor, Tensor, Tensor]:
    channels = _Channels(x, data_format)
    x, grad = channels.last(x), channels.last(out_grad)
    inverse = inverse_root(channels.each(variance), epsilon).shared()
    x_grad = combined("multiply", grad, _times(inverse, scale)).unpermuted(channels.order)
    return x_grad, _times(channels.comoment(x, channels.each(mean), grad), inverse), channels.total(grad)
