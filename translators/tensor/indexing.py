"""Reading elements by tensors of indices. With `wraps`, a negative index counts from the end; else it is an error."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec.rules import Array, DType, OpError, Pads, Rearranges, Vjp, check, namespace, rule

from .._shared.padding import look_up
from . import _padding
from .creation import namespace_for
from .shapes import axis_of
from .slicing import unspread


def in_range(index: Array, size: int, wraps: bool = False) -> Array:
    """The indices into an axis of `size`, checked, counted from the front, and safe to use even if the check fails."""
    if index.dtype.kind not in "iu":
        raise OpError(f"its indices must be integers, not {index.dtype}")
    xp = namespace(index) if isinstance(size, int) else jnp
    if index.dtype.itemsize < 4:
        index = index.astype(np.int32)
    if wraps:
        index = xp.where(index < 0, index + size, index)
    check((index >= 0) & (index < size), f"an index is out of range for an axis of size {size}")
    return xp.clip(index, 0, size - 1)


def on_axis(index: Array, axis: int) -> tuple[Any, ...]:
    """The key that takes `index` on one axis and all of the others."""
    return (*[slice(None)] * axis, index)


def coordinates(index: Array, shape: Sequence[int], wraps: bool) -> tuple[Array, ...]:
    """The key for an index whose last axis has the coordinates of one element or slice."""
    return tuple(in_range(index[..., axis], shape[axis], wraps) for axis in range(index.shape[-1]))


def along_axis(index: Array, shape: Sequence[int], axis: int, wraps: bool) -> tuple[Array, ...]:
    """The key that takes `index` on one axis, and each index's own position on the others."""
    axis = axis_of(axis, len(shape))
    others = [(count, size) for one, (count, size) in enumerate(zip(index.shape, shape, strict=True)) if one != axis]
    if any(count != size and count != 1 and count > size for count, size in others):
        raise OpError(f"its indices of shape {list(index.shape)} are out of range for a tensor of shape {list(shape)}")
    key = list(namespace(index).indices(index.shape, np.int32, sparse=True))
    key[axis] = in_range(index, shape[axis], wraps)
    return tuple(key)


def flat_index(index: Array) -> Array:
    """A column of indices is a row of them."""
    return index[:, 0] if index.ndim == 2 and index.shape[1] == 1 else index


def taken(x: Array, key: tuple[Array, ...]) -> Array:
    return namespace(x, *key).asarray(x)[key]


@rule("gather", light=True, lod="x", padding=Pads(_padding.gather, "axis wraps"), integers=Rearranges("axis wraps"))
def gather(x: Array, index: Array, axis: int = 0, *, wraps: bool = True) -> Array:
    return index_select(x, index, axis=axis, wraps=wraps)


@rule("gather_grad", shape_only=("x",), lod="x", padding=Pads(_padding.gather_grad, "axis wraps"))
def gather_grad(
    x: Array, index: Array, out_grad: Array, axis: int = 0, *, wraps: bool = True, repeats_first: bool = False
) -> Array:
    """With `repeats_first`, every position on the axes before `axis` gets the gradient of the first one."""
    axis = axis_of(axis, x.ndim)
    places = in_range(index.reshape(-1), x.shape[axis], wraps)
    before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    if axis and not index.ndim:  # Paddle then overlooks the next axis, and reads and fills only the front of the data
        after = math.prod(x.shape[axis + 2 :])
    grad = out_grad.reshape(-1)[: before * places.size * after].reshape(before, places.size, after)
    grad = grad[:1] if repeats_first else grad
    total = jnp.zeros((before, x.shape[axis], after), grad.dtype).at[:, places].add(grad).reshape(-1)
    return jnp.pad(total, (0, x.size - total.size)).reshape(x.shape)


@rule(
    "index_select",
    light=True,
    lod="x",
    grad=Vjp("x index out_grad", wrt="x", linear=True),
    padding=Pads(_padding.gather, "axis wraps"),
)
def index_select(x: Array, index: Array, *, axis: int = 0, wraps: bool = True) -> Array:
    axis = axis_of(axis, x.ndim)
    return taken(x, on_axis(in_range(flat_index(index), x.shape[axis], wraps), axis))


@rule(
    "gather_nd",
    light=True,
    lod="x",
    grad=Vjp("x index out_grad", wrt="x", linear=True),
    padding=Pads(_padding.gather_nd, "wraps"),
)
def gather_nd(x: Array, index: Array, *, wraps: bool = True) -> Array:
    if index.shape[-1] == 0:
        return namespace(x).broadcast_to(x, index.shape[:-1] + x.shape)
    return taken(x, coordinates(index, x.shape, wraps))


@rule(
    "take_along_axis",
    light=True,
    lod=False,
    grad=Vjp("x indices out_grad", wrt="x", linear=True),
    padding=Pads(_padding.take_along_axis, "axis wraps"),
)
def take_along_axis(x: Array, indices: Array, *, axis: int, wraps: bool = True) -> Array:
    return taken(x, along_axis(indices, x.shape, axis, wraps))


@rule(
    "index_sample",
    light=True,
    lod="x",
    grad=Vjp("x index out_grad", wrt="x", linear=True),
    padding=Pads(_padding.take_along_axis),
)
def index_sample(x: Array, index: Array) -> Array:
    return take_along_axis(x, index, axis=1, wraps=False)


@rule("multiplex", light=True, lod=False, grad=Vjp("xs index out_grad", wrt="xs"))
def multiplex(xs: Sequence[Array], index: Array) -> Array:
    rows = namespace(index).arange(index.shape[0], dtype=np.int32)
    return taken(namespace(*xs).stack(xs), (in_range(index.reshape(-1), len(xs)), rows))


@rule("masked_select", host="the size of its result depends on the mask", lod=False)
def masked_select(x: Array, mask: Array) -> Array:
    x, mask = np.broadcast_arrays(x, mask)
    return x[mask.astype(bool)]


@rule("masked_select_grad", shape_only=("x",))
def masked_select_grad(x: Array, mask: Array, out_grad: Array) -> Array:
    from_grad = jnp.broadcast_to(mask, jnp.broadcast_shapes(x.shape, mask.shape))
    places = jnp.cumsum(from_grad.reshape(-1), dtype=np.int32).reshape(from_grad.shape)
    return unspread(jnp.where(from_grad, jnp.pad(out_grad, (1, 0))[places], 0), x.shape)


@rule("one_hot", light=True, lod="x", padding=Pads(look_up, "num_classes dtype allow_out_of_range column"))
def one_hot(
    x: Array, num_classes: int, *, dtype: DType = None, allow_out_of_range: bool = False, column: bool = False
) -> Array:
    """With `column`, the classes take the place of the last axis, which is of size 1."""
    if not allow_out_of_range:
        in_range(x, num_classes)
    x = x if column else x[..., None]
    xp = namespace_for([*x.shape, num_classes], x)
    return (xp.asarray(x) == xp.arange(num_classes, dtype=np.int32)).astype(dtype or np.float32)


@rule("shard_index", light=True)
def shard_index(x: Array, *, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Array:
    x, size = in_range(x, index_num), -(-index_num // nshards)
    return namespace(x).where(x // size == shard_id, x % size, ignore_value).astype(x.dtype)
