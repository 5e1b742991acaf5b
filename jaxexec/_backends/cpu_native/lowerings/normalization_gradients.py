"""The gradients of softmax, layer norm and RMS norm. The latter compute their statistics again."""

import math

import numpy as np

from .layout import axis_of
from .normalization import as_rows
from .table import Lazy, lowers, require

Gradients = tuple[Lazy | None, ...]  # of the input, the scale and the bias


def _along_axis(mode: str, out: Lazy, out_grad: Lazy, axis: int) -> Lazy:
    order = sorted(out.order, key=lambda other: other == axis_of(axis, out.ndim))
    require(order, "its input is 0-d")
    turned = out_grad.shaped_as(out.shape).permuted(order)
    rows = as_rows(turned), as_rows(out.permuted(order))
    return Lazy.computed_by("softmax_grad", rows[0].shape, *rows, mode=mode).reshape(turned.shape).unpermuted(order)


lowers("softmax_grad", heavy=True)(lambda out, out_grad, axis: _along_axis("plain", out, out_grad, axis))
lowers("log_softmax_grad", heavy=True)(lambda out, out_grad, axis: _along_axis("log", out, out_grad, axis))


def _of_rows(
    x: Lazy, first: int, scale: Lazy | None, bias: Lazy | None, out_grad: Lazy, mode: str, epsilon: float
) -> Gradients:
    length = math.prod(x.shape[axis_of(first, x.ndim) :])
    grad, rows = (z.reshape(-1, length).with_contiguous_rows() for z in (out_grad.shaped_as(x.shape), x))
    factors = (scale.reshape(length) if scale else Lazy.of(np.ones(1, np.float32)).broadcast_to([length])).laid_out()
    shapes = rows.shape, [length], [length]
    found = Lazy.all_computed_by("normalize_grad", shapes, grad, rows, factors, mode=mode, numbers=(epsilon,))
    return tuple(like and one.reshape(like.shape) for one, like in zip(found, (x, scale, bias)))


@lowers("layer_norm_grad", "mean variance", heavy=True)
def layer_norm_grad(
    x: Lazy, scale: Lazy | None, bias: Lazy | None, out_grad: Lazy, epsilon: float, begin_norm_axis: int
) -> Gradients:
    return _of_rows(x, begin_norm_axis, scale, bias, out_grad, "centered", epsilon)


@lowers("rms_norm_grad", "inv_var", heavy=True)
def rms_norm_grad(
    x: Lazy, norm_weight: Lazy | None, norm_bias: Lazy | None, out_grad: Lazy, epsilon: float, begin_norm_axis: int
) -> Gradients:
    return _of_rows(x, begin_norm_axis, norm_weight, norm_bias, out_grad, "plain", epsilon)
