"""Products that `precision=` reaches inside an op whose other arithmetic stays in float32, such as a recurrent layer.

An op that is one product declares `autocast` instead, so that its weights are rounded once and not on each call.
"""

from collections.abc import Sequence

import jax.numpy as jnp

from jaxexec._core import context
from jaxexec.rules import Array


def factors(*operands: Array) -> Sequence[Array]:
    """The operands of a product, rounded to the half type that was asked for, if any."""
    half = context.current().half
    if half is None or any(x.dtype != jnp.float32 for x in operands):
        return operands
    return [x.astype(half) for x in operands]


def product(x: Array, y: Array) -> Array:
    """`x @ y`"""
    return jnp.matmul(*factors(x, y), preferred_element_type=jnp.result_type(x, y))


def contraction(equation: str, *operands: Array) -> Array:
    """An `einsum` of two or more operands."""
    return jnp.einsum(equation, *factors(*operands), preferred_element_type=jnp.result_type(*operands))
