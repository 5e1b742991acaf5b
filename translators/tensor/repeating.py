"""Ops that repeat a tensor's elements: broadcasts, tiles and grids."""

from collections.abc import Sequence

import numpy as np

from jaxexec.rules import Array, OpError, Pads, Vjp, namespace, rule

from . import _padding
from .creation import namespace_for
from .shapes import axis_of


def _broadcast(x: Array, shape: Sequence[int]) -> Array:
    return namespace_for(shape, x).broadcast_to(x, tuple(shape))


@rule("expand", light=True, grad=Vjp(), padding=Pads(_padding.expand, "shape"))
def expand(x: Array, shape: Sequence[int]) -> Array:
    # A -1 keeps the input's size.
    own = (1,) * (len(shape) - x.ndim) + x.shape
    return _broadcast(x, [old if new == -1 else new for old, new in zip(own, shape, strict=True)])


@rule(
    "expand_as",
    light=True,
    shape_only=("y",),
    lod="x",
    grad=Vjp("x out_grad"),
    padding=Pads(_padding.expand_as, "y target_shape"),
)
def expand_as(x: Array, y: Array | None = None, *, target_shape: Sequence[int] = ()) -> Array:
    return expand(x, target_shape if y is None else y.shape)


@rule("tile", light=True, grad=Vjp(), padding=Pads(_padding.tile, "repeat_times"))
def tile(x: Array, repeat_times: Sequence[int]) -> Array:
    return namespace_for([*x.shape, *repeat_times], x).tile(x, tuple(repeat_times))


@rule("broadcast_tensors", light=True, lod=False, grad=Vjp())
def broadcast_tensors(xs: Sequence[Array]) -> list[Array]:
    shape = namespace(*xs).broadcast_shapes(*(x.shape for x in xs))
    return [_broadcast(x, shape) for x in xs]


@rule("meshgrid", light=True, lod=False, grad=Vjp(), padding=Pads(_padding.meshgrid))
def meshgrid(xs: Sequence[Array]) -> list[Array]:
    shape = [x.size for x in xs]
    return [_broadcast(x.reshape((x.size,) + (1,) * (len(xs) - 1 - axis)), shape) for axis, x in enumerate(xs)]


@rule("repeat_interleave", light=True, grad=Vjp(), padding=Pads(_padding.repeat_interleave, "repeats axis"))
def repeat_interleave(x: Array, *, repeats: int, axis: int, output_size: int = -1) -> Array:
    axis = axis_of(axis, x.ndim)
    return _of_size(namespace_for([*x.shape, repeats], x).repeat(x, repeats, axis), axis, output_size)


@rule(
    "repeat_interleave_with_tensor_index",
    host="the size of its result depends on the repeats",
    lod=False,
    grad=Vjp("x repeats out_grad", wrt="x"),
)
def repeat_interleave_with_tensor_index(x: Array, repeats: Array, *, axis: int, output_size: int = -1) -> Array:
    axis = axis_of(axis, x.ndim)
    sources = np.repeat(np.arange(x.shape[axis]), np.asarray(repeats))
    return _of_size(namespace(x).take(x, sources, axis), axis, output_size)


def _of_size(out: Array, axis: int, output_size: int) -> Array:
    if output_size > 0 and out.shape[axis] != output_size:
        raise OpError(f"its output_size is {output_size}, but the repeats add up to {out.shape[axis]}")
    return out
