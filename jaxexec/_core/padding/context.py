"""Padded values, and what a padding rule works with."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec._core.evaluate import call
from jaxexec._core.ir import Op, Value
from jaxexec._core.padding import guards
from jaxexec._core.padding.shapes import Dim, ShapeEnv, SymbolicDim, Unpaddable, bound_of, combine
from jaxexec._core.values import Array, Ragged, aligned_shape, dense, namespace

MAX_SIZE_TERMS = 1024  # the length of the vector of sizes that an executable takes
MAX_PASSED_LOANS = 256  # arrays that the host lends only to pass tensors from one call of the kernels to a later one


@dataclass(frozen=True, eq=False)
class Padded:
    """A tensor, or a Ragged, of which only the first `dims[axis]` along each axis is real."""

    value: Any
    dims: tuple[Dim, ...]


@dataclass(frozen=True, eq=False)
class Opaque(Padded):
    """What an op keeps for its grad op, at the bounds' sizes. It cannot be cropped, so nothing else may read it."""


@dataclass(frozen=True, eq=False)
class Lent:
    """An array of the host's, which a backend's kernels read or write where it lies. XLA never has it.

    So its size is no part of the executable. `slot` is its place in the table of addresses that each call passes.
    """

    slot: int
    dims: tuple[Dim, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True, eq=False)
class SymbolicTensor:
    """A small integer tensor, such as a shape, of which some elements are Sizes."""

    items: np.ndarray  # of objects
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.items.shape


@dataclass
class Padding:
    """The state of one padded trace."""

    vector: Array  # the value of each term of the formulas
    shape_env: ShapeEnv = field(default_factory=ShapeEnv)
    counts: list[tuple[Array, Dim]] = field(default_factory=list)  # each level of LoD offsets, and its real sequences
    lent: list[Lent] = field(default_factory=list)  # inputs, and then results
    done: Array | None = None  # is ready once the lent results are filled
    lent_results: Collection[Value] = ()  # those that are lent even if their sizes are fixed, if kernels compute them

    def lend(self, dims: Sequence[Dim], dtype: np.dtype[Any]) -> Lent:
        self.lent.append(Lent(len(self.lent), tuple(dims), dtype))
        return self.lent[-1]

    def read(self, size: Dim) -> Any:
        """A size's true value, inside the computation."""
        if not isinstance(size, SymbolicDim):
            return np.int32(size)
        if size.term >= MAX_SIZE_TERMS:
            raise Unpaddable("it computes too many different sizes")
        return self.vector[size.term]

    def count_of(self, offsets: Array) -> Dim:
        for level, count in self.counts:
            if level is offsets:
                return count
        raise Unpaddable("it makes a new LoD")

    def plain(self, value: Any) -> Any:
        """A value as an ordinary rule takes it."""
        if isinstance(value, list):
            return [self.plain(item) for item in value]
        if isinstance(value, SymbolicTensor):
            items = [self.read(item) if isinstance(item, SymbolicDim) else item for item in value.items.flat]
            return jnp.array(items, value.dtype).reshape(value.shape)
        return value.value if isinstance(value, Padded) else value

    def padded(self, value: Any, dims: Sequence[Dim]) -> Any:
        if dense(value).shape != tuple(map(bound_of, dims)):
            raise Unpaddable(f"its result has the shape {dense(value).shape}, which its padding rule did not foresee")
        if 0 in dense(value).shape and any(isinstance(size, SymbolicDim) for size in dims):
            raise Unpaddable("it is empty")
        dims = self._limited(dims)
        is_padded = any(isinstance(size, SymbolicDim) for size in dims)
        return Padded(value, tuple(dims)) if is_padded or isinstance(value, Ragged) else value

    def outline(self, empty: Array, dims: Sequence[Dim]) -> Any:
        """What `xshape` makes: an empty tensor whose axes after the first are those of another."""
        return Padded(empty, (0, *self._limited(dims[1:]))) if tuple(dims) != empty.shape else empty

    def _limited(self, dims: Sequence[Dim]) -> list[Dim]:
        """Those of an array of XLA's, which are from 1 to their bounds."""
        for size in dims:
            if isinstance(size, SymbolicDim):
                self.shape_env.formulas.axes.add(size.term)
                guards.at_most(size, size.bound)
        return [1 if bound_of(size) == 1 else size for size in dims]

    def masked(self, value: Any, axes: Iterable[int], fill: Any) -> Array:
        """The tensor with `fill` in the padded regions of those axes."""
        data, dims = dense(self.plain(value)), dims_of(value)
        real = [
            lax.broadcasted_iota(np.int32, data.shape, a) < self.read(dims[a])
            for a in axes
            if isinstance(dims[a], SymbolicDim)
        ]
        for inside in real:
            data = jnp.where(inside, data, namespace(fill).asarray(fill).astype(data.dtype))
        return data

    def filled(self, value: Any, fill: Any) -> Any:
        """An operand, or a list of them, with `fill` in all its padded regions. It keeps its dims and its LoD."""
        if isinstance(value, list):
            return [self.filled(item, fill) for item in value]
        if not isinstance(value, Padded):
            return value
        data = self.masked(value, range(len(dims_of(value))), fill)
        return Padded(value.value.with_data(data) if isinstance(value.value, Ragged) else data, value.dims)

    def at_least(self, size: Dim, least: int) -> None:
        """Serve only the calls in which the size is that large."""
        if bound_of(size) < least:
            raise Unpaddable(f"one of its sizes is less than {least}")
        self.shape_env.require_equal(combine("min", size, least), least)


@dataclass(frozen=True)
class Extent:
    """The true sizes of a padded operand. A rule that has the keyword `extent` gets them from `run_within`."""

    padding: Padding
    dims: tuple[Dim, ...]

    def is_padded(self, axis: int) -> bool:
        return isinstance(self.dims[axis], SymbolicDim)

    def size(self, axis: int) -> Any:
        return self.padding.read(self.dims[axis])

    def count(self, axes: Iterable[int], dtype: Any) -> Any:
        """The number of real elements along those axes."""
        return math.prod(self.size(axis).astype(dtype) for axis in axes)

    def masked(self, x: Array, axes: Iterable[int], fill: Any = 0) -> Array:
        return self.padding.masked(Padded(x, self.dims), axes, fill)


def dims_of(value: Any) -> tuple[Dim, ...]:
    if isinstance(value, Opaque):
        raise Unpaddable("what an op keeps for its gradient is read by another op, or in another segment")
    return value.dims if isinstance(value, Padded) else getattr(dense(value), "shape", ())


def is_padded(value: Any) -> bool:
    return any(map(is_padded, value)) if isinstance(value, list) else isinstance(value, Padded)


def is_symbolic(value: Any) -> bool:
    return any(map(is_symbolic, value)) if isinstance(value, list) else isinstance(value, SymbolicTensor)


def symbolic(items: Any, dtype: Any) -> Any:
    """A tensor of those numbers and sizes. It is plain NumPy if none is symbolic."""
    items, limits = np.asarray(items, object), np.iinfo(dtype)
    if not all(limits.min <= bound_of(item) <= limits.max for item in items.flat):
        raise Unpaddable(f"a size does not fit in {limits.dtype}")
    terms = [item.term for item in items.flat if isinstance(item, SymbolicDim)]  # so each call checks that they fit
    return SymbolicTensor(items, np.dtype(dtype)) if terms else items.astype(dtype)


def items_of(value: Any) -> list[Any]:
    """A static argument as a flat list of numbers and Sizes."""
    if isinstance(value, list | tuple):
        return [item for part in value for item in items_of(part)]
    if isinstance(value, SymbolicTensor):
        return list(value.items.flat)
    if not isinstance(value, np.ndarray | int | float | None):
        raise Unpaddable("a size is computed on the device")
    return [] if value is None else np.ravel(value).tolist()


class PaddingContext:
    """One op in a padded trace."""

    def __init__(self, op: Op, args: dict[str, Any], padding: Padding) -> None:
        self.op, self.rule, self.args, self.padding = op, op.rule, args, padding

    def __getitem__(self, name: str) -> Any:
        return self.args.get(name, self.rule.params[name].default)

    def dims(self, name: str = "x") -> list[Dim]:
        return list(dims_of(self[name]))

    def integers(self, name: str) -> list[int]:
        items = items_of(self[name])
        if any(isinstance(item, SymbolicDim) for item in items):
            raise Unpaddable(f"its {name} depends on a size")
        return [int(item) for item in items]

    def axis(self, name: str, rank: int) -> int:
        return self.integers(name)[0] % max(rank, 1)

    def only(self, *names: str) -> None:
        """Refuse if any other operand is padded."""
        for name, value in self.args.items():
            if name not in names and is_padded(value):
                raise Unpaddable(f"its {name} is padded")

    def fixed(self, dims: Iterable[Dim]) -> None:
        for size in dims:
            guards.fixed(size)

    same = staticmethod(guards.same)

    def paired(self, a: Sequence[Dim], b: Sequence[Dim]) -> list[Dim]:
        """Two shapes that must be the same."""
        if len(a) != len(b):
            raise Unpaddable("it pairs tensors of different ranks")
        return [self.same(*pair) for pair in zip(a, b)]

    def alike(self, a: Sequence[Dim], b: Sequence[Dim]) -> None:
        """Two shapes that must be the same but for axes of the fixed size 1."""
        self.paired([size for size in a if size != 1], [size for size in b if size != 1])

    def tensors(self) -> list[str]:
        """The names of the tensor operands that the op is given."""
        return [name for name in self.args if "Array" in self.rule.params[name].kinds and self[name] is not None]

    def without_lod(self, *names: str) -> None:
        for name in names:
            if isinstance(self.padding.plain(self[name]), Ragged):
                raise Unpaddable(f"its {name} has LoD")

    def broadcast(self, shapes: Sequence[Sequence[Dim]]) -> list[Dim]:
        return list(guards.broadcast(*shapes))

    def run(self, **changes: Any) -> tuple[Any, ...]:
        """The op's own rule, on the whole padded operands."""
        args = self.args | changes
        if any(is_symbolic(value) and self.rule.params[name].static for name, value in args.items()):
            raise Unpaddable("one of its attributes depends on a size")
        return call(self.rule, {name: self.padding.plain(value) for name, value in args.items()})

    def run_within(self, dims: Sequence[Dim], **changes: Any) -> tuple[Any, ...]:
        """As `run`, for a rule that takes an `Extent`, which then has those dims."""
        function = partial(self.rule.function, extent=Extent(self.padding, tuple(dims)))
        op = replace(self.op, rule=replace(self.rule, function=function, declared=self.rule.params))
        return PaddingContext(op, self.args, self.padding).run(**changes)

    def result(self, dims: Sequence[Dim], **changes: Any) -> Any:
        """The first result, which has those dims. Nothing may read the others."""
        return self.padding.padded(self.run(**changes)[0], dims)


def elementwise(ctx: PaddingContext) -> Any:
    """The padding rule of every op that is declared elementwise."""
    names = ctx.tensors()
    ctx.only(*names)
    shapes = [dims_of(x) for name in names for x in (ctx[name] if isinstance(ctx[name], list) else [ctx[name]])]
    rank, axis = max(map(len, shapes)), ctx.args.get("axis", -1)
    return ctx.result(ctx.broadcast([aligned_shape(shape, axis, rank) for shape in shapes]))


def padding_rule(op: Op) -> Callable[[PaddingContext], Any] | None:
    """The first of the op's padding rules that accepts its arguments. Random numbers need one that is declared."""
    implied = elementwise if op.rule.elementwise and not op.rule.is_random(op.args) else None
    return next((pads.function for pads in op.rule.padding if op.has(pads)), implied)
