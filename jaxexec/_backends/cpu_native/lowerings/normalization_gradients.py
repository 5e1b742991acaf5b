"""The gradients of softmax and the normalizations."""

from .elementwise import combined, step, with_operand
from .layout import axis_of
from .normalization import inverse_root, moments
from .reductions import reduced
from .table import Lazy, lowers


@lowers("log_softmax_grad")
def log_softmax_grad(out: Lazy, out_grad: Lazy, axis: int) -> Lazy:
    total = reduced(out_grad.shared().shaped_as(out.shape), [axis_of(axis, out.ndim)], "sum")
    return combined("subtract", out_grad, combined("multiply", out.then(step("exp")), total))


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
