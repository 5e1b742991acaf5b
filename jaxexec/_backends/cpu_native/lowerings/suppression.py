"""Non-maximum suppression, into results of a fixed capacity."""

import numpy as np

from .table import Lazy, lowers, require, same


@lowers("native.suppress", heavy=True)
def suppress(
    bboxes: Lazy,
    scores: Lazy,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
    background_label: int,
) -> tuple[Lazy, ...]:
    require(bboxes.ndim == scores.ndim == 3, "its classes do not share their boxes")
    images, _ = same(bboxes.shape[0], scores.shape[0]), same(bboxes.shape[1], scores.shape[2])
    limits = Lazy.of(np.clip([background_label, nms_top_k], -1, 2**31 - 1).astype(np.int32))
    shapes = (images, keep_top_k, 6), (images, keep_top_k), (images, 2)
    numbers = score_threshold, nms_threshold, nms_eta, not normalized
    return tuple(
        Lazy.all_computed_by("suppress", shapes, bboxes, scores.with_contiguous_rows(), limits, numbers=numbers)
    )
