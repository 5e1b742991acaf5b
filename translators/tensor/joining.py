"""Joining tensors along an axis, and taking them apart."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxexec._core.gradients import as_derived
from jaxexec._core.padding.gradients import zero_filled
from jaxexec.rules import (
    AlongAxis,
    Array,
    NeedsHost,
    OpError,
    Pads,
    Ragged,
    Rearranges,
    Vjp,
    dense,
    is_traced,
    namespace,
    rule,
)

from . import _padding
from .creation import filled
from .shapes import axis_of


@rule(
    "concat",
    light=True,
    padding=Pads(_padding.concat, "axis"),
    layout=AlongAxis(),
    integers=Rearranges("axis", in_order=True),
)
def concat(xs: Sequence[Array | Ragged], axis: int = 0) -> Array | Ragged:
    # Before Paddle 2.5, what is now a 0-d tensor had one axis.
    parts = [dense(x) if dense(x).ndim else dense(x).reshape(1) for x in xs]
    # An empty input need not fit the others.
    if any(0 not in part.shape for part in parts):
        parts = [part for part in parts if 0 not in part.shape]
    axis = axis_of(axis, parts[0].ndim)
    out = namespace(*parts).concatenate(parts, axis)
    lods = [x.offsets for x in xs if isinstance(x, Ragged)]
    if axis == 0 and len(lods) == len(xs):
        return Ragged.of(out, [_joined_offsets(level) for level in zip(*lods, strict=True)])
    return xs[0].with_data(out) if axis and isinstance(xs[0], Ragged) else out


def _joined_offsets(levels: Sequence[Array]) -> Array:
    if any(is_traced(level) for level in levels):
        raise NeedsHost("it joins batches of sequences")
    return np.cumsum(np.concatenate([[0], *(np.diff(np.asarray(level)) for level in levels)]))


@rule(
    "concat_grad",
    light=True,
    outputs=("xs_grad",),
    shape_only=("xs",),
    padding=Pads(as_derived("concat"), "axis unallocated"),
    layout=AlongAxis(),
)
def concat_grad(
    xs: Sequence[Array | Ragged], out_grad: Array, axis: int = 0, *, unallocated: Sequence[bool] = ()
) -> list[Array | Ragged]:
    """An empty gradient that is marked as `unallocated` has the shape and dtype of a tensor without memory."""
    axis = axis_of(axis, out_grad.ndim)
    parts = [dense(x) for x in xs]
    pieces = _cut(out_grad, [0 if 0 in part.shape else part.shape[axis] for part in parts], axis)
    grads: list[Any] = [piece.reshape(part.shape) for piece, part in zip(pieces, parts)]
    grads = [x.with_data(grad) if isinstance(x, Ragged) else grad for x, grad in zip(xs, grads)]
    bare = [marked and 0 in part.shape for part, marked in itertools.zip_longest(parts, unallocated)]
    return [np.zeros(0, np.float64) if is_bare else grad for grad, is_bare in zip(grads, bare)]


@rule("stack", light=True, padding=Pads(_padding.stack, "axis"), integers=Rearranges("axis", in_order=True))
def stack(xs: Sequence[Array], *, axis: int = 0) -> Array:
    return namespace(*xs).stack(xs, axis)


@rule("stack_grad", light=True, outputs=("xs_grad",), shape_only=("xs",), padding=Pads(zero_filled("stack"), "axis"))
def stack_grad(xs: Sequence[Array], out_grad: Array, *, axis: int = 0) -> list[Array]:
    return unstack(out_grad, axis=axis)


def _cut(x: Array, sizes: Sequence[int], axis: int) -> list[Array]:
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [x[(slice(None),) * axis + (slice(start, end),)] for start, end in edges]


def _splits(by: str) -> dict[str, Any]:
    """The traits of an op that cuts along its `axis` where the argument `by` says."""
    free = f"axis {by}"
    return {"padding": Pads(_padding.split, free), "layout": AlongAxis(by), "integers": Rearranges(free)}


@rule("split", light=True, **_splits("sections"))
def split(x: Array, sections: Sequence[int], axis: int = 0) -> list[Array]:
    axis = axis_of(axis, x.ndim)
    rest = x.shape[axis] - sum(size for size in sections if size != -1)
    sizes = [rest if size == -1 else size for size in sections]
    if sum(sizes) != x.shape[axis] or any(isinstance(size, int) and size < 0 for size in sizes):
        raise OpError(f"its sections {list(sections)} do not add up to the axis's size, {x.shape[axis]}")
    return _cut(x, sizes, axis)


@rule("split_with_num", light=True, **_splits("num"))
def split_with_num(x: Array, axis: int = 0, *, num: int) -> list[Array]:
    return split(x, [x.shape[axis_of(axis, x.ndim)] // num] * num, axis)


@rule("unstack", light=True, lod=False, padding=Pads(_padding.split, "axis"), integers=Rearranges("axis"))
def unstack(x: Array, *, axis: int = 0) -> list[Array]:
    before: tuple[Any, ...] = (slice(None),) * axis_of(axis, x.ndim)
    return [x[(*before, index)] for index in range(x.shape[axis])]


@rule("unstack_grad", light=True, lod=False)
def unstack_grad(out_grad: Sequence[Array], *, axis: int = 0) -> Array:
    known = next(grad for grad in out_grad if grad is not None)
    return stack([filled(known.shape, 0, known.dtype) if grad is None else grad for grad in out_grad], axis=axis)


def _columns(xs: Sequence[Array], start_index: int, length: int) -> list[Array]:
    start = start_index % xs[0].shape[1]
    return [x[:, start : None if length < 0 else start + length] for x in xs]


@rule("partial_concat", light=True, grad=Vjp())
def partial_concat(xs: Sequence[Array], *, start_index: int = 0, length: int = -1) -> Array:
    return namespace(*xs).concatenate(_columns(xs, start_index, length), 1)


@rule("partial_sum", light=True, grad=Vjp())
def partial_sum(xs: Sequence[Array], *, start_index: int = 0, length: int = -1) -> Array:
    first, *rest = _columns(xs, start_index, length)
    return sum(rest, first)
