"""Reading a tensor's shape, and giving its elements another shape or order."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxexec._core.ir import type_of, values_in
from jaxexec.rules import Array, DType, OpError, Pads, Rearranges, Scalar, SelectedRows, Vjp, is_traced, namespace, rule

from . import _padding


def _reshapes(padded: Callable[[Any], Any], free: str) -> dict[str, Any]:
    """The traits of an op that changes only the shape, as the arguments `free` say."""
    return {"light": True, "padding": Pads(padded, free), "integers": Rearranges(free, in_order=True)}


def axis_of(axis: int, rank: int) -> int:
    """The axis counted from the front. A 0-d tensor has the axes 0 and -1."""
    if not -max(rank, 1) <= axis < max(rank, 1):
        raise OpError(f"its axis {axis} is out of range for a tensor with {rank} axes")
    return axis % max(rank, 1)


def _sizes(sizes: Sequence[int], dtype: DType) -> Array:
    """Sizes as a tensor. Symbolic ones are kept as objects."""
    return np.array(sizes, dtype if all(isinstance(size, int) for size in sizes) else object)


@rule("shape", light=True, shape_only=("x",), lod=False, padding=Pads(_padding.shape), exact_rank=True)
def shape(x: Array | SelectedRows) -> Array:
    return _sizes((x.values if isinstance(x, SelectedRows) else x).shape, np.int32)


@rule("shape64", light=True, shape_only=("x",), lod=False, padding=Pads(_padding.shape), exact_rank=True)
def shape64(x: Array | SelectedRows) -> Array:
    return _sizes((x.values if isinstance(x, SelectedRows) else x).shape, np.int64)


@rule("numel", light=True, shape_only=("x",), lod=False, padding=Pads(_padding.numel))
def numel(x: Array) -> Array:
    return _sizes([math.prod(x.shape)], np.int64).reshape(())


@rule("is_empty", light=True, shape_only=("x",), lod=False)
def is_empty(x: Array) -> Array:
    return np.array(0 in x.shape)


@rule(
    "reshape",
    **_reshapes(_padding.reshape, "shape zero_is_size"),
    exact_rank=lambda args: isinstance(args["shape"], tuple) or None,
)
def reshape(x: Array, shape: Sequence[int], *, zero_is_size: bool = True) -> Array:
    """A 0 keeps the input's size on that axis. With `zero_is_size`, it does so only if the input is not empty."""
    empty = 0 in x.shape
    if not (empty and zero_is_size):
        shape = [x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)]
    if empty and -1 in shape and 0 in shape:
        rest = math.prod(size for size in x.shape if size) // math.prod(size for size in shape if size > 0)
        shape = [rest * (shape.count(0) >= x.shape.count(0)) if size == -1 else size for size in shape]
    return x.reshape(shape)


def _squeezes_known_axes(args: Mapping[str, Any]) -> bool | None:
    """Whether an axis of unknown size is dropped depends on that size, so the declared rank is then a guess."""
    shape, axes = type_of(args["x"]).shape, args.get("axis", ())
    if shape is None or not isinstance(axes, tuple) or any(values_in(axes)):
        return False
    named = [size for at, size in enumerate(shape) if not axes or at in axes or at - len(shape) in axes]
    return False if -1 in named else None


@rule("squeeze", **_reshapes(_padding.squeeze, "axis"), exact_rank=_squeezes_known_axes)
def squeeze(x: Array, axis: Sequence[int] = ()) -> Array:
    # An axis that is named but is not of size 1 stays.
    named = {axis_of(one, x.ndim) for one in axis} or range(x.ndim)
    return x.reshape([size for one, size in enumerate(x.shape) if size != 1 or one not in named])


@rule("unsqueeze", **_reshapes(_padding.unsqueeze, "axis"))
def unsqueeze(x: Array, axis: Sequence[int] = ()) -> Array:
    sizes = list(x.shape)
    for one in axis:  # each counts in the shape that the earlier ones have made
        sizes.insert(axis_of(one, len(sizes) + 1), 1)
    return x.reshape(sizes)


@rule("flatten", **_reshapes(_padding.flatten, "start_axis stop_axis"))
def flatten(x: Array, *, start_axis: int = 1, stop_axis: int = 1) -> Array:
    start = axis_of(start_axis, x.ndim)
    stop = (axis_of(stop_axis, x.ndim) if stop_axis < 0 else stop_axis) + 1
    return x.reshape((*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


@rule("flatten_to_matrix", light=True, padding=Pads(_padding.flatten_to_matrix, "axis"))
def flatten_to_matrix(x: Array, *, axis: int = 1) -> Array:
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])) if x.ndim else 1)


@rule("reshape_grad", light=True, shape_only=("x",), padding=Pads(_padding.reshape_grad, "axis"))
@rule("squeeze_grad", light=True, shape_only=("x",), padding=Pads(_padding.reshape_grad, "axis"))
@rule("unsqueeze_grad", light=True, shape_only=("x",), padding=Pads(_padding.reshape_grad, "axis"))
@rule("flatten_grad", light=True, shape_only=("x",), padding=Pads(_padding.reshape_grad, "axis"))
@rule("flatten_to_matrix_grad", light=True, shape_only=("x",), padding=Pads(_padding.reshape_grad, "axis"))
def reshape_grad(x: Array, out_grad: Array, axis: Any = None) -> Array:
    return out_grad.reshape(x.shape)


@rule("transpose", light=True, lod=False, padding=Pads(_padding.transpose, "perm"))
def transpose(x: Array, *, perm: Sequence[int]) -> Array:
    return x.transpose([axis_of(axis, x.ndim) for axis in perm]) if x.ndim else x


@rule("transpose_grad", light=True, lod=False, padding=Pads(_padding.transpose_grad, "perm"))
def transpose_grad(out_grad: Array, *, perm: Sequence[int]) -> Array:
    return transpose(out_grad, perm=np.argsort([axis_of(axis, out_grad.ndim) for axis in perm]).tolist())


@rule("flip", light=True, integers=Rearranges("axis"), padding=Pads(_padding.flip, "axis"))
def flip(x: Array, axis: Sequence[int] = ()) -> Array:
    return namespace(x).flip(x, tuple({axis_of(one, x.ndim) for one in axis})) if x.ndim else x


@rule("roll", light=True, grad=Vjp("x out_grad shifts"), padding=Pads(_padding.roll, axis=bool))
def roll(x: Array, shifts: Sequence[Scalar], *, axis: Sequence[int] = ()) -> Array:
    """With no `axis`, the elements roll as one row."""
    amounts = [amount for shift in shifts for amount in namespace(shift).ravel(shift)]
    xp, rolled = namespace(x, *amounts), x if axis else x.reshape(-1)
    for amount, one in zip(amounts, axis or [0], strict=True):
        rolled = xp.roll(rolled, amount if is_traced(amount) else int(amount), one)
    return rolled.reshape(x.shape)
