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
from .table import Lazy, Window, agree, fixed, lowers, require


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
    shape, fields = (filter.shape[0], math.prod(filter.shape[1:])), {"y": rows, "x": columns, "groups": groups}
    if fixed(filter.shape[1]) >= library().lanes // 2:  # as for `conv`, fewer channels are read from their planes
        image = image.with_contiguous_rows()
    kernel = "filter_grad_bfloat16" if (dot := dot_code()) else "filter_grad"
    return Lazy.computed_by(kernel, shape, image, grad, dot=dot, **fields).reshape(filter.shape)


def _input_grad(image: Lazy, filter: Lazy, grad: Lazy, rows: Window, columns: Window, groups: int) -> Lazy:
    """Without strides it is a convolution too, which Winograd's algorithm can serve."""
    if any(one.stride > 1 or max(fixed(one.before), fixed(one.after)) >= one.reach for one in (rows, columns)):
        return transposed(grad, filter, image.shape[1:3], rows, columns, groups)
    outputs, inputs, *window = map(fixed, filter.shape)
    turned = packed_filter(filter, filter_packing((inputs * groups, outputs // groups, *window), groups), "turned")
    rows, columns = (
        one._replace(before=one.reach - 1 - one.before, after=one.reach - 1 - one.after) for one in (rows, columns)
    )
    return correlated(grad, turned, rows, columns, groups)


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
        operands = image, filter, _with_even_pixels(grad), rows, columns, groups
        yield in_format(_input_grad(*operands), data_format)
        yield _filter_grad(*operands)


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
