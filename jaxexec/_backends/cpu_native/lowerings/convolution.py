"""Convolutions and transposed convolutions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jaxexec._backends.cpu_native.library import library
from jaxexec._backends.cpu_native.narrow_packing import NarrowPacking
from jaxexec._backends.cpu_native.packing import Form
from jaxexec._core import context

from .images import channels_last, image_windows, in_format, slid
from .table import Dim, Lazy, Packed, Packing, Shape, Window, agree, bound_of, fixed, lowers, require

MAX_PLANAR_STRIDE, MAX_PLANAR_REACH = 4, 256  # along a row; `conv_planar` copies every pixel that a window spans
MIN_NARROW_ROW = 5  # channels; fewer are read from their planes, as are fewer than half a vector of float32


def _form_of(weight: Lazy | Packed) -> Form | None:
    """None unless it is packed for another kernel than `conv`."""
    return weight.packing if isinstance(weight, Packed) and isinstance(weight.packing, Form) else None


def convolved(shape: Shape, image: Lazy, weight: Lazy | Packed, packing: Packing, **fields: Any) -> Lazy:
    """By the kernel for which the weight is packed."""
    if isinstance(weight, Packed) and (form := _form_of(weight)):
        require(form.plain == packing, "its weight is packed for another kernel")
        return form.convolved(shape, image, weight.words, panel=packing.panel, **fields)
    mode = "direct" if context.current().origin.exact else ""  # the planner may not use Winograd
    return Lazy.computed_by("conv", shape, image, packing.for_kernel(weight), mode=mode, panel=packing.panel, **fields)


def _suits_planes(shape: Shape, weight: Lazy | Packed, rows: Window, columns: Window, groups: int) -> bool:
    """Whether a row of the result fills vectors twice as well as a pixel's channels would."""
    lanes, outputs, width = library().lanes, fixed(shape[3]) // groups, bound_of(shape[2])
    is_compact = columns.stride <= MAX_PLANAR_STRIDE and columns.reach <= MAX_PLANAR_REACH
    return not _form_of(weight) and is_compact and rows.size * columns.size > 1 and 2 * outputs <= min(lanes, width)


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
    require(agree(image.shape[3], inputs * groups), "its filter does not fit its input's channels")
    rows, columns = image_windows(image, window, strides, dilations, paddings, padding_algorithm)
    is_depthwise = _is_depthwise(packing.shape, groups)
    shape, fields = slid(image, rows, columns, outputs), {"y": rows, "x": columns, "groups": groups}
    if not is_depthwise and _suits_planes(shape, filter, rows, columns, groups):
        operands = image.swapaxes(2, 3), packing.for_kernel(filter)
        out = Lazy.computed_by("conv_planar", (*shape[:2], outputs, shape[2]), *operands, panel=packing.panel, **fields)
        return in_format(out.swapaxes(2, 3), data_format)
    is_narrow = isinstance(_form_of(filter), NarrowPacking)
    if is_depthwise or inputs * groups >= (MIN_NARROW_ROW if is_narrow else library().lanes // 2):
        image = image.with_contiguous_rows()
    if is_depthwise:
        return in_format(Lazy.computed_by("depthwise", shape, image, packing.for_kernel(filter), **fields), data_format)
    return in_format(convolved(shape, image, filter, packing, **fields), data_format)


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
    require(agree(image.shape[3], inputs), "its filter does not fit its input's channels")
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
    patches = convolved((*image.shape[:3], *packing.blocks), image.with_contiguous_rows(), filter, packing)
    if (patches.shape[2], sizes[1], columns.size, columns.before) == (1, 1, 1, 0):  # a signal, which is best a row
        shape = image.shape[0], 1, sizes[0], packing.shape[1]
        signal = Lazy.computed_by("fold", shape, patches.swapaxes(1, 2), x=rows).swapaxes(1, 2)
        # The layers that follow will take pixels along their vectors.
        return signal.laid_out((0, 3, 1, 2)) if 2 * shape[3] <= library().lanes else signal
    return Lazy.computed_by("fold", (image.shape[0], *sizes, packing.shape[1]), patches, y=rows, x=columns)
