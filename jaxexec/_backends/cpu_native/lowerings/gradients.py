"""The gradients of dense layers and attention. They are made of the forward kernels."""

from collections.abc import Sequence

from jaxexec._core.values import aligned_shape

from .elementwise import combined, step, with_operand
from .layout import axis_of
from .normalization import inverse_root, moments
from .products import matmul
from .reductions import reduced
from .table import Lazy, broadcast, lowers, require

Pair = tuple[Lazy, Lazy]


def _aligned(operand: Lazy, grad: Lazy, axis: int) -> Lazy:
    return operand.reshape(aligned_shape(operand.shape, axis, grad.ndim))


def _summed_to(grad: Lazy, operand: Lazy, axis: int = -1) -> Lazy:
    """The gradient of an operand, from that of the result which it was broadcast to."""
    shape = aligned_shape(operand.shape, axis, grad.ndim)
    grad.shaped_as(broadcast(grad.shape, shape))
    return reduced(grad, [number for number, size in enumerate(shape) if size == 1], "sum").reshape(operand.shape)


@lowers("add_grad")
def add_grad(x: Lazy, y: Lazy, out_grad: Lazy, axis: int) -> Pair:
    return _summed_to(out_grad.shared(), x, axis), _summed_to(out_grad, y, axis)


@lowers("subtract_grad")
def subtract_grad(x: Lazy, y: Lazy, out_grad: Lazy, axis: int) -> Pair:
    x_grad, y_grad = add_grad(x, y, out_grad, axis)
    return x_grad, y_grad.then(step("multiply", -1))


@lowers("multiply_grad")
def multiply_grad(x: Lazy, y: Lazy, out_grad: Lazy, axis: int) -> Pair:
    x_part, y_part = (combined("multiply", out_grad.shared(), _aligned(z, out_grad, axis).shared()) for z in (y, x))
    return _summed_to(x_part, x, axis), _summed_to(y_part, y, axis)


@lowers("matmul_grad", heavy=True)
def matmul_grad(x: Lazy, y: Lazy, out_grad: Lazy, transpose_x: bool, transpose_y: bool) -> Pair:
    require(min(x.ndim, y.ndim) >= 2, "it multiplies by a vector")
    a = x.shared().reshape(-1, x.shape[-1]) if y.ndim == 2 and not transpose_x else x.shared()
    rows, columns = a.shape[-2 + transpose_x], y.shared().shape[-1 - transpose_y]
    grad = out_grad.shared().reshape(*broadcast(a.shape[:-2], y.shape[:-2]), rows, columns).shared()
    a_grad = matmul(y, grad, transpose_y, True) if transpose_x else matmul(grad, y, False, not transpose_y)
    y_grad = matmul(grad, a, True, transpose_x) if transpose_y else matmul(a, grad, not transpose_x, False)
    return _summed_to(a_grad, a).reshape(x.shape), _summed_to(y_grad, y)


@lowers("softmax_grad", heavy=True)
def softmax_grad(out: Lazy, out_grad: Lazy, axis: int) -> Lazy:
    grad = out_grad.shared().shaped_as(out.shared().shape)
    total = reduced(combined("multiply", grad, out), [axis_of(axis, out.ndim)], "sum")
    return combined("multiply", combined("subtract", grad, total), out)


@lowers("layer_norm_grad", "mean variance", heavy=True)
def layer_norm_grad(
    x: Lazy, scale: Lazy | None, bias: Lazy | None, out_grad: Lazy, epsilon: float, begin_norm_axis: int
) -> tuple[Lazy | None, ...]:
    first = axis_of(begin_norm_axis, x.ndim)
    rows, grad = (z.shared().reshape(*x.shape[:first], -1).shared() for z in (x, out_grad.shaped_as(x.shape)))
    mean, variance = moments(rows)
    factor = inverse_root(variance, epsilon).shared()
    normal = combined("multiply", combined("subtract", rows, mean), factor).shared()
    scaled = combined("multiply", grad, scale.reshape(-1)).shared() if scale else grad
    slope = combined("multiply", normal, reduced(combined("multiply", scaled, normal), [first], "mean"))
    level = reduced(scaled, [first], "mean")
    x_grad = slope.then(*(with_operand(*one) for one in (("add", slope, level), ("subtract_from", slope, scaled))))
    parts = (combined("multiply", grad, normal), scale), (grad, bias)
    others = (like and reduced(part, range(first), "sum").reshape(like.shape) for part, like in parts)
    return combined("multiply", x_grad, factor).reshape(x.shape), *others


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
