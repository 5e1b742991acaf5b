"""What a variable holds while a program runs. A dense tensor is a bare NumPy or JAX array."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxexec._core.vartype import VarType

ALIGNMENT = 64
Array: TypeAlias = np.ndarray | jax.Array  # a NumPy array when it is known while tracing, else a JAX array
INHERITED_CLIENTS: list[Any] = []  # those of XLA that a forked child has replaced, whose threads it lacks


def is_jax(value: Any) -> bool:
    return isinstance(value, (jax.Array, jax.core.Tracer))


def is_traced(value: Any) -> bool:
    """Whether the value exists only inside a computation that is being traced."""
    return isinstance(value, jax.core.Tracer)


def namespace(*arrays: Any) -> Any:
    """NumPy when none of the arrays is a JAX value, else `jax.numpy`."""
    return jnp if any(is_jax(array) for array in arrays) else np


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    """XLA reads an array in place only if it starts at a multiple of `ALIGNMENT` bytes."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)


def address_of(array: np.ndarray) -> int:
    """Of a contiguous array. Where it can, it takes a third of the time of NumPy's `ctypes.data`."""
    if array.flags.writeable and array.size:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    return int(array.ctypes.data)


def absolute(x: Array) -> Array:
    """`abs(x)`. A type checker cannot follow the built-in through a union."""
    return x.__abs__()


def ready(array: Any) -> Any:
    """Wait for an array, and raise if computing it failed. NumPy aborts the process on one that was never allocated."""
    return array.block_until_ready() if hasattr(array, "block_until_ready") else array


def to_host(value: Any) -> Any:
    """The value with every array in it as NumPy. This waits for the device."""
    return jax.tree.map(lambda leaf: np.asarray(ready(leaf)) if is_jax(leaf) else leaf, value)


def is_inherited(leaf: Any) -> bool:
    """Whether it is a JAX array from before a fork. NumPy can read it, but JAX would wait for ever to copy it."""
    if not INHERITED_CLIENTS or not is_jax(leaf) or is_traced(leaf):
        return False
    return next(iter(leaf.sharding.device_set)).client in INHERITED_CLIENTS


def without_inherited(value: Any) -> Any:
    """The value with every such array in it as NumPy, in the same memory."""
    return to_host(value) if INHERITED_CLIENTS and any(map(is_inherited, jax.tree.leaves(value))) else value


class Structured:
    """The base of every value that is not a bare array. A rule takes one only if its annotation names the class."""

    kind: ClassVar[VarType]


class Encoded(Structured):
    """A dense tensor in a backend's own layout."""

    kind = VarType.DENSE_TENSOR
    is_exact: bool  # it has lost nothing, so a variable may hold it in place of the tensor

    @property
    def signature(self) -> Hashable:
        """All that compiled code depends on."""
        raise NotImplementedError

    def decoded(self) -> Array:
        raise NotImplementedError


def decoded(value: Any) -> Any:
    """The value as a user knows it."""
    return to_host(value).decoded() if isinstance(value, Encoded) else value


def kind_of(value: Any) -> VarType:
    return value.kind if isinstance(value, Structured) else VarType.DENSE_TENSOR


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Ragged(Structured):
    """A tensor with LoD: its rows are grouped in sequences, and those in sequences of sequences.

    So that new lengths need no new compilation, a traced Ragged may be padded: `data` may have rows past the last
    offset, with arbitrary contents, and the offsets may end in empty sequences.
    """

    kind = VarType.DENSE_TENSOR
    data: Array
    offsets: tuple[Array, ...]  # int32, outermost level first
    longest: int = field(metadata={"static": True})  # no sequence of the last level is longer

    @classmethod
    def of(cls, data: Array, offsets: Sequence[Any]) -> Ragged:
        """From offsets that are known on the host."""
        levels = tuple(np.asarray(level, np.int32) for level in offsets)
        longest = int(np.diff(levels[-1]).max(initial=1))
        return cls(data, levels, 1 << (longest - 1).bit_length())

    def with_data(self, data: Array) -> Ragged:
        return replace(self, data=data)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class SelectedRows(Structured):
    """Some rows of a tensor of `height` rows. A row may appear twice; a row number of `height` marks an unused one."""

    kind = VarType.SELECTED_ROWS
    rows: Array
    values: Array
    height: int = field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class TensorArray(Structured):
    """A list of tensors. None is a place that was never written."""

    kind = VarType.DENSE_TENSOR_ARRAY
    items: tuple[Any, ...] = ()


@dataclass(frozen=True, eq=False)
class Tape(Structured):
    """What a loop or branch keeps for its gradient: Paddle's step scopes and PIR's stacks. One entry for each trip."""

    kind = VarType.STEP_SCOPES
    entries: tuple[Any, ...] = ()


@dataclass(frozen=True)
class RankTable(Structured):
    """The sequences of one LoD level, longest first."""

    kind = VarType.LOD_RANK_TABLE
    indices: tuple[int, ...]
    lengths: tuple[int, ...]
    coarse: tuple[tuple[int, ...], ...] = ()  # the offsets of the levels above


@dataclass(frozen=True)
class PlaceList(Structured):
    kind = VarType.PLACE_LIST
    places: tuple[Any, ...] = ()


@dataclass(frozen=True)
class String(Structured):
    kind = VarType.STRING
    text: str = ""


@dataclass(frozen=True)
class Strings(Structured):
    kind = VarType.STRINGS
    texts: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Vocab(Structured):
    kind = VarType.VOCAB
    ids: dict[str, int] = field(default_factory=dict)


def dense(value: Any) -> Array:
    """A tensor without its LoD."""
    return value.data if isinstance(value, Ragged) else value


def aligned_shape(shape: tuple[Any, ...], axis: int, rank: int) -> tuple[Any, ...]:
    """An elementwise operand's shape with the ones that broadcasting to `rank` axes adds; `axis` is the op's."""
    if len(shape) >= rank:
        return shape
    start = axis if axis >= 0 else rank - len(shape) + axis + 1
    return (*[1] * start, *shape, *[1] * rank)[:rank]
