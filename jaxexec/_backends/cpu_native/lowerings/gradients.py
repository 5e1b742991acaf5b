"""The gradients of elementwise and rearranging ops. They are made of the forward kernels."""

from collections.abc import Sequence

from jaxexec._core.values import aligned_shape

from .elementwise import combined, step, with_operand
from .layout import axis_of
from .reductions import reduced
from .table import Lazy, broadcast, lowers, require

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


@lowers("gelu_grad", approximate=[False])
def gelu_grad(x: Lazy, out_grad: Lazy) -> Lazy:
    return out_grad.shaped_as(x.shape).then(with_operand("gelu_grad", x, x))


@lowers("relu_grad")
def relu_grad(out: Lazy, out_grad: Lazy) -> Lazy:
    return out_grad.shaped_as(out.shape).then(with_operand("relu_grad", out, out))


@lowers("tanh_grad")
def tanh_grad(out: Lazy, out_grad: Lazy) -> Lazy:
    return combined("multiply", out.then(step("square"), step("subtract_from", 1)), out_grad)


@lowers("sigmoid_grad")
def sigmoid_grad(out: Lazy, out_grad: Lazy) -> Lazy:
    slope = combined("multiply", out.shared().then(step("subtract_from", 1)), out)
    return combined("multiply", slope, out_grad)


@lowers("reshape_grad flatten_grad squeeze_grad unsqueeze_grad", "axis")
def reshape_grad(x: Lazy, out_grad: Lazy) -> Lazy:
    return out_grad.reshape(x.shape)


@lowers("transpose_grad")
def transpose_grad(out_grad: Lazy, perm: Sequence[int]) -> Lazy:
    order = [axis_of(axis, out_grad.ndim) for axis in perm]
    require(sorted(order) == list(range(out_grad.ndim)), "its axes are not a permutation")
    return out_grad.unpermuted(order)
