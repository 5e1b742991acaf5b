"""Finding and counting values. The size of most results depends on the data, so those rules run on the host."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from jaxexec.rules import Array, DType, OpError, check, rule

from .._shared.dtypes import as_type, is_integral
from .._shared.rounding import quotient

_BY_DATA = "the size of its result depends on the data"


@rule("nonzero", host=_BY_DATA, lod=False)
def nonzero(condition: Array) -> Array:
    return np.argwhere(condition).astype(np.int64)


def _items(x: Array, axis: Sequence[int]) -> Array:
    """A row for each thing that is compared: an element, or a slice along the axis."""
    items = np.moveaxis(np.asarray(x), axis[0], 0) if axis else x.ravel()
    return items.reshape(len(items), math.prod(items.shape[1:]))


def _runs(items: Array) -> tuple[Array, Array, Array]:
    """Where each run of equal rows starts, the run that each row is in, and the runs' lengths."""
    is_start = np.ones(len(items), bool)
    is_start[1:] = (items[1:] != items[:-1]).any(1)
    starts = np.flatnonzero(is_start)
    return starts, is_start.cumsum() - 1, np.diff(starts, append=len(items))


def _found(x: Array, axis: Sequence[int], places: Array, dtype: DType, *numbers: Array) -> tuple[Array, ...]:
    return x.take(places, axis[0] if axis else None), *(each.astype(dtype or np.int64) for each in numbers)


@rule("unique", outputs=("out", "indices", "inverse", "counts"), host=_BY_DATA, lod=False, ties=True)
def unique(
    x: Array,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Sequence[int] = (),
    dtype: DType = None,
    is_sorted: bool = False,
) -> tuple[Array, ...]:
    """Every result is computed, asked for or not. Unless sorted, the values are in their order of first appearance."""
    items = _items(x, axis)
    order = np.lexsort(items.T[::-1]) if items.size else np.arange(len(items))
    starts, runs, counts = _runs(items[order])
    firsts, inverse = order[starts], runs[order.argsort()]
    if not is_sorted:
        appearance = firsts.argsort()
        firsts, inverse, counts = firsts[appearance], appearance.argsort()[inverse], counts[appearance]
    return _found(x, axis, firsts, dtype, firsts, inverse, counts)


@rule("unique_consecutive", outputs=("out", "index", "counts"), host=_BY_DATA, lod=False, ties=True)
def unique_consecutive(
    x: Array,
    *,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Sequence[int] = (),
    dtype: DType = None,
) -> tuple[Array, ...]:
    starts, runs, counts = _runs(_items(x, axis))
    return _found(x, axis, starts, dtype, runs, counts)


@rule("bincount", host=_BY_DATA, lod=False)
def bincount(x: Array, weights: Array | None = None, minlength: int = 0) -> Array:
    check(x >= 0, "a value is out of range: only numbers from 0 up can be counted")
    dtype = np.int64 if weights is None else np.float32 if weights.dtype == np.float32 else np.float64
    return np.bincount(x, weights, minlength).astype(dtype)


@rule("histogram", lod=False)
def histogram(
    input: Array,
    weight: Array | None = None,
    *,
    bins: int = 100,
    min: float = 0.0,
    max: float = 0.0,
    density: bool = False,
) -> Array:
    if max < min:
        raise OpError(f"its max of {max} is less than its min of {min}")
    x = input.ravel()
    # Equal bounds stand for those of the data.
    low, high = (x.min(), x.max()) if min == max and x.size != 0 else jnp.array([min, max]).astype(x.dtype)
    check(jnp.isfinite(high - low), "the range of its values is not finite")
    low, high = jnp.where(low == high, low - 1, low), jnp.where(low == high, high + 1, high)
    scaled = (x - low) * bins
    places = (scaled // (high - low) if is_integral(x) else quotient(scaled, high - low)).astype(np.int32)
    places = jnp.where((x >= low) & (x <= high), jnp.minimum(places, bins - 1), bins)
    amounts = jnp.ones(x.shape, np.int32) if weight is None else weight.ravel().astype(np.float32)
    counts = jnp.zeros(bins, amounts.dtype).at[places].add(amounts, mode="drop")
    if density:
        return (counts / (counts.sum() * ((high - low) / bins))).astype(np.float32)
    return as_type(counts, np.int64) if weight is None else counts
