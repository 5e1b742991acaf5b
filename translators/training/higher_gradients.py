"""The gradients of grad ops, for gradient penalties and differential equations.

`x_grad_grad` is the gradient that arrives at the first grad op's result `x_grad`; one that is absent is zero. A grad op
that only masks or moves its `out_grad` needs no rule here: its row binds it to the rule that does the same.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxexec._core.gradients import derive, pull_back
from jaxexec._core.registry import builtin, register
from jaxexec.rules import GIVEN, Array, Scalar, Vjp, rule

from .._shared.broadcasting import align, sum_to
from .._shared.dtypes import widen
from ..nn import normalization

# Named so that their gradients do not take the names of the operands.
_UNARY, _BINARY = ("dx", "ddout"), ("dx", "dy", "ddout")


def _derive(forward: str, operands: str, *, wrt: str = "", name: str) -> None:
    register(derive(builtin(forward), Vjp(operands, wrt, name)))


def _second(name: str, operands: str) -> None:
    """For a grad op that reads all that its result depends on."""
    varied = [word for word in operands.split() if not word.endswith("_grad_grad")]
    _derive(f"{name}_grad", operands, wrt=" ".join(varied), name=f"{name}_double_grad")


for _name in ("celu", "log", "softplus", "square"):
    _second(_name, "x out_grad x_grad_grad")

for _name in ("conv2d", "conv3d"):
    _second(_name, "x filter out_grad x_grad_grad filter_grad_grad")

for _name in ("sigmoid", "tanh"):
    _second(_name, "out out_grad x_grad_grad")
    _derive(
        f"{_name}_double_grad",
        "out out_grad x_grad_grad out_grad_grad out_grad_grad_grad",
        name=f"{_name}_triple_grad",
        wrt="out out_grad x_grad_grad",
    )

for _name in ("mul", "scaled_matmul"):
    _second(_name, "x y out_grad x_grad_grad y_grad_grad")

_derive(
    "instance_norm_grad",
    "x scale saved_mean saved_variance out_grad x_grad_grad scale_grad_grad bias_grad_grad",
    wrt="x scale out_grad",
    name="instance_norm_double_grad",
)


def _through(name: str, wrt: str, **args: Any) -> tuple[Any, ...]:
    return pull_back(builtin(f"{name}_grad"), args, wrt.split())


def _periodic(name: str) -> None:
    @rule(f"{name}_double_grad", outputs=_UNARY)
    def second(x: Array, out_grad: Array | None = None, x_grad_grad: Array | None = None) -> tuple[Any, ...]:
        out_grad = jnp.zeros_like(x) if out_grad is None else out_grad
        return _through(name, "x out_grad", x=x, out_grad=out_grad, x_grad_grad=x_grad_grad)

    _derive(f"{name}_double_grad", "x out_grad x_grad_grad dx_grad ddout_grad", name=f"{name}_triple_grad")


_periodic("sin")
_periodic("cos")


@rule("pow_double_grad", outputs=_UNARY)
def pow_double_grad(x: Array, out_grad: Array, x_grad_grad: Array | None = None, *, y: Scalar) -> tuple[Any, ...]:
    return _through("pow", "x out_grad", x=x, out_grad=out_grad, x_grad_grad=x_grad_grad, y=y)


@rule("multiply_double_grad", outputs=_BINARY)
def multiply_double_grad(
    x: Array,
    y: Array,
    out_grad: Array,
    x_grad_grad: Array | None = None,
    y_grad_grad: Array | None = None,
    *,
    axis: int = -1,
) -> tuple[Any, ...]:
    arriving = {"x_grad_grad": x_grad_grad, "y_grad_grad": y_grad_grad}
    return _through("multiply", "x y out_grad", x=x, y=y, out_grad=out_grad, axis=axis, **arriving)


@rule("matmul_double_grad", outputs=_BINARY)
def matmul_double_grad(
    x: Array,
    y: Array,
    out_grad: Array,
    x_grad_grad: Array | None = None,
    y_grad_grad: Array | None = None,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
) -> tuple[Any, ...]:
    arriving = {"x_grad_grad": x_grad_grad, "y_grad_grad": y_grad_grad}
    transposes = {"transpose_x": transpose_x, "transpose_y": transpose_y}
    return _through("matmul", "x y out_grad", x=x, y=y, out_grad=out_grad, **arriving, **transposes)


_derive("pow_double_grad", "x out_grad x_grad_grad dx_grad ddout_grad", name="pow_triple_grad")
for _name in ("multiply", "matmul"):
    _derive(
        f"{_name}_double_grad",
        "x y out_grad x_grad_grad y_grad_grad dx_grad dy_grad ddout_grad",
        name=f"{_name}_triple_grad",
    )


def _spread(grad: Array | None, whole: Array, axis: int) -> Array:
    """A gradient of an operand, broadcast as that operand was."""
    return jnp.zeros_like(whole) if grad is None else jnp.broadcast_to(align(whole, grad, axis)[1], whole.shape)


def _additive(name: str, sign: int) -> None:
    @rule(f"{name}_double_grad", shape_only=("y", "out_grad"))
    def second(
        y: Array, out_grad: Array, x_grad_grad: Array | None = None, y_grad_grad: Array | None = None, *, axis: int = -1
    ) -> Array:
        return _spread(x_grad_grad, out_grad, axis) + sign * _spread(y_grad_grad, out_grad, axis)


_additive("add", 1)
_additive("subtract", -1)


@rule("add_triple_grad", outputs=("ddx_grad", "ddy_grad"), shape_only=("ddx", "ddy"))
def add_triple_grad(
    ddx: Array | None = None, ddy: Array | None = None, ddout_grad: Array = GIVEN, *, axis: int = -1
) -> tuple[Any, ...]:
    return tuple(None if term is None else sum_to(ddout_grad, term, axis) for term in (ddx, ddy))


@rule("divide_double_grad", outputs=("dy", "dout", "ddout"))
def divide_double_grad(
    y: Array,
    out: Array,
    out_grad: Array | None = None,
    x_grad: Array = GIVEN,
    x_grad_grad: Array | None = None,
    y_grad_grad: Array | None = None,
    *,
    axis: int = -1,
) -> tuple[Array, Array, Array]:
    """Paddle 2 gives it `x_grad` alone, which is `out_grad / y`."""
    divisor, ddx, ddy = (_spread(term, out, axis) for term in (y, x_grad_grad, y_grad_grad))
    x_grad = _spread(x_grad, out, axis) if out_grad is None else out_grad / divisor
    ddout = (ddx - out * ddy) / divisor
    return sum_to(-x_grad * ddout, y, axis), -x_grad * ddy, ddout


@rule("elu_double_grad", outputs=_UNARY)
def elu_double_grad(x: Array, out_grad: Array, x_grad_grad: Array, *, alpha: float = 1.0) -> tuple[Array, Array]:
    bent = x_grad_grad * alpha * jnp.exp(x)
    return jnp.where(x > 0, 0, bent * out_grad), jnp.where(x > 0, x_grad_grad, bent)


@rule("sqrt_double_grad", outputs=("dout", "ddout"))
def sqrt_double_grad(out: Array, x_grad: Array, x_grad_grad: Array) -> tuple[Array, Array]:
    return -x_grad * x_grad_grad / out, 0.5 * x_grad_grad / out


@rule("rsqrt_double_grad", outputs=("dout", "ddout"))
def rsqrt_double_grad(out: Array, x_grad: Array, x_grad_grad: Array) -> tuple[Array, Array]:
    return 3 * x_grad * x_grad_grad / out, -0.5 * x_grad_grad * out * out * out


@rule("batch_norm_double_grad", outputs=("dx", "dscale", "ddout"))
def batch_norm_double_grad(
    x: Array,
    scale: Array | None = None,
    mean: Array = GIVEN,
    variance: Array = GIVEN,
    out_grad: Array = GIVEN,
    x_grad_grad: Array | None = None,
    scale_grad_grad: Array | None = None,
    bias_grad_grad: Array | None = None,
    *,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    is_test: bool = False,
    use_global_stats: bool = False,
) -> tuple[Any, ...]:
    """The saved statistics depend on `x`, so they are computed again."""
    ones = jnp.ones(x.shape[normalization.channel_axis(x.ndim, data_format)], widen(x).dtype)
    options: dict[str, Any] = {"epsilon": epsilon, "data_format": data_format}

    def normalize(x: Array, scale: Array, bias: Array) -> Array:
        if is_test or use_global_stats:
            return normalization.batch_norm_inference(x, mean, variance, scale, bias, **options)
        return normalization.batch_norm(x, ones, ones, scale, bias, **options)[0]

    def backward(x: Array, scale: Array, out_grad: Array) -> tuple[Array, ...]:
        return jax.vjp(normalize, x, scale, ones)[1](out_grad)

    firsts, back = jax.vjp(backward, x, ones if scale is None else scale, out_grad)
    arriving = (x_grad_grad, scale_grad_grad, bias_grad_grad)
    return back(tuple(jnp.zeros_like(first) if grad is None else grad for first, grad in zip(firsts, arriving)))
