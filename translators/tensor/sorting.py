"""Sorting and searching. In sorting, NaN counts as the largest number, and of equal values the first comes first."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxexec._core.padding.gradients import zero_filled
from jaxexec.rules import Array, DType, OpError, Pads, Scalar, namespace, rule

from .._shared.axes import axes_of
from .._shared.dtypes import as_type, is_integral
from .._shared.padding import reduction
from . import _padding

RESULTS = ("out", "indices")


def _to_last(x: Array, axis: int) -> Array:
    """The tensor with `axis` as its last. A 0-d tensor counts as a line of one element."""
    return namespace(x).moveaxis(x, *axes_of(x, [axis]), -1) if x.ndim else x.reshape(1)


def _results(values: Array, indices: Array, x: Array, axis: int, keepdim: bool = True) -> tuple[Array, Array]:
    """Undo `_to_last`."""

    def restored(lines: Array) -> Array:
        return namespace(lines).moveaxis(lines, -1, axis) if x.ndim and keepdim else lines[..., 0]

    return restored(values), as_type(restored(indices), np.int64)


def to_sources(grad: Array, indices: Array, x: Array, axis: int) -> Array:
    """Add each element of `grad` to the place along `axis` of `x` that it was taken from."""
    if not x.ndim:
        return grad.reshape(())
    axis %= x.ndim
    if indices.ndim < x.ndim:
        indices = jnp.expand_dims(indices, axis)
    places: list[Array] = list(jnp.indices(indices.shape, np.int32, sparse=True))
    places[axis] = indices
    return jnp.zeros(x.shape, grad.dtype).at[tuple(places)].add(grad.reshape(indices.shape))


def _sorted(lines: Array, descending: bool = False) -> tuple[Array, Array]:
    xp = namespace(lines)
    order: Array
    if xp is jnp:
        order = jnp.argsort(lines, stable=True, descending=descending)
    elif descending:
        order = lines.shape[-1] - 1 - np.argsort(lines[..., ::-1], stable=True)[..., ::-1]
    else:
        order = np.argsort(lines, stable=True)
    return xp.take_along_axis(lines, order, -1), order


def _arg_extreme(name: str, worst: float) -> None:
    @rule(name, light=True, padding=Pads(reduction, "axis dtype keepdims"), ties=True)
    def position(
        x: Array, axis: int = -1, *, keepdims: bool = False, flatten: bool = False, dtype: DType = None
    ) -> Array:
        xp = namespace(x)
        x = x if is_integral(x) else xp.where(xp.isnan(x), worst, x)  # here Paddle passes over NaN
        found = getattr(x, name)(None if flatten or not x.ndim else axis, keepdims=keepdims)
        return as_type(found, dtype or np.int64)


_arg_extreme("argmax", -np.inf)
_arg_extreme("argmin", np.inf)


@rule("argsort", outputs=RESULTS, light=True, padding=Pads(_padding.ranking, "axis descending stable"), ties=True)
def argsort(x: Array, *, axis: int = -1, descending: bool = False, stable: bool = False) -> tuple[Array, Array]:
    return _results(*_sorted(_to_last(x, axis), descending), x, axis)


@rule("argsort_grad", shape_only=("x",), padding=Pads(zero_filled("argsort"), "axis descending stable"))
def argsort_grad(
    indices: Array, x: Array, out_grad: Array, *, axis: int = -1, descending: bool = False, stable: bool = False
) -> Array:
    return to_sources(out_grad, indices, x, axis)


def _check_rank(k: int, lines: Array, least: int) -> None:
    size = lines.shape[-1]
    if k < least or (isinstance(size, int) and k > size):
        raise OpError(f"its k of {k} is out of range for an axis of size {size}")


@rule("topk", outputs=RESULTS, light=True, padding=Pads(_padding.ranking, "k axis largest sorted"))
def topk(x: Array, k: int = 1, *, axis: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Array, Array]:
    """The results are in order even if `sorted` does not ask for it."""
    lines = _to_last(x, axis)
    if lines.shape[-1] == 0:  # Paddle 3 fills in for an axis with nothing on it
        lines = namespace(x).full((*lines.shape[:-1], k), 0 if is_integral(x) else np.nan, x.dtype)
        return _results(lines, namespace(x).zeros(lines.shape, np.int32), x, axis)
    _check_rank(k, lines, 0)
    if namespace(x) is np:
        values, indices = (result[..., :k] for result in _sorted(lines, largest))
    elif is_integral(x):
        values, indices = jax.lax.top_k(lines if largest else ~lines, k)
        values = values if largest else ~values
    else:
        lines = jnp.where(jnp.isnan(lines), np.nan, lines)  # XLA puts a NaN first or last by its sign bit
        values, indices = jax.lax.top_k(lines if largest else -lines, k)
        values = values if largest else -values
    return _results(values, indices, x, axis)


@rule("topk_grad", shape_only=("x", "k"), padding=Pads(zero_filled("topk"), "k axis largest sorted"))
def topk_grad(
    x: Array,
    indices: Array,
    out_grad: Array,
    k: Scalar = None,
    *,
    axis: int = -1,
    largest: bool = True,
    sorted: bool = True,
) -> Array:
    return to_sources(out_grad, indices, x, axis)


def _extreme_with_index(name: str, find: str) -> None:
    @rule(name, outputs=RESULTS, light=True, ties=True)
    def extreme(x: Array, *, axis: int, keepdim: bool = False) -> tuple[Array, Array]:
        lines = _to_last(x, axis)
        places = getattr(lines, find)(-1, keepdims=True)
        return _results(namespace(x).take_along_axis(lines, places, -1), places, x, axis, keepdim)


_extreme_with_index("max_with_index", "argmax")
_extreme_with_index("min_with_index", "argmin")


@rule("kthvalue", outputs=RESULTS, light=True, padding=Pads(_padding.ranking, "k axis keepdim"), ties=True)
def kthvalue(x: Array, *, k: int = 1, axis: int = -1, keepdim: bool = False) -> tuple[Array, Array]:
    lines = _to_last(x, axis)
    _check_rank(k, lines, 1)
    values, order = _sorted(lines)
    return _results(values[..., k - 1 : k], order[..., k - 1 : k], x, axis, keepdim)


@rule("mode", outputs=RESULTS, ties=True)
def mode(x: Array, *, axis: int = -1, keepdim: bool = False) -> tuple[Array, Array]:
    """The smallest of the most frequent values, and the last place where it stands."""
    values, order = _sorted(_to_last(x, axis))
    places = jnp.arange(values.shape[-1], dtype=np.int32)
    run_starts = jax.lax.cummax(jnp.where(values != jnp.roll(values, 1, -1), places, 0), values.ndim - 1)
    best = (places - run_starts).argmax(-1, keepdims=True)
    return _results(jnp.take_along_axis(values, best, -1), jnp.take_along_axis(order, best, -1), x, axis, keepdim)


@rule("kthvalue_grad", shape_only=("x",), padding=Pads(zero_filled("kthvalue"), "k axis keepdim"))
@rule("mode_grad", shape_only=("x",))
@rule("max_with_index_grad", shape_only=("x",))
@rule("min_with_index_grad", shape_only=("x",))
def chosen_grad(
    x: Array, indices: Array, out_grad: Array, *, k: int = 1, axis: int = -1, keepdim: bool = False
) -> Array:
    return to_sources(out_grad, indices, x, axis)


@rule("searchsorted", lod="values")
def searchsorted(sorted_sequence: Array, values: Array, *, out_int32: bool = False, right: bool = False) -> Array:
    count, size = math.prod(sorted_sequence.shape[:-1]), sorted_sequence.shape[-1]
    search = jax.vmap(lambda line, wanted: jnp.searchsorted(line, wanted, "right" if right else "left"))
    found = search(sorted_sequence.reshape(count, size), values.reshape(count, values.size // max(count, 1)))
    # Paddle puts every value that is not finite at the end, even minus infinity.
    return as_type(
        jnp.where(jnp.isfinite(values), found.reshape(values.shape), size), np.int32 if out_int32 else np.int64
    )
