"""The ops that the passes on feature pyramids insert."""

from dataclasses import replace

from .elementwise import combined
from .padding import padded
from .products import matmul
from .table import Lazy, Window, lowers, same


@lowers("pyramid.add_taps", heavy=True)
def add_taps(x: Lazy, block: list[int]) -> Lazy:
    samples, height, width, channels = x.shape
    rows, columns = (Window(factor + 2, factor, 1, 1) for factor in block)
    shape = samples, height * block[0], width * block[1], channels // 9
    return Lazy.computed_by("add_taps", shape, x.with_contiguous_rows(), y=rows, x=columns)


@lowers("pyramid.add_lateral", heavy=True)
def add_lateral(x: Lazy, y: Lazy, widening: Lazy, filter: Lazy, gate: Lazy | None) -> Lazy:
    """Each image has a filter of its own, so each row of the window is a batched product."""
    samples, height, width, inputs = (*map(same, y.shape[:3], x.shape), y.shape[3])
    widenings = widening.reshape(1, 1, -1, inputs).swapaxes(2, 3).broadcast_to((samples, 1, inputs, filter.shape[1]))
    taps = filter.transpose(2, 3, 1, 0).reshape(9, filter.shape[1], -1)
    filters = matmul(combined("multiply", widenings, gate) if gate else widenings, taps).shared()
    image = padded(y, {1: (1, 1), 2: (1, 1)}, 0, range(4))
    for row in range(3):
        seen = image.narrowed(1, row, height).narrowed(2, 0, width)
        windows = replace(seen, shape=(*seen.shape[:3], 3 * inputs), strides=(*seen.strides[:3], 1))  # they overlap
        x = combined("add", matmul(windows, filters.narrowed(1, 3 * row, 3).reshape(samples, 1, 3 * inputs, -1)), x)
    return x
