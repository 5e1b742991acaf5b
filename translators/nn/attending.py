"""The arithmetic that every attention op shares: written out, or by cuDNN's fused kernel where that allows."""

from collections.abc import Callable
from contextlib import suppress

import jax
import jax.numpy as jnp
from jax import lax

from jaxexec.rules import Array

from .._shared.products import factors
from . import _cudnn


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
    rounds_logits: bool = False,
) -> Array:
    """Attention on [batch, position, head, width]. `bias` and `seen` broadcast to [batch, head, query, key].

    A query that sees no key gives 0. With `causal`, the first query sees only the first key.
    With `rounds_logits`, the sum of the scores and `bias` is rounded to the operands' type, as a separate op's is.
    """
    factor, dtype = q.shape[-1] ** -0.5 if scale is None else scale, v.dtype
    q, k, v = factors(q, k, v)
    wide = jnp.promote_types(q.dtype, jnp.float32)
    logits, visible = jnp.finfo(dtype if rounds_logits else wide), seen
    if causal:
        earlier = jnp.tri(q.shape[1], k.shape[1], dtype=bool)
        visible = earlier if seen is None else seen & earlier

    def written_out(q: Array, k: Array, v: Array, bias: Array | None) -> Array:
        k, v = (_for_each_head(z, q.shape[2]) for z in (k, v))
        scores = jnp.einsum("bqhd,bkhd->bhqk", q * factor, k, preferred_element_type=wide)
        if bias is not None:
            scores += bias
            scores = lax.reduce_precision(scores, logits.nexp, logits.nmant) if rounds_logits else scores
        weights = masked_softmax(scores, visible).astype(v.dtype)
        return jnp.einsum("bhqk,bkhd->bqhd", drop(weights) if drop else weights, v, preferred_element_type=dtype)

    if drop is None and _cudnn.suits(q, k, v, bias, seen):
        with suppress(NotImplementedError):  # JAX knows the widths and lengths that this card and cuDNN take
            out = _cudnn.attend(q, k, v, bias, seen, causal, factor, float(logits.eps)).astype(dtype)
            if bias is None:
                return out
            # For most shapes of a bias, cuDNN gives zeros as its gradient.
            return out + _cudnn.only_gradient(written_out(*lax.stop_gradient((q, k, v)), bias))
    return written_out(q, k, v, bias)


def _for_each_head(x: Array, heads: int) -> Array:
    """Keys or values that groups of heads share. Repeating them in place can abort JAX 0.12's CPU code in bfloat16."""
    return x if x.shape[2] == heads else jnp.repeat(x.swapaxes(1, 2), heads // x.shape[2], 1).swapaxes(1, 2)
