"""A whole stack of transformer layers as one op, which reads a prompt or decodes one token.

A cache is [2, batch, head, position, width]. Its keys lie in memory as [batch, head, width / n, position, n], where n
elements take 16 bytes.
"""

from collections.abc import Sequence

import jax.numpy as jnp

from jaxexec.rules import Array, OpError, check, rule

from ..linalg.matmul import matmul
from .attending import attend
from .fused_layers import fused_bias_act, rms_norm
from .normalization import layer_norm


def _read(cache: Array) -> tuple[Array, Array]:
    """The keys and the values, as [batch, position, head, width]."""
    _, batch, heads, room, width = cache.shape
    run = 16 // cache.dtype.itemsize
    if width % run:
        raise OpError(f"a cache of {cache.dtype} needs heads whose width is a multiple of {run}. Pad the heads.")
    keys = cache[0].reshape(batch, heads, width // run, room, run).transpose(0, 3, 1, 2, 4)
    return keys.reshape(batch, room, heads, width), cache[1].swapaxes(1, 2)


def _written(keys: Array, values: Array) -> Array:
    values = values.swapaxes(1, 2)
    keys = keys.reshape(*keys.shape[:3], -1, 16 // keys.dtype.itemsize).transpose(0, 2, 3, 1, 4)
    return jnp.stack([keys.reshape(values.shape), values])


def _prompt(
    q: Array, k: Array, v: Array, cache: Array | None, mask: Array | None, real: Array | None
) -> tuple[Array, Array | None]:
    """Attention and the new cache. With `real`, the tokens that are not padding, it is causal and reads no mask."""
    length = q.shape[1]
    out = attend(q, k, v, bias=mask) if real is None else attend(q, k, v, causal=True)
    if cache is None:
        return out, None
    if length > cache.shape[3]:
        raise OpError(f"a prompt of {length} tokens does not fit caches of {cache.shape[3]}. Make them longer.")
    kept = True if real is None else real[..., None, None]
    pairs = zip(map(jnp.asarray, _read(cache)), (k, v))
    return out, _written(*(old.at[:, :length].set(jnp.where(kept, new, old[:, :length])) for old, new in pairs))


def _step(q: Array, k: Array, v: Array, cache: Array, mask: Array | None, steps: Array) -> tuple[Array, Array]:
    """Attention and the new cache for one token of each row, at the positions `steps`. No mask hides a token itself."""
    room = cache.shape[3]
    ahead = jnp.arange(room) - steps[:, None]
    keys, values = (
        jnp.asarray(old).at[jnp.arange(len(steps)), steps].set(new[:, 0]) for old, new in zip(_read(cache), (k, v))
    )
    if mask is not None:
        mask = jnp.pad(mask[..., :room], [(0, 0)] * 3 + [(0, max(room - mask.shape[3], 0))])
        mask = jnp.where(ahead[:, None, None] < 0, mask, 0)
    filled = (jnp.where(ahead[..., None, None] <= 0, z, 0) for z in (keys, values))  # the rest may hold NaN
    return attend(q, *filled, bias=mask, seen=ahead[:, None, None] <= 0), _written(keys, values)


def _steps(x: Array, caches: Sequence[Array], time_step: Array, lengths: Array | None, mask: Array | None) -> Array:
    if not caches or x.shape[1] != 1:
        raise OpError("with a time_step it decodes one token from caches. Pass cache_kvs and one token for each row.")
    steps = jnp.broadcast_to((time_step if lengths is None else lengths).reshape(-1), x.shape[:1])
    check((steps > 0) & (steps < caches[0].shape[3]), "a time step is not between 1 and the caches' last position")
    if mask is not None and lengths is None:
        check(steps + 1 == mask.shape[3], "the last axis of the mask must have time_step + 1 elements")
    elif mask is not None:
        check(steps <= mask.shape[3], "the mask is shorter than a sequence")
    return steps


@rule("fused_multi_transformer", outputs=("cache_kv_outs", "out"))
def fused_multi_transformer(
    x: Array,
    ln_scales: Sequence[Array],
    qkv_weights: Sequence[Array],
    out_linear_weights: Sequence[Array],
    ffn_ln_scales: Sequence[Array],
    ffn1_weights: Sequence[Array],
    ffn2_weights: Sequence[Array],
    ln_biases: Sequence[Array] = (),
    qkv_biases: Sequence[Array] = (),
    out_linear_biases: Sequence[Array] = (),
    ffn_ln_biases: Sequence[Array] = (),
    ffn1_biases: Sequence[Array] = (),
    ffn2_biases: Sequence[Array] = (),
    cache_kvs: Sequence[Array] = (),
    time_step: Array | None = None,
    seq_lengths: Array | None = None,
    src_mask: Array | None = None,
    *,
    pre_layer_norm: bool = True,
    epsilon: float = 1e-5,
    act_method: str = "gelu",
    trans_qkvw: bool = True,
    norm_type: str = "layernorm",
) -> tuple[list[Array], Array]:
    if norm_type not in ("layernorm", "rmsnorm"):
        raise OpError(f"it has the unknown norm_type {norm_type!r}. Use layernorm or rmsnorm.")

    def norm(z: Array, scale: Array, bias: Array | None) -> Array:
        if norm_type == "rmsnorm":
            return rms_norm(z, norm_weight=scale, norm_bias=bias, epsilon=epsilon)[0]
        return layer_norm(z, scale, bias, epsilon=epsilon, begin_norm_axis=2)[0]

    def linear(z: Array, weight: Array, bias: Array | None) -> Array:
        return matmul(z, weight) if bias is None else matmul(z, weight) + bias.reshape(-1)

    steps = real = None
    if time_step is not None:
        steps = _steps(x, cache_kvs, time_step, seq_lengths, src_mask)
    elif seq_lengths is not None:
        check((seq_lengths >= 0) & (seq_lengths <= x.shape[1]), "a sequence length is out of range of the input")
        real = jnp.arange(x.shape[1]) < seq_lengths.reshape(-1, 1)
        x = jnp.where(real[..., None], x, 0)
        for bias in qkv_biases if cache_kvs else ():
            check(bias == 0, "Paddle 3 leaves out qkv_biases when it caches a prompt. Export the layers unfused")

    caches = []
    optional = (ln_biases, qkv_biases, out_linear_biases, ffn_ln_biases, ffn1_biases, ffn2_biases, cache_kvs)
    for n, weight in enumerate(qkv_weights):
        shift, qkv_bias, out_bias, ffn_shift, bias1, bias2, cache = (given[n] if given else None for given in optional)
        weight = jnp.moveaxis(weight, -1, 0) if trans_qkvw else weight
        z = norm(x, ln_scales[n], shift) if pre_layer_norm else x
        z = linear(z, weight.reshape(len(weight), -1), qkv_bias)
        q, k, v = jnp.unstack(jnp.reshape(z, (*x.shape[:2], *weight.shape[1:])), axis=2)
        cache = None if cache is None else jnp.asarray(cache)
        if steps is None or cache is None:  # `_steps` has made sure that decoding has caches
            z, cache = _prompt(q, k, v, cache, src_mask, real)
        else:
            z, cache = _step(q, k, v, cache, src_mask, steps)
        caches += [] if cache is None else [cache]
        x = x + linear(z.reshape(*x.shape[:2], -1), out_linear_weights[n], out_bias)
        x = x if pre_layer_norm else norm(x, ln_scales[n], shift)
        z = norm(x, ffn_ln_scales[n], ffn_shift) if pre_layer_norm else x
        x = x + linear(fused_bias_act(matmul(z, ffn1_weights[n]), bias1, act_method=act_method), ffn2_weights[n], bias2)
        x = x if pre_layer_norm else norm(x, ffn_ln_scales[n], ffn_shift)
    return caches, x if real is None else jnp.where(real[..., None], x, 0)
