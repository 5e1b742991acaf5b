"""The gradients of attention that is written out, as one op that computes the weights again.

Nothing but the next product then reads the weights, so the forward pass is one kernel too, and stores no scores.
Dropout on the weights keeps only its random key, from which each pass draws the mask.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from jaxexec._core.ir import Op, Region, Type, Value, type_of
from jaxexec._core.registry import builtin
from jaxexec._passes.rewrite import Declined, Match, RewriteBuilder, either_way, note_attempt, profitable, require
from jaxexec.rules import Array, rule

SCORES = Match("matmul scaled_matmul", "transpose_y alpha")
SCORES_GRAD = Match("matmul_grad scaled_matmul_grad", "out_grad transpose_y alpha")
MIXING, MIXING_GRAD = Match("matmul scaled_matmul"), Match("matmul_grad scaled_matmul_grad", "out_grad")
SOFTMAX, SOFTMAX_GRAD = Match("softmax", "axis"), Match("softmax_grad", "axis")
BIAS, BIAS_GRAD = Match("add"), Match("add_grad")
DROPOUT, DROPOUT_GRAD = (
    Match("dropout", "seed_tensor p mode seed fix_seed"),
    Match("dropout_grad", "mask out_grad p mode"),
)
CAST = Match("cast", "dtype")
SCALING = Match("scale multiply divide multiply_grad divide_grad", "scale bias_after_scale out out_grad axis")


def _weights(q: Array, k: Array, bias: Array | None, transpose_k: bool, factor: float) -> tuple[Array, Array]:
    """The scores, and their softmax."""
    scores = builtin("matmul").function(q, k, transpose_y=transpose_k) * factor
    return scores, builtin("softmax").function(scores if bias is None else scores + bias)


def _dropped(x: Array, key: Array | None, p: float, mode: str) -> Array:
    return x if key is None else builtin("native.keyed_dropout").function(x, key, p=p, mode=mode)


@rule("native.attention", lod="q", autocast=("q", "k", "v"))
def attention(
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None = None,
    key: Array | None = None,
    *,
    transpose_k: bool = False,
    factor: float = 1.0,
    p: float = 0.0,
    mode: str = "upscale_in_train",
) -> Array:
    """`dropout(softmax(factor * q k + bias)) v`. `key`, `p` and `mode` are the dropout's."""
    _, weights = _weights(q, k, bias, transpose_k, factor)
    return builtin("matmul").function(_dropped(weights, key, p, mode), v)


@rule("native.attention_grad", outputs=("q_grad", "k_grad", "v_grad"), lod="q", autocast=("q", "k", "v", "out_grad"))
def attention_grad(
    q: Array,
    k: Array,
    v: Array,
    out_grad: Array,
    bias: Array | None = None,
    key: Array | None = None,
    *,
    transpose_k: bool = False,
    factor: float = 1.0,
    p: float = 0.0,
    mode: str = "upscale_in_train",
) -> tuple[Array, Array, Array]:
    matmul_grad = builtin("matmul_grad").function
    scores, weights = _weights(q, k, bias, transpose_k, factor)
    weights_grad, v_grad = matmul_grad(_dropped(weights, key, p, mode), v, out_grad)
    logits_grad = builtin("softmax_grad").function(weights, _dropped(weights_grad, key, p, mode))
    scores_grad, _ = builtin("add_grad").function(scores, scores, logits_grad)
    return *matmul_grad(q, k, scores_grad * factor, transpose_y=transpose_k), v_grad


def fuse_attention_gradients(region: Region, weights: Collection[Value]) -> Region:
    """The new op takes the place of the first grad op, and the results of the last. Those between become dead code."""
    graph, replacements = RewriteBuilder(region, weights), dict[Op, list[Op]]()
    products = {op["x"]: op for op in region.ops if MIXING(op) and isinstance(op["x"], Value)}
    for op in filter(SOFTMAX_GRAD, region.ops):
        try:
            fused = _fused(graph, op, products)
            require(replacements.keys().isdisjoint(fused), "it shares a product with another")
        except Declined as reason:
            note_attempt("attention_grad", op.origin, str(reason))
        else:
            note_attempt("attention_grad", op.origin, "")
            replacements |= fused
    if not replacements:
        return region
    return replace(region, ops=tuple(new for op in region.ops for new in replacements.get(op, [op])))


def _fused(graph: RewriteBuilder, softmax_grad: Op, products: dict[Value, Op]) -> dict[Op, list[Op]]:
    """The ops to replace, and what with. `products` are the plain ones, by their first operand."""
    softmax = _source(graph, softmax_grad["out"], SOFTMAX, "softmax")
    rank = len(type_of(softmax["x"]).shape or ())
    profitable(rank > 2, "it is of a single matrix")
    last_axis = {-1} if softmax["x"] in graph.guessed else {-1, rank - 1}
    require({softmax["axis"], softmax_grad["axis"]} <= last_axis, "its softmax may not be along the keys")
    first, dropout = _mixing_grad(graph, softmax_grad)
    scores, factor, bias = _scores(graph, _original(graph, softmax["x"]))
    last = _scores_grad(graph, softmax_grad.result, scores, factor, bias)
    q, k, v = scores["x"], scores["y"], first["y"]
    require(all(type_of(x).dtype == np.float32 for x in (q, k, v, softmax["x"])), "it is not in float32")
    require(scores.origin.precision == first.origin.precision, "its products have different precisions")
    args = {"q": q, "k": k, "v": v, "bias": bias, "factor": factor, "transpose_k": scores["transpose_y"]}
    found: dict[Op, list[Op]] = {last: []}
    if dropout:
        key = Value(f"{softmax.result and softmax.result.name}@key", Type(dtype=np.dtype(np.int32), shape=(2,)))
        seeds = {"seed_tensor": dropout["seed_tensor"], "seed": dropout["seed"] if dropout["fix_seed"] else 0}
        found[dropout] = [Op(builtin("native.dropout_key"), seeds, ((key,),), dropout.origin), dropout]
        args |= {"key": key, "p": _number(dropout["p"]), "mode": dropout["mode"]}
        if (mixing := products.get(first["x"])) and mixing["y"] is v:
            found[mixing] = [Op(builtin("native.attention"), args, mixing.results, mixing.origin)]
    results = tuple((one,) for one in (last.result_at(0), last.result_at(1), first.result_at(1)))
    fused = Op(builtin("native.attention_grad"), args | {"out_grad": first["out_grad"]}, results, first.origin)
    return found | {first: [fused]}


def _is_copy(op: Op | None) -> bool:
    """Models that may run in half precision cast their scores to float32, even if they are in that type."""
    return bool(op and CAST(op) and type_of(op["x"]).dtype == np.float32 == op["dtype"])


def _original(graph: RewriteBuilder, arg: Any) -> Any:
    op = graph.producers.get(arg) if isinstance(arg, Value) else None
    return op["x"] if op and _is_copy(op) else arg


def _source(graph: RewriteBuilder, arg: Any, match: Match, name: str) -> Op:
    """The op whose first result an operand is."""
    op = graph.producers.get(arg) if isinstance(arg, Value) else None
    if not (op and match(op) and op.result is arg):
        raise Declined(f"its {name} is missing")
    return op


def _mixing_grad(graph: RewriteBuilder, softmax_grad: Op) -> tuple[Op, Op | None]:
    """The grad op of the product with the values, and any dropout before that."""
    grad, weights, dropout = softmax_grad["out_grad"], softmax_grad["out"], None
    if _original(graph, grad) is not grad:
        require(graph.only_reader(grad), "the gradient of its weights has another reader")
        grad = _original(graph, grad)
    if isinstance(grad, Value) and DROPOUT_GRAD(undoing := graph.producers.get(grad)) and undoing:
        require(graph.only_reader(grad), "the gradient of its weights has another reader")
        op = graph.producers.get(undoing["mask"]) if isinstance(undoing["mask"], Value) else None
        if not (op and DROPOUT(op) and _original(graph, op["x"]) is weights and op.result_at(1) is undoing["mask"]):
            raise Declined("its dropout is missing")
        rate = _number(op["p"])
        require(rate is not None and 0 <= rate < 1, "the rate of its dropout is not a constant below 1")
        is_same = (rate, op["mode"]) == (_number(undoing["p"]), undoing["mode"])
        require(is_same, "its dropout and the gradient of that differ")
        grad, weights, dropout = undoing["out_grad"], op.result, op
    first = _source(graph, grad, MIXING_GRAD, "product with the values")
    require(_original(graph, first["x"]) is weights and graph.only_reader(grad), "its weights go elsewhere too")
    return first, dropout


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
    if op and _is_copy(op):
        op = graph.only_reader(grad := op.result)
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
