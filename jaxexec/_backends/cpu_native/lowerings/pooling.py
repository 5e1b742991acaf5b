"""Pools and reductions."""

import math
from collections.abc import Collection

import numpy as np

from jaxexec._backends.cpu_native.instructions import Window
from jaxexec._backends.cpu_native.lowerings.elementwise import step
from jaxexec._backends.cpu_native.lowerings.images import channels_last, in_format, margins, window_count
from jaxexec._backends.cpu_native.lowerings.layout import axis_of
from jaxexec._backends.cpu_native.lowerings.table import lowers
from jaxexec._backends.cpu_native.sizes import Size, count_of, fixed
from jaxexec._backends.cpu_native.tensor import Tensor
from jaxexec._passes.rewrite import require

_LOWEST = float(np.finfo(np.float32).min)  # Paddle's maximum pools start from it


def reduced(x: Tensor, axes: Collection[int], mode: str) -> Tensor:
    """The sum, mean or maximum, which keeps the rank. The kernel takes axes that are neighbours in memory."""
    order = x.order
    places = [place for place, axis in enumerate(order) if axis in axes and x.shape[axis] != 1]
    if not places:
        return x
    if any(axis not in axes and x.shape[axis] != 1 for axis in order[places[0] : places[-1]]):
        order.sort(key=lambda axis: axis in axes)
        places = [len(order) - len(axes), len(order) - 1]
    y, first, last = x.laid_out(order).permuted(order), places[0], places[-1] + 1
    parts = (y.shape[: min(first, 1)], y.shape[1:first], y.shape[first:last], y.shape[last:])
    samples, rows, length, columns = map(count_of, parts)
    out = Tensor.computed_by(
        "reduce", (samples, rows, 1, columns), y.reshape(samples, rows, length, columns), mode=mode
    )
    return out.reshape([1 if axis in axes else x.shape[axis] for axis in order]).unpermuted(order)


def _reduction(mode: str) -> None:
    @lowers(mode)
    def lowering(x: Tensor, axis: list[Size], keepdim: bool, reduce_all: bool) -> Tensor:
        axes = range(x.ndim) if reduce_all or not axis else {axis_of(one, x.ndim) for one in axis}
        out = reduced(x, axes, mode)
        return out if keepdim else out.permuted([other for other in range(x.ndim) if other not in axes])


for _mode in ("sum", "mean", "max"):
    _reduction(_mode)


@lowers("pool2d", heavy=True, pooling_type=["max", "avg"])
def pool2d(
    x: Tensor,
    kernel_size: list[Size],
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool,
    exclusive: bool,
    data_format: str,
    pooling_type: str,
    global_pooling: bool,
    adaptive: bool,
    padding_algorithm: str,
) -> Tensor:
    image, is_mean, window = channels_last(x, data_format), pooling_type == "avg", list(map(fixed, kernel_size))
    require(not adaptive or (is_mean and not global_pooling), "it is adaptive in a way that Paddle does not document")
    if global_pooling or (adaptive and window == [1, 1]):
        out = reduced(image, (1, 2), "mean" if is_mean else "max")
        return in_format(out if is_mean else out.then(step("clamp", _LOWEST, math.inf)), data_format)
    if adaptive:
        sizes = list(map(fixed, image.shape[1:3]))
        require(len(window) == 2 and min(window) > 0, "its windows are not those of an image")
        require(not any(size % count for size, count in zip(sizes, window)), "its windows differ in size")
        window = strides = [size // count for size, count in zip(sizes, window)]
        padding_algorithm, ceil_mode = "VALID", False
    padding = margins(image, window, strides, paddings, padding_algorithm)
    counts = []
    for size, width, stride, (before, after) in zip(image.shape[1:3], window, strides, padding):
        after += (stride - 1) * ceil_mode
        counts.append(window_count(size, width, stride, before + after))
        if is_mean and exclusive and padding_algorithm != "SAME":
            require(max(fixed(before), fixed(after)) < width, "one of its windows may lie outside the image")
        elif is_mean and not exclusive:
            require(fixed(after) <= fixed(before), "its last windows may have a smaller divisor")
    rows, columns = (Window(width, stride, 1, pair[0]) for width, stride, pair in zip(window, strides, padding))
    mode = "max" if not is_mean else "mean_inside" if exclusive else "mean"
    shape = (image.shape[0], *counts, image.shape[3])
    out = Tensor.computed_by("pool", shape, image.with_contiguous_rows(), mode=mode, y=rows, x=columns)
    return in_format(out, data_format)
