"""Convolutions and transposed convolutions."""

from collections.abc import Sequence
from dataclasses import replace

from jaxexec._backends.cpu_native.library import library
from jaxexec._core import context

from .images import channels_last, image_windows, in_format, slid
from .table import Dim, Lazy, Packed, Packing, Window, fixed, lowers, require


def _is_depthwise(shape: Sequence[int], groups: int) -> bool:
    return groups == shape[0] > 1 and shape[1] == 1


def _filter_packing(shape: tuple[int, ...], groups: int) -> Packing:
    require(len(shape) == 4 and groups > 0 and shape[0] % groups == 0, "its filter does not fit its groups")
    if _is_depthwise(shape, groups):
        return replace(Packing.of(shape, (2, 3, 1, 0), 3), panel=groups)
    return Packing.of(shape, (2, 3, 1, 0), 3, groups)


def _patch_packing(shape: tuple[int, ...], groups: int) -> Packing:
    require(len(shape) == 4 and groups == 1, "it is grouped")
    return Packing.of(shape, (0, 2, 3, 1), 1)


@lowers("conv2d", heavy=True, packs=("filter", lambda op, shape: _filter_packing(shape, op["groups"])))
def conv2d(
    x: Lazy,
    filter: Lazy | Packed,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: str,
    dilations: list[int],
    groups: int,
    data_format: str,
) -> Lazy:
    image, packing = channels_last(x, data_format), _filter_packing(tuple(map(fixed, filter.shape)), groups)
    outputs, inputs, *window = packing.shape
    require(image.shape[3] == inputs * groups, "its filter does not fit its input's channels")
    rows, columns = image_windows(image, window, strides, dilations, paddings, padding_algorithm)
    kernel = "depthwise" if _is_depthwise(packing.shape, groups) else "conv"
    if kernel == "depthwise" or inputs * groups >= library().lanes // 2:  # fewer are gathered from their planes
        image = image.with_contiguous_rows()
    shape, weights = slid(image, rows, columns, outputs), packing.for_kernel(filter)
    mode = "direct" if kernel == "conv" and context.current().origin.exact else ""  # the planner may not use Winograd
    fields = {"mode": mode, "y": rows, "x": columns, "groups": groups, "panel": packing.panel}
    return in_format(Lazy.computed_by(kernel, shape, image, weights, **fields), data_format)


@lowers(
    "conv2d_transpose",
    heavy=True,
    packs=("filter", lambda op, shape: _patch_packing(shape, op["groups"])),
    padding_algorithm=["EXPLICIT", "VALID"],
)
def conv2d_transpose(
    x: Lazy,
    filter: Lazy | Packed,
    output_size: list[Dim],
    strides: list[int],
    paddings: list[int],
    output_padding: list[int],
    padding_algorithm: str,
    groups: int,
    dilations: list[int],
    data_format: str,
) -> Lazy:
    image, packing = channels_last(x, data_format), _patch_packing(tuple(map(fixed, filter.shape)), groups)
    inputs, _, *window = packing.shape
    require(image.shape[3] == inputs, "its filter does not fit its input's channels")
    require({len(output_size or ()), len(output_padding)} <= {0, 2}, "its output's size is not that of an image")
    rows, columns = image_windows(image, window, strides, dilations, paddings, padding_algorithm)
    counts = []
    for axis, least in enumerate((rows.covered(image.shape[1]), columns.covered(image.shape[2]))):
        extra = fixed(output_size[axis] - least) if output_size else output_padding[axis] if output_padding else 0
        require(0 <= extra < strides[axis], "its output's size is out of reach")
        counts.append(least + extra)
    return in_format(folded(image, filter, counts, rows, columns), data_format)


def folded(image: Lazy, filter: Lazy | Packed, sizes: Sequence[Dim], rows: Window, columns: Window) -> Lazy:
    """A 1x1 convolution gives each pixel's patch of the result, and `fold` adds the patches up."""
    packing = _patch_packing(tuple(map(fixed, filter.shape)), 1)
    image, weights = image.with_contiguous_rows(), packing.for_kernel(filter)
    patches = Lazy.computed_by("conv", (*image.shape[:3], *packing.blocks), image, weights, panel=packing.panel)
    return Lazy.computed_by("fold", (image.shape[0], *sizes, packing.shape[1]), patches, y=rows, x=columns)
