"""Weights for Winograd's inner product. `csrc/balance.h` has the layout."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxexec._backends.cpu_native.lazy import Lazy
from jaxexec._backends.cpu_native.library import library
from jaxexec._backends.cpu_native.packing import Form, Packed, Packing
from jaxexec._backends.cpu_native.views import Shape
from jaxexec._backends.cpu_native.weight_memory import weight_zeros
from jaxexec._core.values import Array

MAX_SPAN = 384  # places of the depth that a tile sums at a time
_LINE = 16
PAIRED = "float32, by Winograd's inner product if the batch is large"  # what a layer that is being trained runs in


@dataclass(frozen=True)
class Paired(Form):
    """Each row and each column has a scale of its own, which is a power of two. So the packing loses nothing."""

    panel: int

    @cached_property
    def _panels(self) -> Packing:
        return replace(self.plain, panel=self.panel)

    @cached_property
    def _sizes(self) -> tuple[int, int, int]:
        """The depth, the columns of all the panels, and the span."""
        depth = math.prod(self.plain.depth_shape)
        return depth, self._panels.size // depth, -(-depth // (-(-depth // MAX_SPAN) * _LINE)) * _LINE

    @property
    def _size(self) -> int:
        depth, columns, span = self._sizes
        return (depth + 1 + -(-depth // span)) * columns + -(-depth // _LINE) * _LINE + 1

    def packed(self, weight: np.ndarray) -> Packed:
        data = self._panels.pack(weight, weight_zeros(self._size, weight.dtype))
        library().balance(data, *self._sizes, *self.plain.blocks)
        return Packed(data, self)

    def packed_by_kernel(self, matrix: Lazy) -> Packed:
        """On every call, for a weight that changes."""
        return Packed(Lazy.computed_by("balance", [self._size], matrix, numbers=self._sizes[2:]), self)

    def unpack(self, words: Array) -> Array:
        (depth, columns, _), size = self._sizes, self._panels.size
        of_columns, of_rows = words[size : size + columns], words[size + columns : size + columns + depth]
        scaled = words[:size].reshape(-1, depth, self.panel) * of_rows[:, None] * of_columns.reshape(-1, 1, self.panel)
        return self._panels.unpack(scaled.ravel())

    def convolved(self, shape: Shape, image: Lazy, words: Lazy, **fields: Any) -> Lazy:
        fields |= {"panel": self.panel, "numbers": self._sizes[2:]}
        return Lazy.computed_by("conv_paired", shape, image.with_contiguous_rows(), words, **fields)
