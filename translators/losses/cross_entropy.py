"""Losses over classes: cross entropy and its relatives."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxexec.rules import GIVEN, Array, Pads, SelectedRows, Vjp, check, rule

from .._shared.padding import by_rows, pointwise
from .._shared.rounding import rounded
from . import _padding

_LOWEST_LOGIT = -64.0  # Paddle's softmax goes no further below the largest logit, which bounds the loss
_HUGE = 1e20  # what Paddle's cross entropy gives for an infinite logarithm


def _log(probability: Array) -> Array:
    return jnp.clip(jnp.log(probability), -_HUGE, _HUGE)


def _per_sample(label: Array, x: Array, axis: int) -> Array:
    """One label for each sample of `x`, with size 1 on the axis of the classes."""
    axis %= x.ndim
    return label.reshape(*x.shape[:axis], 1, *x.shape[axis + 1 :])


def pick(x: Array, label: Array, axis: int, ignore_index: int | None = None) -> tuple[Array, Array]:
    """The entry of each sample's class, and whether the sample counts."""
    label = _per_sample(label, x, axis)
    label = label.astype(jnp.int32) if label.dtype.itemsize < 4 or label.dtype.kind == "f" else label
    counts = jnp.ones(label.shape, bool) if ignore_index is None else label != ignore_index
    valid = (label >= 0) & (label < x.shape[axis])
    check(valid | ~counts, "a label is out of range: it must be at least 0 and less than the number of classes")
    return jnp.take_along_axis(x, jnp.where(counts, label, 0), axis, mode="fill"), counts


def is_class(x: Array, label: Array, axis: int) -> Array:
    """True at the entry of each sample's class."""
    return lax.broadcasted_iota(jnp.int32, x.shape, axis % x.ndim) == _per_sample(label, x, axis).astype(jnp.int32)


@rule(
    "cross_entropy_with_softmax",
    outputs=("softmax", "loss"),
    padding=Pads(_padding.cross_entropy_with_softmax, "soft_label use_softmax ignore_index axis"),
)
def cross_entropy_with_softmax(
    logits: Array,
    label: Array,
    *,
    soft_label: bool = False,
    use_softmax: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> tuple[Array, Array]:
    x = rounded(logits.astype(jnp.promote_types(logits.dtype, jnp.float32)))
    softmax, log_total = x, jnp.zeros((), x.dtype)
    if use_softmax:
        x = jnp.maximum(x - lax.stop_gradient(x.max(axis, keepdims=True, initial=-jnp.inf)), _LOWEST_LOGIT)
        total = jnp.exp(x).sum(axis, keepdims=True)
        softmax, log_total = jnp.exp(x) / total, jnp.log(total)
    if soft_label:
        loss = (label.astype(x.dtype) * (log_total - (x if use_softmax else _log(x)))).sum(axis, keepdims=True)
    else:
        picked, counts = pick(x, label, axis, ignore_index)
        loss = jnp.where(counts, log_total - (picked if use_softmax else _log(picked)), 0)
    return softmax.astype(logits.dtype), loss.astype(logits.dtype)


@rule(
    "cross_entropy_with_softmax_grad",
    outputs=("logits_grad",),
    padding=Pads(_padding.cross_entropy_grad, "soft_label use_softmax ignore_index axis"),
)
def cross_entropy_with_softmax_grad(
    label: Array,
    softmax: Array,
    loss_grad: Array,
    *,
    soft_label: bool = False,
    use_softmax: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> Array:
    grad = _per_sample(loss_grad, softmax, axis)
    if soft_label:
        label = label.astype(softmax.dtype)
        return grad * (softmax - label if use_softmax else -label / softmax)
    chosen = is_class(softmax, label, axis)
    slope = jnp.where(chosen, softmax - 1, softmax) if use_softmax else jnp.where(chosen, -1 / softmax, 0)
    return jnp.where(_per_sample(label, softmax, axis).astype(jnp.int32) == ignore_index, 0, grad * slope)


def _as_label(loss: Array, label: Array) -> Array:
    """Hard labels that lack the axis of the classes give losses that lack it."""
    return loss if loss.ndim == label.ndim else loss.reshape(label.shape)


@rule("cross_entropy", outputs=("y",), padding=Pads(_padding.cross_entropy, "soft_label ignore_index"))
def cross_entropy(x: Array, label: Array, *, soft_label: bool = False, ignore_index: int = -100) -> Array:
    _, loss = cross_entropy_with_softmax(x, label, soft_label=soft_label, use_softmax=False, ignore_index=ignore_index)
    return _as_label(loss, label)


@rule("cross_entropy_grad", padding=Pads(_padding.cross_entropy_grad, "soft_label ignore_index"))
def cross_entropy_grad(
    x: Array, label: Array, y_grad: Array, *, soft_label: bool = False, ignore_index: int = -100
) -> Array:
    return cross_entropy_with_softmax_grad(
        label, x, y_grad, soft_label=soft_label, use_softmax=False, ignore_index=ignore_index
    )


@rule("cross_entropy2", outputs=("y", "x_shape", "match_x"))
def cross_entropy2(x: Array, label: Array, *, ignore_index: int = -100) -> tuple[Array, Array, Array]:
    picked, counts = pick(x, label, -1, ignore_index)
    shape = jnp.zeros((*x.shape, 0), x.dtype)  # unlike other ops, it puts the 0 last
    return cross_entropy(x, label, ignore_index=ignore_index), shape, jnp.where(counts, picked, 0)


@rule("cross_entropy_grad2", outputs=("x_grad",), shape_only=("x_shape",))
def cross_entropy_grad2(
    x_shape: Array, label: Array, match_x: Array, y_grad: Array, *, ignore_index: int = -100
) -> Array:
    x = jnp.broadcast_to(match_x.reshape(*x_shape.shape[:-2], 1), x_shape.shape[:-1])
    return cross_entropy_grad(x, label, y_grad, ignore_index=ignore_index)


@rule(
    "nll_loss",
    outputs=("out", "total_weight"),
    grad=Vjp("x label weight total_weight out_grad", wrt="x"),
    padding=Pads(_padding.nll_loss, "weight ignore_index reduction"),
)
def nll_loss(
    x: Array, label: Array, weight: Array | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> tuple[Array, Array]:
    picked, counts = (z.squeeze(1) for z in pick(x, label, 1, ignore_index))
    weights = jnp.where(counts, 1 if weight is None else weight[label.reshape(counts.shape)], 0).astype(x.dtype)
    losses = jnp.where(counts, -picked * weights, 0)
    if reduction == "none":
        return losses, jnp.zeros((), x.dtype)
    total = weights.sum()
    return losses.sum() / (jnp.where(total == 0, 1, total) if reduction == "mean" else 1), total


@rule("bpr_loss", outputs=("y",), grad=Vjp(wrt="x"))
def bpr_loss(x: Array, label: Array) -> Array:
    losses = jnp.where(is_class(x, label, -1), 0, jax.nn.softplus(x - pick(x, label, -1)[0]))
    return losses.sum(-1, keepdims=True) / (x.shape[-1] - 1)


@rule("margin_cross_entropy", outputs=("softmax", "loss"), grad=Vjp("logits label softmax loss_grad", wrt="logits"))
def margin_cross_entropy(
    logits: Array,
    label: Array,
    *,
    margin1: float = 1.0,
    margin2: float = 0.5,
    margin3: float = 0.0,
    scale: float = 64.0,
) -> tuple[Array, Array]:
    """ArcFace and its relatives: the logits are cosines, and that of the right class is given a handicap."""
    x = logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
    target, _ = pick(x, label, -1)
    if (margin1, margin2) != (1, 0):
        target = jnp.cos(margin1 * jnp.arccos(target) + margin2)
    log_softmax = jax.nn.log_softmax(scale * jnp.where(is_class(x, label, -1), target - margin3, x))
    return jnp.exp(log_softmax).astype(logits.dtype), -pick(log_softmax, label, -1)[0].astype(logits.dtype)


@rule("label_smooth", padding=Pads(by_rows(), "prior_dist epsilon"))
def label_smooth(x: Array, prior_dist: Array | None = None, *, epsilon: float = 0.0) -> Array:
    prior = 1 / jnp.asarray(x.shape[-1], x.dtype) if prior_dist is None else prior_dist.reshape(-1)
    return (1 - epsilon) * x + epsilon * prior


@rule("label_smooth_grad", padding=Pads(pointwise, "epsilon"))
def label_smooth_grad(out_grad: Array, *, epsilon: float = 0.0) -> Array:
    return (1 - epsilon) * out_grad


def _tree_paths(label: Array, path: Array | None, code: Array | None, classes: int) -> tuple[Array, Array, Array]:
    """For each sample, the nodes on the way to its class, the turn taken at each, and which of them exist."""
    if path is not None and code is not None:
        exists = (path < 0).cumsum(-1) == 0
        return jnp.where(exists, path, 0), exists & (code != 0), exists
    # The default tree is a heap, whose leaves are the classes.
    leaf = label.reshape(-1, 1) + classes
    ancestors = leaf >> jnp.arange((classes - 1).bit_length(), dtype=leaf.dtype)
    exists = ancestors > 1
    return jnp.where(exists, (ancestors >> 1) - 1, 0), exists & (ancestors % 2 == 1), exists


@rule("hsigmoid_loss", outputs=("out", "pre_out", "w_out"), lod="x")
def hsigmoid_loss(
    x: Array,
    label: Array,
    w: Array,
    bias: Array | None = None,
    path: Array | None = None,
    code: Array | None = None,
    *,
    num_classes: int = 2,
    is_sparse: bool = False,
) -> tuple[Array, Array, Array]:
    nodes, turns, exists = _tree_paths(label, path, code, num_classes)
    if path is None:
        check((label >= 0) & (label < num_classes), "a label is out of range of the classes")
    check(nodes < w.shape[0], "a node of a path is out of range of the weights")
    logits = jnp.einsum("bd,bnd->bn", x, w[nodes]) + (0 if bias is None else bias.reshape(-1)[nodes])
    logits = jnp.where(exists, jnp.clip(logits, -40, 40), 0)
    softplus = jax.nn.softplus(logits)  # as in Paddle, each node that a short path lacks adds log 2
    return (softplus - jnp.where(turns, logits, 0)).sum(-1, keepdims=True), softplus, w


@rule("hsigmoid_loss_grad", outputs=("x_grad", "w_grad", "bias_grad"), lod="x")
def hsigmoid_loss_grad(
    x: Array,
    w: Array,
    label: Array,
    path: Array | None = None,
    code: Array | None = None,
    bias: Array | None = None,
    pre_out: Array = GIVEN,
    out_grad: Array = GIVEN,
    *,
    num_classes: int = 2,
    is_sparse: bool = False,
) -> tuple[Array, Array | SelectedRows, Array | None]:
    nodes, turns, exists = _tree_paths(label, path, code, num_classes)
    grad = jnp.where(exists, (-jnp.expm1(-pre_out) - turns) * out_grad, 0)
    rows = grad[..., None] * x[:, None]
    w_grad: Array | SelectedRows
    if is_sparse:
        w_grad = SelectedRows(jnp.where(exists, nodes, w.shape[0]).reshape(-1), rows.reshape(-1, w.shape[1]), len(w))
    else:
        w_grad = jnp.zeros_like(w).at[nodes].add(rows)
    bias_grad = None if bias is None else jnp.zeros(bias.size, bias.dtype).at[nodes].add(grad).reshape(bias.shape)
    return jnp.einsum("bn,bnd->bd", grad, w[nodes]), w_grad, bias_grad
