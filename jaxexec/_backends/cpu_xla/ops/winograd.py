"""3x3 convolutions by Winograd's minimal filtering: a quarter of the products for tiles of 4, 4/9 for tiles of 2."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec._backends.cpu_xla.ops import padding as _padding
from jaxexec.rules import Array, Pads, namespace, rule
from jaxexec.translators._shared.barriers import materialize
from jaxexec.translators.image.convolution import conv, explicit_padding

# Of a pixel's sum of squares: the most that it may be, and how many times that of the faintest pixel that is not blank.
MAX_ENERGY, MAX_CONTRAST = 2.0**40, 2.0**18

# By the tile's side, from the points 0, 1, -1 (and 2, -2) and infinity.
_INPUT = {
    2: [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
    4: [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
}
_FILTER = {
    2: np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
    4: np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
}
_OUTPUT = {
    2: [[1, 1, 1, 0], [0, 1, -1, -1]],
    4: [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
}


def _mixed(matrix: list[list[int]], parts: Sequence[Array], axis: int) -> Array:
    """The parts combined by each row of the matrix, stacked on `axis`."""
    rows = []
    for row in matrix:
        first, *others = (part if factor == 1 else part * factor for factor, part in zip(row, parts) if factor)
        rows.append(sum(others, first))
    return jnp.stack(rows, axis)


@rule("cpu.winograd_filter", light=True)
def winograd_filter(filter: Array, *, tile: int) -> Array:
    """From Paddle's layout to [points of a tile, inputs, outputs]."""
    both = np.einsum("ai,bj->baij", _FILTER[tile], _FILTER[tile]).reshape(-1, 9).astype(filter.dtype)
    taps = filter.transpose(2, 3, 1, 0).reshape(9, -1)
    return namespace(filter).matmul(both, taps).reshape(-1, filter.shape[1], filter.shape[0])


def _is_even(x: Array) -> Array:
    """Whether no pixel is so large that its rounding errors, which reach its whole tile, would drown another."""
    energy = (x * x).sum(3)
    faintest = jnp.where(energy == 0, jnp.inf, energy).min((1, 2), keepdims=True)
    return (energy <= jnp.minimum(faintest * MAX_CONTRAST, MAX_ENERGY)).all()


@rule("cpu.winograd", padding=Pads(_padding.convolution, "paddings padding_algorithm tile"), merging="never")
def winograd(
    x: Array,
    filter: Array,
    transformed: Array,
    *,
    tile: int,
    paddings: Sequence[int] = (0, 0),
    padding_algorithm: str = "EXPLICIT",
) -> Array:
    """Channels-last, with strides and dilations of 1. An input with an outlier is convolved directly, by `filter`."""
    sizes = x.shape[1:3]
    padding = explicit_padding(sizes, (3, 3), (1, 1), (1, 1), paddings, padding_algorithm)
    height, width = (size + before + after - 2 for size, (before, after) in zip(sizes, padding))

    def directly(x: Array) -> Array:
        return conv(x, filter, paddings=paddings, padding_algorithm=padding_algorithm, data_format="NHWC")

    def by_tiles(x: Array) -> Array:
        return _by_tiles(x, transformed, tile, [before for before, _ in padding], height, width)

    if any(isinstance(size, int) and size < 1 for size in (*x.shape, height, width)):
        return directly(x)
    return lax.cond(_is_even(x), by_tiles, directly, x)


def _by_tiles(x: Array, filter: Array, tile: int, margins: Sequence[int], height: int, width: int) -> Array:
    batch, *sizes, channels = x.shape
    down, across, side = -(-height // tile), -(-width // tile), tile + 2
    room = [(before, (count + 1) * tile - before - size) for size, count, before in zip(sizes, (down, across), margins)]
    # Each stage is written once; without the barriers XLA would compute it again for every reader.
    x = materialize(jnp.pad(x, [(0, 0), *room, (0, 0)])).reshape(batch, down + 1, tile, across + 1, tile, channels)
    x = materialize(_mixed(_INPUT[tile], [x[:, i // tile :][:, :down, i % tile] for i in range(side)], 0))
    x = _mixed(_INPUT[tile], [x[:, :, :, j // tile :][:, :, :, :across, j % tile] for j in range(side)], 0)
    y = jnp.einsum("ptc,pco->pto", x.reshape(side * side, batch * down * across, channels), filter)
    y = materialize(_mixed(_OUTPUT[tile], list(y.reshape(side, side, batch, down, across, filter.shape[2])), 4))
    y = jnp.asarray(_mixed(_OUTPUT[tile], list(y), 2))
    return y.reshape(batch, down * tile, across * tile, filter.shape[2])[:, :height, :width]
