"""Rows for `translators/cross_entropy.py`."""

from jaxexec.formats.table import desc, pir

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
