"""Rows for `multi_transformer.py`."""

from jaxexec._formats.table import Call, Refusal, desc, pir

_UNFUSED = "Export the model with unfused layers"


def _supported(call: Call) -> None:
    """Paddle 3's kernel, whose op has `norm_type`, reads a prompt by its lengths. Paddle 2's reads it by its mask."""
    args = call.args
    for name in ("pre_caches", "rotary_tensor", "beam_offset"):
        if args.pop(name, None):
            raise Refusal(f"its input {name} is not supported. {_UNFUSED}")
    if "norm_type" not in call.op.attrs:
        if args.get("seq_lengths"):
            raise Refusal("seq_lens is not supported in Paddle 2's form of this op. Hide the padding with attn_mask")
    elif not args.get("seq_lengths") and not args.get("time_step"):
        raise Refusal("Paddle 3's form of this op ignores attn_mask for a prompt and needs its lengths. Pass seq_lens")
    for group in ("qkv_biases out_linear_biases ffn1_biases ffn2_biases", "ln_biases ffn_ln_biases"):
        if len({bool(args.get(name)) for name in group.split()}) > 1:
            raise Refusal(f"it has only some of {group.replace(' ', ', ')}. Pass all of them or none")


_IDLE = "dropout_rate dropout_implementation is_test use_neox_rotary_style"  # the kernels never drop anything
_PLAIN = {"ring_id": -1, "rotary_emb_dims": 0, "residual_alpha": 1.0, "gqa_group_size": -1}
desc(
    "fused_multi_transformer",
    outputs="CacheKVOut Out",
    ignore=_IDLE,
    neutral=_PLAIN,
    adapt=_supported,
    ln_scales="LnScale",
    ln_biases="LnBias",
    qkv_weights="QKVW",
    qkv_biases="QKVBias",
    cache_kvs="CacheKV",
    rotary_tensor="RotaryPosEmb rotary_embs",
    out_linear_weights="OutLinearW",
    out_linear_biases="OutLinearBias",
    ffn_ln_scales="FFNLnScale",
    ffn_ln_biases="FFNLnBias",
    ffn1_weights="FFN1Weight",
    ffn1_biases="FFN1Bias",
    ffn2_weights="FFN2Weight",
    ffn2_biases="FFN2Bias",
)
pir(
    "fused_multi_transformer",
    operands="x ln_scales ln_biases qkv_weights qkv_biases cache_kvs pre_caches rotary_tensor beam_offset time_step "
    "seq_lengths src_mask out_linear_weights out_linear_biases ffn_ln_scales ffn_ln_biases ffn1_weights ffn1_biases "
    "ffn2_weights ffn2_biases",
    inplace="cache_kvs -",
    ignore=_IDLE,
    neutral=_PLAIN,
    adapt=_supported,
)
