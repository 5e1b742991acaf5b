"""Ops that pass a value on, and those that keep views in step. Values never change once written, so none copies."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec.rules import Array, DType, OpError, Pads, Rearranges, check, namespace, rule, tracing

from .._shared.padding import pointwise
from . import _padding

_CPU_ALIGNMENT = 4096  # bytes; Paddle's smallest allocation


@rule(
    "assign",
    light=True,
    opaque=True,
    padding=Pads(pointwise),
    integers=Rearranges(in_order=True),
    identity="x",
)
def assign(x: Any) -> Any:
    return x


@rule("xshape", light=True, shape_only=("x",), lod=False, padding=Pads(_padding.xshape))
def xshape(x: Array) -> Array:
    """The empty tensor in which a ProgramDesc op hands its input's shape to its grad op."""
    return np.zeros((0, *x.shape), x.dtype)


@rule("from_xshape", light=True, shape_only=("xshape",), padding=Pads(_padding.from_xshape))
def from_xshape(xshape: Array) -> Array:
    return (jnp if tracing() else np).zeros(xshape.shape[1:], xshape.dtype)


@rule("sizes.of_number", light=True, host="its result's shape is a number that the program computes", lod=False)
def sizes_of_number(number: Array) -> Array:
    """An empty tensor whose second size exceeds its third by the number."""
    value = int(number.item())
    least = int(abs(value) < 2**31)  # a size of 0 is traced anew, and a larger number could overflow
    return np.zeros((0, least + max(value, 0), least + max(-value, 0)), np.int8)


@rule("write_through", light=True, lod="view")
def write_through(view: Array, written: Array) -> Array:
    """What a view holds once another view of its buffer has been written."""
    if written.size * written.dtype.itemsize > view.size * view.dtype.itemsize:
        return view  # Paddle gives a tensor that has grown a new buffer
    if (written.size, written.dtype) != (view.size, view.dtype):
        raise OpError(
            f"it writes {written.dtype} {list(written.shape)} over a tensor that shares its data with one of "
            f"{view.dtype} {list(view.shape)}, which is not supported. Copy that one with paddle.assign."
        )
    return written.reshape(view.shape)


@rule("require_unshared", light=True, lod="view")
def require_unshared(view: Array, old: Array | None) -> Array:
    """`view`, which a branch or loop may have made a view of the tensor that held `old`. It is none if they differ."""
    if old is not None and view.size and (view.size, view.dtype) == (old.size, old.dtype):
        xp = namespace(view, old)
        check(
            xp.logical_not(xp.array_equal(view.ravel(), old.ravel(), equal_nan=True)),
            "it overwrites a tensor that a branch or loop may have returned as a view of another, which is used later. "
            "Write to a copy, made by paddle.assign.",
        )
    return view


def _spans(parts: Sequence[Array], use_align: bool, align_size: int) -> list[int]:
    """How many elements of the fused tensor each part takes, with its padding."""
    unit = align_size if align_size > 0 else _CPU_ALIGNMENT
    return [
        -(-part.size * part.dtype.itemsize // unit) * unit // part.dtype.itemsize if use_align else part.size
        for part in parts
    ]


@rule("coalesce_tensor", light=True, outputs=("output", "fused_output"), lod=False)
def coalesce_tensor(
    input: Sequence[Array],
    *,
    dtype: DType = None,
    copy_data: bool = False,
    set_constant: bool = False,
    constant: float = 0.0,
    use_align: bool = True,
    align_size: int = -1,
) -> tuple[list[Array], Array]:
    """The parts and the tensor that holds them all. The builder of the IR keeps the two in step after each write."""
    xp = jnp if tracing() else namespace(*input)
    if any(part.dtype != (dtype or input[0].dtype) for part in input):
        raise OpError(f"its inputs must all be {dtype or input[0].dtype}")
    fill = constant if set_constant and not copy_data else 0
    parts = list(input) if copy_data else [xp.full(part.shape, fill, part.dtype) for part in input]
    spans = _spans(parts, use_align, align_size)
    padded = [xp.pad(part.ravel(), (0, span - part.size), constant_values=fill) for part, span in zip(parts, spans)]
    return parts, xp.concatenate(padded)


@rule("split_coalesced", light=True, shape_only=("like",), lod=False)
def split_coalesced(
    fused: Array, like: Sequence[Array], *, use_align: bool = True, align_size: int = -1
) -> list[Array]:
    ends = np.cumsum([0, *_spans(like, use_align, align_size)]).tolist()
    if fused.size != ends[-1]:
        raise OpError(f"it gives {fused.size} elements to a tensor that coalesce_tensor made with {ends[-1]}")
    return [fused.ravel()[start : start + part.size].reshape(part.shape) for part, start in zip(like, ends)]
