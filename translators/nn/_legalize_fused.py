"""Rows for `attention.py` and `fused_layers.py`.

Paddle's kernels hand many intermediate values to their grad ops. The rules compute those again, so the rows drop them.
"""

from collections.abc import Callable

from jaxexec._formats.table import Call, Refusal, desc, pir


def _results(*places: int) -> Callable[[Call], None]:
    """Keep the PIR results at these places, in this order."""

    def adapt(call: Call) -> None:
        call.outputs = [call.outputs[place] for place in places]

    return adapt


def _with_grads(slots: str) -> str:
    return " ".join(f"{slot} {slot}@GRAD" for slot in slots.split())


_NO_SOFTMAX = {"return_softmax": False}
_SEQUENCES, _LONGEST = "cu_seqlens_q cu_seqlens_k", "max_seqlen_q max_seqlen_k"
_UNUSED = "softmax softmax_lse rng_name max_seqlen_q max_seqlen_k MaxSeqlenQTensor MaxSeqlenKTensor"
desc("flash_attn flash_attn_unpadded", ignore=_UNUSED, neutral=_NO_SOFTMAX)
pir("flash_attn flash_attn_qkvpacked flashmask_attention", ignore=_UNUSED, neutral=_NO_SOFTMAX, adapt=_results(0, 3))
pir("flash_attn_grad flash_attn_qkvpacked_grad flashmask_attention_grad", ignore=_UNUSED)
for _op, _inputs in ("flash_attn_varlen_qkvpacked", "qkv"), ("flash_attn_unpadded", "q k v"):
    _operands = f"{_inputs} {_SEQUENCES} fixed_seed_offset attn_mask {_LONGEST}"
    pir(_op, operands=_operands, ignore=_UNUSED, neutral=_NO_SOFTMAX, adapt=_results(0, 3))
    _operands = f"{_inputs} {_SEQUENCES} out softmax_lse seed_offset attn_mask out_grad {_LONGEST}"
    pir(f"{_op}_grad", operands=_operands, ignore=f"out {_UNUSED}")

_FROM_START = {"from_start": True}
desc(
    "memory_efficient_attention",
    "flash_attn",
    outputs="output seed_and_offset",
    ignore=f"logsumexp {_UNUSED}",
    fixed=_FROM_START,
    q="query",
    k="key",
    v="value",
    attn_mask="bias",
    dropout="dropout_p",
)
pir(
    "memory_efficient_attention",
    "flash_attn",
    operands=f"q k v attn_mask {_SEQUENCES} causal_diagonal seqlen_k max_seqlen_q max_seqlen_k",
    ignore=_UNUSED,
    fixed=_FROM_START,
    adapt=_results(0, 2),
    dropout="dropout_p",
)
pir(
    "memory_efficient_attention_grad",
    "flash_attn_grad",
    operands=f"q k v attn_mask {_SEQUENCES} out softmax_lse seed_offset out_grad max_seqlen_q max_seqlen_k",
    ignore=_UNUSED,
    fixed=_FROM_START,
    dropout="dropout_p",
)

desc("multihead_matmul", neutral={"transpose_Q": False, "transpose_K": True, "transpose_V": False})
pir("multihead_matmul", neutral={"transpose_q": False, "transpose_k": True, "transpose_v": False})
desc("fused_softmax_mask_grad", outputs="X@GRAD", out="Softmax Out", out_grad="Out@GRAD")
desc(
    "fused_softmax_mask_upper_triangle_grad",
    "fused_softmax_mask_grad",
    outputs="X@GRAD",
    out="Softmax Out",
    out_grad="Out@GRAD",
)
desc("fused_softmax_mask_upper_triangle", "fused_softmax_mask", fixed={"causal": True})
pir("fused_softmax_mask_upper_triangle", "fused_softmax_mask", fixed={"causal": True})
pir("fused_softmax_mask_upper_triangle_grad", "fused_softmax_mask_grad")

# Paddle's kernel normalizes the last axis, whatever this says.
desc("skip_layernorm", ignore="begin_norm_axis")
pir("skip_layernorm", ignore="begin_norm_axis")

_NO_ACTIVATION = {"activation_grad": "none"}
desc("fused_gemm_epilogue", ignore="ReserveSpace")
desc("fused_gemm_epilogue_grad", outputs="DX DY DBias", ignore="ReserveSpace", neutral=_NO_ACTIVATION, out_grad="DOut")
pir("fused_gemm_epilogue_grad", operands="x y reserve_space out_grad", ignore="reserve_space", neutral=_NO_ACTIVATION)


def _unquantized(call: Call) -> None:
    if call.args.pop("quant_scale", 0) > 0:
        raise Refusal("it quantizes its result, which is not supported. Export the model without quant_scale")


def _rms_norm(call: Call) -> None:
    """Paddle 3.3 gave the name to an op that has only a weight, and renamed the older one."""
    _unquantized(call)
    if "normalized_shape" in call.args or call.op.type.startswith("fused_rms_norm_ext"):
        call.args["begin_norm_axis"] = -max(len(call.args.pop("normalized_shape", ())), 1)
        if call.rule == "rms_norm":
            call.outputs.insert(1, ())
        else:  # its operands are x, the weight, inv_var and out_grad
            call.args.pop("residual", None)
            call.args["out_grad"] = call.args.pop("norm_weight")
        call.args["norm_weight"] = call.args.pop("bias", None)


_QUANTIZING = "quant_round_type quant_max_bound quant_min_bound"
desc("rms_norm fused_bias_residual_layernorm", ignore=_QUANTIZING, adapt=_unquantized)
pir("fused_bias_residual_layernorm", ignore=_QUANTIZING, adapt=_unquantized)
pir("rms_norm fused_rms_norm_quant fused_rms_norm_ext", "rms_norm", ignore=_QUANTIZING, adapt=_rms_norm)
pir("rms_norm_grad fused_rms_norm_quant_grad fused_rms_norm_ext_grad", "rms_norm_grad", adapt=_rms_norm)
desc("fused_bias_act", ignore=f"compute_dtype {_QUANTIZING}", adapt=_unquantized)
pir(
    "fused_bias_act",
    operands="x bias dequant_scales shift smooth",
    ignore=f"compute_dtype {_QUANTIZING}",
    adapt=_unquantized,
)

desc("fused_bias_dropout_residual_layer_norm", ignore=_with_grads("BiasDropoutResidualOut LnMean LnVariance"))
pir("fused_bias_dropout_residual_layer_norm", adapt=_results(0, 2))
pir(
    "fused_bias_dropout_residual_layer_norm_grad",
    operands="x residual bias ln_scale ln_bias - - - dropout_mask_out y_grad",
    ignore="-",
)

_ON_ONE_DEVICE = {"ring_id": -1}
desc(
    "fused_feedforward",
    ignore="Ln1Mean Ln1Variance Ln2Mean Ln2Variance Linear1Out Ln1Out Dropout1Out Dropout2Out",
    neutral=_ON_ONE_DEVICE,
)
for kind, operands in {
    "fused_feedforward": "x seed1 seed2 linear1_weight linear1_bias linear2_weight linear2_bias "
    "ln1_scale ln1_bias ln2_scale ln2_bias",
    "fused_feedforward_grad": "out_grad x linear1_weight linear1_bias linear2_weight dropout1_mask dropout2_mask - - - "
    "ln1_scale ln1_bias - - - ln2_scale ln2_bias - - linear2_bias",
}.items():
    pir(
        kind,
        operands=operands,
        ignore="-",
        neutral=_ON_ONE_DEVICE,
        adapt=None if kind.endswith("_grad") else _results(0, 1, 2),
        dropout1_rate="dropout1_prob",
        dropout2_rate="dropout2_prob",
        dropout1_seed="dropout1_seed_val",
        dropout2_seed="dropout2_seed_val",
    )

desc(
    "fused_attention",
    ignore=_with_grads(
        "LnMean LnVariance LnOut QKVOut QKVBiasOut TransposeOut2 QKOut QKTVOut SoftmaxOut AttnDropoutOut SrcMaskOut "
        "FMHAOut OutLinearOut Ln2Mean Ln2Variance BiasDropoutResidualOut"
    ),
    neutral=_ON_ONE_DEVICE,
    qkv_weight="QKVW",
    out_linear_weight="OutLinearW",
)
pir(
    "fused_attention",
    operands="x ln_scale ln_bias qkv_weight qkv_bias cache_kv src_mask out_linear_weight out_linear_bias "
    "ln2_scale ln2_bias",
    neutral=_ON_ONE_DEVICE,
    adapt=_results(19, 18, 9, 14),
)
pir(
    "fused_attention_grad",
    operands="y_grad x qkv_weight qkv_bias - src_mask - out_linear_weight out_linear_bias ln_scale ln_bias "
    "ln2_scale ln2_bias - - - - - - - - - - - attn_dropout_mask_out - - - dropout_mask_out",
    ignore="-",
    neutral=_ON_ONE_DEVICE,
    adapt=_results(0, 3, 4, 5, 6, 7, 8, 9, 10),
)
