"""The mean average precision of a detector, on the host."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from jaxexec._core.values import absolute
from jaxexec.rules import Array, OpError, Ragged, rule

from .suppression import overlap


def _judge(found: Array, truth: Array, hard: Array, threshold: float) -> Iterator[tuple[float, bool]]:
    """The score of each detection of one class in one image, and whether it is the first to find a true box."""
    if not len(truth):
        yield from ((score, False) for score in found[:, 1])
        return
    found, seen = found[np.argsort(-found[:, 1], kind="stable")], set()
    for score, overlaps in zip(found[:, 1], np.fmax(overlap(found[:, None, 2:].clip(0, 1), truth, 0), -1)):
        best = overlaps.argmax()
        if overlaps[best] <= threshold:
            yield score, False
        elif not hard[best]:
            yield score, best not in seen
            seen.add(best)


def _average_precision(marks: np.ndarray, positives: int, ap_type: str) -> float:
    """`marks` has a score and a 1 or a 0 for each detection."""
    hits = marks[np.argsort(-marks[:, 0], kind="stable"), 1].cumsum()
    precision, recall = hits / np.arange(1, len(hits) + 1), (hits / hits.dtype.type(positives)).astype(np.float64)
    if ap_type == "integral":
        return float(np.nansum(precision * np.diff(recall, prepend=0)))
    total, carried, end = 0.0, 0.0, len(hits)
    for level in range(10, -1, -1):
        below = int((recall[:end] < level / 10).sum())
        best = precision[below:end].max(initial=carried)
        total += best / 11
        # Paddle forgets the higher levels' precision once no recall is below the level.
        carried, end = (best, below) if below else (0.0, end)
    return total


def _groups(state: Ragged) -> list[Array]:
    return [state.data[start:end] for start, end in pairwise(state.offsets[0])]


def _joined(classes: Sequence[Array]) -> Ragged:
    return Ragged.of(np.concatenate(classes), [np.cumsum([0, *map(len, classes)])])


@rule(
    "detection_map",
    outputs=("accum_pos_count", "accum_true_pos", "accum_false_pos", "map"),
    host="its state grows with each detection",
    lod=False,
)
def detection_map(
    detect_res: Ragged,
    label: Ragged,
    has_state: Array | None = None,
    pos_count: Array | None = None,
    true_pos: Array | Ragged | None = None,
    *,
    class_num: int,
    background_label: int = 0,
    overlap_threshold: float = 0.5,
    evaluate_difficult: bool = True,
    ap_type: str = "integral",
) -> tuple[Array, Ragged, Ragged, Array]:
    """Rows of `detect_res` are class, score and box. Those of `label` are class, optionally is_difficult, and box."""
    if ap_type not in ("integral", "11point"):
        raise OpError(f"its ap_type is {ap_type!r}, and must be 'integral' or '11point'")
    dtype = detect_res.data.dtype
    counts, marks, resumed = np.zeros(class_num, np.int32), [np.zeros((0, 2), dtype)] * class_num, False
    if has_state is not None and has_state.any() and pos_count is not None:
        if not isinstance(true_pos, Ragged):
            raise OpError("its state of true positives has no LoD. Give it the AccumTruePos of the batch before.")
        counts, marks, resumed = (
            np.array(pos_count, np.int32).ravel(),
            [*map(np.asarray, _groups(true_pos)), *marks][:class_num],
            True,
        )
    for found, truth in zip(_groups(detect_res), _groups(label), strict=True):
        hard = (absolute(truth[:, 1]) >= 1e-6) & (truth.shape[1] == 6 and not evaluate_difficult)
        for number in range(class_num):
            own = truth[:, 0] == number
            counts[number] += (own & ~hard).sum()
            judged = _judge(found[found[:, 0] == number], truth[own, -4:], hard[own], overlap_threshold)
            marks[number] = np.concatenate([marks[number], np.array([*judged], dtype).reshape(-1, 2)])
    # Paddle compares a class's count of boxes, not its number, with background_label.
    scored = np.flatnonzero((counts != background_label) & ((counts > 0) | resumed))
    mean = sum(_average_precision(marks[number], counts[number], ap_type) for number in scored) / max(len(scored), 1)
    hits = _joined(marks)
    misses = hits.with_data(np.column_stack([hits.data[:, 0], 1 - hits.data[:, 1]]))
    return counts[:, None], hits, misses, np.array([mean], dtype)
