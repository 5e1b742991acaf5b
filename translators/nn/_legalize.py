"""How each op of this family in a ProgramDesc or PIR file becomes a call of its rule."""

from typing import Any

from jaxexec._formats.epilogues import unfuse
from jaxexec._formats.releases import before
from jaxexec._formats.source import Ref
from jaxexec._formats.table import COPY, Call, Statement, desc, pir

desc("leaky_relu", negative_slope="alpha")
desc("brelu", "hardtanh")
desc("hard_sigmoid", "hardsigmoid")
desc("hard_swish", "hardswish")
desc("softshrink", threshold="lambda")
pir("mish mish_grad", threshold="lambda")
pir("soft_relu_grad", operands="x out out_grad", ignore="x")
desc("softmax", ignore="data_format")
pir("softmax", ignore="data_format")

_zero_at_threshold = before((3, 2), keep_threshold=False)
desc("hard_shrink", "hardshrink", adapt=_zero_at_threshold)
pir("hardshrink hardshrink_grad", adapt=_zero_at_threshold)

desc("dropout dropout_nd", "dropout", seed_tensor="Seed", p="dropout_prob", mode="dropout_implementation")

# These say where a parameter server keeps the table.
_SERVERS = (
    "is_distributed remote_prefetch entry entry_config table_class table_names trainer_id slot epmap height_sections"
)


def _lookup_table(call: Call) -> None:
    is_sparse = call.args.pop("is_sparse", False)
    if call.gradient:
        call.args["sparse"] = is_sparse


for _type, _column in (("lookup_table", True), ("lookup_table_v2", False)):
    desc(
        _type,
        "embedding",
        x="Ids",
        weight="W",
        ignore=f"{_SERVERS} grad_inplace",
        fixed={"column": _column},
        adapt=_lookup_table,
    )

pir("embedding embedding_with_scaled_gradient", "embedding", ignore="sparse")
pir("embedding_sparse_grad", "embedding_grad", fixed={"sparse": True})
pir("embedding_with_scaled_gradient_grad", "embedding_grad", fixed={"scaled": True})

desc("cvm", outputs="Y")
pir("add_position_encoding_grad", operands="x out_grad", ignore="x beta")

desc("graph_send_recv", "send_u_recv", out_size="Out_size out_size", reduce_op="reduce_op pool_type")
desc("graph_send_ue_recv", "send_ue_recv", out_size="Out_size out_size")
desc("graph_send_uv", "send_uv")
pir("send_u_recv_grad", operands="x src_index dst_index out dst_count out_grad", ignore="dst_count")
pir("send_ue_recv_grad", operands="x y src_index dst_index out dst_count out_grad", ignore="dst_count")
pir("segment_pool_grad", operands="x segment_ids out summed_ids out_grad", ignore="summed_ids")
# The hash table is scratch memory.
desc(
    "graph_reindex",
    "reindex_graph",
    outputs="Reindex_Src Reindex_Dst Out_Nodes",
    ignore="HashTable_Value HashTable_Index",
)
pir("reindex_graph", operands="x neighbors count - -", ignore="-")


def _keep(call: Call, names: str) -> None:
    """Drop those of a batch norm's known arguments that the chosen rule does not take."""
    known = "mean variance bias saved_mean saved_variance reserve_space momentum epsilon"
    for name in {*known.split()} - {*names.split()}:
        call.args.pop(name, None)


def _batch_norm(call: Call) -> None:
    unfuse(call)
    backward = call.op.type.endswith("_grad")
    # The grad kernel does not look at `trainable_statistics`.
    follows_batch = call.args.pop("trainable_statistics", False) and not backward
    frozen = call.args.pop("use_global_stats", False) or (call.op.attrs.get("is_test") and not follows_batch)
    if not frozen:
        if backward:
            _keep(call, "saved_mean saved_variance")
        return
    call.rule = call.rule.replace("batch_norm", "batch_norm_inference")
    for name in ("mean", "variance"):
        call.args.setdefault(name, call.args.pop(f"{name}_out", call.args.get(f"saved_{name}")))
    _keep(call, "mean variance bias epsilon")
    if not backward:
        # Nothing is updated or saved, so the other results are only names, for a grad op or a loop's tape to mention.
        statistics = [call.args["mean"], call.args["variance"]] * 3
        for source, names in zip(statistics, call.outputs[1:]):
            if any(names) and names != (source.name,):
                call.after.append(Statement(COPY, {"x": source}, [names], call.op.origin))
        call.outputs = call.outputs[:1]


desc(
    "batch_norm sync_batch_norm",
    "batch_norm",
    outputs="Y MeanOut VarianceOut SavedMean SavedVariance ReserveSpace",
    data_format="data_layout",
    momentum="MomentumTensor momentum",
    adapt=_batch_norm,
)
_BATCH_NORM: dict[str, Any] = {"data_format": "data_format data_layout", "adapt": _batch_norm}
_SAVED = "saved_mean saved_variance reserve_space out_grad"
pir("batch_norm sync_batch_norm", "batch_norm", inplace="- mean variance", **_BATCH_NORM)
pir("batch_norm_grad", operands=f"x scale bias mean variance {_SAVED}", **_BATCH_NORM)
desc("layer_norm", outputs="Y Mean Variance")
pir("sync_batch_norm_grad", "batch_norm_grad", operands=f"x scale bias {_SAVED}", **_BATCH_NORM)


def _bias_like_scale(call: Call) -> None:
    """Some grad ops are not given the bias. Only its shape matters to them, and the scale has the same."""
    if call.op.type == "instance_norm_grad" and "4" in call.op.inputs and "5" not in call.op.inputs:  # before 3.1
        call.args["out_grad"] = call.args.pop("saved_variance")
        call.args.pop("bias", None)
    if call.op.type.endswith("_grad") and "scale" in call.args:
        call.args.setdefault("bias", call.args["scale"])


desc("instance_norm", outputs="Y SavedMean SavedVariance", adapt=_bias_like_scale)
pir("instance_norm_grad", adapt=_bias_like_scale)
desc("group_norm", outputs="Y Mean Variance", data_format="data_layout")
desc("affine_channel", adapt=_bias_like_scale)
desc("data_norm", outputs="Y Means Scales", ignore="data_layout epsilon summary_decay_rate sync_stats")
desc(
    "data_norm_grad",
    outputs="X@GRAD BatchSize@GRAD BatchSum@GRAD BatchSquareSum@GRAD scale_w@GRAD bias@GRAD",
    ignore="data_layout summary_decay_rate sync_stats bias BatchSize BatchSum BatchSquareSum",
    out_grad="Y@GRAD",
)


def _keep_state(call: Call) -> None:
    """Leave the scale and the running sums unwritten. PIR's plain form has fresh results in their place."""
    if "X" in call.op.inputs or call.op.type.endswith("_"):
        call.outputs = call.outputs[:1]


def _frozen_in_test(call: Call) -> None:
    if call.args.get("is_test", call.rule == "quantize_linear"):
        _keep_state(call)


def _channel_wise(call: Call) -> None:
    # In test mode, Paddle reads the scale from the variable that it would have written it to.
    if call.op.attrs.get("is_test"):
        call.args["in_scale"] = Ref(call.op.outputs["OutScale"][0] or "")
        _keep_state(call)


def _windowed(call: Call) -> None:
    _frozen_in_test(call)
    for name in filter(None, call.op.outputs.get("OutScales", ()) if not call.args.get("is_test") else ()):
        call.args["window"] = Ref(name, optional=True)


_AVERAGES = "fake_quantize_moving_average_abs_max fake_quantize_dequantize_moving_average_abs_max"
desc(f"{_AVERAGES} moving_average_abs_max_scale", adapt=_frozen_in_test)
pir(_AVERAGES, inplace="- in_scale", adapt=_frozen_in_test)
pir("moving_average_abs_max_scale", inplace="- - in_state in_accum", adapt=_frozen_in_test)
desc("fake_channel_wise_quantize_abs_max", adapt=_channel_wise)
desc("fake_quantize_range_abs_max", adapt=_windowed)
pir("fake_quantize_range_abs_max", inplace="- in_scale", adapt=_frozen_in_test)

# Paddle's kernels read neither the zero point nor the lowest level.
_OPERANDS, _IN_PLACE = "x scale zero_point in_accum in_state", "- in_state in_accum scale"
desc("quantize_linear", ignore="ZeroPoint qmin", adapt=_frozen_in_test)
pir("quantize_linear", operands=_OPERANDS, inplace=_IN_PLACE, ignore="zero_point qmin", adapt=_frozen_in_test)
desc("dequantize_linear", ignore="ZeroPoint qmin round_type moving_rate", adapt=_keep_state)
pir("dequantize_linear", operands=_OPERANDS, inplace=_IN_PLACE, ignore="zero_point qmin round_type", adapt=_keep_state)
desc("dequantize_abs_max", "fake_dequantize_max_abs")
pir("dequantize_abs_max", "fake_dequantize_max_abs")

_GRADS = (
    "fake_quantize_dequantize_abs_max_grad fake_channel_wise_quantize_dequantize_abs_max_grad "
    "fake_quantize_dequantize_moving_average_abs_max_grad"
)
_SETTINGS = "round_type quant_axis moving_rate"
desc(
    f"{_GRADS} straight_through_estimator_grad stright_throuth_estimator_grad",  # the second spelling is Paddle's too
    "straight_through_estimator_grad",
    outputs="X@GRAD",
    ignore=_SETTINGS,
    out_grad="Out@GRAD",
)
pir(_GRADS, "straight_through_estimator_grad", ignore=_SETTINGS)


def _rnn(call: Call) -> None:
    # The dropout state is cuDNN's, and may be persistable: writing it would make an inference model write state.
    if call.outputs and (call.op.type == "rnn_" or call.args.get("is_test")):
        call.outputs[1] = ()


_SIZES = "input_size hidden_size"  # the weights have them too

desc("rnn", outputs="Out DropoutState State Reserve", ignore=_SIZES, x="Input", adapt=_rnn)
pir(
    "rnn",
    operands="x pre_state weight_list sequence_length dropout_state_in",
    inplace="- dropout_state_in",
    ignore=f"{_SIZES} dropout_state_in",
    adapt=_rnn,
)
pir(
    "rnn_grad",
    operands="x pre_state weight_list sequence_length out dropout_state reserve out_grad state_grad",
    ignore=f"{_SIZES} out dropout_state dropout_prob seed",
)


def _cudnn_lstm(call: Call) -> None:
    if call.outputs:
        call.outputs[4] = ()  # cuDNN's dropout state, as in `_rnn`


desc("cudnn_lstm", outputs="Out LastH LastC Reserve StateOut", ignore=_SIZES, x="Input", adapt=_cudnn_lstm)
pir("cudnn_lstm", ignore=_SIZES, adapt=_cudnn_lstm)
pir(
    "cudnn_lstm_grad",
    operands="x init_h init_c weight_list sequence_length out reserve state_out out_grad last_h_grad last_c_grad",
    ignore=f"{_SIZES} out state_out dropout_prob seed",
)


def _scale_by_release(call: Call) -> None:
    call.follow_release(rounds_scale=call.release >= (3, 0))


desc("weight_quantize", adapt=_scale_by_release)
# The kernel writes the dtype of the scale, and fails if `out_dtype` is another.
desc("weight_dequantize", ignore="out_dtype")
pir("weight_dequantize", ignore="out_dtype")
pir("weight_only_linear", operands="x weight bias weight_scale")
