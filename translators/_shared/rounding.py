"""Float arithmetic that XLA cannot rearrange.

XLA adds up neighbouring constants, divides by multiplying with a reciprocal, and fuses a product into the sum that
follows it. Each changes the last bit, and programs rely on that bit: `1 - p + 1e-10` must not become `1 - p`. A
`select` on NaN leaves every value as it is, but no compiler looks through it. It works on every platform and inside a
caller's own `jax.jit`, and it fuses with its neighbours, so it costs no pass over memory.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec.rules import Array, SelectedRows, is_traced, namespace, rule


def rounded(x: Any) -> Any:
    """`x`, rounded to its type before anything else is computed from it."""
    if not is_traced(x) or not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    return lax.select(lax.eq(x, x), x, lax.add(x, np.ones((), x.dtype)))  # NaN + 1 is NaN, and has the same gradient


@rule("rounding.round", elementwise=True)
def rounded_value(x: Array | SelectedRows | None = None) -> Array | SelectedRows | None:
    return jax.tree.map(rounded, x)


def quotient(x: Any, y: Any) -> Array:
    """`x / y` as a true division, even where `y` is a constant or is broadcast."""
    if namespace(x, y) is np or not jnp.issubdtype(jnp.result_type(x, y), jnp.floating):
        return x / y
    y = jnp.asarray(y, jnp.result_type(x, y))
    either = x + y  # NaN only where the quotient is
    return x / jnp.where(either == either, y, either)


def average(x: Array, axes: Sequence[int], keepdims: bool = False) -> Array:
    """The sum over some axes divided by the count, so that the mean of equal values is that value."""
    return quotient(x.sum(tuple(axes), keepdims=keepdims), math.prod(x.shape[axis] for axis in axes))
