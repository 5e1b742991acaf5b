"""Softmax and the normalizations."""

from collections.abc import Iterator
from typing import Any

from jaxexec._backends.cpu_native.lowerings.elementwise import combined, per_channel, scaled_and_shifted, step
from jaxexec._backends.cpu_native.lowerings.layout import axis_of
from jaxexec._backends.cpu_native.lowerings.pooling import reduced
from jaxexec._backends.cpu_native.lowerings.table import lowers
from jaxexec._backends.cpu_native.sizes import count_of, fixed
from jaxexec._backends.cpu_native.tensor import Tensor
from jaxexec._passes.rewrite import require

_SOFTMAX_FLOOR = -64.0  # Paddle lets no logit lie further below the largest


def _along_rows(kernel: str, x: Tensor, **fields: Any) -> Tensor:
    outer = x.shape[:-1]
    shape = (count_of(outer[:1]), count_of(outer[1:-1]), count_of(outer[1:][-1:]), x.shape[-1])
    return Tensor.computed_by(kernel, shape, x.with_contiguous_rows().reshape(shape), **fields).reshape(x.shape)


@lowers("softmax", heavy=True)
def softmax(x: Tensor, axis: int) -> Tensor:
    order = sorted(x.order, key=lambda other: other == axis_of(axis, x.ndim))
    require(order, "its input is 0-d")
    return _along_rows("softmax", x.permuted(order), numbers=(_SOFTMAX_FLOOR,)).unpermuted(order)


def _normalized(x: Tensor, first: int, scale: Tensor | None, bias: Tensor | None, mode: str, epsilon: float) -> Tensor:
    rows = x.reshape(*x.shape[: axis_of(first, x.ndim)], -1)
    out = _along_rows("normalize", rows, mode=mode, numbers=(epsilon,))
    return scaled_and_shifted(out, *(y and y.reshape(rows.shape[-1:]) for y in (scale, bias))).reshape(x.shape)


def moments(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean along the last axis, the deviations from it, and the variance."""
    mean = reduced(rows.shared(), [rows.ndim - 1], "mean").shared()
    centered = combined("subtract", rows, mean).shared()
    return mean, centered, reduced(centered.then(step("square")), [rows.ndim - 1], "mean")


def inverse_root(variance: Tensor, epsilon: float) -> Tensor:
    return variance.then(step("add", epsilon), step("sqrt"), step("divide_into", 1))


@lowers("layer_norm", heavy=True)
def layer_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float, begin_norm_axis: int
) -> Iterator[Tensor]:
    yield _normalized(x, begin_norm_axis, scale, bias, "centered", epsilon)
    outer = x.shape[:begin_norm_axis]
    mean, _, variance = moments(x.reshape(*outer, -1))
    yield from (mean.reshape(outer), variance.reshape(outer))


@lowers("rms_norm", heavy=True)
def rms_norm(
    x: Tensor, norm_weight: Tensor | None, norm_bias: Tensor | None, epsilon: float, begin_norm_axis: int
) -> Tensor:
    return _normalized(x, begin_norm_axis, norm_weight, norm_bias, "none", epsilon)


@lowers("group_norm", heavy=True)
def group_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float, groups: int, data_format: str
) -> Tensor:
    """The statistics of each channel come first, so that an image can stay channels-last."""
    require(x.ndim >= 2 and groups > 0, "its input has no channels")
    axis = x.ndim - 1 if data_format.endswith("C") else 1
    space = [other for other in range(1, x.ndim) if other != axis]

    def group_means(values: Tensor) -> Tensor:
        means = reduced(values, space, "mean")
        grouped = means.reshape(x.shape[0], groups, -1)
        return reduced(grouped, [2], "mean").broadcast_to(grouped.shape).reshape(means.shape)

    centered = combined("subtract", x.shared(), group_means(x)).shared()
    factor = inverse_root(group_means(centered.then(step("square"))), epsilon)
    out = combined("multiply", centered, factor)
    return scaled_and_shifted(out, *(y and per_channel(y, x, axis) for y in (scale, bias)))


@lowers("instance_norm", heavy=True)
def instance_norm(x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float) -> Tensor:
    require(x.ndim >= 2, "its input has no channels")
    return group_norm(x, scale, bias, epsilon, fixed(x.shape[1]), "NCHW")
