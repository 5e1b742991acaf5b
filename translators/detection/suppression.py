"""Non-maximum suppression, on the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jaxexec._core.values import absolute
from jaxexec.rules import Array, OpError, Ragged, dense, rule

from .boxes import area_of, image_offsets, iou, shared_sides

COUNTED = "the number of boxes that it keeps depends on the data"
BLOCK = 128  # candidates that are compared at once


def proper_area(boxes: Array, pixel: int) -> Array:
    """The area, or 0 for a box whose corners are the wrong way round."""
    return np.where((boxes[..., 2] < boxes[..., 0]) | (boxes[..., 3] < boxes[..., 1]), 0, area_of(boxes, pixel))


def overlap(first: Array, second: Array, pixel: int) -> Array:
    """Intersection over union of boxes, or of polygons, that broadcast."""
    if first.shape[-1] != 4:
        return _polygon_overlap(first, second)
    width, height = shared_sides(first, second)
    shared = (width + pixel) * (height + pixel)
    ratio = shared / (proper_area(first, pixel) + proper_area(second, pixel) - shared)
    # Boxes that are less than a pixel apart do not overlap.
    return np.where(np.minimum(width, height) < 0, 0, ratio)


def _polygon_overlap(first: Array, second: Array) -> Array:
    """A polygon is the signed sum of the regions under its edges, so two share the sum of what those pairs share."""
    if first.shape[-1] not in (8, 16, 24, 32):
        raise OpError(f"a box has {first.shape[-1]} coordinates, and must have 4, 8, 16, 24 or 32")

    def edges(points: Array, axis: int) -> list[Array]:
        x, y = points[..., 0::2].astype(np.float64), points[..., 1::2].astype(np.float64)
        return [np.expand_dims(part, axis) for part in (x, y, np.roll(x, -1, -1), np.roll(y, -1, -1))]

    def height(edge: list[Array], x: Array) -> Array:
        x0, y0, x1, y1 = edge
        return y0 + (x - x0) * ((y1 - y0) / np.where(x0 == x1, 1, x1 - x0))

    a, b = edges(first, -1), edges(second, -2)
    left = np.maximum(np.minimum(a[0], a[2]), np.minimum(b[0], b[2]))
    right = np.minimum(np.maximum(a[0], a[2]), np.maximum(b[0], b[2]))
    start, end = (height(a, x) - height(b, x) for x in (left, right))
    total = absolute(start) + absolute(end)
    gap = np.where(start * end < 0, (start**2 + end**2) / total, total) / 2 * np.maximum(right - left, 0)
    shared = abs((gap * np.sign(a[2] - a[0]) * np.sign(b[2] - b[0])).sum((-1, -2))) / 2
    own, other = (abs((x0 * y1 - x1 * y0).sum((-1, -2))) / 2 for x0, y0, x1, y1 in (a, b))
    return np.where(own * other == 0, 0, shared / (own + other - shared)).astype(first.dtype)


def suppress(
    boxes: Array,
    measure: Callable[[Array, Array], Array],
    threshold: float,
    eta: float = 1.0,
    limit: int = -1,
    labels: Array | None = None,
) -> Array:
    """The positions of the first `limit` boxes that overlap no earlier survivor of their label by over `threshold`.

    With `eta` below 1, each survivor multiplies its label's threshold by it, while that is above 0.5.
    """
    labels = np.zeros(len(boxes), np.intp) if labels is None else labels
    thresholds = np.full(labels.max(initial=0) + 1, threshold, boxes.dtype)
    boxes = np.asfortranarray(boxes)

    def overlaps(rows: Array, columns: Array) -> Array:
        found = measure(boxes[rows][:, None], np.asfortranarray(boxes[columns]))
        return found if len(thresholds) == 1 else np.where(labels[rows, None] == labels[columns], found, -np.inf)

    kept: list[int] = []
    for start in range(0, len(boxes), BLOCK):
        block = np.arange(start, min(start + BLOCK, len(boxes)))
        worst = np.asarray(overlaps(np.array(kept, np.intp), block)).max(0, initial=-np.inf)
        alive = worst <= thresholds[labels[block]]
        block, worst = block[alive], worst[alive]
        within = overlaps(block, block)
        for number, (position, label) in enumerate(zip(block.tolist(), labels[block].tolist())):
            if len(kept) == limit:
                return np.array(kept, np.intp)
            if worst[number] <= thresholds[label]:
                kept.append(position)
                np.maximum(worst, within[number], out=worst)
                if eta < 1 and thresholds[label] > 0.5:
                    thresholds[label] *= eta
    return np.array(kept, np.intp)


@rule("nms", host=COUNTED, lod=False)
def nms(x: Array, *, threshold: float = 1.0) -> Array:
    # Unlike the other ops here, this one keeps boxes whose overlap is 0 / 0.
    return suppress(x, lambda first, second: np.fmax(iou(first, second), 0), threshold).astype(np.int64)


class _Found(NamedTuple):
    """The detections of one image."""

    labels: Array
    scores: Array
    boxes: Array
    indices: Array

    def take(self, which: Array) -> _Found:
        return _Found(*(field[which] for field in self))


def _candidates(boxes: Array, scores: Array, threshold: float, background: int) -> _Found:
    """Each class's boxes that score above the threshold. `scores` is [class, box], and `boxes` broadcasts to that."""
    labels, indices = np.divmod(np.flatnonzero(scores > threshold), scores.shape[1])
    foreground = labels != background
    labels, indices = labels[foreground], indices[foreground]
    chosen = boxes.take(indices, 0) if boxes.ndim == 2 else boxes[labels, indices]
    return _Found(labels, scores[labels, indices], chosen, indices)


def _ranked(found: _Found, top_k: int) -> _Found:
    """The `top_k` best candidates of each class, all in one order of falling score."""
    order, counts = np.argsort(-found.scores.astype(np.float32), kind="stable"), np.bincount(found.labels)
    if 0 <= top_k < counts.max(initial=0):
        by_label = np.argsort(found.labels[order].astype(np.min_scalar_type(len(counts))), kind="stable")
        rank = np.arange(len(order)) - (counts.cumsum() - counts)[found.labels]
        order = order[np.sort(by_label[rank < top_k])]
    return found.take(order)


def _select(found: _Found, top_k: int, keep_top_k: int, choose: Callable[[_Found], _Found]) -> _Found:
    """What `choose` makes of the ranked candidates. None affects a better one, so the best few are often enough."""
    few = 4 * keep_top_k
    if 0 < 2 * few < len(found.scores):
        bar = np.partition(found.scores, -few)[-few]
        chosen = choose(_ranked(found.take(np.flatnonzero(found.scores > bar)), top_k))
        if bar >= 0 and (chosen.scores > bar).sum() == keep_top_k:
            return chosen
    return choose(_ranked(found, top_k))


def _survivors(found: _Found, pixel: int, threshold: float, eta: float, top_k: int, keep_top_k: int) -> _Found:
    """The best that suppression leaves, by class. One pass over all classes can stop as soon as it has enough."""

    def choose(found: _Found) -> _Found:
        kept = suppress(found.boxes, partial(overlap, pixel=pixel), threshold, eta, keep_top_k, found.labels)
        return found.take(kept[np.argsort(found.labels[kept], kind="stable")])

    return _select(found, top_k, keep_top_k, choose)


def _table(images: Sequence[_Found], boxes: Array) -> tuple[Array, Array, Array]:
    """Rows of label, score and box; the index of each; and how many each image has."""
    rows = [np.column_stack([found.labels, found.scores, found.boxes]) for found in images]
    table = np.concatenate([np.zeros((0, boxes.shape[-1] + 2)), *rows]).astype(boxes.dtype)
    indices = np.concatenate([np.zeros(0), *(found.indices for found in images)]).astype(np.int32)
    return table, indices[:, None], np.array([len(found.labels) for found in images], np.int32)


def _grouped(table: Array, counts: Array) -> Ragged:
    return Ragged.of(table, [image_offsets(table, counts)])


def _grouped_or_mark(table: Array, counts: Array) -> Ragged:
    # The oldest ops say that no image has a detection with a lone -1.
    return _grouped(table, counts) if len(table) else Ragged.of(np.full((1, 1), -1, table.dtype), [[0, 1]])


def in_generation(
    table: Array, indices: Array, counts: Array, generation: int
) -> tuple[Array | Ragged, Array | Ragged, Array]:
    """Generations 1 and 2 of `multiclass_nms` group their results by LoD."""
    if generation == 3:
        return table, indices, counts
    return (_grouped_or_mark if generation == 1 else _grouped)(table, counts), _grouped(indices, counts), counts


@rule("multiclass_nms3", outputs=("out", "index", "nms_rois_num"), host=COUNTED, lod=False)
def multiclass_nms3(
    bboxes: Array | Ragged,
    scores: Array,
    rois_num: Array | None = None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    generation: int = 3,
) -> tuple[Array | Ragged, Array | Ragged, Array]:
    """Scores are [image, class, box] for boxes that all classes share, or [box, class] for boxes [box, class, 4]."""

    def detect(boxes: Array, scores: Array) -> _Found:
        found = _candidates(boxes, scores, score_threshold, background_label)
        return _survivors(found, int(not normalized), nms_threshold, nms_eta, nms_top_k, keep_top_k)

    boxes, images = dense(bboxes), []
    if scores.ndim == 3:
        for image in range(len(scores)):
            found = detect(boxes[image], scores[image])
            images.append(found._replace(indices=found.indices + image * scores.shape[2]))
    else:
        for start, end in pairwise(image_offsets(bboxes, rois_num)):
            found = detect(boxes[start:end].swapaxes(0, 1), scores[start:end].T)
            found = found.take(np.lexsort((found.indices, found.labels)))  # in this form a class is not sorted by score
            images.append(found._replace(indices=(found.indices + start) * scores.shape[1] + found.labels))
    return in_generation(*_table(images, boxes), generation)


@rule("matrix_nms", outputs=("out", "index", "rois_num"), host=COUNTED, lod=False)
def matrix_nms(
    bboxes: Array,
    scores: Array,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Array, Array, Array]:
    def decay(boxes: Array) -> Array:
        """By how much each box's score falls for its overlap with better ones that are not themselves covered."""
        boxes = np.asfortranarray(boxes)
        overlaps = np.triu(overlap(boxes[:, None], boxes, int(not normalized)), 1)
        covered = np.fmax.reduce(overlaps, 0)[:, None]
        if use_gaussian:
            return np.exp(np.fmin.reduce(covered**2 - overlaps**2, 0, initial=0) * gaussian_sigma)
        return np.fmin.reduce((1 - overlaps) / (1 - covered), 0, initial=1)

    def choose(found: _Found) -> _Found:
        decayed = found.scores.copy()
        for label in np.flatnonzero(np.bincount(found.labels) > 1):
            own = found.labels == label
            decayed[own] *= decay(found.boxes[own])
        order = np.lexsort((found.labels, -decayed))
        order = order[decayed[order] > post_threshold]
        return found._replace(scores=decayed).take(order[:keep_top_k] if keep_top_k >= 0 else order)

    images = []
    for image in range(len(scores)):
        found = _candidates(bboxes[image], scores[image], score_threshold, background_label)
        found = _select(found, nms_top_k, keep_top_k, choose)
        images.append(found._replace(indices=found.indices + image * scores.shape[2]))
    return _table(images, bboxes)


def _merge_neighbours(boxes: Array, scores: Array, pixel: int, threshold: float) -> None:
    """In place, fold each run of overlapping boxes into its first, weighted by score. The rest score -inf."""
    head = 0
    for number in range(1, len(boxes)):
        if overlap(boxes[number], boxes[head], pixel) > threshold:
            total = scores[head] + scores[number]
            boxes[head] = (boxes[number] * scores[number] + boxes[head] * scores[head]) / total
            scores[head], scores[number] = total, -np.inf
        else:
            head = number


@rule("locality_aware_nms", host=COUNTED, lod=False)
def locality_aware_nms(
    bboxes: Array,
    scores: Array,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = -1,
) -> Ragged:
    pixel, images = int(not normalized), []
    for boxes, merged in zip(bboxes.copy(), scores.copy()):
        # The classes share the boxes, so each sees the merges of those before it, and the result has them all.
        stages = np.zeros((len(merged), *boxes.shape), boxes.dtype)
        for label in range(len(merged)):
            if label != background_label:
                _merge_neighbours(boxes, merged[label], pixel, nms_threshold)
                stages[label] = boxes
        found = _candidates(stages, merged, score_threshold, background_label)
        found = _survivors(found, pixel, nms_threshold, nms_eta, nms_top_k, keep_top_k)
        images.append(found._replace(boxes=boxes[found.indices]))
    table, _, counts = _table(images, bboxes)
    return _grouped_or_mark(table, counts)
