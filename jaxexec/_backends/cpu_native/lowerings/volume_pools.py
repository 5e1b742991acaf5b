"""Pools in three dimensions, and their gradients. Each slice is pooled as an image, and then the depth as rows.

In that order, the first of equal maxima is the one that Paddle finds first.
"""

from functools import partial
from typing import Any

from .pooling import pool2d
from .pooling_gradients import pool2d_grad
from .table import Dim, Lazy, lowers, require
from .volumes import as_images, as_volume, channels_last, in_format


def pool3d(
    out_grad: Lazy | None,
    x: Lazy,
    kernel_size: list[Dim],
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool,
    exclusive: bool,
    data_format: str,
    pooling_type: str,
    global_pooling: bool,
    adaptive: bool,
    padding_algorithm: str,
) -> Lazy:
    """Or with `out_grad`, the gradient of `x`."""
    volume, sides = channels_last(x, data_format), len(paddings) // 3
    is_plain = len(kernel_size) == len(strides) == 3 and len(paddings) in (3, 6)
    require(is_plain, "its windows are not those of a volume")
    rest: Any = ceil_mode, exclusive, "NHWC", pooling_type, global_pooling, adaptive, padding_algorithm
    images, within = as_images(volume), (kernel_size[1:], strides[1:], paddings[sides:])
    pooled = pool2d(images.shared() if out_grad else images, *within, *rest)
    (samples, slices), (height, width, channels) = volume.shape[:2], pooled.shape[1:]
    rows = pooled.reshape(samples, slices, height * width, channels)
    across = [kernel_size[0], height * width if adaptive else 1], [strides[0], 1], [*paddings[:sides], *[0] * sides]
    if not out_grad:
        out = pool2d(rows, *across, *rest)
        return in_format(out.reshape(*out.shape[:2], height, width, channels), data_format)
    grad = channels_last(out_grad, data_format)
    grad = grad.shaped_as((*grad.shape[:2], height, width, channels)).with_contiguous_rows()
    grad = pool2d_grad(rows, grad.reshape(*grad.shape[:2], *rows.shape[2:]), *across, *rest).reshape(pooled.shape)
    return in_format(as_volume(pool2d_grad(images, grad, *within, *rest), samples, slices), data_format)


lowers("pool3d", heavy=True, pooling_type=["max", "avg"])(partial(pool3d, None))
lowers("pool3d_grad", "out", heavy=True, pooling_type=["max", "avg"])(pool3d)
