"""The gradients of convolutions."""

import itertools
import math

from .convolution import conv2d, folded
from .depthwise_gradients import depthwise_grads
from .images import channels_last, image_windows, in_format, slid
from .reductions import parts_for, reduced
from .table import Lazy, fixed, lowers, require

PARTIAL_FLOATS = 1 << 18  # the parts of a filter's gradient together, so that they stay in the cache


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
) -> tuple[Lazy, Lazy]:
    image = channels_last(x.shared(), data_format)
    require(
        filter.ndim == 4 and image.shape[3] == filter.shape[1] * groups, "its filter does not fit its input's channels"
    )
    outputs, inputs, *window = map(fixed, filter.shared().shape)
    rows, columns = image_windows(image, window, strides, dilations, paddings, padding_algorithm)
    around = [one.reach - 1 - fixed(margin) for one in (rows, columns) for margin in (one.before, one.after)]
    grad = channels_last(out_grad.shared(), data_format).shaped_as(slid(image, rows, columns, outputs))
    if groups == outputs > inputs == 1:
        x_grad, filter_grad = depthwise_grads(image, filter, grad, rows, columns)
        return in_format(x_grad, data_format), filter_grad
    require(groups == 1, "it is grouped")
    grad = grad.laid_out().shared()

    depth = math.prod(window) * inputs
    parts = parts_for(math.prod(grad.shape[:3]), PARTIAL_FLOATS // (depth * outputs))
    sums = Lazy.computed_by("filter_grad", (1, parts, depth, outputs), image, grad, y=rows, x=columns)
    filter_grad = reduced(sums, [1], "sum").reshape(*window, inputs, outputs).transpose(3, 2, 0, 1)

    if strides == [1, 1] and min(around) >= 0:
        x_grad = conv2d(grad, _turned(filter), strides, around, "EXPLICIT", dilations, 1, "NHWC")
    else:
        x_grad = folded(grad, filter, image.shape[1:3], rows, columns)
    return in_format(x_grad, data_format), filter_grad


def _turned(filter: Lazy) -> Lazy:
    """The filter of the convolution that takes the result's gradient to the input's."""
    swapped, (height, width) = filter.swapaxes(0, 1), map(fixed, filter.shape[2:])
    if height == width == 1:
        return swapped
    out = Lazy.dense(swapped.shape, (2, 3, 1, 0))
    for y, x in itertools.product(range(height), range(width)):
        swapped[:, :, height - 1 - y, width - 1 - x].write_to(out[:, :, y, x])
    return out
