"""The gradients of reading an image between its pixels: at a grid, at displaced taps, or in boxes."""

from collections.abc import Iterator

import numpy as np

from .images import channels_last, in_format
from .integers import number
from .layout import joined
from .products import plain_product
from .reductions import reduced
from .sampling import affine_grid, displaced
from .table import Dim, Lazy, fixed, lowers, require, same

_IDENTITY = np.eye(2, 3, dtype=np.float32)[None]


@lowers("grid_sample_grad", heavy=True, mode=["bilinear", "nearest"], padding_mode=["zeros", "border", "reflection"])
def grid_sample_grad(
    x: Lazy, grid: Lazy, out_grad: Lazy, mode: str, padding_mode: str, align_corners: bool, ties_to_even: bool
) -> Iterator[Lazy]:
    image = channels_last(x, "NCHW")
    require(grid.ndim == 4 and grid.shape[3] == 2, "its grid is not that of an image")
    samples, rows, columns = same(image.shape[0], grid.shape[0]), *grid.shape[1:3]
    grad = channels_last(out_grad, "NCHW").shaped_as((samples, rows, columns, image.shape[3]))
    operands = grad.with_contiguous_rows().shared(), grid.shared()
    fields = {"mode": padding_mode, "numbers": (align_corners, mode == "nearest", ties_to_even)}
    yield in_format(Lazy.computed_by("grid_sample_grad", image.shape, *operands, **fields), "NCHW")
    if mode == "nearest":
        yield number(0, np.float32).broadcast_to(grid.shape)
    else:
        shape = samples, rows * columns, 2
        yield Lazy.computed_by("grid_grad", shape, *operands, image.with_contiguous_rows(), **fields).reshape(
            grid.shape
        )


@lowers("affine_grid_grad", heavy=True)
def affine_grid_grad(input: Lazy, out_grad: Lazy, output_shape: list[Dim], align_corners: bool) -> Lazy:
    """The points that the matrices move are the grid of the identity."""
    require(input.shape[1:] == (2, 3), "its grid is not that of an image")
    points, samples = affine_grid(Lazy.of(_IDENTITY), output_shape, align_corners), input.shape[0]
    grad = out_grad.shaped_as((samples, *points.shape[1:])).reshape(samples, -1, 2).swapaxes(1, 2).shared()
    return joined([plain_product(grad, points.reshape(1, -1, 2)), reduced(grad, [2], "sum")], 2)


@lowers("deformable_conv_grad", heavy=True, groups=[1])
def deformable_conv_grad(
    x: Lazy,
    offset: Lazy,
    filter: Lazy,
    mask: Lazy | None,
    out_grad: Lazy,
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
    deformable_groups: int,
) -> Iterator[Lazy | None]:
    require(filter.ndim == 4, "its filter is not that of an image")
    outputs, inputs, *window = filter_shape = tuple(map(fixed, filter.shape))
    shape, operands, fields = displaced(x, offset, mask, filter_shape, strides, paddings, dilations, deformable_groups)
    image, offsets, factors = (one.shared() for one in operands)
    samples, rows, columns, taps, _ = shape
    grad = channels_last(out_grad, "NCHW").shaped_as((*shape[:3], outputs)).reshape(-1, outputs).shared()
    seen_grad = plain_product(grad, channels_last(filter, "NCHW").reshape(outputs, -1)).reshape(shape).shared()
    yield in_format(Lazy.computed_by("displaced_taps_grad", image.shape, seen_grad, offsets, factors, **fields), "NCHW")

    by_groups = samples, rows, deformable_groups, columns * taps, 3
    slopes = Lazy.computed_by("displacements_grad", by_groups, seen_grad, offsets, factors, image, **fields).shared()
    slopes = slopes.reshape(*by_groups[:3], columns, taps, 3).swapaxes(2, 3)
    yield in_format(slopes.narrowed(5, 0, 2).reshape(*shape[:3], -1), "NCHW")

    seen = Lazy.computed_by("displaced_taps", shape, image, offsets, factors, **fields).reshape(-1, taps * inputs)
    yield in_format(plain_product(grad.swapaxes(0, 1), seen).reshape(outputs, *window, inputs), "NCHW")
    yield mask and in_format(slopes.narrowed(5, 2, 1).reshape(*shape[:3], -1), "NCHW")


@lowers("roi_align_grad", heavy=True, any_type="boxes_num")
def roi_align_grad(
    x: Lazy,
    boxes: Lazy,
    boxes_num: Lazy | None,
    out_grad: Lazy | None,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Lazy:
    require(boxes_num and isinstance(boxes, Lazy) and boxes.ndim == 2, "its boxes are grouped by LoD")
    require(out_grad, "its result has no gradient")
    assert boxes_num and out_grad
    shape = channels_last(x, "NCHW").shape
    grad = channels_last(out_grad, "NCHW").shaped_as((boxes.shape[0], pooled_height, pooled_width, shape[3]))
    operands = grad.with_contiguous_rows(), boxes, boxes_num.reshape(shape[0])
    numbers = spatial_scale, sampling_ratio, aligned
    return in_format(Lazy.computed_by("roi_align_grad", shape, *operands, numbers=numbers), "NCHW")
