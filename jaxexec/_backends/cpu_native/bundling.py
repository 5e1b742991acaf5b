"""Passing a segment's small weights as one array.

JAX spends a few microseconds on each argument of a call, since the kernels have pushed its code and data out of the
cache. For a small network with hundreds of weights, that would be a fifth of the time.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxexec._backends.cpu_native.lazy import Lazy
from jaxexec._backends.cpu_native.lowerings import lowering_of
from jaxexec._backends.cpu_native.lowerings.table import lowers
from jaxexec._backends.cpu_native.packing import Packed
from jaxexec._backends.cpu_native.weight_memory import weight_zeros
from jaxexec._core.ir import Op, Region, Value, substitute_operands, values_in
from jaxexec._core.registry import builtin
from jaxexec._core.values import Array, Structured
from jaxexec._core.vartype import VarType
from jaxexec._passes.builder import fixed_values
from jaxexec._passes.partition import Traced, partition
from jaxexec._passes.rewrite import require
from jaxexec.rules import rule

MAX_BUNDLED_ELEMENTS = 1 << 17  # a bundle is a copy, and reading a larger weight takes far longer than passing it
MIN_BUNDLED_WEIGHTS = 8
_LINE = 16  # elements in a cache line, at which each part starts


class Part(NamedTuple):
    """Where an array lies in the bundle. If it is packed, `packed` has the other fields of that."""

    dtype: str
    start: int
    shape: tuple[int, ...]
    packed: tuple[Any, bool] | None

    def of(self, data: Any) -> Any:
        array = data[self.start : self.start + math.prod(self.shape),].reshape(self.shape)
        return Packed(array, *self.packed) if self.packed else array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Bundle(Structured):
    """`data` has an array for each dtype. `others` has, by number, the values that are no such tensors after all."""

    kind = VarType.DENSE_TENSOR
    data: dict[str, Array]
    others: dict[int, Any]
    parts: tuple[Part | None, ...] = field(metadata={"static": True})


@rule("native.bundle", light=True)
def bundle(values: Sequence[Any]) -> Bundle:
    arrays = [value.data if isinstance(value, Packed) else value for value in values]
    parts, sizes = list[Part | None](), Counter[str]()
    for value, array in zip(values, arrays):
        packed = (value.packing, value.is_exact) if isinstance(value, Packed) else None
        if isinstance(array, np.ndarray) and (packed or array.dtype == np.float32) and array.size:
            parts.append(Part(array.dtype.name, sizes[array.dtype.name], array.shape, packed))
            sizes[array.dtype.name] += -(-array.size // _LINE) * _LINE
        else:
            parts.append(None)
    data: dict[str, Any] = {dtype: weight_zeros(size, np.dtype(dtype)) for dtype, size in sizes.items()}
    for place, array in zip(parts, arrays):
        if place:
            data[place.dtype][place.start : place.start + array.size] = array.ravel()
    return Bundle(data, {number: value for number, value in enumerate(values) if not parts[number]}, tuple(parts))


@rule("native.part", merging="never")
def part(bundle: Any, *, number: int) -> Any:
    return place.of(bundle.data[place.dtype]) if (place := bundle.parts[number]) else bundle.others[number]


@lowers("native.part")
def _lowered_part(bundle: Bundle, number: int) -> Any:
    require(place := bundle.parts[number], "it is not a float32 tensor")
    assert place
    return place.of(Lazy.of(bundle.data[place.dtype]))


def bundle_weights(region: Region, weights: Collection[Value]) -> Region:
    """Only the first segment gets a bundle: the ops that take it apart would move there from any other."""
    fixed = fixed_values(region, weights)
    first = next((step.ops for step in partition(region, {}) if isinstance(step, Traced)), ())
    readers = {op for op in first if lowering_of(op) and fixed.isdisjoint(op.outputs)}
    static = {
        v for op in readers for name, arg in op.args.items() if op.rule.params[name].static for v in values_in(arg)
    }
    operands = (value for op in region.ops if op in readers for value in op.operands)
    small = [value for value in dict.fromkeys(operands) if value in fixed and value not in static and _is_small(value)]
    if len(small) < MIN_BUNDLED_WEIGHTS:
        return region
    whole, origin = Value("weights"), next(op.origin for op in first if op in readers)
    parts = {value: Value(value.name, value.type) for value in small}
    return replace(
        region,
        ops=(
            *(op for op in region.ops if not fixed.isdisjoint(op.outputs)),
            Op(builtin("native.bundle"), {"values": tuple(small)}, ((whole,),), origin),
            *(
                Op(builtin("native.part"), {"bundle": whole, "number": number}, ((result,),), origin)
                for number, result in enumerate(parts.values())
            ),
            *(
                substitute_operands(op, parts) if op in readers else op
                for op in region.ops
                if fixed.isdisjoint(op.outputs)
            ),
        ),
    )


def _is_small(value: Value) -> bool:
    return (value.type.dtype is None or value.type.dtype == np.float32) and abs(
        math.prod(value.type.shape or ())
    ) <= MAX_BUNDLED_ELEMENTS
