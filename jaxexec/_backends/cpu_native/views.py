"""Strided views of buffers. Transposing, slicing, broadcasting and most reshaping only change a view."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Self

import numpy as np

from jaxexec._backends.cpu_native.library import library
from jaxexec._core.padding.guards import at_most, same
from jaxexec._core.padding.shapes import Dim, bound_of
from jaxexec._passes.rewrite import require

Axes = Sequence[int]
Shape = tuple[Dim, ...]
FLOAT32 = np.dtype("float32")


@dataclass(eq=False, slots=True)
class Buffer:
    """Elements that are held as `array`, or that `writers` have yet to compute, before anything else reads it."""

    size: Dim
    dtype: np.dtype[Any] = FLOAT32
    array: Any = None  # XLA's, NumPy's, or one that is `Lent`
    initial: Any = None  # the array that the writers update in place
    writers: list[Any] = field(default_factory=list)
    is_shared: bool = False  # it has several readers, so fusing with its writer would compute it twice


@dataclass(frozen=True, eq=False, slots=True)
class View:
    buffer: Buffer
    shape: Shape
    strides: Shape  # 0 on an axis that is broadcast or has one element
    offset: Dim = 0

    @classmethod
    def dense(
        cls, shape: Sequence[Dim], order: Axes | None = None, room: Sequence[Dim] | None = None, dtype: Any = FLOAT32
    ) -> Self:
        """A new buffer, with its axes in that order from the outermost. With `room`, each axis has that much space."""
        strides: list[Dim] = [0] * len(shape)
        size: Dim = 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = 0 if shape[axis] == 1 else size
            size = size * (room or shape)[axis]
            require(not room or at_most(shape[axis], bound_of(room[axis])), "it does not fit its array")
        require(bound_of(size) < library().max_elements, "its result is too large")
        return cls(Buffer(size, dtype), tuple(shape), tuple(strides))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype

    @property
    def count(self) -> Dim:
        return math.prod(self.shape)

    @property
    def order(self) -> list[int]:
        """The axes as they lie in memory, from the outermost."""
        return descending([bound_of(stride) for stride in self.strides])

    @property
    def has_contiguous_rows(self) -> bool:
        return self.shape[-1] == 1 or self.strides[-1] == 1

    @property
    def is_dense(self) -> bool:
        """Whether its elements lie side by side, in some order of its axes."""
        return self.strides == View.dense(self.shape, self.order).strides

    def on(self, buffer: Buffer) -> Self:
        return type(self)(buffer, self.shape, self.strides, self.offset)

    def permuted(self, axes: Axes) -> Self:
        shape, strides = (tuple(sizes[axis] for axis in axes) for sizes in (self.shape, self.strides))
        return type(self)(self.buffer, shape, strides, self.offset)

    def unpermuted(self, axes: Axes) -> Self:
        return self.permuted(sorted(range(len(axes)), key=axes.__getitem__))

    def narrowed(self, axis: int, start: Dim, length: Dim, step: int = 1) -> Self:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = length, 0 if length == 1 else strides[axis] * step
        return type(self)(self.buffer, tuple(shape), tuple(strides), self.strides[axis] * start + self.offset)

    def broadcast_to(self, shape: Sequence[Dim]) -> Self:
        spare = len(shape) - self.ndim
        require(spare >= 0, "its shapes do not agree")
        for own, size in zip(self.shape, shape[spare:]):
            if own != 1:
                same(own, size)
        return type(self)(self.buffer, tuple(shape), (0,) * spare + self.strides, self.offset)

    def shaped_as(self, shape: Sequence[Dim]) -> Self:
        """Itself, if it has that shape."""
        require(self.ndim == len(shape), "its shapes do not agree")
        for pair in zip(self.shape, shape):
            same(*pair)
        return self

    def viewed(self, shape: Sequence[Dim]) -> Self | None:
        """The same elements in another shape, unless that would merge axes that do not follow each other."""
        strides: list[Dim] = [0] * len(shape)
        for old, new in axis_groups(self.shape, shape):
            if any(self.strides[outer] != self.strides[inner] * self.shape[inner] for outer, inner in pairwise(old)):
                return None
            stride = self.strides[old[-1]] if old else 0
            for axis in reversed(new):
                strides[axis], stride = stride, stride * shape[axis]
        return type(self)(self.buffer, tuple(shape), tuple(strides), self.offset)


def descending(strides: Sequence[int]) -> list[int]:
    """The positions of the strides from the largest. A stride of 0 keeps its place."""
    moving = iter(sorted((axis for axis, stride in enumerate(strides) if stride), key=lambda axis: -strides[axis]))
    return [next(moving) if stride else axis for axis, stride in enumerate(strides)]


def axis_groups(before: Sequence[Dim], after: Sequence[Dim]) -> Iterator[tuple[list[int], list[int]]]:
    """The runs of axes that a reshape turns into each other. Axes of one element are in none."""
    shapes = before, after
    waiting = [[axis for axis, size in enumerate(shape) if size != 1] for shape in shapes]
    while any(waiting):
        groups: tuple[list[int], list[int]] = [], []
        counts: list[Dim] = [1, 1]
        while any(waiting) and (counts[0] != counts[1] or not any(groups)):
            side = int(
                not waiting[0]
                or (bool(waiting[1]) and (bound_of(counts[1]), len(groups[1])) < (bound_of(counts[0]), len(groups[0])))
            )
            groups[side].append(waiting[side].pop(0))
            counts[side] = counts[side] * shapes[side][groups[side][-1]]
        yield groups
