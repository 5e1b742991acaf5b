"""The slicing rules with their bounds moved by run-time `offsets`. The pass `dynamic_slices` makes these ops."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec._core.registry import builtin, register
from jaxexec._core.signatures import Param
from jaxexec.rules import Array, NeedsHost, check, is_traced

from . import slicing


def _corner(offset: Array, size: int, length: int, decreased: bool) -> Array:
    """Where the window starts.

    Past either end Paddle cuts a window short, which XLA cannot. On a failed check, the runtime repeats the work with
    this op on the host, and gets Paddle's result or Paddle's error.
    """
    if size > length:
        raise NeedsHost("its window is larger than the tensor")
    offset = jnp.asarray(offset).reshape(())
    # An end of 0 is the first element, except in the i:i+1 that stands for x[i].
    last = -size if decreased and size == 1 else -size - 1
    fits = jnp.where(offset < 0, (offset >= -length) & (offset <= last), offset <= length - size)
    check(fits, "its window is out of range")
    return jnp.where(offset < 0, offset + length, offset).astype(np.int32)


def _with_offsets(name: str, whole: str, writes: bool = False) -> None:
    """`whole` is the operand that has the window. With `writes`, the first result is that operand, changed."""
    plain = builtin(name)

    def function(offsets: Sequence[Array], **args: Any) -> Any:
        if not any(map(is_traced, offsets)):
            shifts = [0 if offset is None else np.asarray(offset).item() for offset in offsets]
            moved = {key: [bound + shift for bound, shift in zip(args[key], shifts)] for key in ("starts", "ends")}
            return plain.function(**args | moved)
        x, decreased = args[whole], args.get("decrease_axis", args.get("decrease_axes", ()))
        corner, shape = [np.int32(0)] * x.ndim, list(x.shape)
        for axis, offset, size in zip(args["axes"], offsets, args["ends"]):
            if offset is not None:
                corner[axis], shape[axis] = _corner(offset, size, x.shape[axis], axis in decreased), size
        results = plain.function(**args | {whole: lax.dynamic_slice(x, corner, shape, allow_negative_indices=False)})
        if not writes and not name.endswith("_grad"):
            return results
        part, *rest = results if isinstance(results, tuple) else (results,)
        around = x if writes else jnp.zeros(x.shape, x.dtype)
        return lax.dynamic_update_slice(around, part, corner, allow_negative_indices=False), *rest

    params = {**plain.params, "offsets": Param("offsets", frozenset(["Scalar"]), True, False, False)}
    register(
        replace(
            plain,
            name=f"{name}.at_offsets",
            function=function,
            declared=params,
            padding=(),
            integers=None,
            forward=None,
        )
    )


for _read in (slicing.slice.__name__, slicing.strided_slice.__name__):
    _with_offsets(_read, "x")
    _with_offsets(f"{_read}_grad", "x")
_with_offsets("set_value_with_tensor", "x", writes=True)
_with_offsets("set_value_with_tensor_grad", "out_grad", writes=True)
