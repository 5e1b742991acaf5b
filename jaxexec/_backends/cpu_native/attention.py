"""The gradients of attention that is written out, as one op that computes the weights again.

Nothing but the next product then reads the weights, so the forward pass is one kernel too, and stores no scores. Of
dropout on the weights, only the mask is stored.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from jaxexec._core.ir import Op, Region, Value, type_of
from jaxexec._core.registry import builtin
from jaxexec._passes.rewrite import Declined, Match, RewriteBuilder, either_way, note_attempt, profitable, require
from jaxexec.rules import Array, namespace, rule

SCORES = Match("matmul scaled_matmul", "transpose_y alpha")
SCORES_GRAD = Match("matmul_grad scaled_matmul_grad", "out_grad transpose_y alpha")
MIXING_GRAD = Match("matmul_grad scaled_matmul_grad", "out_grad")
SOFTMAX, SOFTMAX_GRAD = Match("softmax", "axis"), Match("softmax_grad", "axis")
BIAS, BIAS_GRAD = Match("add"), Match("add_grad")
DROPOUT, DROPOUT_GRAD = (
    Match("dropout", "seed_tensor p mode seed fix_seed"),
    Match("dropout_grad", "mask out_grad p mode"),
)
SCALING = Match("scale multiply divide multiply_grad divide_grad", "scale bias_after_scale out out_grad axis")


@rule("native.attention_grad", outputs=("q_grad", "k_grad", "v_grad"), lod="q", autocast=("q", "k", "v", "out_grad"))
def attention_grad(
    q: Array,
    k: Array,
    v: Array,
    out_grad: Array,
    bias: Array | None = None,
    kept: Array | None = None,
    *,
    transpose_k: bool = False,
    factor: float = 1.0,
    kept_factor: float = 1.0,
) -> tuple[Array, Array, Array]:
    """The gradients of `dropout(softmax(factor * q k + bias)) v`. `kept` is the mask of the dropout."""
    matmul, matmul_grad = builtin("matmul").function, builtin("matmul_grad").function

    def dropped(x: Array) -> Array:
        return x if kept is None else namespace(x, kept).where(kept, x * kept_factor, 0)

    scores = matmul(q, k, transpose_y=transpose_k) * factor
    weights = builtin("softmax").function(scores if bias is None else scores + bias)
    weights_grad, v_grad = matmul_grad(dropped(weights), v, out_grad)
    logits_grad = builtin("softmax_grad").function(weights, dropped(weights_grad))
    scores_grad, _ = builtin("add_grad").function(scores, scores, logits_grad)
    return *matmul_grad(q, k, scores_grad * factor, transpose_y=transpose_k), v_grad


def fuse_attention_gradients(region: Region, weights: Collection[Value]) -> Region:
    """The new op takes the place of the first grad op, and the results of the last. Those between become dead code."""
    graph, replacements = RewriteBuilder(region, weights), dict[Op, list[Op]]()
    for op in filter(SOFTMAX_GRAD, region.ops):
        try:
            first, last, fused = _fused(graph, op)
            require(first not in replacements and last not in replacements, "it shares a product with another")
        except Declined as reason:
            note_attempt("attention_grad", op.origin, str(reason))
        else:
            note_attempt("attention_grad", op.origin, "")
            replacements |= {first: [fused], last: []}
    if not replacements:
        return region
    return replace(region, ops=tuple(new for op in region.ops for new in replacements.get(op, [op])))


def _fused(graph: RewriteBuilder, softmax_grad: Op) -> tuple[Op, Op, Op]:
    """The grad ops of the two products, and the op that stands for both."""
    softmax = _source(graph, softmax_grad["out"], SOFTMAX, "softmax")
    rank = len(type_of(softmax["x"]).shape or ())
    profitable(rank > 2, "it is of a single matrix")
    last_axis = {-1} if softmax["x"] in graph.guessed else {-1, rank - 1}
    require({softmax["axis"], softmax_grad["axis"]} <= last_axis, "its softmax may not be along the keys")
    first, dropout = _mixing_grad(graph, softmax_grad)
    scores, factor, bias = _scores(graph, softmax["x"])
    last = _scores_grad(graph, softmax_grad.result, scores, factor, bias)
    q, k, v = scores["x"], scores["y"], first["y"]
    require(all(type_of(x).dtype == np.float32 for x in (q, k, v, softmax["x"])), "it is not in float32")
    require(scores.origin.precision == first.origin.precision, "its products have different precisions")
    args = {"q": q, "k": k, "v": v, "out_grad": first["out_grad"], "bias": bias, "factor": factor, **dropout}
    results = *(last.result_at(number) for number in (0, 1)), first.result_at(1)
    args["transpose_k"] = scores["transpose_y"]
    return first, last, Op(builtin("native.attention_grad"), args, tuple((one,) for one in results), first.origin)


def _source(graph: RewriteBuilder, arg: Any, match: Match, name: str) -> Op:
    """The op whose first result an operand is."""
    op = graph.producers.get(arg) if isinstance(arg, Value) else None
    if not (op and match(op) and op.result is arg):
        raise Declined(f"its {name} is missing")
    return op


def _mixing_grad(graph: RewriteBuilder, softmax_grad: Op) -> tuple[Op, dict[str, Any]]:
    """The grad op of the product with the values, and the arguments that describe any dropout before that."""
    grad, weights, dropout = softmax_grad["out_grad"], softmax_grad["out"], {}
    if isinstance(grad, Value) and DROPOUT_GRAD(undoing := graph.producers.get(grad)) and undoing:
        require(graph.only_reader(grad), "the gradient of its weights has another reader")
        op = graph.producers.get(undoing["mask"]) if isinstance(undoing["mask"], Value) else None
        if not (op and DROPOUT(op) and op["x"] is weights and op.result_at(1) is undoing["mask"]):
            raise Declined("its dropout is missing")
        factors = {_kept_factor(op), _kept_factor(undoing)}
        require(len(factors) == 1, "its dropout and the gradient of that differ")
        grad, weights = undoing["out_grad"], op.result
        dropout = {"kept": undoing["mask"], "kept_factor": factors.pop()}
    first = _source(graph, grad, MIXING_GRAD, "product with the values")
    require(first["x"] is weights and graph.only_reader(grad), "its weights go elsewhere too")
    return first, dropout


def _kept_factor(op: Op) -> float:
    rate = _number(op["p"])
    require(rate is not None and 0 <= rate < 1, "the rate of its dropout is not a constant below 1")
    assert rate is not None
    return float(1 / (1 - np.float32(rate))) if op["mode"] == "upscale_in_train" else 1.0


def _number(arg: Any) -> float | None:
    is_number = not isinstance(arg, Value) and np.size(arg) == 1 and np.ndim(arg) <= 1
    return float(np.asarray(arg).item()) if is_number else None


def _factor(op: Op | None) -> float | None:
    """The constant by which an op multiplies its first operand, or a grad op the gradient."""
    if not (op and SCALING(op)):
        return None
    number = _number(op["scale" if op.name == "scale" else "y"])
    if not number or not np.isfinite(number):
        return None
    return 1 / number if op.name.startswith("divide") else number


def _scores(graph: RewriteBuilder, logits: Any) -> tuple[Op, float, Any]:
    """The product of queries and keys, its factor, and the bias that is then added."""
    added = graph.producers.get(logits)
    for scaled, bias in either_way(added) if BIAS(added) else [(logits, None)]:
        op, factor = graph.producers.get(scaled) if isinstance(scaled, Value) else None, 1.0
        if op and not op.name.endswith("_grad") and (number := _factor(op)):
            op, factor = graph.producers.get(op["x"]) if isinstance(op["x"], Value) else None, number
        if op and SCORES(op):
            return op, factor * op.args.get("alpha", 1.0), bias
    raise Declined("its softmax is not of a product")


def _scores_grad(graph: RewriteBuilder, grad: Value | None, scores: Op, factor: float, bias: Any) -> Op:
    """The grad op of that product, if the gradient of the logits reaches it as it should, and goes nowhere else."""
    op, found = graph.only_reader(grad), 1.0
    if bias is not None:
        require(op and BIAS_GRAD(op) and op["out_grad"] is grad, "the gradient of its bias is missing")
        assert op
        side = int(op["x"] is bias)
        require(op["yx"[side]] is bias and not op.result_at(1 - side), "its bias is trained")
        op = graph.only_reader(grad := op.result_at(side))
    if op and (number := _factor(op)) and op.args.get("out_grad", op["x"]) is grad and not op.result_at(1):
        op, found = graph.only_reader(grad := op.result), number
    if not (op and SCORES_GRAD(op) and op["out_grad"] is grad):
        raise Declined("the gradient of its scores goes elsewhere")
    is_same = all(op[name] is scores[name] for name in "xy") and op["transpose_y"] == scores["transpose_y"]
    require(is_same and found * op.args.get("alpha", 1.0) == factor, "its grad ops are of other scores")
    return op
