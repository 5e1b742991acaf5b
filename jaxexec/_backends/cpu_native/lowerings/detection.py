"""The heads of detectors: decoding boxes, pooling over them, and suppressing those that overlap."""

import numpy as np

from .images import channels_last, in_format
from .table import Lazy, lowers, require, same


@lowers("yolo_box", heavy=True, any_type="img_size")
def yolo_box(
    x: Lazy,
    img_size: Lazy,
    anchors: list[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool,
    scale_x_y: float,
    iou_aware: bool,
    iou_aware_factor: float,
) -> tuple[Lazy, ...]:
    image, count = channels_last(x, "NCHW").with_contiguous_rows(), len(anchors) // 2
    samples, height, width, channels = image.shape
    require(channels == count * (5 + class_num + iou_aware), "its channels do not fit its anchors")
    shapes = [(samples, count, height, width, length) for length in (4, class_num)]
    operands = image, img_size.shaped_as((samples, 2)), Lazy.of(np.array(anchors, np.float32))
    mode, numbers = (
        "clipped" if clip_bbox else "unclipped",
        (conf_thresh, downsample_ratio, scale_x_y, iou_aware_factor),
    )
    found = Lazy.all_computed_by("yolo_box", shapes, *operands, mode=mode, numbers=numbers)
    return tuple(result.reshape(samples, -1, result.shape[-1]) for result in found)


@lowers("roi_align", heavy=True, any_type="boxes_num")
def roi_align(
    x: Lazy,
    boxes: Lazy,
    boxes_num: Lazy | None,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Lazy:
    require(boxes_num and isinstance(boxes, Lazy) and boxes.ndim == 2, "its boxes are grouped by LoD")
    assert boxes_num
    image = channels_last(x, "NCHW").with_contiguous_rows()
    shape, counts = (boxes.shape[0], pooled_height, pooled_width, image.shape[3]), boxes_num.reshape(image.shape[0])
    numbers = spatial_scale, sampling_ratio, aligned
    return in_format(Lazy.computed_by("roi_align", shape, image, boxes, counts, numbers=numbers), "NCHW")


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
