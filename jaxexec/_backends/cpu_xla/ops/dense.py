"""A dense layer in the form that XLA runs fastest on a CPU. `passes/dense.py` puts it in."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import lax

from jaxexec.rules import Array, rule
from jaxexec.translators.linalg.matmul import matmul

MAX_ROWS = 128  # beyond them, copying the weights costs little beside the products
PANEL = 32  # columns that the kernels take at once; a remainder is slow, and pays only when it is small and alone


@rule("cpu.dense", lod="x")
def dense(x: Array, y: Array, y_transposed: Array) -> Array:
    """`x @ y`. XLA copies a product's right operand into panels at every call, so for few rows `y` goes on the left."""
    rows = math.prod(x.shape[:-1])  # symbolic in an export
    pays = isinstance(rows, int) and 0 < rows <= MAX_ROWS and (rows <= PANEL // 2 or rows % PANEL == 0)
    if not pays or x.shape[-1:] != y.shape[:1] or x.dtype != jnp.float32:
        return matmul(x, y)
    columns = jnp.einsum("ok,rk->or", y_transposed, x.reshape(rows, -1))
    return lax.optimization_barrier(columns).T.reshape(*x.shape[:-1], -1)  # or XLA would swap the operands back
