"""Coding, clipping and comparing boxes. A box is (left, top, right, bottom) on the last axis.

`pixel` is 1 where coordinates number pixels, so that a box includes its last one, and 0 where they are continuous.
"""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from jaxexec.rules import GIVEN, Array, OpError, Ragged, Scalar, dense, namespace, rule


def image_offsets(boxes: Array | Ragged, counts: Array | None = None) -> Array:
    """Where each image's boxes start, and the last one's end: from their counts if given, else from their LoD."""
    if counts is not None:
        xp = namespace(counts)
        return xp.concatenate([xp.zeros(1, np.int32), xp.cumsum(counts.reshape(-1), dtype=np.int32)])
    if not isinstance(boxes, Ragged):
        raise OpError("it cannot tell which image a box is in. Give the count for each image, or feed boxes with LoD.")
    return boxes.offsets[-1]


def group_of_rows(offsets: Array, rows: Scalar) -> Array:
    """The group that each row is in. Rows past the last offset count to the last group."""
    xp = namespace(offsets)
    return (xp.arange(rows, dtype=np.int32)[:, None] >= offsets[1:-1]).sum(1, dtype=np.int32)


def sizes_of(boxes: Array, pixel: int) -> Array:
    return boxes[..., 2:] - boxes[..., :2] + pixel


def area_of(boxes: Array, pixel: int) -> Array:
    return (boxes[..., 2] - boxes[..., 0] + pixel) * (boxes[..., 3] - boxes[..., 1] + pixel)


def shared_sides(first: Array, second: Array) -> list[Array]:
    """The width and the height of the boxes' intersection, negative where they are apart."""
    xp = namespace(first, second)
    return [
        xp.minimum(first[..., axis + 2], second[..., axis + 2]) - xp.maximum(first[..., axis], second[..., axis])
        for axis in (0, 1)
    ]


def iou(first: Array, second: Array, pixel: int = 0, epsilon: float = 0.0) -> Array:
    """Intersection over union of boxes that broadcast."""
    width, height = (namespace(side).maximum(side + pixel, 0) for side in shared_sides(first, second))
    shared = width * height
    return shared / (area_of(first, pixel) + area_of(second, pixel) - shared + epsilon)


def decode(priors: Array, deltas: Array, pixel: int, largest: float = np.inf) -> Array:
    """The priors, moved by the first two deltas and scaled by the exponentials of the rest, which `largest` bounds."""
    xp = namespace(priors, deltas)
    sizes = sizes_of(priors, pixel)
    centers = deltas[..., :2] * sizes + (priors[..., :2] + sizes / 2)
    half = xp.exp(xp.minimum(deltas[..., 2:], largest)) * sizes / 2
    return xp.concatenate([centers - half, centers + half - pixel], -1)


def clip_to_image(boxes: Array, height_width: Array, pixel: int) -> Array:
    xp = namespace(boxes, height_width)
    return xp.maximum(xp.minimum(boxes, xp.tile(height_width[..., ::-1], 2) - pixel), 0)


def _encode(priors: Array, targets: Array, pixel: int) -> Array:
    xp = namespace(priors, targets)
    sizes = sizes_of(priors, pixel)
    # The pixel shifts the prior's center, but not the target's.
    moves = ((targets[..., :2] + targets[..., 2:]) / 2 - (priors[..., :2] + sizes / 2)) / sizes
    return xp.concatenate([moves, xp.log(abs(sizes_of(targets, pixel) / sizes))], -1)


@rule("box_coder", outputs=("output_box",), light=True, lod=False)
def box_coder(
    prior_box: Array | Ragged,
    prior_box_var: Array | None = None,
    target_box: Array | Ragged = GIVEN,
    *,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: Sequence[float] = (),
) -> Array | Ragged:
    if code_type not in ("encode_center_size", "decode_center_size"):
        raise OpError(f"its code_type is {code_type!r}, and must be 'encode_center_size' or 'decode_center_size'")
    priors, targets, pixel = dense(prior_box), dense(target_box), int(not box_normalized)
    scales = np.asarray(variance or 1, targets.dtype) if prior_box_var is None else prior_box_var
    owner = target_box
    if code_type == "encode_center_size":
        out = _encode(priors, targets[:, None], pixel) / scales
    else:
        if axis == 1:
            owner, priors, scales = prior_box, priors[:, None], scales[:, None] if scales.ndim == 2 else scales
        out = decode(priors, scales * targets, pixel)
    return owner.with_data(out) if isinstance(owner, Ragged) else out


@rule("box_clip", outputs=("output",), light=True, lod=False)
def box_clip(input: Ragged, im_info: Array) -> Ragged:
    boxes = input.data
    sizes = namespace(im_info).floor(im_info[:, :2] / im_info[:, 2:3] + 0.5)  # of the images before they were scaled
    sizes = sizes[group_of_rows(input.offsets[-1], boxes.shape[0])]
    tiles = boxes.reshape(boxes.shape[0], math.prod(boxes.shape[1:]) // 4, 4)
    return input.with_data(clip_to_image(tiles, sizes[:, None], 1).reshape(boxes.shape))


@rule("box_decoder_and_assign", outputs=("decode_box", "output_assign_box"), light=True, lod="prior_box")
def box_decoder_and_assign(
    prior_box: Array, prior_box_var: Array, target_box: Array, box_score: Array, *, box_clip: float = 4.135
) -> tuple[Array, Array]:
    xp = namespace(prior_box)
    deltas = target_box.reshape(*box_score.shape, 4) * prior_box_var.reshape(-1)[:4]
    decoded = decode(prior_box[:, None], deltas, 1, box_clip)
    # The background, class 0, stands for the prior itself with a score of -1.
    background = np.arange(box_score.shape[1]) == 0
    best = xp.where(background, -1, box_score).argmax(1)[:, None, None]
    assigned = xp.take_along_axis(xp.where(background[:, None], prior_box[:, None], decoded), best, 1)
    return decoded.reshape(target_box.shape), assigned[:, 0]


@rule("iou_similarity", light=True, lod="x")
def iou_similarity(x: Array, y: Array, *, box_normalized: bool = True) -> Array:
    return iou(x[:, None], y, int(not box_normalized), 1e-10)


@rule("polygon_box_transform", outputs=("output",))
def polygon_box_transform(input: Array) -> Array:
    """Offsets from the cells of a map at a quarter of the image's size, as coordinates. Even channels hold x."""
    channels, rows, columns = jnp.ix_(*(jnp.arange(size, dtype=jnp.int32) for size in input.shape[1:]))
    return (4 * jnp.where(channels % 2 == 0, columns, rows)).astype(input.dtype) - input
