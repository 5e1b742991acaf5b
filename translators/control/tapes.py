"""What branches and loops keep for their gradients, and the sums of gradients that may be absent."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec._core.values import Ragged, Tape
from jaxexec.rules import Array, OpError, SelectedRows, TensorArray, dense, rule, tracing

_TAPED = "it keeps the values of each trip for the gradient"


@rule("create_stack", host=_TAPED, opaque=True)
def create_stack() -> Tape:
    return Tape()


@rule("tuple_push", host=_TAPED, opaque=True)
def tuple_push(tape: Tape, values: Sequence[Any]) -> Tape:
    return Tape((*tape.entries, tuple(values)))


@rule("tuple_pop", outputs=("rest", "values"), host=_TAPED, opaque=True)
def tuple_pop(tape: Tape) -> tuple[Tape, list[Any]]:
    if not tape.entries:
        raise OpError("its stack is empty")
    return Tape(tape.entries[:-1]), list(tape.entries[-1])


@rule("has_elements", host=_TAPED, opaque=True)
def has_elements(tape: Tape) -> Array:
    return np.array([bool(tape.entries)])


@rule("keep", light=True, opaque=True)
def keep(values: Sequence[Any]) -> TensorArray:
    """The variables of a branch as one value. Unlike a stack, it can pass through XLA's conditional."""
    return TensorArray(tuple(values))


@rule("recall", light=True, opaque=True)
def recall(kept: TensorArray) -> list[Any]:
    return list(kept.items)


@rule("zeros_unless", light=True, opaque=True, shape_only=("like",))
def zeros_unless(grad: Any, like: Any) -> Any:
    """A gradient that nothing has written is zero."""
    if grad is not None or like is None:
        return grad
    if isinstance(like, TensorArray):
        return TensorArray(tuple(zeros_unless(None, item) for item in like.items))
    if isinstance(like, SelectedRows):
        return SelectedRows(like.rows, zeros_unless(None, like.values), like.height)
    zeros = (jnp if tracing() else np).zeros(dense(like).shape, dense(like).dtype)
    return like.with_data(zeros) if isinstance(like, Ragged) else zeros


@rule("accumulate", light=True)
def accumulate(total: Array | Ragged | None = None, grad: Array | Ragged | None = None) -> Any:
    """The sum of two gradients, of which either may be absent."""
    if total is None or grad is None:
        return grad if total is None else total
    result = dense(total) + dense(grad)
    return grad.with_data(result) if isinstance(grad, Ragged) else result
