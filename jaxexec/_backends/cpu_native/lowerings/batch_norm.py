"""Batch norm in training, and its gradients."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .elementwise import Operand, combined, number_of, scaled_and_shifted, step, with_operand
from .normalization import inverse_root
from .reductions import counted, parts_for, reduced
from .table import Lazy, fixed, lowers, positive, require


class _Channels:
    """A tensor as a matrix with a column for each channel."""

    def __init__(self, x: Lazy, data_format: str) -> None:
        require(x.ndim >= 2, "its input has no channels")
        channel = x.ndim - 1 if data_format.endswith("C") else 1
        self.order = sorted(range(x.ndim), key=lambda axis: axis == channel)
        self.shape = x.permuted(self.order).shape
        self.count = counted(self.shape[:-1])
        positive(math.prod(self.shape[:-1]) - 1)  # Paddle passes a single value per channel through

    def last(self, x: Lazy) -> Lazy:
        """With the channels last, in its shape and in memory."""
        require(x.ndim == len(self.order), "its gradient has another rank")
        return x.shared().permuted(self.order).shaped_as(self.shape).laid_out().shared()

    def each(self, values: Lazy) -> Lazy:
        return values.reshape(self.shape[-1]).laid_out().shared()

    def total(self, x: Lazy) -> Lazy:
        return self.each(reduced(x, range(x.ndim - 1), "sum"))

    def comoment(self, x: Lazy, a: Lazy, y: Lazy, b: Lazy | None = None) -> Lazy:
        """For each channel, the sum of `(x - a) * (y - b)`."""
        b = b or Lazy.of(np.zeros(fixed(self.shape[-1]), np.float32))
        operands = [z.reshape(1, 1, -1, self.shape[-1]) for z in (x, a, y, b)]
        shape = (1, parts_for(operands[0].shape[2]), 1, self.shape[-1])
        return self.total(Lazy.computed_by("comoment", shape, *operands))


def _times(x: Lazy, y: Lazy | None) -> Lazy:
    return combined("multiply", x, y.reshape(x.shape)).shared() if y else x


@lowers("batch_norm", heavy=True)
def batch_norm(
    x: Lazy,
    mean: Lazy,
    variance: Lazy,
    scale: Lazy | None,
    bias: Lazy | None,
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
    x: Lazy, saved_mean: Lazy, saved_variance: Lazy, out_grad: Lazy, scale: Lazy | None, data_format: str
) -> tuple[Lazy, Lazy, Lazy]:
    channels = _Channels(x, data_format)
    x, grad, center, inverse = *map(channels.last, (x, out_grad)), *map(channels.each, (saved_mean, saved_variance))
    scale_grad, bias_grad = _times(channels.comoment(x, center, grad), inverse), channels.total(grad)
    slope, level = (combined("divide", y, channels.count).shared() for y in (_times(scale_grad, inverse), bias_grad))
    fitted = scaled_and_shifted(combined("subtract", x, center), slope, level)
    steps = with_operand("subtract_from", x, grad), with_operand("multiply", x, _times(inverse, scale))
    return fitted.then(*steps).unpermuted(channels.order), scale_grad, bias_grad


@lowers("batch_norm_inference_grad", "bias", heavy=True)
def batch_norm_inference_grad(
    x: Lazy, mean: Lazy, variance: Lazy, scale: Lazy | None, out_grad: Lazy, epsilon: float, data_format: str
) -> tuple[Lazy, Lazy, Lazy]:
    channels = _Channels(x, data_format)
    x, grad = channels.last(x), channels.last(out_grad)
    inverse = inverse_root(channels.each(variance), epsilon).shared()
    x_grad = combined("multiply", grad, _times(inverse, scale)).unpermuted(channels.order)
    return x_grad, _times(channels.comoment(x, channels.each(mean), grad), inverse), channels.total(grad)
