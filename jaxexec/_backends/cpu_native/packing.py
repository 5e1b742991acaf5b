"""Weights in the order in which the kernels read them: [group][panel][depth][column]."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxexec._backends.cpu_native.lazy import Lazy
from jaxexec._backends.cpu_native.library import library
from jaxexec._backends.cpu_native.views import Shape
from jaxexec._backends.cpu_native.weight_memory import weight_zeros
from jaxexec._core.values import Array, Encoded, aligned_zeros, namespace
from jaxexec._passes.rewrite import require
from jaxexec.rules import rule


@dataclass(frozen=True)
class Packing:
    """With its axes in `order`, a weight is a matrix whose rows are the first `depth_axes`."""

    shape: tuple[int, ...]
    order: tuple[int, ...]
    depth_axes: int
    groups: int
    panel: int
    blocks: tuple[int, ...]  # the columns of a group; several if the memory holds several matrices, as a GRU's does

    @classmethod
    def of(cls, shape: tuple[int, ...], order: tuple[int, ...], depth_axes: int, groups: int = 1) -> Packing:
        """For products. The panels are equally wide, and as few as the registers allow."""
        columns, lanes = math.prod(shape[axis] for axis in order[depth_axes:]) // groups, library().lanes
        panels = -(-columns // library().max_panel)
        return cls(shape, order, depth_axes, groups, -(-columns // (panels * lanes)) * lanes, (columns,))

    @property
    def depth_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.order[: self.depth_axes])

    @property
    def size(self) -> int:
        return sum(math.prod(self._packed_shape(columns)) for columns in self.blocks)

    def _packed_shape(self, columns: int) -> tuple[int, ...]:
        return self.groups, -(-columns // self.panel), *self.depth_shape, self.panel

    def pack(self, weight: np.ndarray, zeros: np.ndarray | None = None) -> np.ndarray:
        """Into the start of `zeros`, if they are given."""
        packed = aligned_zeros((self.size,), weight.dtype) if zeros is None else zeros
        depth = math.prod(self.depth_shape)
        source, start = weight.transpose(self.order), 0
        matrices = np.split(source.ravel(), depth * np.cumsum(self.blocks[:-1])) if self.blocks[1:] else [source]
        for matrix, columns in zip(matrices, self.blocks):
            shape = self._packed_shape(columns)
            panels, start = packed[start : start + math.prod(shape)].reshape(shape), start + math.prod(shape)
            matrix = np.moveaxis(matrix.reshape(*self.depth_shape, self.groups, columns), -2, 0)
            for number, first in enumerate(range(0, columns, self.panel)):
                panels[:, number, ..., : columns - first] = matrix[..., first : first + self.panel]
        return packed

    def packed(self, weight: np.ndarray) -> Packed:
        return Packed(self.pack(weight, weight_zeros(self.size, weight.dtype)), self)

    def unpack(self, packed: Array) -> Array:
        matrices, start, xp = [], 0, namespace(packed)
        for columns in self.blocks:
            shape = self._packed_shape(columns)
            panels, start = packed[start : start + math.prod(shape)].reshape(shape), start + math.prod(shape)
            matrix = xp.moveaxis(panels, (0, 1), (-3, -2)).reshape(*self.depth_shape, self.groups, -1)
            matrices.append(matrix[..., :columns].ravel())
        arranged = xp.concatenate(matrices).reshape([self.shape[axis] for axis in self.order])
        weight: Array = arranged.transpose(np.argsort(self.order)).copy()
        return weight

    def for_kernel(self, weight: Lazy | Packed) -> Lazy:
        """A weight that the program computes is packed on every call. The spare columns may then hold anything."""
        if isinstance(weight, Packed):
            require(weight.packing == self, "its weight is packed for another kernel")
            return weight.words
        require(len(self.blocks) == 1, "its weight is computed by the program")
        (columns,), axes = self.blocks, list(range(self.depth_axes))
        matrix = weight.transpose(self.order).reshape(*self.depth_shape, self.groups, columns)
        out = Lazy.dense(self._packed_shape(columns))
        whole, rest = divmod(columns, self.panel)
        for first, count, width in (0, whole, self.panel), (whole, 1, rest):
            if count and width:
                part = matrix.narrowed(matrix.ndim - 1, first * self.panel, count * width)
                part = part.reshape(*matrix.shape[:-1], count, width)
                part = part.transpose(len(axes), len(axes) + 1, *axes, len(axes) + 2)
                part.write_to(out.narrowed(1, first, count).narrowed(out.ndim - 1, 0, width))
        return out.reshape(self.size)


@dataclass(frozen=True)
class Form(ABC):
    """A packing for another kernel than `conv`. `plain` is how the same weight is packed for that."""

    plain: Packing

    @property
    def shape(self) -> tuple[int, ...]:
        return self.plain.shape

    @abstractmethod
    def packed(self, weight: np.ndarray) -> Packed: ...

    @abstractmethod
    def unpack(self, words: Array) -> Array:
        """The weight that the kernel computes with."""

    @abstractmethod
    def convolved(self, shape: Shape, image: Lazy, words: Lazy, **fields: Any) -> Lazy: ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Packed(Encoded):
    """A packed weight. An op that no kernel takes after all gets it unpacked."""

    data: Any  # an array, or while tracing a Lazy
    packing: Any = field(metadata={"static": True})  # a Packing or a Form
    is_exact: bool = field(default=True, metadata={"static": True})

    @property
    def shape(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = self.packing.shape
        return shape

    @property
    def words(self) -> Lazy:
        return self.data if isinstance(self.data, Lazy) else Lazy.of(self.data)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @cached_property
    def signature(self) -> str:
        return repr((self.packing, self.is_exact))

    def decoded(self) -> Array:
        weight: Array = self.packing.unpack(self.data)
        return weight


@rule("native.pack", light=True)
def pack(weight: Array, scales: Array | None = None, *, packing: Any) -> Packed | Array:
    """A variable may have been set to something that its program does not declare, which is left as it is."""
    if weight.shape != packing.shape or (scales is None and weight.dtype != np.float32):
        return weight
    packed: Packed = packing.packed(*(np.asarray(given) for given in (weight, scales) if given is not None))
    return packed
