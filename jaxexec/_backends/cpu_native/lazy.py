"""Tensors that kernels will compute, and the fusion of one instruction with the next.

Nothing here changes an instruction. Fusing makes a new one that writes a new buffer, and the old one runs only if
something still reads it. So a lowering that declines halfway has spoiled nothing.

The library is asked about each instruction as it is made. If it refuses a fusion, the two stay apart, and if it refuses
anything else, the lowering declines.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxexec._backends.cpu_native.encoding import refusal
from jaxexec._backends.cpu_native.instructions import Instruction, Step
from jaxexec._backends.cpu_native.library import library
from jaxexec._backends.cpu_native.views import FLOAT32, Axes, Buffer, View, axis_groups, descending
from jaxexec._core.padding.context import Lent
from jaxexec._core.padding.guards import ENDLESS, broadcast, fixed, positive, same, sliced
from jaxexec._core.padding.shapes import Dim, bound_of
from jaxexec._passes.rewrite import Declined, require

MIN_ROW = 8  # elements; shorter rows are copied faster by transposing


class Lazy(View):
    """A lazy tensor. It has NumPy's methods for rearranging, so the rule of an op that only moves elements takes it."""

    __slots__ = ()

    @classmethod
    def of(cls, array: Any, shape: Sequence[Dim] | None = None) -> Lazy:
        """An array that XLA or NumPy holds. If it is padded, `shape` is its real part."""
        tensor = cls.dense(array.shape if shape is None else shape, room=array.shape, dtype=array.dtype)
        tensor.buffer.array = array
        return tensor

    @classmethod
    def at(cls, view: View) -> Lazy:
        return view if isinstance(view, Lazy) else cls(view.buffer, view.shape, view.strides, view.offset)

    @classmethod
    def computed_by(cls, kernel: str, shape: Sequence[Dim], *inputs: View, **fields: Any) -> Lazy:
        (out,) = cls.all_computed_by(kernel, [shape], *inputs, **fields)
        return out

    @classmethod
    def all_computed_by(cls, kernel: str, shapes: Sequence[Sequence[Dim]], *inputs: View, **fields: Any) -> list[Lazy]:
        """The results of a kernel that has several."""
        dtypes = [inputs[0].dtype if name == "any" else np.dtype(name) for name in library().kernels[kernel].results]
        outs = [cls.dense(list(map(positive, shape)), dtype=dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
        record(Instruction(kernel, tuple(outs), inputs, **fields))
        return outs

    @classmethod
    def elementwise(cls, kernel: str, dtype: Any, *operands: Lazy, **fields: Any) -> Lazy:
        """The result of a kernel that takes views of any one shape. The operands are broadcast to each other."""
        shape = broadcast(*(operand.shape for operand in operands))
        views = _without_repeats([operand.broadcast_to(shape) for operand in operands])
        order = _fullest(views).order
        out = cls.dense(views[0].shape, order, dtype=np.dtype(dtype))
        result, *inputs = (_arranged(view, order) for view in (out, *views))
        record(Instruction(kernel, (result,), tuple(inputs), **fields))
        return out.broadcast_to(shape)

    @property
    def constant(self) -> float | None:
        """Its value, if it is one number that is known while tracing."""
        array = self.buffer.array
        return float(array.item()) if isinstance(array, np.ndarray) and array.size == 1 else None

    @property
    def known(self) -> np.ndarray | None:
        """Its elements, if it is the whole of a NumPy array."""
        array = self.buffer.array
        is_whole = isinstance(array, np.ndarray) and (self.shape, self.strides) == (array.shape, Lazy.of(array).strides)
        return array if is_whole else None

    @property
    def writer(self) -> Instruction | None:
        """The instruction that computes all of this tensor and nothing else, if nothing else reads its result."""
        buffer = self.buffer
        if buffer.is_shared or len(buffer.writers) != 1 or self.count != buffer.size or not self.is_dense:
            return None
        writer: Instruction = buffer.writers[0]
        return writer if [out.count for out in writer.outs] == [buffer.size] else None

    def shared(self) -> Lazy:
        """Say that it will be read more than once."""
        self.buffer.is_shared = True
        return self

    def then(self, *steps: Step) -> Lazy:
        """The result of elementwise steps, whose operands have this tensor's shape."""
        if not steps:
            return self
        require(self.dtype == FLOAT32, "steps take only float32")
        own, *operands = _without_repeats([self, *(view for step in steps for view in step.operands)])
        if own is not self:
            rest = iter(operands)
            fewer = [step._replace(operands=tuple(next(rest) for _ in step.operands)) for step in steps]
            return own.then(*fewer).broadcast_to(self.shape)
        if writer := self.writer:
            seen: list[Any] = [tuple(self._operand_for(writer, view) for view in step.operands) for step in steps]
            if all(view and (view.strides[-1] in (0, 1)) for views in seen for view in views):
                fused = (*writer.steps, *(step._replace(operands=views) for step, views in zip(steps, seen)))
                buffer = Buffer(self.buffer.size)
                if _try_to_record(replace(writer, outs=(writer.outs[0].on(buffer),), steps=fused)):
                    return self.on(buffer)
        return self.mapped(_fullest([self, *operands]).order, *steps)

    def mapped(self, order: Axes, *steps: Step) -> Lazy:
        """The same by an instruction of its own, with its axes in that order in memory."""
        out = Lazy.dense(self.shape, order)
        self._map_to(out, steps)
        return out

    def astype(self, dtype: Any) -> Lazy:
        """Its elements, cast as the rule of `cast` does."""
        if self.dtype == dtype:
            return self
        require(np.dtype(dtype) in library().types, f"no kernel gives {np.dtype(dtype)}")
        if isinstance(array := self.buffer.array, np.ndarray) and array.size == 1:
            return Lazy.of(array.reshape(()).astype(dtype)).broadcast_to(self.shape)
        (own,) = _without_repeats([self])
        if (self.dtype, dtype) == (bool, FLOAT32) and (writer := own.writer) and writer.kernel == "convert":
            given, out = writer.inputs[0], writer.outs[0]
            if (given.dtype, given.strides) == (FLOAT32, out.strides):  # so a comparison and its use are one pass
                floats = Lazy(given.buffer, self.shape, self.strides, given.offset)
                return floats.then(Step("nonzero"))
        return Lazy.elementwise("convert", dtype, self)

    def before_last_step(self, kind: str, suits: Callable[[Step], bool]) -> tuple[Lazy, Step | None]:
        """This tensor without its last step, and that step, if it is of that kind and nothing is computed twice."""
        writer, *others = self.buffer.writers or [None]
        if others or not writer or not writer.steps or (step := writer.steps[-1]).kind != kind or not suits(step):
            return self, None
        given, out = writer.inputs[0], writer.outs[0]
        if writer.kernel == "map" and len(writer.steps) == 1 and (given.strides, 0) == (out.strides, out.offset):
            return Lazy(given.buffer, self.shape, self.strides, self.offset + given.offset), step
        if not self.writer:
            return self, None
        shorter = replace(writer, outs=(out.on(buffer := Buffer(self.buffer.size)),), steps=writer.steps[:-1])
        return (self.on(buffer), step) if _try_to_record(shorter) else (self, None)  # it may apply inside the kernel

    def write_to(self, out: View) -> None:
        """Have this tensor's elements put into part of a new buffer: by their own kernel if it can, or by a copy."""
        require(self.dtype == out.dtype, "its operands differ in type")
        writer = self.writer
        seen = writer and self._as_seen_by(writer, out)
        is_quick = writer and seen and (seen.has_contiguous_rows or library().kernels[writer.kernel].transposes)
        if not (writer and seen and is_quick and _try_to_record(replace(writer, outs=(seen,)))):
            self._map_to(out, ())

    def to_update(self) -> Lazy:
        """An equal tensor for instructions to overwrite. It takes over XLA's array, which XLA copies only if needed."""
        buffer = self.buffer
        if buffer.writers or isinstance(buffer.array, Lent) or self.count != buffer.size or not self.is_dense:
            out = Lazy.dense(self.shape, self.order, dtype=self.dtype)
            self.write_to(out)
            return out.shared()
        return self.on(Buffer(buffer.size, buffer.dtype, initial=buffer.array)).shared()

    def laid_out(self, order: Axes | None = None) -> Lazy:
        """A dense tensor with its axes in that order in memory, by default their own."""
        out = Lazy.dense(self.shape, order, dtype=self.dtype)
        if out.strides == self.strides:
            return self
        self.write_to(out)
        return out

    def with_contiguous_rows(self) -> Lazy:
        return self if self.has_contiguous_rows else self.laid_out()

    def _as_seen_by(self, writer: Instruction, other: View, may_copy: bool = False) -> View | None:
        """A view of this tensor's shape, rearranged in the way that turns this tensor into the writer's result."""
        order = writer.outs[0].order
        turned, shape = Lazy.at(other).permuted(self.order), [writer.outs[0].shape[axis] for axis in order]
        seen = turned.reshape(shape) if may_copy else turned.viewed(shape)
        return seen and seen.unpermuted(order)

    def _operand_for(self, writer: Instruction, operand: View) -> View | None:
        """A step's operand as the writer would read it. One that many heads of attention share may be copied."""
        seen = self._as_seen_by(writer, operand)
        if seen or _without_repeats([operand])[0] is operand:
            return seen
        copy = self._as_seen_by(writer, operand, may_copy=True)
        return copy if copy and 2 * bound_of(copy.buffer.size) <= bound_of(self.count) else None

    def _map_to(self, out: View, steps: Sequence[Step]) -> None:
        order = out.order
        last = next((axis for axis in reversed(order) if out.shape[axis] != 1), None)

        def arranged(view: View) -> View:
            return _arranged(view, order)

        def readable(view: View) -> View:
            """The kernel transposes only its input quickly."""
            if last is None or view.strides[last] in (0, 1):
                return view
            own = [size if stride else 1 for size, stride in zip(view.shape, view.strides)]
            return Lazy(view.buffer, tuple(own), view.strides, view.offset).laid_out(order).broadcast_to(view.shape)

        steps = [step._replace(operands=tuple(arranged(readable(view)) for view in step.operands)) for step in steps]
        record(Instruction("map", (arranged(out),), (arranged(self),), steps=tuple(steps)))

    def reshape(self, *sizes: Any) -> Lazy:
        shape = list(sizes[0] if len(sizes) == 1 and isinstance(sizes[0], list | tuple) else sizes)
        if -1 in shape:
            free = shape.index(-1)
            shape[free] = self.count // math.prod(map(positive, shape[:free] + shape[free + 1 :]))
        shape = list(map(positive, shape))
        same(self.count, math.prod(shape))
        if view := self.viewed(shape):
            return view
        for old, new in axis_groups(self.shape, shape):
            if old and not any(self.strides[axis] for axis in old):  # what is broadcast need not be copied
                once = replace(self, shape=tuple(1 if axis in old else size for axis, size in enumerate(self.shape)))
                return once.reshape([1 if axis in new else size for axis, size in enumerate(shape)]).broadcast_to(shape)
        # The axes that merge are brought together. The others keep their order, so an image stays channels-last.
        groups = {old[0]: old for old, _ in axis_groups(self.shape, shape) if old}
        runs = [groups.get(axis, [axis]) for axis, size in enumerate(self.shape) if axis in groups or size == 1]
        # A long contiguous axis stays innermost too, as when the heads of attention are joined.
        rows = [axis for axis, size in enumerate(self.shape) if self.strides[axis] == 1 and bound_of(size) >= MIN_ROW]
        places = descending([1 if run[-1] in rows else max(bound_of(self.strides[n]) for n in run) for run in runs])
        view = self.laid_out([axis for place in places for axis in runs[place]]).viewed(shape)
        assert view
        return view

    def transpose(self, *axes: Any) -> Lazy:
        order = axes[0] if len(axes) == 1 and isinstance(axes[0], list | tuple) else axes
        require(sorted(order) == list(range(self.ndim)), "its axes are not a permutation")
        return self.permuted(order)

    def swapaxes(self, a: int, b: int) -> Lazy:
        order = list(range(self.ndim))
        order[a], order[b] = order[b], order[a]
        return self.permuted(order)

    def __getitem__(self, indices: tuple[Any, ...]) -> Lazy:
        view = self
        for axis, index in enumerate(indices):
            span, size = index if isinstance(index, slice) else slice(index, index + 1), self.shape[axis]
            require((step := fixed(span.step or 1)) > 0, "it steps backwards")
            start, length = sliced(size, span.start or 0, ENDLESS if span.stop is None else span.stop, step)
            view = view.narrowed(axis, start, positive(length), step)
        dropped = [axis for axis, index in enumerate(indices) if not isinstance(index, slice)]
        return view.permuted([axis for axis in range(self.ndim) if axis not in dropped])


def _without_repeats(views: Sequence[View]) -> list[Lazy]:
    """Views of one shape, cut to one element along each axis on which all of them are broadcast."""
    shape = tuple(size if any(view.strides[axis] for view in views) else 1 for axis, size in enumerate(views[0].shape))
    tensors = list(map(Lazy.at, views))
    return tensors if shape == views[0].shape else [replace(tensor, shape=shape) for tensor in tensors]


def _fullest(views: Sequence[View]) -> View:
    """The first of those that are broadcast along the fewest axes."""
    return max(views, key=lambda view: sum(map(bool, view.strides)))


def _arranged(view: View, order: Axes) -> View:
    """With its axes in that order, and as many of them as an elementwise kernel takes."""
    turned = view.permuted(order)
    if 2 <= turned.ndim <= library().max_rank:
        return turned
    shape = [size for size in turned.shape if size != 1]
    seen = turned.viewed([1] * (2 - len(shape)) + shape)
    assert seen
    return seen


def record(instruction: Instruction) -> None:
    """Make it a writer of its results, or decline if the library refuses it."""
    reason = refusal(instruction)
    require(not reason, f"the {instruction.kernel} kernel refuses it: {reason}")
    for out in instruction.outs:
        out.buffer.writers.append(instruction)


def _try_to_record(instruction: Instruction) -> bool:
    try:
        record(instruction)
    except Declined:
        return False
    return True
