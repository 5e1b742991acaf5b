"""Greedy matching of rows to columns, and the choice of the examples that a detector trains on."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from jaxexec.rules import Array, OpError, Ragged, dense, rule

GREEDY = "each match depends on the ones before it"
NO_MATCH = 1e-6  # a smaller similarity counts as none


def _greedy_pairs(similarity: Array, least: float = -np.inf) -> tuple[list[int], list[int]]:
    """Rows and columns, each used once, taken in the order of their similarity while it is at least `least`."""
    left = similarity.astype(np.float64)
    rows, columns = [], []
    for _ in range(min(left.shape)):
        row, column = divmod(int(left.argmax()), left.shape[1])
        if left[row, column] < least:
            break
        rows.append(row)
        columns.append(column)
        left[row] = left[:, column] = -np.inf
    return rows, columns


@rule("bipartite_match", outputs=("col_to_row_match_indices", "col_to_row_match_dist"), host=GREEDY, lod=False)
def bipartite_match(
    dist_mat: Array | Ragged, *, match_type: str = "bipartite", dist_threshold: float = 0.5
) -> tuple[Array, Array]:
    data = dense(dist_mat)
    offsets = dist_mat.offsets[-1] if isinstance(dist_mat, Ragged) else (0, len(data))
    indices = np.full((len(offsets) - 1, data.shape[1]), -1, np.int32)
    distances = np.zeros(indices.shape, data.dtype)
    for image, (start, end) in enumerate(pairwise(offsets)):
        similarity = data[start:end]
        if match_type == "per_prediction" and end > start:
            close = similarity.max(0) >= max(dist_threshold, NO_MATCH)
            indices[image] = np.where(close, similarity.argmax(0), -1)
        columns, rows = _greedy_pairs(similarity.T, NO_MATCH)  # a tie goes to the first column
        indices[image, columns] = rows
        (matched,) = np.nonzero(indices[image] >= 0)
        distances[image, matched] = similarity[indices[image, matched], matched]
    return indices, distances


@rule(
    "mine_hard_examples",
    outputs=("neg_indices", "updated_match_indices"),
    host="the number of examples depends on the data",
    lod=False,
)
def mine_hard_examples(
    cls_loss: Array,
    match_indices: Array,
    match_dist: Array,
    loc_loss: Array | None = None,
    *,
    neg_pos_ratio: float = 1.0,
    neg_dist_threshold: float = 0.5,
    sample_size: int = 0,
    mining_type: str = "max_negative",
) -> tuple[Ragged, Array]:
    def rank(losses: Array) -> Array:
        return np.argsort(-losses, kind="stable").argsort()

    unmatched = match_indices == -1
    if mining_type == "max_negative":
        eligible = unmatched & (match_dist < neg_dist_threshold)
        wanted = ((~unmatched).sum(1, np.float32) * neg_pos_ratio).astype(np.int32)
        chosen = eligible & (rank(np.where(eligible, cls_loss, -np.inf)) < wanted[:, None])
    elif mining_type == "hard_example":
        chosen = rank(cls_loss if loc_loss is None else cls_loss + loc_loss) < sample_size
        match_indices = np.where(chosen, match_indices, -1)
    else:
        raise OpError(f"its mining_type is {mining_type!r}, and must be 'max_negative' or 'hard_example'")
    images, priors = np.nonzero(chosen & unmatched)
    offsets = np.searchsorted(images, np.arange(len(chosen) + 1))
    return Ragged.of(priors.astype(np.int32)[:, None], [offsets]), match_indices


@rule("similarity_focus", host=GREEDY)
def similarity_focus(x: Array, *, axis: int, indexes: Sequence[int]) -> Array:
    if x.ndim != 4 or axis not in (1, 2, 3):
        raise OpError(f"it needs 4 axes and an axis of 1, 2 or 3, but has {x.ndim} axes and axis {axis}")
    out = np.zeros_like(x)
    for planes, marks in zip(np.moveaxis(np.asarray(x), axis, 1), np.moveaxis(out, axis, 1)):
        for index in indexes:
            rows, columns = _greedy_pairs(planes[index])
            marks[:, rows, columns] = 1
    return out
