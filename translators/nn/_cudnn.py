"""cuDNN's fused attention, and masks in the form that it can take.

The kernel adds a mask to the scores, and gives NaN where it then subtracts two hugely negative numbers. So every mask
becomes one bias whose rows have 0 as their largest value, which a softmax does not notice, and nothing below `HIDDEN`.
"""

import jax
import jax.numpy as jnp
from jax import lax

from jaxexec._core import context
from jaxexec.rules import Array

AMPERE = 8.0  # the first compute capability for which cuDNN has the kernel
HIDDEN = {"float16": -(2.0**15), "bfloat16": -(2.0**41)}  # the bias that JAX itself gives cuDNN for a hidden key


def suits(q: Array, k: Array, v: Array, *masks: Array | None) -> bool:
    if context.current().capability < AMPERE or q.dtype.name not in HIDDEN or not q.dtype == k.dtype == v.dtype:
        return False
    (batch, queries, heads, width), scores = q.shape, (q.shape[0], q.shape[2], q.shape[1], k.shape[1])
    return (
        k.shape == v.shape
        and (k.shape[0], k.shape[3]) == (batch, width)
        and min(*scores, width, k.shape[2]) > 0
        and heads % k.shape[2] == 0
        and width % 8 == 0
        and min(queries, k.shape[1]) > 1  # one row is bound by memory, and cuDNN has no gradient for it
        and all(mask is None or jnp.broadcast_shapes(mask.shape, scores) == scores for mask in masks)
    )


def attend(
    q: Array, k: Array, v: Array, bias: Array | None, seen: Array | None, causal: bool, scale: float, eps: float
) -> Array:
    """In float32. `eps` is that of the type in which Paddle adds `bias` to the scores. The bias gets no gradient."""

    def kernel(q: Array, k: Array, v: Array, bias: Array | None) -> Array:
        if bias is not None:
            bias = jnp.broadcast_to(bias, (*bias.shape[:2], q.shape[1], k.shape[1]))
        out = jax.nn.dot_product_attention(q, k, v, bias, None, scale=scale, is_causal=causal, implementation="cudnn")
        return out.astype("float32")

    if bias is None and seen is None:
        return kernel(q, k, v, None)
    visible = jnp.ones((1, 1, 1, k.shape[1]), bool) & (True if seen is None else seen)
    if seen is not None:  # a key that no query sees may be padding, and no bias would hide its NaN
        k = jnp.where(visible.any((1, 2))[..., None, None], k, 0)
    if causal:
        visible &= jnp.tri(q.shape[1], k.shape[1], dtype=bool)
    given = jnp.where(visible, jnp.float32(0) if bias is None else lax.stop_gradient(bias).astype("float32"), -jnp.inf)
    peak = given.max(-1, keepdims=True)
    level = jnp.where(jnp.isfinite(peak), jnp.maximum(given - peak, HIDDEN[q.dtype.name]), 0).astype(q.dtype)

    if bias is None or (bias.dtype == jnp.float16 and float(jnp.finfo(bias.dtype).max) < 2 / eps):
        out = kernel(q, k, v, level)
    else:
        # Where a whole row is masked with -1e9, the sum rounds the scores away, and Paddle weighs all keys alike.
        swamped = _by_query(jnp.isfinite(peak) & (abs(peak) >= 2 / eps))
        out = kernel(jnp.where(swamped, only_gradient(q), q), k, v, level)

        def for_keys(k: Array) -> Array:
            """Paddle's gradient still flows from those rows to the keys, which it cannot through a query of zeros."""
            return jnp.where(swamped, kernel(lax.stop_gradient(q), only_gradient(k), lax.stop_gradient(v), level), 0)

        out += only_gradient(lax.cond(swamped.any(), for_keys, lambda _: jnp.zeros(q.shape, "float32"), k))
    out = jnp.where(_by_query(jnp.isfinite(peak)), out, jnp.nan)  # as Paddle's softmax of nothing but -inf
    return jnp.where(_by_query(visible.any(-1, keepdims=True)), out, 0)


def _by_query(rows: Array) -> Array:
    """From [batch, head, query, 1] to the order of the result."""
    return rows.swapaxes(1, 2)


@jax.custom_jvp
def only_gradient(x: Array) -> Array:
    """Zeros that have the gradient of `x`, so XLA computes `x` only where that gradient is asked for."""
    return jnp.zeros_like(x)


only_gradient.defjvps(lambda tangent, out, x: tangent)
