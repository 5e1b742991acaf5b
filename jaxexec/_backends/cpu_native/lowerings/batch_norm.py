"""Batch norm with statistics or weights that change, and its gradients."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .elementwise import Operand, combined, number_of, per_channel, scaled_and_shifted
from .normalization import inverse_root
from .table import Lazy, fixed, lowers, positive, require


class _Channels:
    """A tensor as a matrix with a column for each channel."""

    def __init__(self, x: Lazy, data_format: str) -> None:
        require(x.ndim >= 2, "its input has no channels")
        self.axis = x.ndim - 1 if data_format.endswith("C") else 1
        self.order = sorted(range(x.ndim), key=lambda axis: axis == self.axis)
        self.shape = x.permuted(self.order).shape
        self.count = self.shape[-1]

    def require_batch(self) -> None:
        """Paddle passes a single value per channel through."""
        positive(math.prod(self.shape[:-1]) - 1)

    def matrix(self, x: Lazy) -> Lazy:
        require(x.ndim == len(self.order), "its gradient has another rank")
        last = x.shared().permuted(self.order).shaped_as(self.shape)
        return last.with_contiguous_rows().reshape(1, 1, -1, self.count).with_contiguous_rows().shared()

    def restored(self, matrix: Lazy) -> Lazy:
        return matrix.reshape(self.shape).unpermuted(self.order)

    def each(self, values: Lazy | None, default: float = 1) -> Lazy:
        if values is None:
            return Lazy.of(np.full(fixed(self.count), default, np.float32))
        return values.shared().reshape(self.count).laid_out().shared()

    def lists(self, kernel: str, lengths: Sequence[int], *inputs: Lazy, **fields: Any) -> list[Lazy]:
        """The results of a kernel, each of which has that many numbers for each channel."""
        return Lazy.all_computed_by(kernel, [(length * self.count,) for length in lengths], *inputs, **fields)

    def sums(self, grad: Lazy, x: Lazy, terms: Sequence[Lazy], inverse: Lazy, scale: Any, **fields: Any) -> list[Lazy]:
        return self.lists("batch_norm_sums", (1, 1, 6), grad, x, *map(self.each, (*terms, inverse, scale)), **fields)


@lowers("batch_norm native.batch_norm", heavy=True)
def batch_norm(
    x: Lazy,
    mean: Lazy,
    variance: Lazy,
    scale: Lazy | None,
    bias: Lazy | None,
    momentum: Operand,
    epsilon: float,
    data_format: str,
) -> tuple[Any, ...]:
    channels = _Channels(x, data_format)
    channels.require_batch()
    x, given = channels.matrix(x), (*map(channels.each, (mean, variance, scale)), channels.each(bias, 0))
    numbers = number_of(momentum), epsilon
    *statistics, terms = channels.lists("batch_statistics", (1, 1, 1, 1, 3), x, *given, numbers=numbers)
    out = Lazy.computed_by("batch_norm", x.shape, x, terms)
    return channels.restored(out), *statistics, np.zeros(0, np.uint8), terms.reshape(3, channels.count)


def _gradients(
    x: Lazy, terms: Sequence[Lazy], inverse: Lazy, out_grad: Lazy, scale: Lazy | None, data_format: str, **fields: Any
) -> tuple[Lazy, Lazy, Lazy]:
    channels = _Channels(x, data_format)
    channels.require_batch()
    grad, x = channels.matrix(out_grad), channels.matrix(x)
    scale_grad, bias_grad, lists = channels.sums(grad, x, terms, inverse, scale, **fields)
    x_grad = Lazy.computed_by("batch_norm_grad", x.shape, grad, x, lists, **fields)
    return channels.restored(x_grad), scale_grad, bias_grad


@lowers("batch_norm_grad", heavy=True)
def batch_norm_grad(
    x: Lazy, saved_mean: Lazy, saved_variance: Lazy, out_grad: Lazy, scale: Lazy | None, data_format: str
) -> tuple[Lazy, Lazy, Lazy]:
    terms = [saved_mean] * 3  # only an activation reads the other two
    return _gradients(x, terms, saved_variance, out_grad, scale, data_format)


@lowers("native.batch_norm_grad", heavy=True)
def activated_batch_norm_grad(
    x: Lazy,
    terms: Lazy,
    saved_variance: Lazy,
    out_grad: Lazy,
    scale: Lazy | None,
    activation: str,
    negative_slope: float,
    data_format: str,
) -> tuple[Lazy, Lazy, Lazy]:
    rows, fields = [terms[row,] for row in range(3)], {"mode": activation, "numbers": (negative_slope,)}
    return _gradients(x, rows, saved_variance, out_grad, scale, data_format, **fields)


def _frozen_factor(channels: _Channels, variance: Lazy, scale: Lazy | None, epsilon: float) -> Lazy:
    inverse = inverse_root(channels.each(variance), epsilon)
    return (combined("multiply", inverse, channels.each(scale)) if scale else inverse).shared()


@lowers("batch_norm_inference")
def batch_norm_inference(
    x: Lazy, mean: Lazy, variance: Lazy, scale: Lazy | None, bias: Lazy | None, epsilon: float, data_format: str
) -> Lazy:
    """Where all its weights stay the same, `fold_affine` has replaced it."""
    channels = _Channels(x, data_format)
    factor = _frozen_factor(channels, variance, scale, epsilon)
    shift = combined("subtract", channels.each(bias, 0), combined("multiply", channels.each(mean), factor))
    return scaled_and_shifted(x, *(per_channel(values, x, channels.axis) for values in (factor, shift)))


@lowers("batch_norm_inference_grad", "bias", heavy=True)
def batch_norm_inference_grad(
    x: Lazy, mean: Lazy, variance: Lazy, scale: Lazy | None, out_grad: Lazy, epsilon: float, data_format: str
) -> Iterator[Lazy]:
    channels = _Channels(x, data_format)
    factor = per_channel(_frozen_factor(channels, variance, scale, epsilon), x, channels.axis)
    yield combined("multiply", out_grad.shared().shaped_as(x.shape), factor)
    inverse = inverse_root(channels.each(variance), epsilon)
    yield from channels.sums(channels.matrix(out_grad), channels.matrix(x), [mean] * 3, inverse, inverse)[:2]
