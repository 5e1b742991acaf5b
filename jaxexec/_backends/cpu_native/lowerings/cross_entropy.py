"""Losses over classes, and their gradients. The kernels check each hard label, and fail as the rules do."""

from typing import NamedTuple

import numpy as np

from jaxexec._backends.cpu_native.library import library

from .creation import positions
from .elementwise import combined, step
from .indexing import as_indices, taken
from .indexing_gradients import scattered
from .integers import exactly, number
from .layout import axis_of
from .masks import compared, where
from .normalization import as_rows, softmax
from .reductions import around, counted, reduced
from .table import Lazy, Shape, lowers, require

_ZERO = np.zeros((), np.float32)


class _Classes(NamedTuple):
    """Scores, and the axis of their classes. The kernels take that axis last, and the others as they lie in memory."""

    scores: Lazy
    axis: int

    @classmethod
    def of(cls, scores: Lazy, axis: int) -> "_Classes":
        require(scores.ndim, "its input is 0-d")
        return cls(scores, axis_of(axis, scores.ndim))

    @property
    def samples(self) -> Shape:
        return tuple(1 if axis == self.axis else size for axis, size in enumerate(self.scores.shape))

    @property
    def order(self) -> list[int]:
        return sorted(self.scores.order, key=lambda axis: axis == self.axis)

    def hard(self, label: Lazy) -> Lazy:
        return as_indices(label if label.dtype.kind in "iu" else label.astype(np.int32)).reshape(self.samples)

    def soft(self, label: Lazy) -> Lazy:
        return label.astype(np.float32).broadcast_to(self.scores.shape)

    def computed_by(self, kernel: str, shape: Shape, *others: Lazy, ignored: int, mode: str = "") -> Lazy:
        operands = [as_rows(tensor.permuted(self.order)) for tensor in (self.scores, *others)]
        rows = *operands[0].shape[:3], shape[self.axis]
        out = Lazy.computed_by(kernel, rows, *operands, Lazy.of(np.array([ignored], np.int64)), mode=mode)
        return out.reshape([shape[axis] for axis in self.order]).unpermuted(self.order)

    def losses(self, label: Lazy, mode: str, ignored: int) -> Lazy:
        label = self.soft(label) if mode == "soft" else self.hard(label)
        return self.computed_by("cross_entropy", self.samples, label, ignored=ignored, mode=mode)


def _counts(label: Lazy, ignore_index: int) -> Lazy:
    return exactly("xor", label.shared(), number(ignore_index, np.int64), bool).shared()


@lowers("cross_entropy_with_softmax", heavy=True, any_type="label")
def cross_entropy_with_softmax(
    logits: Lazy, label: Lazy, soft_label: bool, use_softmax: bool, ignore_index: int, axis: int
) -> tuple[Lazy, Lazy]:
    scores = (softmax(logits, axis) if use_softmax else logits).shared()
    return scores, _Classes.of(scores, axis).losses(label, "soft" if soft_label else "hard", ignore_index)


@lowers("cross_entropy_with_softmax_grad", heavy=True, any_type="label")
def cross_entropy_with_softmax_grad(
    label: Lazy, softmax: Lazy, loss_grad: Lazy, soft_label: bool, use_softmax: bool, ignore_index: int, axis: int
) -> Lazy:
    classes = _Classes.of(softmax, axis)
    grad = loss_grad.reshape(classes.samples)
    if soft_label and use_softmax:
        return combined("multiply", combined("subtract", softmax, classes.soft(label)), grad)
    if soft_label:
        return combined("multiply", combined("divide", classes.soft(label), softmax).then(step("multiply", -1)), grad)
    label = classes.hard(label)
    if use_softmax:
        return classes.computed_by("cross_entropy_grad", softmax.shape, label, grad, ignored=ignore_index)
    numbers = positions(softmax.shape[classes.axis]).reshape(-1, *[1] * (softmax.ndim - 1 - classes.axis))
    slope = where(compared("equal", label, numbers), softmax.then(step("divide_into", -1)), Lazy.of(_ZERO))
    return where(_counts(label, ignore_index), combined("multiply", slope, grad), Lazy.of(_ZERO))


@lowers("cross_entropy", heavy=True, any_type="label")
def cross_entropy(x: Lazy, label: Lazy, soft_label: bool, ignore_index: int) -> Lazy:
    _, loss = cross_entropy_with_softmax(x, label, soft_label, False, ignore_index, -1)
    return loss if loss.ndim == label.ndim else loss.reshape(label.shape)


@lowers("cross_entropy_grad", heavy=True, any_type="label")
def cross_entropy_grad(x: Lazy, label: Lazy, y_grad: Lazy, soft_label: bool, ignore_index: int) -> Lazy:
    return cross_entropy_with_softmax_grad(label, x, y_grad, soft_label, False, ignore_index, -1)


def _weights(label: Lazy, weight: Lazy | None, ignore_index: int) -> Lazy:
    """Of each sample. One that is ignored has 0."""
    counts = _counts(label, ignore_index)
    if not weight:
        return counts.astype(np.float32).shared()
    require(weight.ndim == 1, "its weight is not a vector")
    own = taken(weight, exactly("multiply", label, counts), 0, failure=library().kernels["cross_entropy"].failure)
    return where(counts, own, Lazy.of(_ZERO)).shared()


def _total(x: Lazy) -> Lazy:
    return reduced(x, range(x.ndim), "sum").reshape().shared()


def _unless_zero(total: Lazy) -> Lazy:
    return combined("add", total.then(step("equal", 0)), total)


@lowers("nll_loss", heavy=True, any_type="label")
def nll_loss(x: Lazy, label: Lazy, weight: Lazy | None, ignore_index: int, reduction: str) -> tuple[Lazy, Lazy]:
    classes = _Classes.of(x, 1)
    weights = _weights(classes.hard(label), weight, ignore_index)
    losses = combined("multiply", classes.losses(label, "hard_of_logarithms", ignore_index), weights)
    if reduction == "none":
        return losses.reshape(x.shape[0], *x.shape[2:]), Lazy.of(_ZERO)
    loss, total = _total(losses), _total(weights)
    return combined("divide", loss, _unless_zero(total)) if reduction == "mean" else loss, total


@lowers("nll_loss_grad", "total_weight", heavy=True, any_type="label")
def nll_loss_grad(x: Lazy, label: Lazy, weight: Lazy | None, out_grad: Lazy, ignore_index: int, reduction: str) -> Lazy:
    label = _Classes.of(x, 1).hard(label)
    weights = _weights(label, weight, ignore_index)
    grad = out_grad.reshape(label.shape if reduction == "none" else ()).then(step("multiply", -1))
    if reduction == "mean":
        grad = combined("divide", grad, _unless_zero(_total(weights)))
    terms = around(combined("multiply", weights, grad), 1)
    return scattered(terms, around(label, 1), x.shape[1], skipped=ignore_index).reshape(x.shape)


@lowers("label_smooth")
def label_smooth(x: Lazy, prior_dist: Lazy | None, epsilon: float) -> Lazy:
    require(x.ndim, "its input is 0-d")
    prior = prior_dist.reshape(-1) if prior_dist else counted(x.shape[-1:]).then(step("divide_into", 1))
    return combined("add", x.then(step("multiply", 1 - epsilon)), prior.then(step("multiply", epsilon)))


lowers("label_smooth_grad")(lambda out_grad, epsilon: out_grad.then(step("multiply", 1 - epsilon)))
