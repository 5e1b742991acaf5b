"""Ops that make a tensor from nothing, or from another's shape."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec._core import context
from jaxexec.rules import GIVEN, Array, DType, OpError, Pads, Ragged, Scalar, dense, namespace, rule, tracing

from .._shared.padding import pointwise
from . import _padding
from .casting import converted


def namespace_for(shape: Sequence[Any], *arrays: Any) -> Any:
    """Like `namespace`, but JAX for a result whose `shape` is symbolic, or too large to be a constant of a trace."""
    size = math.prod(shape)
    if not isinstance(size, int | np.integer) or (tracing() and size > context.current().max_constant):
        return jnp
    return namespace(*arrays)


def scalar_of(value: Scalar, dtype: DType) -> Array:
    """A number, or a tensor with one element, as a 0-d array."""
    return converted(namespace(value).asarray(value).reshape(()), dtype)


def filled(shape: Sequence[int], value: Scalar, dtype: DType) -> Array:
    value = scalar_of(value, dtype)
    if value.dtype == object:  # a symbolic size
        return np.full(tuple(shape), value) if math.prod(shape) == 1 else jnp.full(tuple(shape), value.item(), dtype)
    return namespace_for(shape, value).full(tuple(shape), value, dtype)


def with_batch_size(x: Array, shape: Sequence[int], input_dim_idx: int, output_dim_idx: int) -> list[int]:
    sizes = list(shape)
    sizes[output_dim_idx] = x.shape[input_dim_idx]
    return sizes


@rule("full", light=True, lod=False, padding=Pads(_padding.full, "shape dtype"))
def full(value: Scalar, shape: Sequence[int], *, dtype: DType) -> Array:
    return filled(shape, value, dtype)


@rule("full_int_array", light=True)
def full_int_array(*, value: Sequence[int], dtype: DType) -> Array:
    return np.array(value, dtype)


@rule("full_like", light=True, shape_only=("x",), padding=Pads(pointwise, "dtype"))
def full_like(x: Array, value: Scalar, *, dtype: DType = None) -> Array:
    return filled(x.shape, value, dtype or x.dtype)


@rule("fill", light=True, shape_only=("x",), padding=Pads(pointwise, "value"))
def fill(x: Array, value: Scalar) -> Array:
    return filled(x.shape, value, x.dtype)


@rule("fill_grad", light=True, shape_only=("out_grad",), padding=Pads(pointwise, "value"))
def fill_grad(out_grad: Array, value: Scalar = None) -> Array:
    return filled(out_grad.shape, 0, out_grad.dtype)


@rule(
    "full_batch_size_like",
    light=True,
    shape_only=("x",),
    lod=False,
    padding=Pads(_padding.full_batch_size_like, "shape dtype input_dim_idx output_dim_idx"),
)
def full_batch_size_like(
    x: Array | Ragged,
    *,
    shape: Sequence[int],
    dtype: DType,
    value: Scalar,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Array:
    # The batch of a tensor with LoD is its sequences, not its rows.
    if isinstance(x, Ragged):
        x = x.offsets[-1][1:] if input_dim_idx == 0 else x.data
    return filled(with_batch_size(x, shape, input_dim_idx, output_dim_idx), value, dtype)


@rule("assign_value", light=True, shape_only=("x",), lod=False)
def assign_value(x: Any = None, *, shape: Sequence[int], dtype: DType = None, values: Sequence[complex]) -> Array:
    """With no `dtype`, the result has that of `x`."""
    return converted(np.array(values), dtype or dense(x).dtype).reshape(shape)


@rule("arange", light=True, shape_only=("like",), lod=False, padding=Pads(_padding.arange, "start end step like dtype"))
def arange(
    start: float, end: float, step: float, like: Array = GIVEN, *, dtype: DType = None, inclusive: bool = False
) -> Array:
    """With no `dtype`, the result has that of `like`."""
    dtype = dtype or (np.int64 if like.dtype == object else like.dtype)
    whole = np.issubdtype(dtype, np.integer)
    if whole:
        start, end, step = (int(bound) if isinstance(bound, float) else bound for bound in (start, end, step))
    if step == 0:
        raise OpError("its step must not be 0")
    if whole:
        end += inclusive * (1 if step > 0 else -1)
        return namespace_for([(end - start) // step]).arange(start, end, step, dtype=dtype)
    wide = np.float64 if dtype == np.float64 else np.float32
    first, last, stride = np.array([start, end, step], wide)
    span = (last - first) / stride
    steps = np.full(max(math.floor(span) + 1 if inclusive else math.ceil(span), 0), stride)
    steps[:1] = first
    # Paddle adds the step again and again, so rounding errors add up.
    return np.cumsum(steps, dtype=wide).astype(dtype)


def _evenly_spaced(start: Scalar, stop: Scalar, number: int, dtype: DType) -> Array:
    """In double precision, and counted from the nearer end, so that both ends are exact."""
    xp = namespace_for([number], start, stop)
    start, stop = (xp.asarray(scalar_of(end, dtype)).astype(float) for end in (start, stop))
    index = xp.arange(number, dtype=float)
    step = (stop - start) / max(number - 1, 1)
    return xp.where(index < max(number // 2, 1), start + step * index, stop - step * (number - 1 - index))


@rule("linspace", light=True, lod=False)
def linspace(start: Scalar, stop: Scalar, number: int, *, dtype: DType) -> Array:
    return _evenly_spaced(start, stop, number, dtype).astype(dtype)


@rule("logspace", light=True, lod=False)
def logspace(start: Scalar, stop: Scalar, num: int, base: Scalar, *, dtype: DType) -> Array:
    exponents = _evenly_spaced(start, stop, num, dtype)
    return namespace(exponents, base).power(scalar_of(base, dtype).astype(float), exponents).astype(dtype)


@rule("eye", light=True)
def eye(num_rows: int, num_columns: int = -1, *, dtype: DType) -> Array:
    shape = (num_rows, num_rows if num_columns == -1 else num_columns)
    return namespace_for(shape).eye(*shape, dtype=dtype)


@rule("tril_indices", light=True)
def tril_indices(*, rows: int, cols: int, offset: int = 0, dtype: DType) -> Array:
    return np.array(np.tril_indices(rows, offset, cols), dtype)


@rule("triu_indices", light=True)
def triu_indices(*, row: int, col: int, offset: int = 0, dtype: DType) -> Array:
    return np.array(np.triu_indices(row, offset, col), dtype)
