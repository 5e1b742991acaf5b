"""Softmax and its relatives."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxexec.rules import Array, Pads, namespace, random_key, rule

from .._shared.dtypes import widen
from .._shared.rounding import rounded
from . import _padding

FLOOR = -64  # Paddle takes no logit to lie further than this below the largest, not even a masked one


@jax.custom_jvp
def _floored(x: Array) -> Array:
    return jnp.maximum(x, FLOOR)


_floored.defjvps(lambda tangent, out, x: tangent)  # Paddle's gradient knows nothing of the floor


def _total(x: Array, axis: int) -> Array:
    return x.sum(axis if x.ndim else None, keepdims=True)


def _shifted(x: Array, axis: int) -> Array:
    x = rounded(widen(x))  # or the largest element, computed twice, might not cancel
    largest = x.max(axis if x.ndim else None, keepdims=True, initial=-np.inf)
    return np.maximum(x - largest, FLOOR) if namespace(x) is np else _floored(x - jax.lax.stop_gradient(largest))


@rule("softmax", light=True, padding=Pads(_padding.softmax, "axis"))
def softmax(x: Array, *, axis: int = -1) -> Array:
    weights = namespace(x).exp(_shifted(x, axis))
    return (weights / _total(weights, axis)).astype(x.dtype)


@rule("softmax_grad", light=True, padding=Pads(_padding.softmax_grad, "axis"))
@rule("gumbel_softmax_grad", light=True, padding=Pads(_padding.softmax_grad, "axis"))
def softmax_grad(out: Array, out_grad: Array, *, axis: int = -1) -> Array:
    weights, grad = widen(out), widen(out_grad)
    return ((grad - _total(grad * weights, axis)) * weights).astype(out.dtype)


@rule("log_softmax", light=True, padding=Pads(_padding.softmax, "axis"))
def log_softmax(x: Array, *, axis: int = -1) -> Array:
    xp, shifted = namespace(x), _shifted(x, axis)
    return (shifted - xp.log(_total(xp.exp(shifted), axis))).astype(x.dtype)


@rule("log_softmax_grad", light=True, padding=Pads(_padding.softmax_grad, "axis"))
def log_softmax_grad(out: Array, out_grad: Array, *, axis: int = -1) -> Array:
    grad = widen(out_grad)
    return (grad - namespace(out).exp(widen(out)) * _total(grad, axis)).astype(out.dtype)


@rule("gumbel_softmax", random=True)
def gumbel_softmax(x: Array, *, temperature: float = 1.0, hard: bool = False, axis: int = -1) -> Array:
    wide = widen(x)
    noisy = (wide + jax.random.gumbel(random_key(), x.shape, wide.dtype)) / temperature
    if hard and x.ndim:
        return jax.nn.one_hot(noisy.argmax(axis), x.shape[axis], dtype=x.dtype, axis=axis)
    return softmax(noisy, axis=axis).astype(x.dtype)
