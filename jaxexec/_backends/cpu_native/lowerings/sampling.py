"""Reading an image between its pixels: at the points of a grid, or at a convolution's displaced taps."""

from typing import Any

import numpy as np

from .convolution import convolved
from .images import channels_last, image_windows, in_format, slid
from .table import Dim, Lazy, Packed, Packing, Shape, fixed, lowers, require, same

_ONE = np.ones(1, np.float32)


@lowers("grid_sample", heavy=True, mode=["bilinear", "nearest"], padding_mode=["zeros", "border", "reflection"])
def grid_sample(x: Lazy, grid: Lazy, mode: str, padding_mode: str, align_corners: bool, ties_to_even: bool) -> Lazy:
    image = channels_last(x, "NCHW").with_contiguous_rows()
    require(grid.ndim == 4 and grid.shape[3] == 2, "its grid is not that of an image")
    shape = same(image.shape[0], grid.shape[0]), *grid.shape[1:3], image.shape[3]
    numbers = align_corners, mode == "nearest", ties_to_even
    return in_format(Lazy.computed_by("grid_sample", shape, image, grid, mode=padding_mode, numbers=numbers), "NCHW")


@lowers("affine_grid", heavy=True)
def affine_grid(input: Lazy, output_shape: list[Dim], align_corners: bool) -> Lazy:
    require(len(output_shape) == 4 and input.shape[1:] == (2, 3), "its grid is not that of an image")
    return Lazy.computed_by("affine_grid", (input.shape[0], *output_shape[2:], 2), input, numbers=(align_corners,))


def _filter_packing(shape: tuple[int, ...], groups: int) -> Packing:
    require(len(shape) == 4 and groups == 1, "it is grouped")
    return Packing.of(shape, (2, 3, 1, 0), 3)


@lowers("deformable_conv", heavy=True, packs=("filter", lambda op, shape: _filter_packing(shape, op["groups"])))
def deformable_conv(
    x: Lazy,
    offset: Lazy,
    filter: Lazy | Packed,
    mask: Lazy | None,
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
    deformable_groups: int,
    groups: int,
) -> Lazy:
    """A 1x1 convolution of what the taps see."""
    packing = _filter_packing(tuple(map(fixed, filter.shape)), groups)
    shape, operands, fields = displaced(x, offset, mask, packing.shape, strides, paddings, dilations, deformable_groups)
    seen = Lazy.computed_by("displaced_taps", shape, *operands, **fields).reshape(*shape[:3], -1)
    return in_format(convolved((*shape[:3], packing.shape[0]), seen, filter, packing), "NCHW")


def displaced(
    x: Lazy,
    offset: Lazy,
    mask: Lazy | None,
    filter_shape: tuple[int, ...],
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
    groups: int,
) -> tuple[Shape, tuple[Lazy, Lazy, Lazy], dict[str, Any]]:
    """The shape, the operands and the fields of `displaced_taps`."""
    image, (outputs, inputs, *window) = channels_last(x, "NCHW"), filter_shape
    require(image.shape[3] == inputs and len(paddings) == 2, "its filter does not fit its input")
    rows, columns = image_windows(image, window, strides, dilations, paddings, "EXPLICIT")
    pixels, taps = slid(image, rows, columns, outputs)[:3], rows.size * columns.size

    def of_each_tap(values: Lazy, *inner: int) -> Lazy:
        values = channels_last(values, "NCHW")
        values = values.shaped_as((*pixels, values.shape[3])).broadcast_to((*pixels, values.shape[3]))
        return values.reshape(*pixels, groups, taps, *inner)

    factors = of_each_tap(mask) if mask else Lazy.of(_ONE).broadcast_to((*pixels, groups, taps))
    operands = image.with_contiguous_rows(), of_each_tap(offset, 2), factors
    return (*pixels, taps, inputs), operands, {"y": rows, "x": columns, "groups": groups}
