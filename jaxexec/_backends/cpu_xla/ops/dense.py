"""A dense layer in the form that XLA runs fastest on a CPU."""

import math

import jax.numpy as jnp
from jax import lax

from jaxexec._backends.cpu_xla.ops import padding as _padding
from jaxexec._backends.cpu_xla.tuning import DENSE_PANEL, MAX_DENSE_ROWS
from jaxexec.rules import Array, Pads, rule
from jaxexec.translators.linalg.matmul import matmul


@rule("cpu.dense", lod="x", padding=Pads(_padding.dense), autocast=("x", "y", "y_transposed"))
def dense(x: Array, y: Array, y_transposed: Array) -> Array:
    """`x @ y`. XLA copies a product's right operand into panels at every call, so for few rows `y` goes on the left."""
    rows = math.prod(x.shape[:-1])  # symbolic in an export
    pays = (
        isinstance(rows, int) and 0 < rows <= MAX_DENSE_ROWS and (rows <= DENSE_PANEL // 2 or rows % DENSE_PANEL == 0)
    )
    if not pays or x.shape[-1:] != y.shape[:1] or x.dtype != jnp.float32:
        return matmul(x, y)
    columns = jnp.einsum("ok,rk->or", y_transposed, x.reshape(rows, -1))
    return lax.optimization_barrier(columns).T.reshape(*x.shape[:-1], -1)  # or XLA would swap the operands back
