"""The axes that an op reduces or merges."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxexec.rules import Array, OpError

Axes = tuple[int, ...]


def axes_of(x: Array, axis: Sequence[int], reduce_all: bool = False) -> Axes:
    """The axes to reduce. An empty list means all of them, and a 0-d tensor takes 0 and -1."""
    if reduce_all or not axis:
        return tuple(range(x.ndim))
    rank = max(x.ndim, 1)
    if not all(-rank <= at < rank for at in axis):
        raise OpError(f"its axis {list(axis)} is out of range for a tensor of rank {x.ndim}")
    return tuple(sorted({at % rank for at in axis})) if x.ndim else ()


def count_of(x: Array, axes: Axes) -> Any:
    return math.prod(x.shape[at] for at in axes)


def with_axes(reduced: Array, x: Array, axes: Axes) -> Array:
    """A result, or its gradient, in a shape that broadcasts against the operand."""
    return reduced.reshape([1 if at in axes else size for at, size in enumerate(x.shape)])


def collapse(x: Array, start: int, stop: int | None = None) -> jax.Array:
    """Merge the axes from `start` to before `stop` into one."""
    return jax.lax.collapse(jnp.asarray(x), start, stop)
