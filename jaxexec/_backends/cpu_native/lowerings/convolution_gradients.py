"""The gradients of convolutions and transposed convolutions. Each takes the other to its input's gradient."""

import math
from collections.abc import Iterator
from typing import Any

from jaxexec._backends.cpu_native.library import library

from .convolution import correlated, filter_packing, is_depthwise, transposed
from .depthwise_gradients import depthwise_grads
from .dots import dot_code
from .filters import packed_filter
from .images import channels_last, image_windows, in_format, slid
from .table import Lazy, Window, agree, bound_of, fixed, lowers, require

MAX_SHRINKING = 4  # an input with that many times the result's pixels would mostly convolve the padding of its gradient


def _windows(image: Lazy, filter: Lazy, groups: int, *attributes: Any) -> list[Window]:
    """Those of the convolution of the image with the filter."""
    require(filter.ndim == 4 and groups > 0, "its filter is not that of an image")
    outputs, inputs, *window = map(fixed, filter.shape)
    require(agree(image.shape[3], inputs * groups) and outputs % groups == 0, "its filter does not fit its channels")
    return image_windows(image, window, *attributes)


def _with_even_pixels(image: Lazy) -> Lazy:
    """Part of a concatenation's channels will do."""
    rows = image.viewed((math.prod(image.shape[:3]), image.shape[3]))
    return (image if rows and image.has_contiguous_rows else image.laid_out()).shared()


def _filter_grad(image: Lazy, filter: Lazy, grad: Lazy, rows: Window, columns: Window, groups: int) -> Lazy:
    """Narrow groups share a vector. Each then also gets sums with the inputs of the others, which are dropped."""
    outputs, inputs, *window = map(fixed, filter.shape)
    lanes, width, depth = library().lanes, outputs // groups, inputs * math.prod(window)
    together = max(count for count in range(1, max(lanes // width, 1) + 1) if groups % count == 0)
    if inputs * together >= lanes // 2:  # as for `conv`, fewer channels are read from their planes
        image = image.with_contiguous_rows()
    kernel = "filter_grad_bfloat16" if (dot := dot_code()) else "filter_grad"
    fields = {"y": rows, "x": columns, "groups": groups // together, "dot": dot}
    sums = Lazy.computed_by(kernel, (outputs, together * depth), image, grad, **fields)
    blocks = sums.reshape(-1, together, width, together, depth)
    across, down, row, column, place = blocks.strides
    diagonal = Lazy(sums.buffer, (*blocks.shape[:3], depth), (across, down + column, row, place))
    return diagonal.reshape(filter.shape)


def _input_grad(image: Lazy, filter: Lazy, grad: Lazy, rows: Window, columns: Window, groups: int) -> Lazy:
    """Without strides it is a convolution too, which Winograd's algorithm can serve."""
    before, after = (math.prod(map(bound_of, one.shape[1:3])) for one in (image, grad))
    if before > MAX_SHRINKING * after or any(
        one.stride > 1 or max(fixed(one.before), fixed(one.after)) >= one.reach for one in (rows, columns)
    ):
        return transposed(grad, filter, image.shape[1:3], rows, columns, groups)
    outputs, inputs, *window = map(fixed, filter.shape)
    turned = packed_filter(filter, filter_packing((inputs * groups, outputs // groups, *window), groups), "turned")
    rows, columns = (
        one._replace(before=one.reach - 1 - one.before, after=one.reach - 1 - one.after) for one in (rows, columns)
    )
    return correlated(grad, turned, rows, columns, groups)


def _dense_grads(image: Lazy, filter: Lazy, grad: Lazy, rows: Window, columns: Window, groups: int) -> Iterator[Lazy]:
    """Those of the image and the filter. Rows that a window spans whole, as word vectors, are taken as channels."""
    is_plain = groups == columns.dilation == 1 < columns.size and (columns.before, columns.after) == (0, 0)
    if is_plain and agree(image.shape[2], columns.size):
        turned = filter.transpose(0, 3, 1, 2)
        flat = turned.reshape(filter.shape[0], -1, rows.size, 1).shared()
        found = _dense_grads(image.reshape(*image.shape[:2], 1, -1).shared(), flat, grad, rows, Window(), groups)
        yield next(found).reshape(image.shape)
        yield next(found).reshape(turned.shape).transpose(0, 2, 3, 1)
    else:
        yield _input_grad(image, filter, grad, rows, columns, groups)
        yield _filter_grad(image, filter, grad, rows, columns, groups)


@lowers("conv2d_grad", heavy=True)
def conv2d_grad(
    x: Lazy,
    filter: Lazy,
    out_grad: Lazy,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: str,
    dilations: list[int],
    groups: int,
    data_format: str,
) -> Iterator[Lazy]:
    image, filter = channels_last(x.shared(), data_format), filter.shared()
    rows, columns = _windows(image, filter, groups, strides, dilations, paddings, padding_algorithm)
    grad = channels_last(out_grad, data_format).shaped_as(slid(image, rows, columns, filter.shape[0]))
    if is_depthwise(filter.shape, groups):
        x_grad, filter_grad = depthwise_grads(image, filter, grad, rows, columns)
        yield from (in_format(x_grad, data_format), filter_grad)
    else:
        found = _dense_grads(image, filter, _with_even_pixels(grad), rows, columns, groups)
        yield in_format(next(found), data_format)
        yield next(found)


@lowers("conv2d_transpose_grad", "output_size output_padding", heavy=True, padding_algorithm=["EXPLICIT", "VALID"])
def conv2d_transpose_grad(
    x: Lazy,
    filter: Lazy,
    out_grad: Lazy,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: str,
    dilations: list[int],
    groups: int,
    data_format: str,
) -> Iterator[Lazy]:
    image, filter = channels_last(x.shared(), data_format), filter.shared()
    grad = channels_last(out_grad, data_format).with_contiguous_rows().shared()
    rows, columns = _windows(grad, filter, groups, strides, dilations, paddings, padding_algorithm)
    image = image.shaped_as(slid(grad, rows, columns, filter.shape[0]))
    yield in_format(correlated(grad, filter, rows, columns, groups), data_format)
    if is_depthwise(filter.shape, groups):
        yield depthwise_grads(grad, filter, image, rows, columns)[1]
    else:
        yield _filter_grad(grad, filter, _with_even_pixels(image), rows, columns, groups)
