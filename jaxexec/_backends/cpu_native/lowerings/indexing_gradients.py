"""The gradients of reading by indices. One kernel adds each term to its place, always in the same order."""

import math
from typing import Any

import numpy as np

from jaxexec._core.values import dense

from .indexing import NO_PADDING, as_indices, flat_places, out_of_range
from .layout import axis_of
from .reductions import around
from .table import Dim, Lazy, fixed, lowers, require

_NO_INDEX = np.iinfo(np.int64).min


def scattered(
    terms: Lazy, index: Lazy, height: Dim, wraps: bool = False, skipped: int = _NO_INDEX, keeps_last: bool = False
) -> Lazy:
    """Both have four axes. The result has that height on the third."""
    samples, rows, _, columns = terms.shape
    operands = terms, as_indices(index).broadcast_to(terms.shape), Lazy.of(np.array([skipped], np.int64))
    mode, shape = "from_end" if wraps else "refused", (samples, rows, height, columns)
    return Lazy.computed_by(
        "scatter_add", shape, *operands, mode=mode, numbers=(keeps_last,), failure=out_of_range(height)
    )


def _taken_grad(shape: tuple[Dim, ...], index: Lazy, grad: Lazy, axis: int, **options: Any) -> Lazy:
    terms = around(grad.reshape(*shape[:axis], index.count, *shape[axis + 1 :]), axis)
    return scattered(terms, index.reshape(1, 1, -1, 1), shape[axis], **options).reshape(shape)


@lowers("embedding_grad", heavy=True, any_type="x")
def embedding_grad(x: Any, weight: Lazy, out_grad: Lazy, padding_idx: int) -> Lazy:
    require(weight.ndim == 2, "its table is not a matrix")
    skipped = _NO_INDEX if padding_idx == NO_PADDING else padding_idx
    ids: Any = dense(x)
    return _taken_grad(weight.shape, ids, out_grad, 0, skipped=skipped)


@lowers("index_select_grad", any_type="index")
def index_select_grad(x: Lazy, index: Lazy, out_grad: Lazy, axis: Dim, wraps: bool) -> Lazy:
    return _taken_grad(x.shape, index, out_grad, axis_of(axis, x.ndim), wraps=wraps)


@lowers("gather_grad", any_type="index")
def gather_grad(x: Lazy, index: Lazy, out_grad: Lazy, axis: Dim, wraps: bool) -> Lazy:
    require(index.ndim or axis_of(axis, x.ndim) in (0, x.ndim - 1), "Paddle overlooks an axis after a 0-d index")
    return index_select_grad(x, index, out_grad, axis, wraps)


@lowers("gather_nd_grad", any_type="index")
def gather_nd_grad(x: Lazy, index: Lazy, out_grad: Lazy, wraps: bool) -> Lazy:
    places, depth = flat_places(x, index, wraps), fixed(index.shape[-1])
    shape = math.prod(x.shape[:depth]), *x.shape[depth:]
    return _taken_grad(shape, places, out_grad, 0, wraps=wraps).reshape(x.shape)


@lowers("take_along_axis_grad", any_type="indices")
def take_along_axis_grad(x: Lazy, indices: Lazy, out_grad: Lazy, axis: int, wraps: bool) -> Lazy:
    require(x.ndim == indices.ndim, "its indices do not fit its input")
    axis = axis_of(axis, x.ndim)
    indices.shaped_as([*x.shape[:axis], indices.shape[axis], *x.shape[axis + 1 :]])
    terms = around(out_grad.reshape(indices.shape), axis)
    return scattered(terms, around(indices, axis), x.shape[axis], wraps).reshape(x.shape)


@lowers("index_sample_grad", any_type="index")
def index_sample_grad(x: Lazy, index: Lazy, out_grad: Lazy) -> Lazy:
    return take_along_axis_grad(x, index, out_grad, 1, False)


@lowers("topk_grad argsort_grad", "k largest sorted descending stable", any_type="indices")
def topk_grad(x: Lazy, indices: Lazy, out_grad: Lazy, axis: int) -> Lazy:
    return take_along_axis_grad(x, indices, out_grad, axis, False)
