"""Layers of which each rank holds a part: of a table's rows, or of a tensor's last axis."""

import jax.numpy as jnp
from jax import lax

from jaxexec.rules import Array, OpError, Vjp, check, rule

from .collectives import AXIS, all_reduce, count_ranks, from_all


@rule("c_embedding", lod="x", grad=Vjp("weight x out_grad", wrt="weight"))
def c_embedding(weight: Array, x: Array, *, start_index: int = 0, vocab_size: int = -1) -> Array:
    """`weight` has the table's rows from `start_index` on. Any other id gives zeros."""
    if count_ranks() > 1 and (start_index or vocab_size > weight.shape[0]):
        raise OpError("it has one rank's part of a table, and all places would get that same part. Run on one place.")
    rows = x.astype(int) - start_index
    held = (rows >= 0) & (rows < weight.shape[0])
    return jnp.where(held[..., None], jnp.asarray(weight)[jnp.where(held, rows, 0)], 0)


@rule("c_concat", collective=True)
def c_concat(x: Array, *, nranks: int = 1) -> Array:
    count_ranks(nranks)
    return jnp.concatenate(list(from_all(x)), -1)


@rule("c_split", collective=True)
def c_split(x: Array, *, rank: int = 0, nranks: int = 1) -> Array:
    """One place takes the part of `rank`. Of several places, each takes its own."""
    if not 0 <= rank < nranks or x.shape[-1] % nranks:
        raise OpError(f"a last axis of {x.shape[-1]} has no part {rank} of {nranks} equal parts")
    width = x.shape[-1] // nranks
    own = lax.axis_index(AXIS) if count_ranks() > 1 and count_ranks(nranks) else rank
    return lax.dynamic_slice_in_dim(x, own * width, width, x.ndim - 1)


def _one_label(label: Array, x: Array) -> Array:
    if label.shape not in (x.shape[:-1], (*x.shape[:-1], 1)):
        raise OpError(f"it takes one label for each sample, and has labels {label.shape} for logits {x.shape}")
    return label.reshape(*x.shape[:-1], 1)


def _is_own_class(label: Array, width: int, nranks: int) -> Array:
    first = lax.axis_index(AXIS) * width if count_ranks(nranks) > 1 else 0
    return first + jnp.arange(width, dtype=label.dtype) == label


@rule("c_softmax_with_cross_entropy", outputs=("softmax", "loss"), collective=True)
def c_softmax_with_cross_entropy(
    logits: Array, label: Array, *, ignore_index: int = -100, nranks: int = 0
) -> tuple[Array, Array]:
    """Each rank has the logits of an equal share of the classes, and all of the labels."""
    label, width = _one_label(label, logits), logits.shape[-1]
    valid = (label >= 0) & (label < width * count_ranks(nranks))
    check(valid | (label == ignore_index), "a label is out of range: it must be from 0 to the last class")
    x = logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
    x = x - all_reduce(lax.stop_gradient(x.max(-1, keepdims=True)), reduce_type=1)
    total = all_reduce(jnp.exp(x).sum(-1, keepdims=True))
    picked = all_reduce(jnp.where(_is_own_class(label, width, nranks), x, 0).sum(-1, keepdims=True))
    loss = jnp.where(label == ignore_index, 0, jnp.log(total) - picked)
    return (jnp.exp(x) / total).astype(logits.dtype), loss.astype(logits.dtype)


@rule("c_softmax_with_cross_entropy_grad", outputs=("logits_grad",), collective=True)
def c_softmax_with_cross_entropy_grad(
    softmax: Array, label: Array, loss_grad: Array, *, ignore_index: int = -100, nranks: int = 0
) -> Array:
    label = _one_label(label, softmax)
    slope = softmax - _is_own_class(label, softmax.shape[-1], nranks).astype(softmax.dtype)
    return jnp.where(label == ignore_index, 0, slope * loss_grad.reshape(label.shape))
