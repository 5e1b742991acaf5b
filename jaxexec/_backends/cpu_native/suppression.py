"""Non-maximum suppression in a kernel. Its results have a fixed capacity, and a host step cuts them to their counts."""

from dataclasses import replace

import numpy as np

from jaxexec._core.context import NeedsHost, tracing
from jaxexec._core.ir import Op, Type, Value, type_of
from jaxexec._core.registry import builtin
from jaxexec._passes.rewrite import Match, RewriteBuilder, profitable, require, rewrite
from jaxexec.rules import Array, Ragged, rule

MAX_CAPACITY = 1 << 16  # boxes for each image; beyond it, clearing the spare rows would take longer than the rest
_COUNTED = "the number of boxes that it keeps depends on the data"
_SETTINGS = "score_threshold nms_top_k keep_top_k nms_threshold normalized nms_eta background_label"


@rule("native.suppress", outputs=("table", "indices", "counts"), lod=False)
def suppress(
    bboxes: Array,
    scores: Array,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Array, Array, Array]:
    """What the kernel gives: for each image `keep_top_k` rows and indices, and how many boxes it kept and had."""
    if tracing():
        raise NeedsHost(_COUNTED)
    found, numbers, counts = builtin("multiclass_nms3").function(
        np.asarray(bboxes),
        np.asarray(scores),
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        nms_threshold=nms_threshold,
        normalized=normalized,
        nms_eta=nms_eta,
        background_label=background_label,
    )
    is_kept = np.arange(keep_top_k) < counts[:, None]
    table, indices = np.zeros((*is_kept.shape, bboxes.shape[2] + 2), bboxes.dtype), np.zeros(is_kept.shape, np.int32)
    table[is_kept], indices[is_kept] = found, np.ravel(np.asarray(numbers)) % max(scores.shape[2], 1)
    return table, indices, np.stack([counts, np.full_like(counts, scores.shape[2])], 1)


@rule("native.kept_boxes", outputs=("out", "index", "nms_rois_num"), host=_COUNTED, lod=False)
def kept_boxes(
    table: Array, indices: Array, counts: Array, *, generation: int
) -> tuple[Array | Ragged, Array | Ragged, Array]:
    from jaxexec.translators.detection.suppression import in_generation  # other models start sooner without it

    kept, had = np.asarray(counts).T
    is_kept, starts = np.arange(table.shape[1]) < kept[:, None], np.cumsum(had, dtype=np.int32) - had
    return in_generation(table[is_kept], (indices + starts[:, None])[is_kept][:, None], kept.copy(), generation)


@rewrite(Match("multiclass_nms3", f"rois_num generation {_SETTINGS}"))
def suppress_in_kernel(b: RewriteBuilder, op: Op) -> Op:
    boxes, scores = type_of(op["bboxes"]), type_of(op["scores"])
    require(boxes.dtype == scores.dtype == np.float32, "its operands are not float32")
    require(len(boxes.shape or ()) == len(scores.shape or ()) == 3, "its classes do not share their boxes")
    require((boxes.shape or ())[2] == 4, "its boxes may be polygons")
    require(0 < op["keep_top_k"] <= MAX_CAPACITY, "it may keep any number of boxes")
    earlier = b.region.ops[: b.region.ops.index(op)]
    is_late = any(one.name != op.name and one.rule.host_reason(one.args) for one in earlier)
    profitable(not is_late, "it follows a host step, so its shapes may depend on the data")
    kinds = {"table": "float32", "indices": "int32", "counts": "int32"}
    found = {name: Value(f"{op.outputs[0].name}@{name}", Type(dtype=np.dtype(kind))) for name, kind in kinds.items()}
    args = {name: op[name] for name in f"bboxes scores {_SETTINGS}".split()}
    b.emit_with("native.suppress", op, list(found.values()), **args)
    return replace(op, rule=builtin("native.kept_boxes"), args={**found, "generation": op["generation"]})
