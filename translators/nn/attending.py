"""The arithmetic that every attention op shares: written out, or by cuDNN's fused kernel where that allows."""

from collections.abc import Callable
from contextlib import suppress

import jax
import jax.numpy as jnp
from jax import lax

from jaxexec._core import context
from jaxexec.rules import Array

from .._shared.products import factors

AMPERE = 8.0  # the first compute capability for which cuDNN has the kernel
_ONE_HALF_TYPE = ({"float16"}, {"bfloat16"})


def masked_softmax(x: Array, seen: Array | None = None) -> Array:
    return jax.nn.softmax(x.astype(jnp.promote_types(x.dtype, jnp.float32)), where=seen).astype(x.dtype)


def attend(
    q: Array,
    k: Array,
    v: Array,
    *,
    bias: Array | None = None,
    seen: Array | None = None,
    causal: bool = False,
    scale: float | None = None,
    drop: Callable[[Array], Array] | None = None,
) -> Array:
    """Attention on [batch, position, head, width]. `bias` and `seen` broadcast to [batch, head, query, key].

    A query that sees no key gives 0. With `causal`, the first query sees only the first key.
    """
    factor, dtype = q.shape[-1] ** -0.5 if scale is None else scale, v.dtype
    q, k, v = factors(q, k, v)
    visible = seen
    if causal:
        earlier = jnp.tri(q.shape[1], k.shape[1], dtype=bool)
        visible = earlier if seen is None else seen & earlier

    def written_out(q: Array, k: Array, v: Array, bias: Array | None) -> Array:
        k, v = (z if z.shape[2] == q.shape[2] else jnp.repeat(z, q.shape[2] // z.shape[2], 2) for z in (k, v))
        wide = jnp.promote_types(q.dtype, jnp.float32)
        scores = jnp.einsum("bqhd,bkhd->bhqk", q * factor, k, preferred_element_type=wide)
        weights = masked_softmax(scores if bias is None else scores + bias, visible).astype(v.dtype)
        return jnp.einsum("bhqk,bkhd->bqhd", drop(weights) if drop else weights, v, preferred_element_type=dtype)

    if drop is None and _suits_cudnn(q, k, v, bias, seen):
        with suppress(NotImplementedError):  # JAX knows the widths and lengths that this card and cuDNN take
            out = _fused(q, k, v, bias, None if seen is None else visible, causal, factor).astype(dtype)
            if bias is None:
                return out
            # For most shapes of a bias, cuDNN gives zeros as its gradient.
            return out + _only_gradient(written_out(*lax.stop_gradient((q, k, v)), bias))
    return written_out(q, k, v, bias)


def _suits_cudnn(q: Array, k: Array, v: Array, *masks: Array | None) -> bool:
    if context.current().capability < AMPERE or {q.dtype.name, k.dtype.name, v.dtype.name} not in _ONE_HALF_TYPE:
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


def _fused(q: Array, k: Array, v: Array, bias: Array | None, seen: Array | None, causal: bool, scale: float) -> Array:
    """`seen`, if there is one, includes the causal mask."""

    def whole(mask: Array) -> Array:
        return jnp.broadcast_to(mask, jnp.broadcast_shapes(mask.shape, (1, 1, q.shape[1], k.shape[1])))

    if bias is not None:
        lowest = jnp.finfo(q.dtype).min  # a mask of -1e9 must stay finite in float16
        bias = jnp.where(jnp.isfinite(bias), jnp.maximum(bias, lowest.astype(bias.dtype)), bias).astype(q.dtype)
        bias = lax.stop_gradient(whole(bias if seen is None else jnp.where(seen, bias, lowest)))
    seen = None if seen is None else whole(seen)
    out = jax.nn.dot_product_attention(
        q, k, v, bias, seen, scale=scale, is_causal=causal and seen is None, implementation="cudnn"
    )
    return out if seen is None else jnp.where(jnp.any(seen, -1).swapaxes(1, 2)[..., None], out, 0)


@jax.custom_jvp
def _only_gradient(x: Array) -> Array:
    """Zeros that have the gradient of `x`, so XLA computes `x` only where that gradient is asked for."""
    return jnp.zeros_like(x)


_only_gradient.defjvps(lambda tangent, out, x: tangent)
