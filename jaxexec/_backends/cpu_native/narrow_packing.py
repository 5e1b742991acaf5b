"""Weights in fewer bits than float32. They are packed as words, each with several places of the depth.

`csrc/kernels/narrow_conv.h` and `widened_conv.h` have the layouts.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxexec._backends.cpu_native.lazy import Lazy
from jaxexec._backends.cpu_native.library import Dot
from jaxexec._backends.cpu_native.packing import Form, Packed, Packing
from jaxexec._backends.cpu_native.views import Shape
from jaxexec._backends.cpu_native.weight_memory import weight_zeros
from jaxexec._core.values import Array, namespace
from jaxexec._core.vartype import BFLOAT16

HIGHEST = 127  # the level of a column's largest weight
_ONE = np.ones(1, np.float32)


@dataclass(frozen=True)
class NarrowPacking(Form):
    @property
    def _inputs_axis(self) -> int:
        return self.plain.order[self.plain.depth_axes - 1]

    @property
    def _depth_axes(self) -> tuple[int, ...]:
        return self.plain.order[: self.plain.depth_axes]

    def _with_inputs(self, count: int, whole_depth: bool = False) -> Packing:
        """For a tensor with that size in place of the input channels, and if so asked 1 in place of the window."""
        sizes = dict.fromkeys(self._depth_axes * whole_depth, 1) | {self._inputs_axis: count}
        return replace(self.plain, shape=tuple(sizes.get(axis, size) for axis, size in enumerate(self.shape)))

    def _words(self, numbers: np.ndarray, pack: int, bits: int, is_kept: bool = False) -> np.ndarray:
        """`pack` neighbouring input channels share an element. The numbers are integers, or the bits of floats."""
        before, count = (slice(None),) * self._inputs_axis, -(-self.shape[self._inputs_axis] // pack)
        packing, unsigned = self._with_inputs(count), numbers.view(f"u{numbers.itemsize}")
        joined = np.zeros(packing.shape, f"u{pack * bits // 8}")
        for place in range(pack):
            part = unsigned[*before, place::pack] & (1 << bits) - 1
            joined[*before, : part.shape[len(before)]] |= np.left_shift(part, place * bits, dtype=joined.dtype)
        return packing.pack(joined, weight_zeros(packing.size, joined.dtype) if is_kept else None).view(np.int32)

    def _numbers(self, words: Array, pack: int, bits: int) -> tuple[Array, Array]:
        """What `_words` was given, each at the top of an int32; and the words that follow."""
        axis, xp = self._inputs_axis, namespace(words)
        packing = self._with_inputs(-(-self.shape[axis] // pack))
        size = packing.size * pack * bits // 32
        joined = packing.unpack(words[:size].view(f"i{pack * bits // 8}")).astype(np.int32)
        apart = xp.stack([joined >> place * bits << 32 - bits for place in range(pack)], axis + 1)
        apart = apart.reshape(self._with_inputs(packing.shape[axis] * pack).shape)
        return apart[*(slice(None),) * axis, : self.shape[axis]], words[size:]

    def _levels(self, words: Array, pack: int, bits: int = 8) -> tuple[Array, Array]:
        numbers, rest = self._numbers(words, pack, bits)
        return (numbers >> 32 - bits).astype(np.float32), rest

    def _quantized(self, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Levels, and the scale of each column. That of a column which is not finite is not, either."""
        largest = np.maximum(weight.max(self._depth_axes, keepdims=True), -weight.min(self._depth_axes, keepdims=True))
        levels = weight * np.nan_to_num(HIGHEST / largest, posinf=0)
        return np.rint(levels, out=levels).astype(np.int8), largest / HIGHEST

    def _joined(self, *parts: np.ndarray, is_exact: bool = False) -> Packed:
        words = weight_zeros(sum(part.size for part in parts), np.dtype("int32"))
        np.concatenate([part.view(np.int32) for part in parts], out=words)
        return Packed(words, self, is_exact)


@dataclass(frozen=True)
class Bfloat16(NarrowPacking):
    """Without a dot product, the kernel widens the weights again and computes in float32."""

    dot: Dot | None

    @property
    def size(self) -> int:
        """In words."""
        return self._with_inputs(-(-self.shape[self._inputs_axis] // 2)).size

    def packed(self, weight: np.ndarray) -> Packed:
        return Packed(self._words(weight.astype(BFLOAT16), 2, 16, is_kept=True), self, is_exact=False)

    def unpack(self, words: Array) -> Array:
        return self._numbers(words, 2, 16)[0].copy().view(np.float32)

    def convolved(self, shape: Shape, image: Lazy, words: Lazy, **fields: Any) -> Lazy:
        if not self.dot:
            return Lazy.computed_by("conv_widened", shape, image, words, mode="bfloat16", numbers=(8,), **fields)
        return Lazy.computed_by("conv_bfloat16", shape, image, words, dot=self.dot.code, **fields)


@dataclass(frozen=True)
class Levels(NarrowPacking):
    """For a product whose input holds levels too, in the range `inputs`."""

    dot: Dot
    inputs: tuple[float, ...]

    def packed(self, weight: np.ndarray) -> Packed:
        levels = weight.astype(np.int8)
        restored = levels.astype(np.float32)
        is_exact = np.array_equal(restored.view(np.int32), weight.view(np.int32))  # -0.0 is not
        if not is_exact and not np.array_equal(restored, weight):
            return self.plain.packed(weight)
        sums = self._with_inputs(1, True).pack(levels.sum(self._depth_axes, np.int32, keepdims=True))
        return self._joined(self._words(levels, self.dot.pack, 8), sums, is_exact=is_exact)

    def unpack(self, words: Array) -> Array:
        return self._levels(words, self.dot.pack)[0]

    def convolved(self, shape: Shape, image: Lazy, words: Lazy, **fields: Any) -> Lazy:
        """The kernel quantizes as it reads, so it takes over that step from whatever made the levels."""
        scales, numbers = [Lazy.of(_ONE)] * 2, self.inputs
        image, step = image.before_last_step("quantize", lambda step: not any(any(y.strides) for y in step.operands))
        if step:
            scales, numbers = [Lazy(y.buffer, (1,), (0,), y.offset) for y in step.operands], step.numbers
        return Lazy.computed_by("conv_int8", shape, image, words, *scales, numbers=numbers, dot=self.dot.code, **fields)


@dataclass(frozen=True)
class Int8(NarrowPacking):
    """The kernel quantizes each pixel of the input by a scale of its own.

    A channel whose values are large tends to have small weights, and one scale would be coarse for all the others. So
    each channel is first multiplied by a factor that follows the size of its weights, and those are divided by it.
    """

    dot: Dot

    def _grouped(self, array: Any) -> Any:
        """With the groups apart on a first axis."""
        return array.reshape(self.plain.groups, -1, *array.shape[1:])

    def _factors(self, weight: np.ndarray) -> np.ndarray:
        others = tuple(axis + 1 for axis in range(weight.ndim) if axis != self._inputs_axis)
        squares = np.square(weight)
        squares *= np.nan_to_num(1 / squares.mean(self._depth_axes, keepdims=True), posinf=0)
        sizes = self._grouped(squares).mean(others, keepdims=True)
        factors: np.ndarray = np.nan_to_num(sizes, nan=1).clip(2.0**-20, 2.0**20) ** np.float32(0.25)
        return factors

    def packed(self, weight: np.ndarray) -> Packed:
        factors = self._factors(weight)
        levels, scales = self._quantized((self._grouped(weight) / factors).reshape(self.shape))
        sums = self._with_inputs(1).pack(levels.sum(self._inputs_axis, np.int32, keepdims=True))
        scales = self._with_inputs(1, True).pack(scales)
        return self._joined(self._words(levels, self.dot.pack, 8), sums, scales, factors.ravel())

    def unpack(self, words: Array) -> Array:
        (levels, rest), columns = self._levels(words, self.dot.pack), self._with_inputs(1, True)
        rest = rest[self._with_inputs(1).size :].view(np.float32)
        shape = [size if axis == self._inputs_axis else 1 for axis, size in enumerate(self.shape)]
        weight: Array = self._grouped(levels * columns.unpack(rest)) * rest[columns.size :].reshape(-1, *shape)
        return weight.reshape(self.shape)

    def convolved(self, shape: Shape, image: Lazy, words: Lazy, **fields: Any) -> Lazy:
        inputs = image.with_contiguous_rows(), words, Lazy.of(_ONE), Lazy.of(_ONE)
        return Lazy.computed_by("conv_int8", shape, *inputs, mode="dynamic", dot=self.dot.code, **fields)


_TO_POINTS = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)  # from three taps
_TO_TAPS = np.array([[1, 0, 0, 0], [0, 1, -1, 0], [0, 0, 0, 1]], np.float32)


@dataclass(frozen=True)
class Winograd(NarrowPacking):
    """Each point of each 3x3 part of the filter is a matrix, and is packed as a group of a 1x1 filter is."""

    dot: Dot

    @property
    def _parts(self) -> tuple[int, int]:
        return self.shape[2] // 3, self.shape[3] // 3

    @property
    def _points(self) -> NarrowPacking:
        (outputs, inputs, *_), groups = self.shape, 16 * math.prod(self._parts)
        plain = Packing.of((groups * outputs, inputs), (1, 0), 1, groups)
        return Int8(plain, self.dot) if self.dot.type == "int8" else Bfloat16(plain, self.dot)

    def packed(self, weight: np.ndarray) -> Packed:
        down, across = self._parts
        taps = weight.reshape(-1, down, 3, across, 3).transpose(1, 3, 2, 4, 0).reshape(down * across, 9, -1)
        points = np.kron(_TO_POINTS, _TO_POINTS) @ taps
        return Packed(self._points.packed(points.reshape(self._points.shape)).data, self, is_exact=False)

    def unpack(self, words: Array) -> Array:
        taps: Array = np.kron(_TO_TAPS, _TO_TAPS) @ self._points.unpack(words).reshape(*self._parts, 16, -1)
        return taps.reshape(*self._parts, 3, 3, -1).transpose(4, 0, 2, 1, 3).reshape(self.shape)

    def convolved(self, shape: Shape, image: Lazy, words: Lazy, **fields: Any) -> Lazy:
        inputs = image.with_contiguous_rows(), words
        return Lazy.computed_by(f"winograd_{self.dot.type}", shape, *inputs, dot=self.dot.code, **fields)


@dataclass(frozen=True)
class WidenedIntegers(NarrowPacking):
    """For a dense layer that computes in float32. Each `span` inputs of a column have a scale."""

    bits: int
    span: int

    @property
    def _scales(self) -> Packing:
        return self._with_inputs(-(-self.shape[self._inputs_axis] // self.span))

    def packed(self, weight: np.ndarray) -> Packed:
        return self.from_levels(*self._quantized(weight))

    def from_levels(self, levels: np.ndarray, scales: np.ndarray) -> Packed:
        words = self._words(levels, 32 // self.bits, self.bits)
        return self._joined(words, self._scales.pack(scales.reshape(self._scales.shape)))

    def levels(self, words: Array) -> tuple[Array, Array]:
        return self._levels(words, 32 // self.bits, self.bits)

    def unpack(self, words: Array) -> Array:
        levels, rest = self.levels(words)
        spans = np.arange(self.shape[self._inputs_axis]) // self.span
        return levels * self._scales.unpack(rest.view(np.float32)).take(spans, self._inputs_axis)

    def convolved(self, shape: Shape, image: Lazy, words: Lazy, **fields: Any) -> Lazy:
        mode = f"int{self.bits}"
        return Lazy.computed_by("conv_widened", shape, image, words, mode=mode, numbers=(self.span,), **fields)
