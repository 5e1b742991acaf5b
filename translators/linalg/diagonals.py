"""Diagonals and triangles of matrices."""

import numpy as np

from jaxexec.rules import Array, Pads, Vjp, namespace, rule

from .._shared.padding import pointwise
from ..tensor.creation import filled, namespace_for, scalar_of
from ..tensor.scattering import updated


@rule("tril", light=True, padding=Pads(pointwise, "diagonal"))
def tril(x: Array, *, diagonal: int = 0) -> Array:
    return namespace_for(x.shape, x).tril(x, diagonal)


@rule("tril_grad", light=True, padding=Pads(pointwise, "diagonal"))
def tril_grad(out_grad: Array, *, diagonal: int = 0) -> Array:
    return tril(out_grad, diagonal=diagonal)


@rule("triu", light=True, padding=Pads(pointwise, "diagonal"))
def triu(x: Array, *, diagonal: int = 0) -> Array:
    return namespace_for(x.shape, x).triu(x, diagonal)


@rule("triu_grad", light=True, padding=Pads(pointwise, "diagonal"))
def triu_grad(out_grad: Array, *, diagonal: int = 0) -> Array:
    return triu(out_grad, diagonal=diagonal)


@rule("diagonal", light=True, lod=False, grad=Vjp())
def diagonal(x: Array, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return namespace(x).diagonal(x, offset, axis1, axis2)


@rule("fill_diagonal_tensor", light=True, lod="x")
def fill_diagonal_tensor(x: Array, y: Array, *, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Array:
    xp = namespace(x, y)
    shape = diagonal(x, offset=offset, axis1=dim1, axis2=dim2).shape
    steps = xp.arange(shape[-1], dtype=np.int32)
    key = (..., steps + max(-offset, 0), steps + max(offset, 0))
    matrices = updated(xp.moveaxis(x, (dim1, dim2), (-2, -1)), key, y.reshape(shape) if y.ndim else y)
    return xp.moveaxis(matrices, (-2, -1), (dim1, dim2))


@rule("fill_diagonal_tensor_grad", light=True)
def fill_diagonal_tensor_grad(out_grad: Array, *, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Array:
    return fill_diagonal_tensor(out_grad, np.zeros((), out_grad.dtype), offset=offset, dim1=dim1, dim2=dim2)


@rule("diag_embed", light=True, lod=False)
def diag_embed(x: Array, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Array:
    side = x.shape[-1] + abs(offset)
    out = fill_diagonal_tensor(filled((*x.shape[:-1], side, side), 0, x.dtype), x, offset=offset, dim1=-2, dim2=-1)
    return namespace(out).moveaxis(out, (-2, -1), (dim1, dim2))


@rule("diag", light=True, lod=False, grad=Vjp())
def diag(x: Array, *, offset: int = 0, padding_value: float = 0) -> Array:
    if x.ndim == 2:
        return diagonal(x, offset=offset)
    side = x.size + abs(offset)
    return fill_diagonal_tensor(filled((side, side), padding_value, x.dtype), x, offset=offset)


@rule("fill_diagonal", light=True)
def fill_diagonal(x: Array, *, value: float = 0, offset: int = 0, wrap: bool = False) -> Array:
    # Paddle steps through the flat tensor, and keeps what the offset does not push out of its row.
    width = x.shape[1]
    stride = sum(int(np.prod(x.shape[axis + 1 :])) for axis in range(x.ndim))
    places = np.arange(0, x.size if wrap else min(x.size, width * width), stride)
    places = places[(places % width + offset >= 0) & (places % width + offset < width)] + offset
    return updated(x.reshape(-1), (places,), scalar_of(value, x.dtype)).reshape(x.shape)


@rule("fill_diagonal_grad", light=True)
def fill_diagonal_grad(out_grad: Array, *, value: float = 0, offset: int = 0, wrap: bool = False) -> Array:
    return fill_diagonal(out_grad, offset=offset, wrap=wrap)
