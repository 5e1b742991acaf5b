"""Losses that compare each prediction with a target of its own."""

import jax
import jax.numpy as jnp

from jaxexec._core.values import absolute
from jaxexec.rules import GIVEN, Array, Pads, Vjp, check, rule

from .._shared.padding import broadcasting
from . import _padding


@rule("bce_loss", padding=Pads(broadcasting))
def bce_loss(x: Array, label: Array) -> Array:
    check((x >= 0) & (x <= 1), "a probability is out of range: it must be from 0 to 1")
    return (label - 1) * jnp.maximum(jnp.log1p(-x), -100) - label * jnp.maximum(jnp.log(x), -100)


@rule("bce_loss_grad", padding=Pads(broadcasting))
def bce_loss_grad(x: Array, label: Array, out_grad: Array) -> Array:
    return out_grad * (x - label) / jnp.maximum(x * (1 - x), 1e-12)


def _over_counted(values: Array, label: Array, ignore_index: int, normalize: bool) -> Array:
    values = jnp.where(jnp.trunc(label) == ignore_index, 0, values)
    return values / (absolute(label - ignore_index) > 1e-6).sum().astype(values.dtype) if normalize else values


@rule(
    "sigmoid_cross_entropy_with_logits",
    padding=Pads(_padding.sigmoid_cross_entropy, "pos_weight out_grad normalize ignore_index weigh_hinge"),
)
def sigmoid_cross_entropy_with_logits(
    x: Array,
    label: Array,
    pos_weight: Array | None = None,
    *,
    normalize: bool = False,
    ignore_index: int = -100,
    weigh_hinge: bool = False,
) -> Array:
    """The loss has a hinge and a smooth rest. Without `weigh_hinge`, `pos_weight` scales only the rest."""
    loss = jax.nn.softplus(x) - x * label
    if pos_weight is not None:
        loss += (pos_weight - 1) * jax.nn.softplus(-x if weigh_hinge else -absolute(x))
    return _over_counted(loss, label, ignore_index, normalize)


@rule(
    "sigmoid_cross_entropy_with_logits_grad",
    padding=Pads(_padding.sigmoid_cross_entropy, "pos_weight out_grad normalize ignore_index weigh_hinge"),
)
def sigmoid_cross_entropy_with_logits_grad(
    x: Array,
    label: Array,
    pos_weight: Array | None = None,
    out_grad: Array = GIVEN,
    *,
    normalize: bool = False,
    ignore_index: int = -100,
    weigh_hinge: bool = False,
) -> Array:
    weight = 1 if pos_weight is None else pos_weight
    # Without `weigh_hinge`, this is Paddle's formula, though it is not the derivative of its loss.
    slope = weight * jax.nn.sigmoid(x) - label - (weight - 1 if weigh_hinge else 0)
    return _over_counted(slope * out_grad, label, ignore_index, normalize)


@rule("log_loss", grad=Vjp(wrt="x"), padding=Pads(broadcasting, "epsilon"))
def log_loss(x: Array, label: Array, *, epsilon: float) -> Array:
    return (label - 1) * jnp.log(1 - x + epsilon) - label * jnp.log(x + epsilon)


def _reduce(losses: Array, reduction: str) -> Array:
    if reduction == "none":
        return losses
    if reduction == "mean":
        return losses.mean()
    return losses.sum() / jnp.asarray(losses.shape[0] if reduction == "batchmean" else 1, losses.dtype)


@rule("kldiv_loss", grad=Vjp(wrt="x"), padding=Pads(_padding.kldiv_loss, "reduction log_target"))
def kldiv_loss(x: Array, label: Array, *, reduction: str = "mean", log_target: bool = False) -> Array:
    if log_target:
        return _reduce(jnp.exp(label) * (label - x), reduction)
    return _reduce(jnp.where(label <= 0, 0, label * (jnp.log(jnp.where(label <= 0, 1, label)) - x)), reduction)


@rule("identity_loss", grad=Vjp())
def identity_loss(x: Array, *, reduction: int = 1) -> Array:
    return _reduce(x, ("sum", "mean", "none")[reduction])


@rule("huber_loss", outputs=("out", "residual"), padding=Pads(broadcasting, "delta"))
def huber_loss(x: Array, y: Array, *, delta: float) -> tuple[Array, Array]:
    residual = y - x
    return jnp.where(
        absolute(residual) <= delta, residual * residual / 2, delta * (absolute(residual) - delta / 2)
    ), residual


@rule("huber_loss_grad", outputs=("x_grad", "y_grad"), padding=Pads(broadcasting, "delta"))
def huber_loss_grad(residual: Array, out_grad: Array, *, delta: float) -> tuple[Array, Array]:
    grad = out_grad * jnp.clip(residual, -delta, delta)
    return -grad, grad


@rule("hinge_loss", outputs=("loss",), grad=Vjp(wrt="logits"), padding=Pads(broadcasting))
def hinge_loss(logits: Array, labels: Array) -> Array:
    return jax.nn.relu(1 - logits * (2 * labels - 1))


@rule("modified_huber_loss", outputs=("intermediate_val", "out"), padding=Pads(broadcasting))
def modified_huber_loss(x: Array, y: Array) -> tuple[Array, Array]:
    margin = x * (2 * y - 1)
    return margin, jnp.where(margin < -1, -4 * margin, jnp.square(jax.nn.relu(1 - margin)))


@rule("modified_huber_loss_grad", padding=Pads(broadcasting))
def modified_huber_loss_grad(y: Array, intermediate_val: Array, out_grad: Array) -> Array:
    return -2 * jnp.clip(1 - intermediate_val, 0, 2) * (2 * y - 1) * out_grad


@rule("rank_loss", grad=Vjp(wrt="left right"))
def rank_loss(label: Array, left: Array, right: Array) -> Array:
    lead = left.reshape(label.shape) - right.reshape(label.shape)
    return jax.nn.softplus(lead) - label * lead


@rule("teacher_student_sigmoid_loss", outputs=("y",))
def teacher_student_sigmoid_loss(
    x: Array, label: Array, *, soft_max_up_bound: float = 15.0, soft_max_lower_bound: float = -15.0
) -> Array:
    """A label is a click plus a teacher's score, or without a teacher -1 for a click and -2 for none.

    The bounds act on the gradient alone.
    """
    terms, target = _teacher_terms(label)
    return terms * jax.nn.softplus(x) - x * target


def _teacher_terms(label: Array) -> tuple[Array, Array]:
    """How many cross entropies a label asks for, and the sum of their targets."""
    return (label >= 0).astype(label.dtype) + 1, jnp.where(label >= 0, label, label >= -1)


@rule("teacher_student_sigmoid_loss_grad")
def teacher_student_sigmoid_loss_grad(
    x: Array, label: Array, y_grad: Array, *, soft_max_up_bound: float = 15.0, soft_max_lower_bound: float = -15.0
) -> Array:
    terms, target = _teacher_terms(label)
    inside = (x > soft_max_lower_bound) & (x < soft_max_up_bound)
    return jnp.where(inside, terms * jax.nn.sigmoid(x) - target, 0) * y_grad
