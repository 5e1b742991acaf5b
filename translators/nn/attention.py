"""Attention as one op, and the fused softmaxes and rotary embedding that go with it.

A rule with dropout also takes its `seed_offset` result as an operand, by which its grad op draws the same mask.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxexec._core.declaration import F
from jaxexec._core.padding.context import Extent
from jaxexec.rules import GIVEN, Array, OpError, Pads, Vjp, check, random_key, rule

from .._shared.products import product
from . import _padding
from .attending import attend, masked_softmax
from .dropout import UPSCALE, drawn_mask, dropout_grad


def _drops(args: Mapping[str, Any]) -> bool:
    return not args.get("is_test", False) and args.get("dropout", 0) != 0


def _flash(name: str, grad_operands: str, wrt: str, padding: Pads | tuple[()] = ()) -> Callable[[F], F]:
    """Declare a flash attention op. Its second result is the seed from which its gradient repeats the dropout."""
    return rule(name, outputs=("out", "seed_offset"), random=_drops, grad=Vjp(grad_operands, wrt), padding=padding)


def _seeded_dropout(rate: float, seed: Array | None) -> tuple[Callable[[Array], Array] | None, Array]:
    """A function that drops weights, if any are to be dropped, and the two words that decide which."""
    if not rate:
        return None, jnp.zeros(2, int)
    words = jax.random.key_data(random_key()) if seed is None else seed.astype(jnp.uint32)
    return lambda x: dropout_grad(drawn_mask(words, x.shape, rate), x, rate, mode=UPSCALE), words.astype(int)


def _earlier(queries: int, keys: int) -> Array:
    return jnp.tri(queries, keys, dtype=bool)


def _require_same_length(q: Array, k: Array) -> None:
    if q.shape[1] != k.shape[1]:
        raise OpError("builds of Paddle align a causal mask differently when the lengths differ. Pass an attn_mask.")


def _earlier_in_sequences(query_offsets: Array, key_offsets: Array, queries: int, keys: int) -> Array:
    check(query_offsets == key_offsets, "a causal mask needs as many queries as keys in each sequence")
    return _earlier(queries, keys)


@_flash(
    "flash_attn",
    "q k v out softmax_lse seed_offset attn_mask out_grad",
    wrt="q k v attn_mask",
    padding=Pads(
        _padding.flash_attn,
        "fixed_seed_offset attn_mask seed_offset dropout causal is_test scale from_start rounds_logits",
    ),
)
def flash_attn(
    q: Array,
    k: Array,
    v: Array,
    fixed_seed_offset: Array | None = None,
    attn_mask: Array | None = None,
    seed_offset: Array | None = None,
    *,
    dropout: float = 0.0,
    causal: bool = False,
    is_test: bool = False,
    scale: float = -1.0,
    from_start: bool = False,
    rounds_logits: bool = False,
    extent: Extent | None = None,
) -> tuple[Array, Array]:
    """A negative `scale` asks for the usual one. With `from_start`, a causal mask lines up the first query and key."""
    drop, words = _seeded_dropout(0 if is_test else dropout, fixed_seed_offset if seed_offset is None else seed_offset)
    if causal and not from_start:
        _require_same_length(q, k)
    seen = jnp.arange(k.shape[1], dtype=jnp.int32) < extent.size(1) if extent and extent.is_padded(1) else None
    factor = None if scale < 0 else scale
    out = attend(
        q, k, v, bias=attn_mask, seen=seen, causal=causal, scale=factor, drop=drop, rounds_logits=rounds_logits
    )
    return out, words


@_flash("flash_attn_unpadded", "q k v cu_seqlens_q cu_seqlens_k seed_offset out_grad", wrt="q k v")
def flash_attn_unpadded(
    q: Array,
    k: Array,
    v: Array,
    cu_seqlens_q: Array,
    cu_seqlens_k: Array,
    fixed_seed_offset: Array | None = None,
    seed_offset: Array | None = None,
    *,
    scale: float,
    dropout: float = 0.0,
    causal: bool = False,
    is_test: bool = False,
) -> tuple[Array, Array]:
    """The sequences lie end to end, between the offsets `cu_seqlens`."""
    drop, words = _seeded_dropout(0 if is_test else dropout, fixed_seed_offset if seed_offset is None else seed_offset)
    of_query, of_key = (
        jnp.searchsorted(offsets, jnp.arange(z.shape[0], dtype=offsets.dtype), side="right")
        for z, offsets in ((q, cu_seqlens_q), (k, cu_seqlens_k))
    )
    seen = of_query[:, None] == of_key
    if causal:
        seen &= _earlier_in_sequences(cu_seqlens_q, cu_seqlens_k, *seen.shape)
    return attend(q[None], k[None], v[None], seen=seen, scale=scale, drop=drop)[0], words


def _unpacked(qkv: Array) -> tuple[Array, Array, Array]:
    """The third axis from the end has the groups of query heads, then the keys, then the values."""
    return qkv[..., :-2, :, :].reshape(*qkv.shape[:-3], -1, qkv.shape[-1]), qkv[..., -2, :, :], qkv[..., -1, :, :]


@_flash("flash_attn_qkvpacked", "qkv out softmax_lse seed_offset attn_mask out_grad", wrt="qkv")
def flash_attn_qkvpacked(
    qkv: Array,
    fixed_seed_offset: Array | None = None,
    attn_mask: Array | None = None,
    seed_offset: Array | None = None,
    *,
    dropout: float = 0.0,
    causal: bool = False,
    is_test: bool = False,
) -> tuple[Array, Array]:
    q, k, v = _unpacked(qkv)
    return flash_attn(
        q, k, v, fixed_seed_offset, attn_mask, seed_offset, dropout=dropout, causal=causal, is_test=is_test
    )


@_flash("flash_attn_varlen_qkvpacked", "qkv cu_seqlens_q cu_seqlens_k seed_offset out_grad", wrt="qkv")
def flash_attn_varlen_qkvpacked(
    qkv: Array,
    cu_seqlens_q: Array,
    cu_seqlens_k: Array,
    fixed_seed_offset: Array | None = None,
    seed_offset: Array | None = None,
    *,
    scale: float,
    dropout: float = 0.0,
    causal: bool = False,
    is_test: bool = False,
    varlen_padded: bool = True,
) -> tuple[Array, Array]:
    """With `varlen_padded`, each sequence is padded to the same length, and the results of the padding are 0."""
    seed = fixed_seed_offset if seed_offset is None else seed_offset
    if not varlen_padded:
        options: dict[str, Any] = {"scale": scale, "dropout": dropout, "causal": causal, "is_test": is_test}
        return flash_attn_unpadded(*_unpacked(qkv), cu_seqlens_q, cu_seqlens_k, seed, **options)
    q, k, v = _unpacked(qkv.reshape(cu_seqlens_q.size - 1, -1, *qkv.shape[1:]))
    positions = jnp.arange(q.shape[1], dtype=jnp.int32)
    is_query, is_key = (positions < jnp.diff(offsets)[:, None] for offsets in (cu_seqlens_q, cu_seqlens_k))
    seen = is_query[:, None, :, None] & is_key[:, None, None]
    if causal:
        seen &= _earlier_in_sequences(cu_seqlens_q, cu_seqlens_k, *seen.shape[2:])
    drop, words = _seeded_dropout(0 if is_test else dropout, seed)
    return attend(q, k, v, seen=seen, scale=scale, drop=drop).reshape(-1, *q.shape[2:]), words


@_flash("flashmask_attention", "q k v startend_row_indices out softmax_lse seed_offset out_grad", wrt="q k v")
def flashmask_attention(
    q: Array,
    k: Array,
    v: Array,
    startend_row_indices: Array,
    fixed_seed_offset: Array | None = None,
    seed_offset: Array | None = None,
    *,
    dropout: float = 0.0,
    causal: bool = False,
    is_test: bool = False,
) -> tuple[Array, Array]:
    """For each key, the indices bound the queries that it is hidden from: below the diagonal, and then above it."""
    queries = jnp.arange(q.shape[1], dtype=jnp.int32)[:, None]
    passed = [queries >= bound[:, :, None] for bound in jnp.unstack(startend_row_indices, axis=-1)]
    match causal, passed:
        case True, [start]:
            seen = ~start
        case True, [start, end]:
            seen = ~start | end
        case False, [start, upper_end]:
            seen = ~start & upper_end
        case False, [start, end, upper_start, upper_end]:
            seen = (~start | end) & (~upper_start | upper_end)
        case _:
            raise OpError(f"it takes {'1 or 2' if causal else '2 or 4'} indices for each key, not {len(passed)}")
    if causal:
        _require_same_length(q, k)
    drop, words = _seeded_dropout(0 if is_test else dropout, fixed_seed_offset if seed_offset is None else seed_offset)
    return attend(q, k, v, seen=jnp.repeat(seen, q.shape[2] // seen.shape[1], 1), causal=causal, drop=drop), words


@rule("multihead_matmul")
def multihead_matmul(
    input: Array, w: Array, bias: Array, bias_qk: Array | None = None, *, alpha: float = 1.0, head_number: int = 1
) -> Array:
    projected = product(input, w.reshape(w.shape[0], -1)) + bias.reshape(-1)
    q, k, v = jnp.unstack(projected.reshape(*input.shape[:2], 3, head_number, -1), axis=2)
    return attend(q, k, v, bias=bias_qk, scale=alpha).reshape(*input.shape[:2], -1)


@rule("fused_softmax_mask")
def fused_softmax_mask(x: Array, mask: Array | None = None, *, causal: bool = False) -> Array:
    return masked_softmax(x if mask is None else x + mask, _earlier(*x.shape[-2:]) if causal else None).astype(x.dtype)


@rule("fused_softmax_mask_grad")
def fused_softmax_mask_grad(out: Array, out_grad: Array) -> Array:
    return out * (out_grad - (out * out_grad).sum(-1, keepdims=True))


def _quarter_turn(x: Array, neighbours: bool) -> Array:
    """Turn each pair by a right angle. A pair is two neighbours, or lies half the width apart."""
    pairs = x.reshape(*x.shape[:-1], *((-1, 2) if neighbours else (2, -1)))
    axis = -1 if neighbours else -2
    first, second = jnp.unstack(pairs, axis=axis)
    return jnp.stack([-second, first], axis).reshape(x.shape)


@rule("fused_rotary_position_embedding", outputs=("out_q", "out_k", "out_v"))
def fused_rotary_position_embedding(
    q: Array,
    k: Array | None = None,
    v: Array | None = None,
    sin: Array | None = None,
    cos: Array | None = None,
    position_ids: Array | None = None,
    *,
    use_neox_rotary_style: bool = True,
    time_major: bool = False,
    rotary_emb_base: float = 10000.0,
) -> tuple[Array | None, ...]:
    """What Paddle calls the NeoX style pairs neighbours."""
    width, dtype = q.shape[-1], jnp.promote_types(q.dtype, jnp.float32)
    if position_ids is None:
        position_ids = jnp.arange(q.shape[0 if time_major else 1], dtype=jnp.int32)[None]
    positions = (position_ids.T if time_major else position_ids)[..., None]
    if sin is None or cos is None:
        exponents = (jnp.arange(width, dtype=jnp.int32) // 2 * 2).astype(dtype) / width
        angles = positions[..., None].astype(dtype) / rotary_emb_base**exponents
        sin, cos = jnp.sin(angles), jnp.cos(angles)
    else:
        check((positions >= 0) & (positions < sin.size // width), "a position is out of range of the table of sines")
        sin, cos = (table.reshape(-1, width)[positions].astype(dtype) for table in (sin, cos))
    return tuple(
        None if x is None else (x * cos + _quarter_turn(x, use_neox_rotary_style) * sin).astype(x.dtype)
        for x in (q, k, v)
    )


@rule("fused_rotary_position_embedding_grad", outputs=("q_grad", "k_grad", "v_grad"))
def fused_rotary_position_embedding_grad(
    sin: Array | None = None,
    cos: Array | None = None,
    position_ids: Array | None = None,
    out_q_grad: Array = GIVEN,
    out_k_grad: Array | None = None,
    out_v_grad: Array | None = None,
    *,
    use_neox_rotary_style: bool = True,
    time_major: bool = False,
    rotary_emb_base: float = 10000.0,
) -> tuple[Array | None, ...]:
    def rotate(q: Array, k: Array, v: Array) -> tuple[Array | None, ...]:
        style = {"use_neox_rotary_style": use_neox_rotary_style, "time_major": time_major}
        return fused_rotary_position_embedding(
            q, k, v, sin, cos, position_ids, **style, rotary_emb_base=rotary_emb_base
        )

    grads = (out_q_grad, out_k_grad, out_v_grad)  # the op is linear, so they may stand in for its operands
    return tuple(jax.vjp(rotate, *grads)[1](grads))
