"""Layers of a transformer that Paddle's fusing passes, or `paddle.incubate`, turn into one op.

A rule with dropout has the masks that it returns as optional last operands too, which is how its grad op reuses them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxexec.rules import Array, OpError, Pads, Scalar, Vjp, check, random_key, rule

from .._shared.padding import by_rows
from ..linalg.matmul import activate, fc, matmul, matmul_grad
from .attending import attend
from .dropout import dropout_grad, is_training
from .normalization import layer_norm

_DOWNGRADE = "downgrade_in_infer"


@dataclass
class _Dropout:
    """One of an op's dropouts. It draws a mask unless it is given one."""

    mask: Array | None
    rate: float
    mode: str
    is_test: bool
    seed: int
    number: int = 0  # among the op's dropouts, which share a key

    @property
    def idle(self) -> bool:
        return not self.rate or (self.is_test and self.mode != _DOWNGRADE)

    def __call__(self, x: Array) -> Array:
        if self.mask is None and not self.is_test:
            key = jax.random.fold_in(random_key(self.seed), self.number)
            self.mask = jax.random.bernoulli(key, jnp.float32(1 - self.rate), x.shape).astype(jnp.uint8)
        return x if self.idle else dropout_grad(self.mask, x, self.rate, is_test=self.is_test, mode=self.mode)


def _plus(x: Array, bias: Array | None) -> Array:
    return x if bias is None else x + bias


def _normalized(x: Scalar, scale: Array | None, bias: Array | None, epsilon: float) -> Array:
    return layer_norm(x, scale, bias, epsilon=epsilon, begin_norm_axis=x.ndim - 1)[0]


@rule("skip_layernorm", padding=Pads(by_rows("x y"), "epsilon"))
def skip_layernorm(x: Array, y: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    return _normalized(x + y, scale, bias, epsilon)


@rule("fused_embedding_eltwise_layernorm")
def fused_embedding_eltwise_layernorm(
    ids: Sequence[Array], embs: Sequence[Array], bias: Array, scale: Array, *, epsilon: float = 1e-5
) -> Array:
    for rows, table in zip(ids, embs, strict=True):
        check((rows >= 0) & (rows < table.shape[0]), "an id is out of range of its embedding table")
    return _normalized(sum(table[rows.reshape(rows.shape[:2])] for rows, table in zip(ids, embs)), scale, bias, epsilon)


@rule("fused_fc_elementwise_layernorm", outputs=("out", "mean", "variance"))
def fused_fc_elementwise_layernorm(
    x: Array,
    w: Array,
    y: Array,
    bias0: Array | None = None,
    scale: Array | None = None,
    bias1: Array | None = None,
    *,
    x_num_col_dims: int = 1,
    activation_type: str = "",
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> tuple[Array, Array, Array]:
    total = fc(x, w, bias0, in_num_col_dims=x_num_col_dims, activation_type=activation_type) + y
    out, mean, variance = layer_norm(total, scale, bias1, epsilon=epsilon, begin_norm_axis=begin_norm_axis)
    return out, mean.reshape(-1), variance.reshape(-1)


@rule("fused_gemm_epilogue", autocast=("x", "y", "bias"))
def fused_gemm_epilogue(
    x: Array, y: Array, bias: Array, *, trans_x: bool = False, trans_y: bool = False, activation: str = "none"
) -> Array:
    out = matmul(x, y, transpose_x=trans_x, transpose_y=trans_y) + bias
    return activate(out, "gelu_tanh" if activation == "gelu" else activation)  # cuBLAS has only the approximation


@rule("fused_gemm_epilogue_grad", outputs=("x_grad", "y_grad", "bias_grad"))
def fused_gemm_epilogue_grad(
    x: Array, y: Array, out_grad: Array, *, trans_x: bool = False, trans_y: bool = False
) -> tuple[Array, Array, Array]:
    x_grad, y_grad = matmul_grad(x, y, out_grad, transpose_x=trans_x, transpose_y=trans_y)
    return x_grad, y_grad, out_grad.sum(range(out_grad.ndim - 1))


@rule("fused_bias_act", padding=Pads(by_rows(), "bias act_method"))
def fused_bias_act(x: Array, bias: Array | None = None, *, act_method: str = "gelu") -> Array:
    if gate := {"swiglu": "silu", "geglu": "gelu"}.get(act_method):
        first, second = jnp.split(_plus(x, bias), 2, -1)
        return activate(first, gate) * second
    return activate(_plus(x, bias), act_method)


def _with_residual(x: Array, bias: Array | None, residual: Array | None, alpha: float = 1.0) -> Array:
    if residual is None and bias is not None:
        raise OpError("it takes a bias only together with a residual. Add the bias before this op.")
    return x if residual is None else _plus(x + alpha * residual, bias)


@rule(
    "rms_norm",
    outputs=("out", "residual_out", "inv_var"),
    grad=Vjp("x bias residual norm_weight norm_bias inv_var out_grad", wrt="x norm_weight norm_bias"),
    padding=Pads(
        by_rows("x residual", "begin_norm_axis", 3), "bias residual norm_weight norm_bias epsilon begin_norm_axis"
    ),
)
def rms_norm(
    x: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    norm_weight: Array | None = None,
    norm_bias: Array | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = -1,
) -> tuple[Array, Array, Array]:
    total = _with_residual(x, bias, residual)
    outer = x.shape[:begin_norm_axis]
    wide = total.reshape(*outer, math.prod(x.shape[begin_norm_axis:])).astype(jnp.promote_types(x.dtype, jnp.float32))
    inv_var = jax.lax.rsqrt(jnp.square(wide).mean(-1) + epsilon)
    out = wide * inv_var[..., None] * (1 if norm_weight is None else norm_weight.reshape(-1))
    out = out if norm_bias is None else out + norm_bias.reshape(-1)
    return out.reshape(x.shape).astype(x.dtype), total, inv_var


@rule(
    "fused_bias_residual_layernorm",
    outputs=("out", "residual_out", "mean", "variance"),
    padding=Pads(
        by_rows("x residual", "begin_norm_axis", 2),
        "bias residual norm_weight norm_bias epsilon residual_alpha begin_norm_axis",
    ),
)
def fused_bias_residual_layernorm(
    x: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    norm_weight: Array | None = None,
    norm_bias: Array | None = None,
    *,
    epsilon: float,
    residual_alpha: float,
    begin_norm_axis: int,
) -> tuple[Array, Array, Array, Array]:
    total = _with_residual(x, bias, residual, residual_alpha)
    out, mean, variance = layer_norm(total, norm_weight, norm_bias, epsilon=epsilon, begin_norm_axis=begin_norm_axis)
    # With neither weight nor bias, Paddle only adds.
    return total if norm_weight is None and norm_bias is None else out, total, mean.reshape(-1), variance.reshape(-1)


@rule(
    "fused_bias_dropout_residual_layer_norm",
    outputs=("y", "dropout_mask_out"),
    random=is_training,
    grad=Vjp("x residual bias ln_scale ln_bias dropout_mask_out y_grad", wrt="x residual bias ln_scale ln_bias"),
)
def fused_bias_dropout_residual_layer_norm(
    x: Array,
    residual: Array,
    bias: Array | None = None,
    ln_scale: Array | None = None,
    ln_bias: Array | None = None,
    dropout_mask_out: Array | None = None,
    *,
    dropout_rate: float = 0.5,
    is_test: bool = False,
    dropout_fix_seed: bool = False,
    dropout_seed: int = 0,
    dropout_implementation: str = _DOWNGRADE,
    ln_epsilon: float = 1e-5,
) -> tuple[Array, Array | None]:
    drop = _Dropout(dropout_mask_out, dropout_rate, dropout_implementation, is_test, dropout_seed * dropout_fix_seed)
    return _normalized(residual + drop(_plus(x, bias)), ln_scale, ln_bias, ln_epsilon), drop.mask


@rule(
    "fused_feedforward",
    outputs=("out", "dropout1_mask", "dropout2_mask"),
    random=is_training,
    grad=Vjp(wrt="x linear1_weight linear1_bias linear2_weight linear2_bias ln1_scale ln1_bias ln2_scale ln2_bias"),
)
def fused_feedforward(
    x: Array,
    linear1_weight: Array,
    linear2_weight: Array,
    linear1_bias: Array | None = None,
    linear2_bias: Array | None = None,
    ln1_scale: Array | None = None,
    ln1_bias: Array | None = None,
    ln2_scale: Array | None = None,
    ln2_bias: Array | None = None,
    dropout1_mask: Array | None = None,
    dropout2_mask: Array | None = None,
    *,
    pre_layer_norm: bool = False,
    ln1_epsilon: float = 1e-5,
    ln2_epsilon: float = 1e-5,
    act_method: str = "gelu",
    dropout1_rate: float = 0.5,
    dropout2_rate: float = 0.5,
    dropout1_implementation: str = _DOWNGRADE,
    dropout2_implementation: str = _DOWNGRADE,
    is_test: bool = False,
    dropout1_fix_seed: bool = False,
    dropout2_fix_seed: bool = False,
    dropout1_seed: int = 0,
    dropout2_seed: int = 0,
    add_residual: bool = True,
) -> tuple[Array | None, ...]:
    inner = _Dropout(dropout1_mask, dropout1_rate, dropout1_implementation, is_test, dropout1_seed * dropout1_fix_seed)
    outer = _Dropout(
        dropout2_mask, dropout2_rate, dropout2_implementation, is_test, dropout2_seed * dropout2_fix_seed, 1
    )
    out = _normalized(x, ln1_scale, ln1_bias, ln1_epsilon) if pre_layer_norm else x
    out = inner(activate(_plus(matmul(out, linear1_weight), linear1_bias), act_method))
    out = _plus(outer(_plus(matmul(out, linear2_weight), linear2_bias)), x if add_residual else None)
    return out if pre_layer_norm else _normalized(out, ln2_scale, ln2_bias, ln2_epsilon), inner.mask, outer.mask


@rule(
    "fused_attention",
    outputs=("y", "cache_kv_out", "attn_dropout_mask_out", "dropout_mask_out"),
    random=is_training,
    grad=Vjp(wrt="qkv_bias out_linear_bias ln_scale ln_bias ln2_scale ln2_bias x qkv_weight out_linear_weight"),
)
def fused_attention(
    x: Array,
    qkv_weight: Array,
    out_linear_weight: Array,
    qkv_bias: Array | None = None,
    out_linear_bias: Array | None = None,
    ln_scale: Array | None = None,
    ln_bias: Array | None = None,
    ln2_scale: Array | None = None,
    ln2_bias: Array | None = None,
    cache_kv: Array | None = None,
    src_mask: Array | None = None,
    attn_dropout_mask_out: Array | None = None,
    dropout_mask_out: Array | None = None,
    *,
    num_heads: int = -1,
    transpose_qkv_wb: bool = False,
    pre_layer_norm: bool = False,
    epsilon: float = 1e-5,
    ln_epsilon: float = 1e-5,
    is_test: bool = False,
    attn_dropout_rate: float = 0.5,
    attn_dropout_fix_seed: bool = False,
    attn_dropout_seed: int = 0,
    attn_dropout_implementation: str = "upscale_in_train",
    dropout_rate: float = 0.5,
    dropout_fix_seed: bool = False,
    dropout_seed: int = 0,
    dropout_implementation: str = _DOWNGRADE,
    add_residual: bool = True,
) -> tuple[Array | None, ...]:
    """The weight of the projections is [3, head, width, input], or with `transpose_qkv_wb` [input, all outputs]."""
    seed = attn_dropout_seed * attn_dropout_fix_seed
    inner = _Dropout(attn_dropout_mask_out, attn_dropout_rate, attn_dropout_implementation, is_test, seed)
    outer = _Dropout(
        dropout_mask_out, dropout_rate, dropout_implementation, is_test, dropout_seed * dropout_fix_seed, 1
    )
    out = _normalized(x, ln_scale, ln_bias, epsilon) if pre_layer_norm else x
    heads = num_heads if transpose_qkv_wb else qkv_weight.shape[1]
    out = matmul(out, qkv_weight.reshape(-1, qkv_weight.shape[-1]), transpose_y=not transpose_qkv_wb)
    out = out if qkv_bias is None else out + qkv_bias.reshape(-1)
    q, k, v = jnp.unstack(out.reshape(*x.shape[:2], 3, heads, -1), axis=2)
    if cache_kv is not None:
        k, v = (jnp.concatenate([past.swapaxes(1, 2), new], 1) for past, new in zip(cache_kv, (k, v)))
    out = attend(q, k, v, bias=src_mask, drop=None if inner.idle else inner).reshape(*x.shape[:2], -1)
    out = _plus(outer(_plus(matmul(out, out_linear_weight), out_linear_bias)), x if add_residual else None)
    out = out if pre_layer_norm else _normalized(out, ln2_scale, ln2_bias, ln_epsilon)
    return out, jnp.stack([k, v]).swapaxes(2, 3), inner.mask, outer.mask
