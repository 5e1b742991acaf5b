"""The parts of Paddle's DynamicRNN and IfElse, which take a tensor with LoD apart and put it together on the host.

At each step a DynamicRNN sees the sequences that are still running, longest first.
"""

from typing import Any

import numpy as np

from jaxexec._core.values import RankTable
from jaxexec.rules import Array, OpError, Ragged, TensorArray, dense, namespace, rule

from .sequences import LENGTHS, join, levels_of, offsets_of, pick, with_levels

_MASK = "its shape depends on the mask"


def _running(table: RankTable, step: int) -> int:
    return sum(length > step for length in table.lengths)


def _offsets(table: RankTable) -> Array:
    """Of the ranked level, in the original order."""
    return offsets_of(np.array(table.lengths, int)[np.argsort(table.indices)])


def _steps(table: RankTable) -> list[Array]:
    """For each step, its items of the level below the ranked one."""
    starts = _offsets(table)[list(table.indices)]
    return [starts[: _running(table, step)] + step for step in range(max(table.lengths, default=0))]


def _under(levels: Any, x: Ragged | Array) -> Ragged | Array:
    return with_levels(dense(x), [*levels, *levels_of(x)])


@rule("lod_rank_table", host="it sorts sequences by length", lod=False)
def lod_rank_table(x: Ragged, *, level: int = 0) -> RankTable:
    lengths = np.diff(x.offsets[level])
    order = np.argsort(-lengths, kind="stable")
    coarse = tuple(tuple(offsets.tolist()) for offsets in x.offsets[:level])
    return RankTable(tuple(order.tolist()), tuple(lengths[order].tolist()), coarse)


@rule("max_sequence_len", host="it reads a rank table")
def max_sequence_len(rank_table: RankTable) -> Array:
    return np.array([max(rank_table.lengths, default=0)], np.int64)


@rule("lod_tensor_to_array", host=LENGTHS, lod=False)
def lod_tensor_to_array(x: Ragged | Array, rank_table: RankTable) -> TensorArray:
    return TensorArray(tuple(pick(x, items, len(rank_table.coarse) + 1) for items in _steps(rank_table)))


@rule("array_to_lod_tensor", host=LENGTHS, lod=False)
def array_to_lod_tensor(x: TensorArray, rank_table: RankTable) -> Array | Ragged:
    steps = _steps(rank_table)
    parts = x.items[: len(steps)]
    sizes = [len(part.offsets[0]) - 1 if isinstance(part, Ragged) else len(part) for part in parts if part is not None]
    if not steps or len(sizes) < len(steps) or any(size < len(items) for size, items in zip(sizes, steps)):
        raise OpError("its array must have a tensor for each step, with an item for each sequence that is running")
    places = np.concatenate([start + np.arange(len(items)) for start, items in zip(offsets_of(sizes), steps)])
    whole = pick(join(parts), places[np.argsort(np.concatenate(steps))])
    return _under([*rank_table.coarse, _offsets(rank_table)], whole)


@rule("shrink_rnn_memory", host=LENGTHS, lod=False)
def shrink_rnn_memory(x: Ragged | Array, rank_table: RankTable, i: Array) -> Ragged | Array:
    return pick(x, np.arange(_running(rank_table, i.item())))


@rule("shrink_rnn_memory_grad", light=True, shape_only=("x",), lod="x")
def shrink_rnn_memory_grad(x: Array, out_grad: Array | None = None) -> Array:
    if out_grad is None:
        return np.zeros(x.shape, x.dtype)
    return namespace(out_grad).pad(out_grad, [(0, x.shape[0] - out_grad.shape[0]), *[(0, 0)] * (x.ndim - 1)])


@rule("reorder_lod_tensor_by_rank", host="it reads a rank table", lod=False)
def reorder_lod_tensor_by_rank(x: Ragged | Array, rank_table: RankTable) -> Ragged | Array:
    return pick(x, np.array(rank_table.indices, int))


@rule("reorder_lod_tensor_by_rank_grad", outputs=("out",), host="it reads a rank table", lod=False)
def reorder_lod_tensor_by_rank_grad(x: Ragged | Array, rank_table: RankTable) -> Ragged | Array:
    return pick(x, np.argsort(rank_table.indices))


@rule("split_lod_tensor", outputs=("out_true", "out_false"), host=_MASK, lod=False)
def split_lod_tensor(x: Ragged | Array, mask: Array, *, level: int = 0) -> tuple[Ragged | Array, Ragged | Array]:
    return pick(x, np.flatnonzero(mask), level), pick(x, np.flatnonzero(mask == 0), level)


@rule("merge_lod_tensor", host=_MASK, lod=False)
def merge_lod_tensor(
    x: Ragged | Array,
    mask: Array,
    in_true: Ragged | Array | None = None,
    in_false: Ragged | Array | None = None,
    *,
    level: int = 0,
) -> Ragged | Array:
    """A branch that no item took may never have been written. `x` gives the LoD levels above `level`."""
    chosen = np.flatnonzero(mask), np.flatnonzero(mask == 0)
    branches: tuple[Any, Any] = in_true, in_false  # only one that got no rows may be None
    parts = [pick(part, np.arange(len(items))) for part, items in zip(branches, chosen) if len(items)]
    return _under(levels_of(x)[:level], pick(join(parts), np.argsort(np.concatenate(chosen))))
