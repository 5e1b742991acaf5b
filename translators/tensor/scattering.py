"""Writing elements by tensors of indices or by a mask. `wraps` is as in `indexing.py`."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec.rules import GIVEN, Array, NeedsHost, OpError, Vjp, is_traced, namespace, rule

from .._shared.rounding import quotient
from .indexing import along_axis, coordinates, flat_index, in_range, on_axis, taken
from .shapes import axis_of
from .slicing import spread, unspread

Key = tuple[Any, ...]
_UFUNCS = {"add": np.add, "multiply": np.multiply, "max": np.maximum, "min": np.minimum}
_REDUCTIONS = {"assign": "set", "add": "add", "mean": "add", "mul": "multiply", "multiply": "multiply"}
_REDUCTIONS |= {"amax": "max", "amin": "min"}


def updated(x: Array, key: Key, values: Any, how: str = "set") -> Array:
    """`x` after `values` are set, added or otherwise merged at `key`. Of those set at one place, the last stays."""
    if namespace(x, values, *key) is jnp:
        return getattr(jnp.asarray(x).at[key], how)(jnp.asarray(values, x.dtype))
    out = np.array(x)
    if how == "set":
        out[key] = values
    else:
        _UFUNCS[how].at(out, key, values)
    return out


def _rows(index: Array, x: Array, wraps: bool) -> Key:
    return (in_range(flat_index(index), x.shape[0], wraps),)


@rule("scatter", light=True, lod="x")
def scatter(x: Array, index: Array, updates: Array, *, overwrite: bool = True, wraps: bool = True) -> Array:
    if 0 in index.shape:
        return x
    key = _rows(index, x, wraps)
    updates = updates[: index.shape[0]] if index.ndim else updates.reshape(x.shape[1:])
    # Even without `overwrite`, what the rows held is lost.
    return updated(x, key, updates) if overwrite else updated(updated(x, key, 0), key, updates, "add")


@rule("scatter_grad", light=True, outputs=("x_grad", "updates_grad"), shape_only=("updates",))
def scatter_grad(
    index: Array, updates: Array, out_grad: Array, *, overwrite: bool = True, wraps: bool = True
) -> tuple[Array, Array]:
    # An update that a later one overwrote gets the gradient too.
    key = _rows(index, out_grad, wraps)
    used = taken(out_grad, key)
    if index.ndim and updates.shape[0] != index.shape[0]:
        used = namespace(used).pad(used, [(0, updates.shape[0] - index.shape[0])] + [(0, 0)] * (used.ndim - 1))
    return updated(out_grad, key, 0), used.reshape(updates.shape)


@rule("scatter_nd_add", light=True, lod="x")
def scatter_nd_add(x: Array, index: Array, updates: Array, *, wraps: bool = True) -> Array:
    if index.shape[-1] == 0:
        return x + updates.sum(tuple(range(index.ndim - 1)), dtype=x.dtype)
    return updated(x, coordinates(index, x.shape, wraps), updates, "add")


@rule("scatter_nd_add_grad", light=True, outputs=("x_grad", "updates_grad"), shape_only=("updates",))
def scatter_nd_add_grad(index: Array, updates: Array, out_grad: Array, *, wraps: bool = True) -> tuple[Array, Array]:
    return out_grad, spread(taken(out_grad, coordinates(index, out_grad.shape, wraps)), updates.shape)


def _slices(index: Array, x: Array, axis: int, wraps: bool) -> Key:
    axis = axis_of(axis, x.ndim)
    return on_axis(in_range(index, x.shape[axis], wraps), axis)


@rule("index_add", light=True, lod="x")
def index_add(x: Array, index: Array, add_value: Array, *, axis: int = 0, wraps: bool = True) -> Array:
    return updated(x, _slices(index, x, axis, wraps), add_value, "add")


@rule("index_add_grad", light=True, outputs=("x_grad", "add_value_grad"), shape_only=("add_value",))
def index_add_grad(
    index: Array, add_value: Array, out_grad: Array, *, axis: int = 0, wraps: bool = True
) -> tuple[Array, Array]:
    return out_grad, taken(out_grad, _slices(index, out_grad, axis, wraps))


def _put_key(indices: Sequence[Array], x: Array) -> Key:
    """A mask stands for the coordinates of its true elements."""
    if any(index.dtype == bool and is_traced(index) for index in indices):
        raise NeedsHost("the number of elements that it writes depends on a mask")
    found = [one for index in indices for one in (np.nonzero(index) if index.dtype == bool else [index])]
    return tuple(in_range(index, x.shape[axis], wraps=True) for axis, index in enumerate(found))


def _whole_mask(indices: Sequence[Array], x: Array, value: Array) -> Array | None:
    """The one mask, broadcastable to `x`, if the same value goes wherever it is true. Else None."""
    mask = indices[0]
    if len(indices) > 1 or mask.dtype != bool or mask.shape != x.shape[: mask.ndim]:
        return None
    rest = x.ndim - mask.ndim
    same = all(size == 1 for size in value.shape[: max(value.ndim - rest, 0)])
    return mask.reshape(mask.shape + (1,) * rest) if same else None


@rule("index_put", light=True, lod="x")
def index_put(x: Array, indices: Sequence[Array], value: Array, *, accumulate: bool = False) -> Array:
    if (mask := _whole_mask(indices, x, value)) is not None:
        value = spread(value, x.shape)
        return namespace(x, mask, value).where(mask, x + value if accumulate else value, x)
    key = _put_key(indices, x)
    return updated(x, key, spread(value, taken(x, key).shape), "add" if accumulate else "set")


@rule("index_put_grad", light=True, outputs=("x_grad", "value_grad"), shape_only=("x", "value"))
def index_put_grad(
    x: Array, indices: Sequence[Array], value: Array, out_grad: Array, *, accumulate: bool = False
) -> tuple[Array, Array]:
    if (mask := _whole_mask(indices, x, value)) is not None:
        xp, zero = namespace(mask, out_grad), np.zeros((), out_grad.dtype)
        kept, written = xp.where(mask, zero, out_grad), xp.where(mask, out_grad, zero)
    else:
        key = _put_key(indices, x)
        kept, written = updated(out_grad, key, 0), taken(out_grad, key)
    return out_grad if accumulate else kept, unspread(written, value.shape)


@rule("masked_fill", elementwise=True, grad=Vjp("x mask value out_grad", wrt="x value"))
def masked_fill(x: Array, mask: Array, value: Array) -> Array:
    return namespace(x, mask, value).where(mask, value.astype(x.dtype), x)


def _counts(x: Array, key: Key, ones: Any = 1) -> Array:
    """For each element of `x`, how many values are put there."""
    return updated(namespace(x).zeros_like(x), key, ones, "add")


def _corner(shape: Sequence[int]) -> Key:
    return tuple(slice(size) for size in shape)


@rule("put_along_axis", light=True, lod="x")
def put_along_axis(
    x: Array,
    indices: Array,
    values: Array,
    *,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    wraps: bool = True,
) -> Array:
    if reduce not in _REDUCTIONS:
        raise OpError(f"its reduce must be one of {', '.join(_REDUCTIONS)}, not {reduce!r}")
    key, how = along_axis(indices, x.shape, axis, wraps), _REDUCTIONS[reduce]
    values = spread(values[_corner(indices.shape)] if values.ndim == x.ndim else values, indices.shape)
    if not include_self:
        x = updated(x, key, {"add": 0, "multiply": 1}.get(how, values))
    out = updated(x, key, values, how)
    if reduce != "mean":
        return out
    counts = namespace(out).maximum(_counts(x, key) + int(include_self), 1)
    return out // counts if x.dtype.kind in "iu" else quotient(out, counts)


@rule("put_along_axis_grad", outputs=("x_grad", "values_grad"))
def put_along_axis_grad(
    x: Array,
    indices: Array,
    values: Array | None = None,
    out: Array = GIVEN,
    out_grad: Array = GIVEN,
    *,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    wraps: bool = True,
) -> tuple[Array, Array]:
    key, how = along_axis(indices, x.shape, axis, wraps), _REDUCTIONS[reduce]
    used = indices if values is None else values[_corner(indices.shape)]
    x_grad, grad = out_grad, out_grad[key]
    if how == "set":
        order = jnp.arange(indices.size, dtype=np.int32).reshape(indices.shape)
        grad = jnp.where(updated(jnp.zeros(x.shape, np.int32), key, order, "max")[key] == order, grad, 0)
    elif reduce == "mean":
        x_grad = out_grad / jnp.maximum(_counts(x, key) + int(include_self), 1)
        grad = x_grad[key]
    elif how == "multiply":
        x_grad, grad = updated(out_grad, key, (out_grad * out / x)[key]), grad * (out[key] / used)
    elif how != "add":  # those that tie share the gradient
        won = used == out[key]
        share = out_grad / jnp.maximum(_counts(x, key, won) + (x == out), 1)
        x_grad, grad = jnp.where(x == out, share, 0), jnp.where(won, share[key], 0)
    if how == "set" or not include_self:
        x_grad = updated(out_grad, key, 0)
    return x_grad, grad if values is None else updated(jnp.zeros_like(values), _corner(indices.shape), grad)
