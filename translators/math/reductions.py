"""Sums, means, products and extremes over some axes of a tensor."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxexec._core.gradients import as_derived
from jaxexec._core.padding.gradients import zero_filled
from jaxexec.rules import AlongAxis, Array, DType, PaddingContext, Pads, Unpaddable, Vjp, dense, namespace, rule

from .._shared.axes import Axes, axes_of, count_of, with_axes
from .._shared.broadcasting import sum_to
from .._shared.dtypes import as_type, widen
from .._shared.padding import reduction
from .._shared.rounding import average

_PADDING = Pads(reduction, "axis dtype keepdim reduce_all")
_ALONG = "axis keepdim reduce_all"
_LAYOUT = AlongAxis("dtype reduce_all share_ties", keepdim=[True])


def _spread(grad: Array, x: Array, axes: Axes) -> Array:
    return namespace(grad).broadcast_to(with_axes(grad, x, axes).astype(x.dtype), x.shape)


def _reduction(name: str, compute: Callable[[Array, tuple[int, ...], bool], Array | np.generic], **traits: Any) -> None:
    @rule(name, light=True, **traits)
    def reduce(
        x: Array, axis: Sequence[int] = (), *, keepdim: bool = False, reduce_all: bool = False
    ) -> Array | np.generic:
        return compute(x, axes_of(x, axis, reduce_all), keepdim)


@rule("sum", light=True, padding=_PADDING, layout=_LAYOUT)
def total(
    x: Array, axis: Sequence[int] = (), *, dtype: DType = None, keepdim: bool = False, reduce_all: bool = False
) -> Array:
    x = as_type(x, dtype or (np.int64 if x.dtype in (np.bool_, np.int32) else x.dtype))
    wide = widen(x)
    return wide.sum(axes_of(x, axis, reduce_all), wide.dtype, keepdims=keepdim).astype(x.dtype)


@rule("sum_grad", shape_only=("x",), light=True, padding=Pads(zero_filled("sum"), _ALONG), layout=_LAYOUT)
def sum_grad(
    x: Array, out_grad: Array, axis: Sequence[int] = (), *, keepdim: bool = False, reduce_all: bool = False
) -> Array:
    return _spread(out_grad, x, axes_of(x, axis, reduce_all))


def _mean(x: Array, axes: Axes, keepdim: bool) -> Array:
    return average(widen(x), axes, keepdim).astype(x.dtype)


_reduction("mean", _mean, padding=_PADDING, layout=_LAYOUT)


@rule("mean_grad", shape_only=("x",), light=True, padding=Pads(as_derived("mean"), _ALONG), layout=_LAYOUT)
def mean_grad(
    x: Array, out_grad: Array, axis: Sequence[int] = (), *, keepdim: bool = False, reduce_all: bool = False
) -> Array:
    axes = axes_of(x, axis, reduce_all)
    return _spread(widen(out_grad) / count_of(x, axes), x, axes)


_reduction("all", lambda x, axes, keepdim: x.all(axes, keepdims=keepdim), padding=_PADDING)
_reduction("any", lambda x, axes, keepdim: x.any(axes, keepdims=keepdim), padding=_PADDING)
_reduction("prod", lambda x, axes, keepdim: widen(x).prod(axes, keepdims=keepdim).astype(x.dtype), padding=_PADDING)


@rule("prod_grad", padding=Pads(zero_filled("prod"), _ALONG))
def prod_grad(
    x: Array, out: Array, out_grad: Array, axis: Sequence[int] = (), *, keepdim: bool = False, reduce_all: bool = False
) -> Array:
    axes = axes_of(x, axis, reduce_all)
    # Paddle divides the product by each factor, so the gradient of a zero is NaN.
    return with_axes(out_grad, x, axes) * jnp.conj(with_axes(out, x, axes) / x).astype(x.dtype)


def _padded_extreme_grad(ctx: PaddingContext) -> Any:
    """A NaN ties with nothing."""
    if not jnp.issubdtype(dense(ctx.padding.plain(ctx["x"])).dtype, jnp.floating):
        raise Unpaddable("it gives the gradient of integers")
    return zero_filled(ctx.rule.name.removesuffix("_grad"), {"x": np.nan})(ctx)


def _extreme(name: str, method: str, **traits: Any) -> None:
    _reduction(name, lambda x, axes, keepdim: getattr(x, method)(axes, keepdims=keepdim), **traits)

    padding = Pads(_padded_extreme_grad, f"{_ALONG} share_ties")

    @rule(f"{name}_grad", light=True, padding=padding, layout=traits.get("layout"), ties=True)
    def backward(
        x: Array,
        out: Array,
        out_grad: Array,
        axis: Sequence[int] = (),
        *,
        keepdim: bool = False,
        reduce_all: bool = False,
        share_ties: bool = True,
    ) -> Array:
        axes = axes_of(x, axis, reduce_all)
        winners, grad = x == with_axes(out, x, axes), with_axes(out_grad, x, axes)
        if share_ties:
            grad = (grad / winners.sum(axes, np.int32, keepdims=True)).astype(grad.dtype)
        return namespace(x).where(winners, grad, 0)


_extreme("max", "max", padding=_PADDING, layout=_LAYOUT)
_extreme("min", "min", padding=_PADDING, layout=_LAYOUT)
_extreme("amax", "max", padding=_PADDING)
_extreme("amin", "min", padding=_PADDING)


@rule("logsumexp", grad=Vjp("x out out_grad"), padding=_PADDING)
def logsumexp(x: Array, *, axis: Sequence[int] = (), keepdim: bool = False, reduce_all: bool = False) -> Array:
    return jax.nn.logsumexp(widen(x), axes_of(x, axis, reduce_all), keepdims=keepdim).astype(x.dtype)


@rule("reduce_as", shape_only=("target",), light=True, grad=Vjp("x target out_grad", wrt="x"))
def reduce_as(x: Array, target: Array) -> Array:
    return sum_to(x, target)
