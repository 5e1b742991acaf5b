"""Adding to a tensor at indices. That and reading by indices are each other's gradients."""

from collections.abc import Iterator

import numpy as np

from .elementwise import combined
from .gradients import summed_to
from .indexing import gather, gather_nd, taken
from .indexing_gradients import gather_nd_grad, index_select_grad
from .integers import exactly, number
from .layout import axis_of, joined
from .reductions import cumsum
from .table import Lazy, broadcast, lowers, require


@lowers("scatter_nd_add", any_type="index")
def scatter_nd_add(x: Lazy, index: Lazy, updates: Lazy, wraps: bool) -> Lazy:
    require(index.ndim and isinstance(depth := index.shape[-1], int), "its indices are not coordinates")
    terms = updates.shaped_as((*index.shape[:-1], *x.shape[depth:]))
    return combined("add", gather_nd_grad(x, index, terms, wraps), x)


@lowers("scatter_nd_add_grad", any_type="index")
def scatter_nd_add_grad(index: Lazy, updates: Lazy, out_grad: Lazy, wraps: bool) -> Iterator[Lazy]:
    yield out_grad
    yield gather_nd(out_grad.shared(), index, wraps).shaped_as(updates.shape)


@lowers("index_add", any_type="index")
def index_add(x: Lazy, index: Lazy, add_value: Lazy, axis: int, wraps: bool) -> Lazy:
    axis = axis_of(axis, x.ndim)
    terms = add_value.shaped_as((*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]))
    return combined("add", index_select_grad(x, index, terms, axis, wraps), x)


@lowers("index_add_grad", any_type="index")
def index_add_grad(index: Lazy, add_value: Lazy, out_grad: Lazy, axis: int, wraps: bool) -> Iterator[Lazy]:
    yield out_grad
    yield gather(out_grad.shared(), index, axis, wraps).shaped_as(add_value.shape)


@lowers("masked_select_grad", heavy=True, any_type="mask")
def masked_select_grad(x: Lazy, mask: Lazy, out_grad: Lazy) -> Lazy:
    """Each chosen element reads the gradient at its count. The others read a 0 that stands first."""
    require(out_grad.ndim == 1, "its gradient is not a list")
    shape = broadcast(x.shape, mask.shape)
    chosen = mask.astype(bool).astype(np.int64).broadcast_to(shape).reshape(-1).shared()
    places = exactly("multiply", cumsum(chosen, 0), chosen)
    return summed_to(taken(joined([number([0], np.float32), out_grad], 0), places, 0).reshape(shape), x)
