"""Convolutions and transposed convolutions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jaxexec._backends.cpu_native.library import library
from jaxexec._backends.cpu_native.narrow_packing import NarrowPacking
from jaxexec._backends.cpu_native.packing import Form
from jaxexec._core import context

from .dots import dot_code
from .filters import packed_filter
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


def is_depthwise(shape: Sequence[Dim], groups: int) -> bool:
    return shape[0] == groups > 1 and shape[1] == 1


def filter_packing(shape: tuple[int, ...], groups: int) -> Packing:
    require(len(shape) == 4 and groups > 0 and shape[0] % groups == 0, "its filter does not fit its groups")
    if is_depthwise(shape, groups):
        return replace(Packing.of(shape, (2, 3, 1, 0), 3), panel=groups)
    return Packing.of(shape, (2, 3, 1, 0), 3, groups)


def _patch_packing(shape: tuple[int, ...], groups: int) -> Packing:
    require(len(shape) == 4 and groups == 1, "it is grouped")
    return Packing.of(shape, (0, 2, 3, 1), 1)


@lowers("conv2d", heavy=True, packs=("filter", lambda op, shape: filter_packing(shape, op["groups"])))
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
    image = channels_last(x, data_format)
    require(len(filter.shape) == 4, "its filter is not that of an image")
    rows, columns = image_windows(
        image, list(map(fixed, filter.shape[2:])), strides, dilations, paddings, padding_algorithm
    )
    return in_format(correlated(image, filter, rows, columns, groups), data_format)


def correlated(image: Lazy, filter: Lazy | Packed, rows: Window, columns: Window, groups: int) -> Lazy:
    """The convolution of a channels-last image, by the kernel that suits it."""
    packing = filter_packing(tuple(map(fixed, filter.shape)), groups)
    outputs, inputs, *_ = packing.shape
    require(agree(image.shape[3], inputs * groups), "its filter does not fit its input's channels")
    shape, fields = slid(image, rows, columns, outputs), {"y": rows, "x": columns, "groups": groups}
    if is_depthwise(packing.shape, groups):
        return Lazy.computed_by("depthwise", shape, image.with_contiguous_rows(), packing.for_kernel(filter), **fields)
    filter = packed_filter(filter, packing) if isinstance(filter, Lazy) else filter
    if _suits_planes(shape, filter, rows, columns, groups):
        operands = image.swapaxes(2, 3), packing.for_kernel(filter)
        out = Lazy.computed_by("conv_planar", (*shape[:2], outputs, shape[2]), *operands, panel=packing.panel, **fields)
        return out.swapaxes(2, 3)
    if inputs * groups >= (MIN_NARROW_ROW if isinstance(_form_of(filter), NarrowPacking) else library().lanes // 2):
        image = image.with_contiguous_rows()
    return convolved(shape, image, filter, packing, **fields)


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
    image = channels_last(x, data_format)
    require(len(filter.shape) == 4, "its filter is not that of an image")
    inputs, _, *window = map(fixed, filter.shape)
    require(agree(image.shape[3], inputs), "its filter does not fit its input's channels")
    require(groups > 0 and inputs % groups == 0, "its filter does not fit its groups")
    require({len(output_size or ()), len(output_padding)} <= {0, 2}, "its output's size is not that of an image")
    rows, columns = image_windows(image, window, strides, dilations, paddings, padding_algorithm)
    counts = [
        transposed_size(one, image.shape[1 + axis], (output_size or [])[axis:], output_padding[axis:])
        for axis, one in enumerate((rows, columns))
    ]
    return in_format(transposed(image, filter, counts, rows, columns, groups), data_format)


def transposed_size(window: Window, places: Dim, output_size: list[Dim], output_padding: list[int]) -> Dim:
    """Along one axis, with which the two lists start unless they are empty."""
    least: Dim = window.covered(places)
    extra = fixed(output_size[0] - least) if output_size else output_padding[0] if output_padding else 0
    require(0 <= extra < window.stride, "its output's size is out of reach")
    return least + extra


def transposed(
    image: Lazy, filter: Lazy | Packed, sizes: Sequence[Dim], rows: Window, columns: Window, groups: int
) -> Lazy:
    """A 1x1 convolution gives each pixel's patch of the result, and the patches are added up."""
    inputs, outputs, height, width = map(fixed, filter.shape)
    image, shape = image.with_contiguous_rows(), (image.shape[0], *sizes, outputs * groups)
    fields: dict[str, Any] = {"y": rows, "x": columns}
    if isinstance(filter, Lazy) and is_depthwise(filter.shape, groups):
        weights = filter_packing((inputs, outputs, height, width), groups).for_kernel(filter)
        return Lazy.computed_by("depthwise_transposed", shape, image, weights, **fields)
    if isinstance(filter, Packed):  # the planner can run these two in strips with their neighbours
        packing = _patch_packing(filter.shape, groups)
        kernel, operands = "fold", [convolved((*image.shape[:3], *packing.blocks), image, filter, packing)]
    else:
        packing = Packing.of((groups * height * width * outputs, inputs // groups), (1, 0), 1, groups)
        kernel, operands = "conv_transposed", [image, packed_filter(filter, packing, "patches").words]
        fields |= {"groups": groups, "panel": packing.panel, "dot": dot_code()}
    if (image.shape[2], sizes[1], columns.size, columns.before) != (1, 1, 1, 0):
        return Lazy.computed_by(kernel, shape, *operands, **fields)
    # A signal is best a row. The layers that follow will take pixels along their vectors.
    shape, operands[0] = (shape[0], 1, sizes[0], shape[3]), operands[0].swapaxes(1, 2)
    signal = Lazy.computed_by(kernel, shape, *operands, **fields | {"y": Window(), "x": rows}).swapaxes(1, 2)
    return signal.laid_out((0, 3, 1, 2)) if 2 * outputs * groups <= library().lanes else signal
