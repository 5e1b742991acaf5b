"""How each op of this family in a ProgramDesc or PIR file becomes a call of its rule."""

from jaxexec._formats.table import Call, desc, pir

desc("warpctc", outputs="Loss WarpCTCGrad", labels_length="LabelLength")
pir(
    "warprnnt_grad",
    operands="input input_lengths warprnntgrad loss_grad",
    ignore="input input_lengths blank fastemit_lambda",
)

desc("softmax_with_cross_entropy", "cross_entropy_with_softmax", ignore="numeric_stable_mode")
pir("cross_entropy_with_softmax cross_entropy_with_softmax_grad", ignore="numeric_stable_mode")
desc("cross_entropy_grad2", outputs="X@GRAD", y_grad="Y@GRAD")
_ON_ONE_DEVICE = {"nranks": 1, "rank": 0}
desc("margin_cross_entropy", ignore="return_softmax ring_id", neutral=_ON_ONE_DEVICE)
pir("margin_cross_entropy margin_cross_entropy_grad", ignore="return_softmax ring_id", neutral=_ON_ONE_DEVICE)
desc(
    "hierarchical_sigmoid",
    "hsigmoid_loss",
    outputs="Out PreOut",
    ignore="W_Out trainer_id height_sections epmap table_names remote_prefetch",
    path="PathTable",
    code="PathCode",
)


def _weighting(call: Call) -> None:
    call.args["weigh_hinge"] = call.release >= (3, 1)


pir("sigmoid_cross_entropy_with_logits sigmoid_cross_entropy_with_logits_grad", adapt=_weighting)
desc("log_loss", outputs="Loss", x="Predicted", label="Labels")
desc("kldiv_loss", outputs="Loss", label="Target")

desc("accuracy", ignore="Out")
pir("accuracy", operands="x indices label", ignore="x")
# Paddle computes the area under the ROC curve whichever curve is asked for.
desc("auc", x="Predict", ignore="curve")
pir("auc", ignore="curve")
desc("detection_map", ignore="FalsePos")  # it is the complement of TruePos

desc("chunk_eval", outputs="Precision Recall F1-Score NumInferChunks NumLabelChunks NumCorrectChunks")
