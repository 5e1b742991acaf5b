"""Sliding, global and adaptive pools."""

import math
from collections.abc import Iterator

import numpy as np

from .elementwise import step
from .images import channels_last, image_windows, in_format, slid
from .padding import padded
from .reductions import reduced
from .table import Dim, Lazy, Window, bound_of, fixed, lowers, positive, require

_LOWEST = float(np.finfo(np.float32).min)  # Paddle's maximum pools start from it


def _adaptive(image: Lazy, counts: list[Dim], mode: str) -> Lazy:
    require(len(counts) == 2, "its windows are not those of an image")
    shape = image.shape[0], *counts, image.shape[3]
    return Lazy.computed_by("adaptive_pool", shape, image.with_contiguous_rows(), mode=mode)


@lowers("max_pool2d_with_index", heavy=True)
def max_pool_with_index(
    x: Lazy, kernel_size: list[Dim], strides: list[int], paddings: list[int], ceil_mode: bool, adaptive: bool
) -> Iterator[Lazy]:
    image = channels_last(x, "NCHW").with_contiguous_rows()
    if adaptive:  # Paddle has no other adaptive maximum, so only a gradient is likely to read the indices
        out = _adaptive(image, kernel_size, "max")
        yield in_format(out, "NCHW")
        _, places = Lazy.all_computed_by("pool_indices", [out.shape] * 2, image.shared(), mode="adaptive")
    else:
        windows = image_windows(image, list(map(fixed, kernel_size)), strides, [1, 1], paddings[:2], "EXPLICIT")
        rows, columns = (one.rounded_up(ceil_mode) for one in windows)
        shape = slid(image, rows, columns, image.shape[3])
        out, places = Lazy.all_computed_by("pool_indices", [shape] * 2, image, y=rows, x=columns)
        yield in_format(out, "NCHW")
    yield in_format(places, "NCHW")


def _require_inside(window: Window, length: Dim) -> None:
    """Paddle's mean of a window outside the image is NaN or 0, by how far outside it lies."""
    reason = "one of its windows may lie outside the image"
    require(fixed(window.before) < window.size, reason)
    if fixed(window.after) >= window.size:
        rest = length + window.before - (window.places(length) - 1) * window.stride  # from the last window's start
        require(bound_of(rest) > 0, reason)
        positive(rest)


@lowers("pool2d", heavy=True, pooling_type=["max", "avg"])
def pool2d(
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
    image, is_mean = channels_last(x, data_format), pooling_type == "avg"
    require(not adaptive or (is_mean and not global_pooling), "it is adaptive in a way that Paddle does not document")
    if global_pooling or (adaptive and list(kernel_size) == [1, 1]):
        out = reduced(image, (1, 2), "mean" if is_mean else "max")
        return in_format(out if is_mean else out.then(step("clamp", _LOWEST, math.inf)), data_format)
    if adaptive:
        return in_format(_adaptive(image, kernel_size, "mean"), data_format)
    windows = image_windows(image, list(map(fixed, kernel_size)), strides, [1, 1], paddings, padding_algorithm)
    rows, columns = (one.rounded_up(ceil_mode) for one in windows)
    is_uneven = is_mean and not exclusive and any(fixed(one.after) > fixed(one.before) for one in (rows, columns))
    if is_uneven:  # Paddle counts the leading padding at both ends, and nothing beyond that
        margins = {axis: (fixed(one.before),) * 2 for axis, one in ((1, rows), (2, columns)) if one.before}
        image, exclusive = padded(image, margins, 0, range(4)) if margins else image, True
        rows, columns = (one._replace(before=0, after=one.after - one.before) for one in (rows, columns))
    if is_mean and exclusive and padding_algorithm != "SAME":
        _require_inside(rows, image.shape[1])
        _require_inside(columns, image.shape[2])
    mode = "max" if not is_mean else "mean_inside" if exclusive else "mean"
    shape = slid(image, rows, columns, image.shape[3])
    out = Lazy.computed_by("pool", shape, image.with_contiguous_rows(), mode=mode, y=rows, x=columns)
    return in_format(out, data_format)
