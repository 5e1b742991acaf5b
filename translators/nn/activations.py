"""Activation functions. Where one has a kink, its gradient there is the one that Paddle chooses."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxexec._core.padding.gradients import zero_filled
from jaxexec._core.values import absolute
from jaxexec.rules import Array, ChannelsLast, OpError, Pads, Vjp, namespace, random_key, rule

from .._shared.broadcasting import chain, slope_at_input, slope_at_output, unary
from .._shared.dtypes import through_jax, widen
from .._shared.padding import per_image, pointwise
from . import _padding


def _passed(where: Array, x: Array) -> Array:
    return namespace(where, x).where(where, x, 0)


def _clamp(x: Array, low: float, high: float) -> Array:
    xp = namespace(x)
    return xp.minimum(xp.maximum(x, low), high)


def logistic(x: Array) -> Array:
    return 1 / (1 + np.exp(-x)) if namespace(x) is np else jax.lax.logistic(x)


def _log1p_exp(x: Array) -> Array:
    return namespace(x).logaddexp(x, 0)


@rule("relu", elementwise=True, merging="never")
def relu(x: Array) -> Array:
    return np.maximum(x, 0) if namespace(x) is np else jax.nn.relu(x)


@rule("relu_grad", elementwise=True, merging="never")
def relu_grad(out: Array, out_grad: Array) -> Array:
    return _passed(out > 0, out_grad)


@rule("relu6", elementwise=True, merging="never")
def relu6(x: Array, *, threshold: float = 6.0) -> Array:
    return _clamp(x, 0, threshold)


@rule("relu6_grad", elementwise=True, merging="never")
def relu6_grad(out: Array, out_grad: Array, *, threshold: float = 6.0) -> Array:
    return _passed((out > 0) & (out < threshold), out_grad)


@rule("leaky_relu", elementwise=True)
def leaky_relu(x: Array, *, negative_slope: float = 0.02) -> Array:
    return namespace(x).where(x >= 0, x, x * negative_slope)


@rule("leaky_relu_grad", elementwise=True)
def leaky_relu_grad(x: Array, out_grad: Array, *, negative_slope: float = 0.02) -> Array:
    return namespace(x).where(x >= 0, out_grad, out_grad * negative_slope)


@rule(
    "prelu",
    light=True,
    grad=Vjp(),
    padding=[
        Pads(pointwise, "data_format", mode=["all"]),
        Pads(_padding.per_channel, "data_format", mode=["channel"]),
        Pads(per_image, "data_format", mode=["element"]),
    ],
    layout=ChannelsLast(mode=["all", "channel"]),
)
def prelu(x: Array, alpha: Array, *, data_format: str = "NCHW", mode: str = "all") -> Array:
    if mode == "element":
        shape = x.shape[1:]
    elif mode == "channel":
        shape = (-1,) if data_format.endswith("C") else (-1, *[1] * (x.ndim - 2))
    elif mode == "all":
        shape = ()
    else:
        raise OpError(f"its mode must be 'all', 'channel' or 'element', not {mode!r}")
    return namespace(x, alpha).where(x > 0, x, x * alpha.reshape(shape).astype(x.dtype))


@rule("rrelu", outputs=("out", "noise"), random=lambda args: not args.get("is_test"))
def rrelu(x: Array, *, lower: float = 1 / 8, upper: float = 1 / 3, is_test: bool = False) -> tuple[Array, Array]:
    slopes = (lower + upper) / 2 if is_test else jax.random.uniform(random_key(), x.shape, x.dtype, lower, upper)
    noise = jnp.where(x < 0, slopes, jnp.ones_like(x))
    return x * noise, noise


@rule("rrelu_grad", elementwise=True)
def rrelu_grad(x: Array, noise: Array, out_grad: Array) -> Array:
    return namespace(x).where(x > 0, out_grad, noise * out_grad)


@rule("thresholded_relu", elementwise=True, grad=Vjp(), jumps=("x",))
def thresholded_relu(x: Array, *, threshold: float = 1.0, value: float = 0.0) -> Array:
    return namespace(x).where(x <= threshold, value, x)


@rule("hardtanh", elementwise=True)
def hardtanh(x: Array, *, t_min: float = 0.0, t_max: float = 24.0) -> Array:
    return _clamp(x, t_min, t_max)


@rule("hardtanh_grad", elementwise=True)
def hardtanh_grad(x: Array, out_grad: Array, *, t_min: float = 0.0, t_max: float = 24.0) -> Array:
    return _passed((x > t_min) & (x < t_max), out_grad)


@rule("hardsigmoid", elementwise=True)
def hardsigmoid(x: Array, *, slope: float = 0.2, offset: float = 0.5) -> Array:
    return _clamp(x * slope + offset, 0, 1)


@rule("hardsigmoid_grad", elementwise=True)
def hardsigmoid_grad(out: Array, out_grad: Array, *, slope: float = 0.2, offset: float = 0.5) -> Array:
    return _passed((out > 0) & (out < 1), out_grad * slope)


@rule("hardswish", elementwise=True)
def hardswish(x: Array, *, offset: float = 3.0, scale: float = 6.0, threshold: float = 6.0) -> Array:
    wide = widen(x)
    return (_clamp(wide + offset, 0, threshold) * wide / scale).astype(x.dtype)


@rule("hardswish_grad", elementwise=True)
def hardswish_grad(
    x: Array, out_grad: Array, *, offset: float = 3.0, scale: float = 6.0, threshold: float = 6.0
) -> Array:
    rising = _passed(x + offset > 0, (2 * x + offset) / scale)
    return chain(namespace(x).where(x + offset < threshold, rising, threshold / scale), out_grad)


@rule("hardshrink", elementwise=True, grad=Vjp(), jumps=("x",))
def hardshrink(x: Array, *, threshold: float = 0.5, keep_threshold: bool = True) -> Array:
    return namespace(x).where(absolute(x) < threshold if keep_threshold else absolute(x) <= threshold, 0, x)


@rule("softshrink", elementwise=True, grad=Vjp())
def softshrink(x: Array, *, threshold: float = 0.5) -> Array:
    xp = namespace(x)
    return xp.where(absolute(x) <= threshold, 0, xp.where(x > 0, x - threshold, x + threshold))


unary("tanh_shrink", lambda xp, x: x - xp.tanh(x))
slope_at_input("tanh_shrink", lambda xp, x: xp.tanh(x) ** 2)
unary("softsign", lambda xp, x: x / (1 + absolute(x)), grad=Vjp())
unary("sigmoid", lambda xp, x: logistic(x))
slope_at_output("sigmoid", lambda xp, out: out * (1 - out))
unary("logsigmoid", lambda xp, x: xp.log(logistic(x)) if x.dtype.kind == "c" else -_log1p_exp(-x))
slope_at_input("logsigmoid", lambda xp, x: logistic(-x))


@rule("swish", elementwise=True, grad=Vjp())
def swish(x: Array, *, beta: float = 1.0) -> Array:
    wide = widen(x)
    return (wide * logistic(wide if beta == 1 else beta * wide)).astype(x.dtype)


unary("silu", lambda xp, x: swish(x), grad=Vjp("x out out_grad"))


@rule("swiglu", light=True, grad=Vjp(), padding=Pads(_padding.swiglu, "y"))
def swiglu(x: Array, y: Array | None = None) -> Array:
    x, y = namespace(x).split(x, 2, axis=-1) if y is None else (x, y)
    return (swish(widen(x)) * y).astype(x.dtype)


@rule("gelu", elementwise=True, grad=Vjp())
def gelu(x: Array, *, approximate: bool = False) -> Array:
    wide = widen(x)
    if approximate:
        gate = namespace(x).tanh(math.sqrt(2 / math.pi) * (wide + 0.044715 * wide * wide * wide))
    else:
        gate = through_jax(jax.lax.erf, wide * math.sqrt(0.5))
    return (0.5 * wide * (1 + gate)).astype(x.dtype)


def _exponential_below_zero(x: Array, alpha: float, width: float = 1.0) -> Array:
    xp = namespace(x)
    # The inner choice keeps the unused branch from overflowing, which would make a gradient NaN.
    return xp.where(x > 0, x, alpha * xp.expm1(xp.where(x > 0, 0, x) / width))


@rule("elu", elementwise=True)
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return _exponential_below_zero(x, alpha)


@rule("elu_grad", elementwise=True)
def elu_grad(x: Array, out: Array, out_grad: Array, *, alpha: float = 1.0) -> Array:
    # After an in-place elu, x is out. They have the same sign unless alpha is negative.
    return namespace(out).where(x > 0, out_grad, out_grad * (out + alpha))


@rule("celu", elementwise=True, grad=Vjp())
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    return _exponential_below_zero(x, alpha, alpha)


SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


@rule("selu", elementwise=True)
def selu(x: Array, *, scale: float = SELU_SCALE, alpha: float = SELU_ALPHA) -> Array:
    return scale * _exponential_below_zero(x, alpha)


@rule("selu_grad", elementwise=True)
def selu_grad(out: Array, out_grad: Array, *, scale: float = SELU_SCALE, alpha: float = SELU_ALPHA) -> Array:
    return out_grad * namespace(out).where(out > 0, scale, out + scale * alpha)


@rule("softplus", elementwise=True, grad=Vjp())
def softplus(x: Array, *, beta: float = 1.0, threshold: float = 20.0) -> Array:
    xp, wide = namespace(x), widen(x)
    scaled = beta * wide
    curve = xp.log(1 + xp.exp(scaled)) if x.dtype.kind == "c" else _log1p_exp(scaled)
    return xp.where(scaled.real > threshold, wide, curve / beta).astype(x.dtype)


@rule("soft_relu", elementwise=True)
def soft_relu(x: Array, *, threshold: float = 40.0) -> Array:
    return _log1p_exp(_clamp(x, -threshold, threshold))


@rule("soft_relu_grad", elementwise=True)
def soft_relu_grad(out: Array, out_grad: Array, *, threshold: float = 40.0) -> Array:
    return _passed(absolute(out) < threshold, chain(-namespace(out).expm1(-out), out_grad))


@rule("mish", elementwise=True, grad=Vjp())
def mish(x: Array, *, threshold: float = 20.0) -> Array:
    wide = widen(x)
    return (wide * namespace(x).tanh(softplus(wide, threshold=threshold))).astype(x.dtype)


@rule("stanh", elementwise=True, grad=Vjp())
def stanh(x: Array, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Array:
    return scale_b * namespace(x).tanh(scale_a * x)


def _grouped(x: Array, groups: int, axis: int) -> Array:
    return x.reshape(*x.shape[:axis], x.shape[axis] // groups, groups, *x.shape[axis + 1 :])


@rule("maxout", light=True, padding=Pads(_padding.maxout, "groups axis"))
def maxout(x: Array, *, groups: int, axis: int = 1) -> Array:
    axis %= x.ndim
    return _grouped(x, groups, axis).max(axis + 1)


@rule("maxout_grad", padding=Pads(zero_filled("maxout"), "groups axis"))
def maxout_grad(x: Array, out: Array, out_grad: Array, *, groups: int, axis: int = 1) -> Array:
    axis %= x.ndim
    # Of equal values, the first takes the whole gradient.
    winner = jax.nn.one_hot(_grouped(x, groups, axis).argmax(axis + 1), groups, dtype=bool, axis=axis + 1)
    return _passed(winner, jnp.expand_dims(out_grad, axis + 1)).reshape(x.shape)
