"""Normalization by the statistics of a batch, a sample, a group of channels or a neighbourhood."""

import math
from collections.abc import Sequence
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec._core.padding.context import Extent
from jaxexec.rules import Array, ChannelsLast, OpError, Pads, Scalar, Vjp, rule

from .._shared.axes import collapse
from .._shared.padding import by_rows, mean_within
from .._shared.rounding import average
from ..image.convolution import channel_axis
from ..image.pooling import along, widen
from . import _padding


def _moments(x: Array, axes: Sequence[int], extent: Extent | None = None) -> tuple[Array, Array]:
    if extent:
        mean = mean_within(x, axes, extent)
        return mean, mean_within(jnp.square(x - mean), axes, extent)
    mean = average(x, axes, keepdims=True)
    return mean, jnp.square(x - mean).mean(axes, keepdims=True)


def _affine(x: Array, scale: Array | None, bias: Array | None, axis: int) -> Array:
    if scale is not None:
        x = x * along(scale, axis, x.ndim).astype(x.dtype)
    return x if bias is None else x + along(bias, axis, x.ndim).astype(x.dtype)


@rule(
    "batch_norm_inference",
    grad=Vjp(wrt="x scale bias"),
    padding=Pads(_padding.per_channel, "scale bias epsilon data_format"),
    layout=ChannelsLast("scale bias epsilon"),
    statistics=("mean", "variance"),
)
def batch_norm_inference(
    x: Array,
    mean: Array,
    variance: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
) -> Array:
    factor = lax.rsqrt(widen(variance) + epsilon) * (1 if scale is None else scale)
    offset = (0 if bias is None else bias) - mean * factor
    return _affine(widen(x), factor, offset, channel_axis(x.ndim, data_format)).astype(x.dtype)


@rule(
    "batch_norm",
    outputs=("out", "mean_out", "variance_out", "saved_mean", "saved_variance", "reserve_space"),
    layout=ChannelsLast("scale bias momentum epsilon"),
    statistics=("mean", "variance"),
    padding=Pads(_padding.batch_norm, "scale bias momentum epsilon data_format"),
)
def batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    momentum: Scalar = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    extent: Extent | None = None,
) -> tuple[Array, ...]:
    """In training. `saved_variance` is the inverse standard deviation, and the running variance is the biased one."""
    axis, wide, reserve = channel_axis(x.ndim, data_format), widen(x), np.zeros(0, np.uint8)
    if x.size <= x.shape[axis]:  # Paddle passes a single value per channel through, and an empty batch too
        return x, mean, variance, jnp.zeros_like(mean), jnp.zeros_like(mean), reserve
    center, spread = _moments(wide, [other for other in range(x.ndim) if other != axis], extent)
    inverse = lax.rsqrt(spread + epsilon)
    out = _affine((wide - center) * inverse, scale, bias, axis).astype(x.dtype)
    kept = jnp.asarray(momentum, np.float32).reshape(())
    mean, variance = (
        (old * kept + lax.stop_gradient(new).ravel() * (1 - kept)).astype(old.dtype)
        for old, new in ((mean, center), (variance, spread))
    )
    return out, mean, variance, center.ravel(), inverse.ravel(), reserve


@rule(
    "batch_norm_grad",
    outputs=("x_grad", "scale_grad", "bias_grad"),
    layout=ChannelsLast("scale"),
    padding=Pads(_padding.batch_norm, "scale data_format"),
)
def batch_norm_grad(
    x: Array,
    saved_mean: Array,
    saved_variance: Array,
    out_grad: Array,
    scale: Array | None = None,
    *,
    data_format: str = "NCHW",
    extent: Extent | None = None,
) -> tuple[Array, Array, Array]:
    axis = channel_axis(x.ndim, data_format)
    axes = [other for other in range(x.ndim) if other != axis]
    count, grad = math.prod(x.shape[other] for other in axes), widen(out_grad)
    if count == 1:
        return out_grad, jnp.zeros_like(saved_mean), jnp.zeros_like(saved_mean)
    normal = _affine(widen(x) - along(saved_mean, axis, x.ndim), saved_variance, None, axis)
    if extent:
        count, grad, normal = extent.count(axes, grad.dtype), extent.masked(grad, axes), extent.masked(normal, axes)
    scale_grad, bias_grad = (grad * normal).sum(axes), grad.sum(axes)
    centered = grad - _affine(normal, scale_grad / count, bias_grad / count, axis)
    x_grad = _affine(centered, saved_variance * (1 if scale is None else scale), None, axis)
    dtype = (saved_mean if scale is None else scale).dtype
    return x_grad.astype(x.dtype), scale_grad.astype(dtype), bias_grad.astype(dtype)


@rule(
    "layer_norm",
    outputs=("out", "mean", "variance"),
    grad=Vjp("x scale bias mean variance out_grad"),
    padding=Pads(by_rows("x", "begin_norm_axis", 3), "scale bias begin_norm_axis", epsilon=lambda epsilon: epsilon > 0),
)
def layer_norm(
    x: Array, scale: Array | None = None, bias: Array | None = None, *, epsilon: float = 1e-5, begin_norm_axis: int = 1
) -> tuple[Array, Array, Array]:
    outer, inner, wide = x.shape[:begin_norm_axis], x.shape[begin_norm_axis:], widen(x)
    mean, variance = _moments(wide, range(len(outer), x.ndim))
    out = (wide - mean) * lax.rsqrt(variance + epsilon)
    if scale is not None:
        out = out * scale.reshape(inner)
    if bias is not None:
        out = out + bias.reshape(inner)
    return out.astype(x.dtype), mean.reshape(outer), variance.reshape(outer)


def _normalize_groups(
    x: Array, groups: int, axis: int, epsilon: float, extent: Extent | None = None
) -> tuple[Array, Array, Array]:
    """Each sample's groups of channels, normalized; and their means and variances."""
    if x.shape[axis] % groups:
        raise OpError(f"{x.shape[axis]} channels do not make {groups} equal groups")
    split = widen(x).reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
    if extent:
        extent = replace(extent, dims=(*extent.dims[:axis], *split.shape[axis : axis + 2], *extent.dims[axis + 1 :]))
    mean, variance = _moments(split, [other for other in range(1, split.ndim) if other != axis], extent)
    normal = (split - mean) * lax.rsqrt(variance + epsilon)
    return normal.reshape(x.shape), mean.reshape(x.shape[0], groups), variance.reshape(x.shape[0], groups)


@rule(
    "instance_norm",
    outputs=("out", "saved_mean", "saved_variance"),
    grad=Vjp("x scale bias saved_mean saved_variance out_grad"),
    padding=Pads(_padding.group_norm, "scale bias", epsilon=lambda epsilon: epsilon > 0),
)
def instance_norm(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-5,
    extent: Extent | None = None,
) -> tuple[Array, Array, Array]:
    normal, mean, variance = _normalize_groups(x, x.shape[1], 1, epsilon, extent)
    return _affine(normal, scale, bias, 1).astype(x.dtype), mean.ravel(), lax.rsqrt(variance + epsilon).ravel()


@rule(
    "group_norm",
    outputs=("out", "mean", "variance"),
    grad=Vjp("x scale bias out mean variance out_grad"),
    padding=Pads(_padding.group_norm, "scale bias groups data_format", epsilon=lambda epsilon: epsilon > 0),
    layout=ChannelsLast("scale bias epsilon groups mean variance"),
)
def group_norm(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-5,
    groups: int,
    data_format: str = "NCHW",
    extent: Extent | None = None,
) -> tuple[Array, Array, Array]:
    axis = channel_axis(x.ndim, data_format)
    normal, mean, variance = _normalize_groups(x, groups, axis, epsilon, extent)
    return _affine(normal, scale, bias, axis).astype(x.dtype), mean, variance


@rule("affine_channel", grad=Vjp(), padding=Pads(_padding.per_channel, "data_layout"))
def affine_channel(x: Array, scale: Array, bias: Array, *, data_layout: str = "AnyLayout") -> Array:
    # Unlike other ops, it takes "AnyLayout" for channels last.
    return _affine(x, scale, bias, 1 if data_layout == "NCHW" else x.ndim - 1)


@rule(
    "lrn",
    outputs=("out", "mid_out"),
    grad=Vjp("x out mid_out out_grad"),
    padding=Pads(_padding.lrn, "n k alpha beta data_format"),
)
def lrn(
    x: Array, *, n: int = 5, k: float = 2.0, alpha: float = 1e-4, beta: float = 0.75, data_format: str = "NCHW"
) -> tuple[Array, Array]:
    window, squares = [1] * x.ndim, jnp.square(widen(x))
    window[channel_axis(x.ndim, data_format)] = n
    mid = k + alpha * lax.reduce_window(squares, np.zeros((), squares.dtype), lax.add, window, [1] * x.ndim, "SAME")
    return (x * mid**-beta).astype(x.dtype), mid.astype(x.dtype)


def _top_singular(weight: Array, u: Array, v: Array, dim: int, power_iters: int, eps: float) -> tuple[Array, Array]:
    """An estimate of the largest singular value, and its vectors' outer product in the weight's shape."""
    moved = jnp.moveaxis(weight, dim, 0)
    matrix = collapse(moved, 1)

    def unit(vector: Array) -> Array:
        return vector / (jnp.linalg.norm(vector) + eps)

    def improve(_: Array, vectors: tuple[Array, Array]) -> tuple[Array, Array]:
        right = unit(vectors[0] @ matrix)
        return unit(matrix @ right), right

    outer = jnp.outer(*lax.fori_loop(0, power_iters, improve, (u.ravel(), v.ravel())))
    return (outer * matrix).sum(), jnp.moveaxis(outer.reshape(moved.shape), 0, dim)


@rule("spectral_norm", statistics=("u", "v"))
def spectral_norm(
    weight: Array, u: Array, v: Array, *, dim: int = 0, power_iters: int = 1, eps: float = 1e-12
) -> Array:
    return weight / _top_singular(weight, u, v, dim, power_iters, eps)[0]


@rule("spectral_norm_grad", outputs=("weight_grad",))
def spectral_norm_grad(
    weight: Array, u: Array, v: Array, out_grad: Array, *, dim: int = 0, power_iters: int = 1, eps: float = 1e-12
) -> Array:
    sigma, outer = _top_singular(weight, u, v, dim, power_iters, eps)
    # Paddle's formula is the derivative only when `out_grad` is the same everywhere.
    return out_grad * (1 - outer * (weight / sigma).sum()) / sigma


def _shown(x: Array, slot_dim: int) -> Array:
    """The features whose slot has been seen: a slot's first feature counts how often."""
    if slot_dim <= 0:
        return jnp.ones(x.shape, bool)
    return jnp.repeat(jnp.abs(x[:, ::slot_dim]) >= 1e-7, slot_dim, 1)


@rule("data_norm", outputs=("out", "means", "scales"), statistics=("batch_size", "batch_sum", "batch_square_sum"))
def data_norm(
    x: Array,
    batch_size: Array,
    batch_sum: Array,
    batch_square_sum: Array,
    scale_w: Array | None = None,
    bias: Array | None = None,
    *,
    slot_dim: int = -1,
    enable_scale_and_shift: bool = False,
) -> tuple[Array, Array, Array]:
    means, scales = batch_sum / batch_size, jnp.sqrt(batch_size / batch_square_sum)
    out = (x - means) * scales
    return (
        jnp.where(_shown(x, slot_dim), _affine(out, scale_w, bias, 1) if enable_scale_and_shift else out, 0),
        means,
        scales,
    )


@rule(
    "data_norm_grad",
    outputs=("x_grad", "batch_size_grad", "batch_sum_grad", "batch_square_sum_grad", "scale_w_grad", "bias_grad"),
)
def data_norm_grad(
    x: Array,
    means: Array,
    scales: Array,
    out_grad: Array,
    scale_w: Array | None = None,
    *,
    epsilon: float = 1e-4,
    slot_dim: int = -1,
    enable_scale_and_shift: bool = False,
) -> tuple[Array, ...]:
    """The "gradients" of the three sums are this batch's own sums, for a parameter server to add up."""
    shown = _shown(x, slot_dim).astype(x.dtype)
    count, total, squares = shown.sum(0), (x * shown).sum(0), (jnp.square(x - means) * shown).sum(0)
    share = jnp.maximum(count, 1) if slot_dim > 0 else 1
    grad = out_grad * shown
    x_grad = _affine(grad * scales, scale_w, None, 1) if enable_scale_and_shift else out_grad * scales
    sums = count / share, total / share, squares / share + count * epsilon
    return x_grad, *sums, (grad * (x - means) * scales).sum(0), grad.sum(0)
