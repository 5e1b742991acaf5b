"""YOLO's head: decoding its boxes, and its loss. For each anchor it predicts x, y, w, h, objectness and the classes."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxexec.rules import GIVEN, Array, Pads, rule

from .._shared.padding import by_rows
from .anchors import cell_numbers
from .boxes import iou


def _predictions(x: Array, class_num: int) -> Array:
    """The map as [image, anchor, row, column, entry]."""
    batch, channels, height, width = x.shape
    return jnp.moveaxis(x.reshape(batch, channels // (5 + class_num), 5 + class_num, height, width), 2, -1)


def _centers_and_sizes(predictions: Array, anchors: Array, scale_x_y: float) -> tuple[Array, Array]:
    """The centers in cells, and the sizes in pixels of the network's input."""
    cells = cell_numbers(predictions.shape[2], predictions.shape[3], predictions.dtype)
    centers = cells + jax.nn.sigmoid(predictions[..., :2]) * scale_x_y - (scale_x_y - 1) / 2
    return centers, jnp.exp(predictions[..., 2:4]) * anchors[:, None, None]


def _corners(centers: Array | float, sizes: Array) -> Array:
    return jnp.concatenate([centers - sizes / 2, centers + sizes / 2], -1)


@rule(
    "yolo_box",
    jumps=("x",),
    outputs=("boxes", "scores"),
    lod=False,
    padding=Pads(
        by_rows("x img_size", 1, 2),
        "anchors class_num conf_thresh downsample_ratio clip_bbox scale_x_y iou_aware iou_aware_factor",
    ),
)
def yolo_box(
    x: Array,
    img_size: Array,
    *,
    anchors: Sequence[int],
    class_num: int = 1,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Array, Array]:
    batch, _, height, width = x.shape
    count = len(anchors) // 2
    predictions = _predictions(x[:, count:] if iou_aware else x, class_num)
    confidence = jax.nn.sigmoid(predictions[..., 4:5])
    if iou_aware:
        confidence = confidence ** (1 - iou_aware_factor) * jax.nn.sigmoid(x[:, :count, ..., None]) ** iou_aware_factor
    centers, sizes = _centers_and_sizes(predictions, jnp.asarray(anchors, x.dtype).reshape(-1, 2), scale_x_y)
    image, grid = img_size[:, None, None, None, ::-1].astype(x.dtype), jnp.asarray([width, height], x.dtype)
    boxes = _corners(centers * image / grid, sizes * image / (grid * downsample_ratio))
    if clip_bbox:  # each corner is bounded on its own side only
        boxes = jnp.concatenate([jnp.fmax(boxes[..., :2], 0), jnp.fmin(boxes[..., 2:], image - 1)], -1)
    scores = confidence * jax.nn.sigmoid(predictions[..., 5:])
    boxes, scores = (
        jnp.where(confidence < conf_thresh, 0, part).reshape(batch, count * height * width, part.shape[-1])
        for part in (boxes, scores)
    )
    return boxes, scores


def _cross_entropy(logits: Array, labels: Array | float) -> Array:
    return jax.nn.softplus(logits) - logits * labels


def _cells(gt_box: Array, shape: Sequence[int]) -> Array:
    """The column and the row in which each true box has its center."""
    return jnp.trunc(gt_box[..., :2] * jnp.asarray([shape[3], shape[2]], gt_box.dtype))


def _places(gt_box: Array, matches: Array, shape: Sequence[int]) -> Array:
    """The number of the prediction that answers for each true box, or -1."""
    cells = _cells(gt_box, shape).astype(jnp.int32)
    return jnp.where(matches < 0, -1, (matches * shape[2] + cells[..., 1]) * shape[3] + cells[..., 0])


def _is_last(places: Array) -> Array:
    """Whether no later box of the image has the same place."""
    return ~jnp.triu(places[:, :, None] == places[:, None], 1).any(2)


def _loss(
    x: Array,
    truth: tuple[Array, Array, Array | None],
    objectness: Array,
    matches: Array,
    anchors: Array,
    class_num: int,
    downsample_ratio: int,
    smooth: bool,
) -> Array:
    gt_box, gt_label, gt_score = truth
    predictions, grid = _predictions(x, class_num), x.shape[2]
    logits = predictions[..., 4]
    absent = jnp.where(objectness > -0.5, _cross_entropy(logits, 0.0), 0)
    objects = jnp.where(objectness > 1e-5, _cross_entropy(logits, 1.0) * objectness, absent)

    matched, places = matches >= 0, _places(gt_box, matches, x.shape)
    chosen = jnp.take_along_axis(predictions.reshape(x.shape[0], -1, 5 + class_num), places[..., None], 1, mode="clip")
    sizes = jnp.where(matched[..., None], gt_box[..., 2:], 1)
    # Paddle takes the map for a square: its height scales both axes.
    shifts = _cross_entropy(chosen[..., :2], gt_box[..., :2] * grid - _cells(gt_box, x.shape))
    errors = chosen[..., 2:4] - jnp.log(sizes * (grid * downsample_ratio) / anchors[matches])
    location = (shifts + jnp.where(errors > 0, errors, -errors)).sum(-1) * (2 - sizes.prod(-1))
    blur = min(1 / class_num, 1 / 40) if smooth else 0.0
    labels = jax.nn.one_hot(gt_label, class_num, dtype=x.dtype) * (1 - 2 * blur) + blur
    boxes = (location + _cross_entropy(chosen[..., 5:], labels).sum(-1)) * (1 if gt_score is None else gt_score)
    return objects.sum((1, 2, 3)) + jnp.where(matched, boxes, 0).sum(1)


def _anchor_sizes(anchors: Sequence[int], numbers: Sequence[int], like: Array) -> Array:
    return jnp.asarray([anchors[2 * number : 2 * number + 2] for number in numbers], like.dtype)


@rule("yolo_loss", outputs=("loss", "objectness_mask", "gt_match_mask"), lod=False)
def yolo_loss(
    x: Array,
    gt_box: Array,
    gt_label: Array,
    gt_score: Array | None = None,
    *,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int = 1,
    ignore_thresh: float = 0.7,
    downsample_ratio: int = 32,
    use_label_smooth: bool = True,
    scale_x_y: float = 1.0,
) -> tuple[Array, Array, Array]:
    """True boxes are center and size, as fractions of the image. One without size is padding."""
    batch, grid, every = x.shape[0], x.shape[2], range(len(anchors) // 2)
    own, side = _anchor_sizes(anchors, anchor_mask, x), grid * downsample_ratio
    real: Any = (gt_box[..., 2:] >= 1e-6).all(-1)

    # A true box goes to the anchor that is most like it in shape, if that is one of this map's.
    shapes = _corners(0.0, _anchor_sizes(anchors, every, x) / side)
    best = iou(_corners(0.0, gt_box[..., None, 2:]), shapes).argmax(-1)
    slots = jnp.asarray([anchor_mask.index(number) if number in anchor_mask else -1 for number in every], jnp.int32)
    matches = jnp.where(real, slots[best], -1)

    # Objectness is the box's score where one is matched, -1 (ignored) near any true box, and 0 elsewhere.
    centers, sizes = _centers_and_sizes(_predictions(lax.stop_gradient(x), class_num), own, scale_x_y)
    predicted = _corners(centers / grid, sizes / side).reshape(batch, -1, 1, 4)
    near = (iou(predicted, _corners(gt_box[..., :2], gt_box[..., 2:])[:, None]) > ignore_thresh) & real[:, None]
    places = _places(gt_box, matches, x.shape)
    places = jnp.where((places >= 0) & _is_last(places), places, predicted.shape[1])
    objectness = jnp.where(near.any(-1), -1, 0).astype(x.dtype)
    objectness = objectness.at[jnp.arange(batch)[:, None], places].set(1 if gt_score is None else gt_score, mode="drop")
    objectness = objectness.reshape(centers.shape[:4])

    truth = gt_box, gt_label, gt_score
    return _loss(x, truth, objectness, matches, own, class_num, downsample_ratio, use_label_smooth), objectness, matches


@rule("yolo_loss_grad", outputs=("x_grad", "gt_box_grad", "gt_label_grad", "gt_score_grad"), lod=False)
def yolo_loss_grad(
    x: Array,
    gt_box: Array,
    gt_label: Array,
    gt_score: Array | None = None,
    objectness_mask: Array = GIVEN,
    gt_match_mask: Array = GIVEN,
    loss_grad: Array = GIVEN,
    *,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int = 1,
    downsample_ratio: int = 32,
    use_label_smooth: bool = True,
) -> Array:
    # Where true boxes share a prediction, the loss counts them all but Paddle's gradient only the last.
    matches = jnp.where(_is_last(_places(gt_box, gt_match_mask, x.shape)), gt_match_mask, -1)
    truth, own = (gt_box, gt_label, gt_score), _anchor_sizes(anchors, anchor_mask, x)
    _, back = jax.vjp(
        lambda x: _loss(x, truth, objectness_mask, matches, own, class_num, downsample_ratio, use_label_smooth), x
    )
    return back(loss_grad)[0]
