"""The gradients of sums, products and reductions, in which an operand is broadcast."""

from collections.abc import Iterator

import numpy as np

from jaxexec._core.values import aligned_shape

from .elementwise import combined, per_channel, step, with_operand
from .integers import number
from .masks import where
from .reductions import axes_of, counted, reduced
from .table import Dim, Lazy, broadcast, lowers, require


def _aligned(operand: Lazy, grad: Lazy, axis: int) -> Lazy:
    return operand.reshape(aligned_shape(operand.shape, axis, grad.ndim))


def summed_to(grad: Lazy, operand: Lazy, axis: int = -1) -> Lazy:
    """The gradient of an operand, from that of the result which it was broadcast to."""
    shape = aligned_shape(operand.shape, axis, grad.ndim)
    grad.shaped_as(broadcast(grad.shape, shape))
    return reduced(grad, [one for one, size in enumerate(shape) if size == 1], "sum").reshape(operand.shape)


@lowers("add_grad")
def add_grad(x: Lazy, y: Lazy, out_grad: Lazy, axis: int) -> Iterator[Lazy]:
    yield summed_to(out_grad, x, axis)
    yield summed_to(out_grad.shared(), y, axis)


@lowers("subtract_grad")
def subtract_grad(x: Lazy, y: Lazy, out_grad: Lazy, axis: int) -> Iterator[Lazy]:
    yield summed_to(out_grad, x, axis)
    yield summed_to(out_grad.shared(), y, axis).then(step("multiply", -1))


def _product_for(own: Lazy, grad: Lazy, other: Lazy) -> Lazy:
    """In a weighted sum both factors are broadcast, so neither knows a good layout. The operand's own does."""
    shape = broadcast(grad.shape, other.shape)
    grad, other = grad.broadcast_to(shape), other.broadcast_to(shape)
    of_own, of_grad, of_other = ({axis for axis, one in enumerate(x.strides) if one} for x in (own, grad, other))
    if own.shape == shape and own.is_dense and of_grad != of_own != of_other and of_grad | of_other == of_own:
        return grad.mapped(own.order, with_operand("multiply", grad, other))
    return combined("multiply", grad, other)


@lowers("multiply_grad")
def multiply_grad(x: Lazy, y: Lazy, out_grad: Lazy, axis: int) -> Iterator[Lazy]:
    for own, other in (x, y), (y, x):
        yield summed_to(_product_for(own, out_grad.shared(), _aligned(other, out_grad, axis)), own, axis)


@lowers("affine_channel_grad")
def affine_channel_grad(x: Lazy, scale: Lazy, bias: Lazy, out_grad: Lazy, data_layout: str) -> Iterator[Lazy]:
    require(x.ndim >= 2, "its input has no channels")
    axis, grad = 1 if data_layout == "NCHW" else x.ndim - 1, out_grad.shaped_as(x.shape).shared()
    others = [one for one in range(x.ndim) if one != axis]
    yield combined("multiply", grad, per_channel(scale, x, axis))
    yield reduced(combined("multiply", grad, x), others, "sum").reshape(scale.shape)
    yield reduced(grad, others, "sum").reshape(bias.shape)


def with_axes(reduced: Lazy, x: Lazy, axis: list[Dim], reduce_all: bool) -> tuple[Lazy, list[int]]:
    """The result of a reduction, or its gradient, with the rank of `x`; and the axes that were reduced."""
    axes = axes_of(x, axis, reduce_all)
    return reduced.reshape([1 if one in axes else size for one, size in enumerate(x.shape)]), axes


@lowers("sum_grad", "keepdim", any_type="x")
def sum_grad(x: Lazy, out_grad: Lazy, axis: list[Dim], reduce_all: bool) -> Lazy:
    return with_axes(out_grad, x, axis, reduce_all)[0].astype(x.dtype).broadcast_to(x.shape)


@lowers("mean_grad", "keepdim")
def mean_grad(x: Lazy, out_grad: Lazy, axis: list[Dim], reduce_all: bool) -> Lazy:
    grad, axes = with_axes(out_grad, x, axis, reduce_all)
    count = counted([x.shape[one] for one in axes]).reshape()
    return grad.then(with_operand("divide", grad, count)).broadcast_to(x.shape)


@lowers("prod_grad", "keepdim")
def prod_grad(x: Lazy, out: Lazy, out_grad: Lazy, axis: list[Dim], reduce_all: bool) -> Lazy:
    product, grad = (with_axes(one, x, axis, reduce_all)[0] for one in (out, out_grad))
    return combined("multiply", combined("divide", product, x), grad)


@lowers("max_grad min_grad amax_grad amin_grad", "keepdim")
def extreme_grad(x: Lazy, out: Lazy, out_grad: Lazy, axis: list[Dim], reduce_all: bool, share_ties: bool) -> Lazy:
    (extreme, axes), (grad, _) = (with_axes(one, x, axis, reduce_all) for one in (out, out_grad))
    winners = combined("equal", x, extreme)
    if share_ties:
        grad = combined("divide", grad, reduced(winners.shared(), axes, "sum"))
    return where(winners, grad, number(0, np.float32))
