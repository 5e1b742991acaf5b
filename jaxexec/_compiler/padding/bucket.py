"""A bucket: the bounds of a padded executable. Padding inputs up to them, and cropping results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxexec._compiler.staging import Staging
from jaxexec._core.padding.context import Lent, Padding, dims_of
from jaxexec._core.padding.guards import positive
from jaxexec._core.padding.shapes import Dim, Formulas, SymbolicDim
from jaxexec._core.values import Ragged, Structured, aligned_zeros, dense, is_jax, ready

Extents = tuple[tuple[int, ...], ...]  # for each input, the sizes that padding could change
Address = tuple[int, int]  # an input, and one of its extents
Groups = tuple[tuple[Address, ...], ...]  # each is one run-time size, which those extents share


def extents_of(value: Any) -> tuple[int, ...]:
    """A tensor's shape; for a Ragged, followed by its number of sequences at each level and their longest length."""
    if isinstance(value, Ragged):
        return (*value.data.shape, *(len(level) - 1 for level in value.offsets), value.longest)
    return () if value is None or isinstance(value, Structured) else tuple(value.shape)


@dataclass(frozen=True)
class Bucket:
    """If it `lends`, nothing is padded. Its bounds are then only the sizes that it was traced with, and no limit."""

    extents: Extents
    groups: Groups
    lends: bool = False
    hosted: tuple[int, ...] = ()  # further inputs that it is lent, whose sizes are fixed

    @classmethod
    def around(cls, extents: Extents, groups: Groups, bounds: Sequence[int]) -> Bucket:
        changed = list(extents)
        for group, bound in zip(groups, bounds):
            for number, axis in group:
                changed[number] = (*changed[number][:axis], bound, *changed[number][axis + 1 :])
        return cls(tuple(changed), groups)

    @cached_property
    def bounds(self) -> list[int]:
        return sizes_in(self.extents, self.groups)

    @cached_property
    def _padded_inputs(self) -> set[int]:
        return {number for group in self.groups for number, _ in group}

    @cached_property
    def _lent_inputs(self) -> set[int]:
        return self._padded_inputs.union(self.hosted) if self.lends else set()

    @property
    def volume(self) -> int:
        return math.prod(self.bounds)

    def covers(self, extents: Extents) -> bool:
        if list(map(len, extents)) != list(map(len, self.extents)):
            return False
        sizes = sizes_in(extents, self.groups)
        within = all(size >= 1 and (self.lends or size <= bound) for size, bound in zip(sizes, self.bounds))
        return within and Bucket.around(self.extents, self.groups, sizes).extents == extents

    def pad(self, inputs: Sequence[Any], staging: Staging | None = None) -> list[Any]:
        padded = list(inputs)
        for number in () if self.lends else self._padded_inputs:
            padded[number] = _pad(inputs[number], self.extents[number], staging)
        return padded

    def pad_on_device(self, inputs: Sequence[Any]) -> list[Any] | None:
        """None unless a dense tensor that it pads is on the device already. Each new shape compiles one small op."""
        padded = list(inputs)
        if not (resident := [number for number in self._padded_inputs if is_jax(inputs[number])]):
            return None
        for number in resident:
            if (x := inputs[number]).shape != self.extents[number]:
                padded[number] = jnp.pad(x, [(0, bound - size) for size, bound in zip(x.shape, self.extents[number])])
        return self.pad(padded)

    def abstract(self, inputs: Sequence[Any]) -> list[Any]:
        """Stand-ins for the padded inputs, which have only shapes and dtypes."""
        shaped = list(inputs)
        for number in self._padded_inputs:
            value, extents = inputs[number], self.extents[number]
            data: Any = jax.ShapeDtypeStruct(extents[: dense(value).ndim], dense(value).dtype)
            offsets: Any = tuple(jax.ShapeDtypeStruct((count + 1,), np.int32) for count in extents[data.ndim : -1])
            shaped[number] = Ragged(data, offsets, extents[-1]) if isinstance(value, Ragged) else data
        return shaped

    def for_xla(self, inputs: Sequence[Any]) -> list[Any]:
        """The inputs, with None for those that are lent."""
        return [None if number in self._lent_inputs else x for number, x in enumerate(inputs)]

    def enter(self, inputs: Sequence[Any], padding: Padding) -> list[Any]:
        """The inputs as a padded trace sees them."""
        dims: list[list[Dim]] = [list(extents) for extents in self.extents]
        for size, (group, bound) in enumerate(zip(self.groups, self.bounds)):
            for number, axis in group:
                dims[number][axis] = padding.shape_env.input(size, bound)
        entered = []
        for number, (value, own) in enumerate(zip(inputs, dims)):
            is_outline = own[:1] == [0] and not isinstance(value, Ragged)  # as `xshape` makes one, to carry a shape
            if number in self._lent_inputs:
                entered.append(padding.lend([*own[:is_outline], *map(positive, own[is_outline:])], value.dtype))
                continue
            if is_outline and number in self._padded_inputs:
                entered.append(padding.outline(value, own))
                continue
            if isinstance(value, Ragged):
                padding.counts += zip(value.offsets, own[value.data.ndim :])
            entered.append(padding.padded(value, own[: dense(value).ndim]) if own else value)
        return entered


def sizes_in(extents: Extents, groups: Groups) -> list[int]:
    return [extents[number][axis] for (number, axis), *_ in groups]


def _pad(value: Any, extents: tuple[int, ...], staging: Staging | None) -> Any:
    if extents_of(value) == extents:
        return value
    data = np.asarray(dense(value))
    room = (staging.room if staging else aligned_zeros)(extents[: data.ndim], data.dtype)
    room[tuple(map(slice, data.shape))] = data
    if not isinstance(value, Ragged):
        return room
    counts = extents[data.ndim :]
    offsets = [
        np.asarray(level)[np.minimum(np.arange(count + 1), len(level) - 1)]
        for level, count in zip(value.offsets, counts)
    ]
    return replace(value, data=room, offsets=tuple(offsets), longest=extents[-1])


@dataclass(frozen=True)
class Crops:
    """How to get a padded executable's real results."""

    formulas: Formulas
    terms: list[tuple[int | None, ...]]  # for each extent of each result, the term that gives it, if it is padded

    @classmethod
    def of(cls, results: Sequence[Any], padding: Padding) -> Crops:
        terms = []
        for result in results:
            plain, dims = padding.plain(result), [] if isinstance(result, Lent) else list(dims_of(result))
            dims += [padding.count_of(level) for level in plain.offsets] if isinstance(plain, Ragged) else []
            terms.append(tuple(size.term if isinstance(size, SymbolicDim) else None for size in dims))
        is_cropped = any(term is not None for own in terms for term in own) or padding.counts
        return cls(padding.shape_env.formulas, terms if is_cropped else [])

    def apply(self, results: Sequence[Any], values: Sequence[int], on_device: bool = False) -> list[Any]:
        return [
            _crop(result, [None if term is None else values[term] for term in terms], on_device)
            for result, terms in zip(results, self.terms)
        ]


def _crop(result: Any, sizes: list[int | None], on_device: bool) -> Any:
    wholes = [None] * len(sizes) if isinstance(result, Ragged) else extents_of(result)
    if all(size in (None, whole) for size, whole in zip(sizes, wholes)):
        return result
    if on_device and is_jax(result):
        return result[tuple(map(slice, sizes))]
    data = np.asarray(ready(dense(result)))
    data = data[tuple(slice(size) for size in sizes[: data.ndim])]
    if not isinstance(result, Ragged):
        return data
    counts = sizes[len(data.shape) :]
    return Ragged.of(
        data,
        [np.asarray(level)[: None if count is None else count + 1] for level, count in zip(result.offsets, counts)],
    )
