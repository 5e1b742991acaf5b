"""Products of tensors other than the plain matrix product."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax

from jaxexec.rules import Array, OpError, Pads, Vjp, rule

from .._shared.dtypes import widen
from .._shared.padding import by_rows
from .._shared.products import contraction, factors
from . import _padding
from .matmul import matmul

_FIRST_OF_THREE = 9  # the axis by which `cross` is told to take the first one of size 3


@rule("dot", grad=Vjp(), padding=Pads(by_rows("x y")))
def dot(x: Array, y: Array) -> Array:
    return (x * y).sum(-1, dtype=x.dtype)


@rule("addmm", grad=Vjp(), autocast=("input", "x", "y"))
def addmm(input: Array, x: Array, y: Array, *, beta: float = 1.0, alpha: float = 1.0) -> Array:
    out = alpha * matmul(x, y)
    return (out + beta * input if beta else out).astype(x.dtype)  # as in BLAS, a `beta` of 0 hides a NaN


@rule("multi_dot", grad=Vjp())
def multi_dot(x: Sequence[Array]) -> Array:
    return jnp.linalg.multi_dot(factors(*x)).astype(jnp.result_type(*x))


@rule(
    "einsum",
    outputs=("out", "inner_cache", "xshape"),
    lod=False,
    grad=Vjp("x inner_cache out_grad"),
    padding=Pads(_padding.einsum, "equation"),
)
def einsum(x: Sequence[Array], *, equation: str) -> tuple[Array, list[Array], list[Array]]:
    """Despite its name, `xshape` holds the operands themselves: the grad op has no other way to them."""
    out = contraction(equation, *x) if len(x) > 1 else jnp.einsum(equation, *x)
    return out.astype(jnp.result_type(*x)), list(x), list(x)


@rule("kron")
def kron(x: Array, y: Array) -> Array:
    return jnp.kron(x, y)


def _truncated(x: Array) -> Array:
    """float32, cut to the digits of float16."""
    return (x.view(jnp.uint32) >> 13 << 13).view(jnp.float32)


def _truncating_sum(terms: Array) -> Array:
    """Over the first axis, term by term."""
    zeros = jnp.zeros(terms.shape[1:], terms.dtype)
    return lax.scan(lambda total, term: (jnp.asarray(_truncated(total + term)), None), zeros, terms)[0]


@rule("kron_grad", outputs=("x_grad", "y_grad"))
def kron_grad(x: Array, y: Array, out_grad: Array, *, truncates: bool = False) -> tuple[Array, Array]:
    rank = max(x.ndim, y.ndim)
    x_shape, y_shape = ((1,) * (rank - z.ndim) + z.shape for z in (x, y))
    pairs = out_grad.reshape([size for sizes in zip(x_shape, y_shape) for size in sizes])
    pairs = pairs.transpose([*range(0, 2 * rank, 2), *range(1, 2 * rank, 2)]).reshape(x.size, y.size)

    def weighed(grads: Array, other: Array) -> Array:
        if grads.dtype != jnp.float16 or not truncates:
            return other.conj().reshape(-1) @ grads
        # Paddle 2's CPU kernel adds in a float16 that truncates, which after 100 terms is off by more than 1%.
        return _truncating_sum(_truncated(widen(other).reshape(-1, 1) * widen(grads))).astype(grads.dtype)

    return weighed(pairs.T, y).reshape(x.shape), weighed(pairs, x).reshape(y.shape)


@rule("cross", grad=Vjp())
def cross(x: Array, y: Array, *, axis: int = _FIRST_OF_THREE) -> Array:
    if axis == _FIRST_OF_THREE and 3 in x.shape:
        axis = x.shape.index(3)
    if axis == _FIRST_OF_THREE or x.shape[axis] != 3:
        raise OpError(f"it needs an axis of size 3, but got the shape {list(x.shape)}")
    return jnp.cross(x, y, axis=axis)


@rule("trace", grad=Vjp())
def trace(x: Array, *, offset: int = 0, axis1: int = 0, axis2: int = 1, sort_axes: bool = False) -> Array:
    if sort_axes:  # Paddle 2 takes the lower axis for the rows
        axis1, axis2 = sorted((axis1 % x.ndim, axis2 % x.ndim))
    return jnp.diagonal(x, offset, axis1, axis2).sum(-1, dtype=x.dtype)


@rule("bilinear")
def bilinear(x: Array, y: Array, weight: Array, bias: Array | None = None) -> Array:
    out = contraction("bi,oij,bj->bo", x, weight, y)
    return out if bias is None else out + bias


@rule("bilinear_grad", outputs=("x_grad", "y_grad", "weight_grad", "bias_grad"))
def bilinear_grad(x: Array, y: Array, weight: Array, out_grad: Array) -> tuple[Array, Array, Array, Array]:
    return (
        contraction("bo,oij,bj->bi", out_grad, weight, y),
        contraction("bo,oij,bi->bj", out_grad, weight, x),
        contraction("bo,bi,bj->oij", out_grad, x, y),
        out_grad.sum(0, keepdims=True),
    )


@rule("fsp", grad=Vjp())
def fsp(x: Array, y: Array) -> Array:
    """The mean product of each pair of channels of two feature maps, which distillation compares."""
    return contraction("nihw,njhw->nij", x, y) / jnp.asarray(x.shape[2] * x.shape[3], x.dtype)
