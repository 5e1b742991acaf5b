"""Rows for `translators/normalization.py`."""

from jaxexec.formats.legalize.epilogues import unfuse
from jaxexec.formats.table import COPY, Call, Statement, desc, pir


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
pir(
    "batch_norm sync_batch_norm",
    "batch_norm",
    inplace="- mean variance",
    data_format="data_format data_layout",
    adapt=_batch_norm,
)
pir(
    "batch_norm_grad",
    operands="x scale bias mean variance saved_mean saved_variance reserve_space out_grad",
    data_format="data_format data_layout",
    adapt=_batch_norm,
)
desc("layer_norm", outputs="Y Mean Variance")
pir(
    "sync_batch_norm_grad",
    "batch_norm_grad",
    operands="x scale bias saved_mean saved_variance reserve_space out_grad",
    data_format="data_format data_layout",
    adapt=_batch_norm,
)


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
