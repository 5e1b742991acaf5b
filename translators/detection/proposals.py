"""Region proposals, and their way through the levels of a feature pyramid. All run on the host."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from jaxexec.rules import Array, Ragged, dense, namespace, rule

from .boxes import clip_to_image, decode, group_of_rows, image_offsets, sizes_of
from .suppression import COUNTED, overlap, proper_area, suppress

MAX_LOG_SCALE = math.log(1000 / 16)


def _best(scores: Array, count: int) -> Array:
    """The positions of the `count` highest scores, or of all for a count of 0 or less, highest first."""
    if not 0 < count < len(scores):
        return np.argsort(-scores, kind="stable")
    (positions,) = np.nonzero(~(scores < np.partition(scores, -count)[-count]))
    return positions[np.argsort(-scores[positions], kind="stable")[:count]]


def _large_enough(boxes: Array, image: Array, min_size: float, pixel: int, scaled: bool) -> Array:
    sizes = sizes_of(boxes, pixel)
    measured = sizes_of(boxes, 0) / image[2] + 1 if scaled else sizes
    inside = boxes[:, :2] + sizes / 2 <= image[1::-1] if pixel else True
    return namespace(measured).all((measured >= max(min_size, 1)) & inside, 1)


@rule("generate_proposals", outputs=("rpn_rois", "rpn_roi_probs", "rpn_rois_num"), host=COUNTED, lod=False)
def generate_proposals(
    scores: Array,
    bbox_deltas: Array,
    im_shape: Array,
    anchors: Array,
    variances: Array,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float = 1.0,
    pixel_offset: bool = True,
    generation: int = 2,
) -> tuple[Array | Ragged, Array | Ragged, Array]:
    """In generation 1, a third column of `im_shape` is the scale that `min_size` is before, and results have LoD."""
    pixel, per_cell = int(pixel_offset), scores.shape[1]
    anchors, variances = anchors.reshape(-1, 4), variances.reshape(-1, 4)

    def propose(scores: Array, deltas: Array, image: Array) -> tuple[Array, Array]:
        scores = scores.transpose(1, 2, 0).ravel()
        best = _best(scores, pre_nms_top_n)
        deltas = deltas.reshape(per_cell, 4, -1)[best % per_cell, :, best // per_cell]
        boxes = decode(anchors[best], variances[best] * deltas, pixel, MAX_LOG_SCALE)
        boxes = clip_to_image(boxes, image[:2], pixel)
        large = _large_enough(boxes, image, min_size, pixel, generation == 1)
        boxes, scores = boxes[large], scores[best[large]]
        if not len(boxes):  # an image without proposals gets one of zeros
            return np.zeros((1, 4), boxes.dtype), np.zeros(1, scores.dtype)
        if nms_thresh <= 0:
            return boxes, scores
        order = np.argsort(scores, kind="stable")[::-1]  # of equal scores, the last goes first
        kept = order[suppress(boxes[order], partial(overlap, pixel=pixel), nms_thresh, eta, post_nms_top_n or -1)]
        return boxes[kept], scores[kept]

    boxes, chances = zip(*(propose(*image) for image in zip(scores, bbox_deltas, im_shape, strict=True)))
    counts = np.array([len(found) for found in boxes], np.int32)
    rois, probs = np.concatenate(boxes), np.concatenate(chances)[:, None]
    if generation == 1:
        grouped = Ragged.of(rois, [image_offsets(rois, counts)])
        return grouped, grouped.with_data(probs), counts
    return rois, probs, counts


@rule(
    "distribute_fpn_proposals",
    outputs=("multi_fpn_rois", "multi_level_rois_num", "restore_index"),
    host="the number of boxes at each level depends on the data",
    lod=False,
)
def distribute_fpn_proposals(
    fpn_rois: Array | Ragged,
    rois_num: Array | None = None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[Ragged], list[Array], Array]:
    offsets = image_offsets(fpn_rois, rois_num)
    rois = dense(fpn_rois)[: offsets[-1]]
    scales = np.sqrt(proper_area(rois, int(pixel_offset)))
    levels = np.fmin(np.fmax(np.floor(np.log2(scales / refer_scale + 1e-6) + refer_level), min_level), max_level)
    members = [np.flatnonzero(levels == level) for level in range(min_level, max_level + 1)]
    grouped = [Ragged.of(rois[rows], [np.searchsorted(rows, offsets)]) for rows in members]
    restore = np.argsort(np.concatenate(members)).astype(np.int32)[:, None]
    return grouped, [np.diff(level.offsets[0]) for level in grouped], restore


@rule("collect_fpn_proposals", outputs=("fpn_rois", "rois_num"), host=COUNTED, lod=False)
def collect_fpn_proposals(
    multi_level_rois: Sequence[Array | Ragged],
    multi_level_scores: Sequence[Array],
    multi_level_rois_num: Sequence[Array] | None = None,
    *,
    post_nms_topn: int,
) -> tuple[Ragged, Array]:
    counts: Sequence[Any] = multi_level_rois_num or [None] * len(multi_level_rois)
    offsets = [image_offsets(*level) for level in zip(multi_level_rois, counts, strict=True)]
    images = np.concatenate([group_of_rows(level, level[-1]) for level in offsets])
    rois = np.concatenate([dense(boxes)[: level[-1]] for boxes, level in zip(multi_level_rois, offsets)])
    scores = np.concatenate([found.ravel()[: level[-1]] for found, level in zip(multi_level_scores, offsets)])
    best = np.argsort(scores, kind="stable")[::-1][:post_nms_topn]  # of equal scores, the last goes first
    best = best[np.argsort(images[best], kind="stable")]
    kept = np.bincount(images[best], minlength=len(offsets[0]) - 1).astype(np.int32)
    return Ragged.of(rois[best], [image_offsets(rois, kept)]), kept
