"""The gradients of elementwise and rearranging ops. They are made of the forward kernels."""

from collections.abc import Iterator

from jaxexec._core.values import aligned_shape

from .elementwise import combined, step, with_operand
from .layout import axis_of
from .reductions import counted, reduced
from .table import Dim, Lazy, broadcast, lowers

Pair = tuple[Lazy, Lazy]


def _aligned(operand: Lazy, grad: Lazy, axis: int) -> Lazy:
    return operand.reshape(aligned_shape(operand.shape, axis, grad.ndim))


def summed_to(grad: Lazy, operand: Lazy, axis: int = -1) -> Lazy:
    """The gradient of an operand, from that of the result which it was broadcast to."""
    shape = aligned_shape(operand.shape, axis, grad.ndim)
    grad.shaped_as(broadcast(grad.shape, shape))
    return reduced(grad, [number for number, size in enumerate(shape) if size == 1], "sum").reshape(operand.shape)


@lowers("add_grad")
def add_grad(x: Lazy, y: Lazy, out_grad: Lazy, axis: int) -> Pair:
    return summed_to(out_grad.shared(), x, axis), summed_to(out_grad, y, axis)


@lowers("subtract_grad")
def subtract_grad(x: Lazy, y: Lazy, out_grad: Lazy, axis: int) -> Pair:
    x_grad, y_grad = add_grad(x, y, out_grad, axis)
    return x_grad, y_grad.then(step("multiply", -1))


@lowers("multiply_grad")
def multiply_grad(x: Lazy, y: Lazy, out_grad: Lazy, axis: int) -> Pair:
    x_part, y_part = (combined("multiply", out_grad.shared(), _aligned(z, out_grad, axis).shared()) for z in (y, x))
    return summed_to(x_part, x, axis), summed_to(y_part, y, axis)


@lowers("divide_grad")
def divide_grad(x: Lazy, y: Lazy, out: Lazy | None, out_grad: Lazy, axis: int) -> Iterator[Lazy]:
    divisor = _aligned(y, out_grad.shared(), axis).shared()
    yield summed_to(combined("divide", out_grad, divisor), x, axis)
    quotient = out or combined("divide", _aligned(x, out_grad, axis), divisor)
    part = combined("multiply", combined("divide", quotient, divisor), out_grad)
    yield summed_to(part, y, axis).then(step("multiply", -1))


def with_axes(reduced: Lazy, x: Lazy, axis: list[Dim], reduce_all: bool) -> tuple[Lazy, list[int]]:
    """The result of a reduction, or its gradient, with the rank of `x`; and the axes that were reduced."""
    axes = list(range(x.ndim)) if reduce_all or not axis else sorted({axis_of(one, x.ndim) for one in axis})
    return reduced.reshape([1 if number in axes else size for number, size in enumerate(x.shape)]), axes


@lowers("sum_grad", "keepdim", any_type="x")
def sum_grad(x: Lazy, out_grad: Lazy, axis: list[Dim], reduce_all: bool) -> Lazy:
    return with_axes(out_grad, x, axis, reduce_all)[0].astype(x.dtype).broadcast_to(x.shape)


@lowers("mean_grad", "keepdim")
def mean_grad(x: Lazy, out_grad: Lazy, axis: list[Dim], reduce_all: bool) -> Lazy:
    grad, axes = with_axes(out_grad, x, axis, reduce_all)
    count = counted([x.shape[one] for one in axes]).reshape()
    return grad.then(with_operand("divide", grad, count)).broadcast_to(x.shape)
