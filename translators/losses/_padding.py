"""Padding rules of losses and metrics."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec._core.padding.context import Extent, Padded
from jaxexec._core.padding.shapes import Dim
from jaxexec.rules import PaddingContext, dense

from .._shared.padding import broadcasting, divided


def _samples(ctx: PaddingContext, scores: str, axis: int) -> list[Dim]:
    """The dims of the scores with 1 for the classes, which must be fixed. The labels must fit them."""
    dims = ctx.dims(scores)
    samples = [1 if at == axis % len(dims) else size for at, size in enumerate(dims)]
    ctx.fixed([dims[axis]])
    if ctx.args.get("soft_label"):
        ctx.paired(dims, ctx.dims("label"))
    else:
        ctx.alike(samples, ctx.dims("label"))
    return samples


def cross_entropy_with_softmax(ctx: PaddingContext) -> Any:
    samples = _samples(ctx, "logits", ctx["axis"])
    softmax, loss = ctx.run(label=ctx.padding.filled(ctx["label"], 0))
    return ctx.padding.padded(softmax, ctx.dims("logits")), ctx.padding.padded(loss, samples)


def cross_entropy(ctx: PaddingContext) -> Any:
    samples, labels = _samples(ctx, "x", -1), ctx.dims("label")
    return ctx.result(samples if len(samples) == len(labels) else labels, label=ctx.padding.filled(ctx["label"], 0))


def cross_entropy_grad(ctx: PaddingContext) -> Any:
    scores, grad = ("softmax", "loss_grad") if "softmax" in ctx.args else ("x", "y_grad")
    ctx.alike(_samples(ctx, scores, ctx.args.get("axis", -1)), ctx.dims(grad))
    return ctx.result(ctx.dims(scores))


def nll_loss(ctx: PaddingContext) -> Any:
    """The padded samples get the label that is ignored."""
    ctx.only("x", "label")
    batch, _, *others = _samples(ctx, "x", 1)
    label = Padded(dense(ctx.padding.plain(ctx["label"])).astype(int), tuple(ctx.dims("label")))
    out, total = ctx.run(label=ctx.padding.filled(label, ctx["ignore_index"]))
    return ctx.padding.padded(out, [batch, *others] if ctx["reduction"] == "none" else []), total


def sigmoid_cross_entropy(ctx: PaddingContext) -> Any:
    return broadcasting(ctx, label=ctx["ignore_index"])


def kldiv_loss(ctx: PaddingContext) -> Any:
    dims, reduction = ctx.broadcast([ctx.dims(), ctx.dims("label")]), ctx["reduction"]
    losses = ctx.result(dims, reduction="none")
    if reduction == "none":
        return losses
    total = ctx.padding.masked(losses, range(len(dims)), 0).sum()
    counted = {"mean": range(len(dims)), "batchmean": [0]}.get(reduction, [])
    wide = jnp.promote_types(total.dtype, np.float32)
    count = jnp.asarray(Extent(ctx.padding, tuple(dims)).count(counted, wide), wide)
    return divided(total.astype(wide), count).astype(total.dtype)


def accuracy(ctx: PaddingContext) -> Any:
    rows, *guesses = ctx.dims("indices")
    ctx.fixed(guesses)
    ctx.alike([rows], ctx.dims("label"))
    _, correct, _ = ctx.run(indices=ctx.padding.filled(ctx["indices"], 1), label=ctx.padding.filled(ctx["label"], 0))
    total = jnp.asarray(ctx.padding.read(rows), np.int32)
    return divided(correct.astype(np.float32), total.astype(np.float32)), correct, total
