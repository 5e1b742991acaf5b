"""Tensor arrays: lists on the host, whose tensors stay where they are. A write gives a new list."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec.rules import Array, OpError, TensorArray, dense, rule

from ..math.arithmetic import add_n
from ..tensor.joining import concat, stack
from .tapes import zeros_unless

_LISTED = "a tensor array is a list on the host"


def _written(array: TensorArray, index: int) -> Any:
    if not 0 <= index < len(array.items):
        raise OpError(f"index {index} is out of range for a tensor array of {len(array.items)} tensors")
    if array.items[index] is None:
        raise OpError(f"nothing has been written at index {index} of the tensor array")
    return array.items[index]


def _from_end(array: TensorArray, index: int) -> int:
    return index + len(array.items) if -len(array.items) <= index < 0 else index


@rule("create_array", host=_LISTED, opaque=True)
def create_array() -> TensorArray:
    return TensorArray()


@rule("create_array_like", host=_LISTED, opaque=True)
def create_array_like(input: TensorArray, *, val: float = 0.0) -> TensorArray:
    def fill(item: Array) -> Array:
        return None if item is None else np.full(item.shape, val, item.dtype)

    return TensorArray(tuple(fill(dense(item)) for item in input.items))


@rule("array_length", host=_LISTED, opaque=True)
def array_length(x: TensorArray) -> Array:
    return np.array([len(x.items)], np.int64)


@rule("array_write", host=_LISTED, opaque=True)
def array_write(array: TensorArray, x: Any, i: int) -> TensorArray:
    """A write past the end leaves unwritten places before it."""
    if i < 0:
        raise OpError(f"index {i} is out of range for a tensor array")
    items = array.items
    return TensorArray((*items[:i], *[None] * (i - len(items)), x, *items[i + 1 :]))


@rule("array_read", host=_LISTED, opaque=True)
def array_read(array: TensorArray, i: int, like: Any = None) -> Any:
    """As the gradient of a write, it has the tensor that was written, and gives zeros `like` it for an absent one."""
    if like is not None and i >= 0:
        return zeros_unless(array.items[i] if i < len(array.items) else None, like)
    return _written(array, i)


@rule("array_pop", outputs=("array_out", "out"), host=_LISTED, opaque=True)
def array_pop(array: TensorArray, *, index: int = -1) -> tuple[TensorArray, Any]:
    index = _from_end(array, index)
    return TensorArray(array.items[:index] + array.items[index + 1 :]), _written(array, index)


@rule("slice_array", host=_LISTED, opaque=True)
def slice_array(input: TensorArray, starts: Sequence[int], ends: Sequence[int]) -> TensorArray:
    return TensorArray(input.items[starts[0] : ends[0]])


@rule("slice_array_dense", host=_LISTED, opaque=True)
def slice_array_dense(input: TensorArray, starts: Sequence[int]) -> Any:
    return _written(input, _from_end(input, starts[0]))


@rule("add_n_array", host=_LISTED)
def add_n_array(inputs: Sequence[TensorArray]) -> TensorArray:
    return add_n([TensorArray(), *inputs])


@rule("array_to_tensor", outputs=("out", "out_index"), host=_LISTED)
def array_to_tensor(x: TensorArray, *, axis: int = 0, use_stack: bool = False) -> tuple[Any, Array]:
    if not x.items:
        raise OpError("its tensor array is empty")
    items = [_written(x, index) for index in range(len(x.items))]
    shapes = [dense(item).shape for item in items]
    sizes = np.array([shape[axis] if -len(shape) <= axis < len(shape) else 1 for shape in shapes], np.int32)
    return stack([dense(item) for item in items], axis=axis) if use_stack else concat(items, axis), sizes


@rule("tensor_to_array", outputs=("x_grad",), host=_LISTED)
def tensor_to_array(x: TensorArray, out_grad: Array, *, axis: int = 0, use_stack: bool = False) -> TensorArray:
    """The gradient of `array_to_tensor`."""
    if use_stack:
        return TensorArray(tuple(np.asarray(row) for row in np.moveaxis(np.asarray(out_grad), axis, 0)))
    return TensorArray(tuple(np.split(out_grad, np.cumsum([dense(item).shape[axis] for item in x.items])[:-1], axis)))


@rule("arrays.append_row", lod=False)
def append_row(rows: Any, x: Array, trips: int, *, extra: int) -> TensorArray:
    """An array that XLA can carry: a tensor with room for `trips + extra` rows, and the number that are filled."""
    data, count = rows.items if rows else (jnp.zeros((trips + extra, *x.shape), x.dtype), np.int32(0))
    if (data.shape[1:], data.dtype) != (x.shape, x.dtype):
        raise OpError(f"the tensors of an array that is stacked must be alike, but {x.dtype} {list(x.shape)} is not")
    return TensorArray((lax.dynamic_update_index_in_dim(data, x, count, 0), count + 1))


@rule("arrays.stack_rows")
def stack_rows(rows: Any, *, axis: int) -> Array:
    if rows is None:
        raise OpError("its tensor array is empty")
    return jnp.moveaxis(rows.items[0], 0, axis)
