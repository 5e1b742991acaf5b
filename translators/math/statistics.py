"""Variances, medians, and sums that pass over NaN."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from jaxexec.rules import GIVEN, Array, DType, Pads, Vjp, rule

from .._shared.axes import Axes, axes_of, count_of
from .._shared.dtypes import as_type, widen
from .._shared.padding import reduction
from .._shared.rounding import average
from .reductions import total


@rule("nansum", grad=Vjp(), padding=Pads(reduction, "axis dtype keepdim reduce_all"))
def nansum(
    x: Array, axis: Sequence[int] = (), *, dtype: DType = None, keepdim: bool = False, reduce_all: bool = False
) -> Array:
    return total(
        jnp.where(jnp.isnan(x), jnp.zeros_like(x), x), axis, dtype=dtype, keepdim=keepdim, reduce_all=reduce_all
    )


def _dispersion(name: str, root: bool, grad: Vjp) -> None:
    @rule(name, grad=grad)
    def dispersion(
        x: Array, *, axis: Sequence[int] = (), keepdim: bool = False, unbiased: bool = True, correction: float = 1.0
    ) -> Array:
        """Paddle has already turned `unbiased` into `correction`."""
        wide, axes = widen(x), axes_of(x, axis)
        squares = jnp.square(wide - average(wide, axes, keepdims=True)).sum(axes, keepdims=keepdim)
        freedom = jnp.asarray(count_of(x, axes), wide.dtype) - correction
        variance = jnp.where(freedom < 0, 0, squares / freedom)
        if root:  # with a gradient of 0 where nothing varies
            return jnp.where(variance == 0, 0, jnp.sqrt(jnp.where(variance == 0, 1, variance))).astype(x.dtype)
        return variance.astype(x.dtype)


_dispersion("var", root=False, grad=Vjp())
_dispersion("std", root=True, grad=Vjp("x out out_grad"))


def _lines(x: Array, axes: Axes) -> Array:
    """The tensor with the reduced axes joined into its last."""
    moved = jnp.moveaxis(x, axes, range(-len(axes), 0))
    return moved.reshape(*moved.shape[: x.ndim - len(axes)], count_of(x, axes))


def _median(name: str, skip_nan: bool) -> None:
    @rule(name, outputs=("out", "medians"))
    def forward(x: Array, *, axis: Sequence[int] = (), keepdim: bool = True, mode: str = "avg") -> tuple[Array, Array]:
        """The median, and the place of the lower middle value or, for the mode "avg", of both."""
        axes = axes_of(x, axis)
        lines = _lines(x, axes)
        missing = jnp.isnan(lines)
        count = (~missing).sum(-1, np.int32, keepdims=True)
        ranks = jnp.concatenate([jnp.maximum(count - 1, 0) // 2, count // 2][: 2 if mode == "avg" else 1], -1)
        places = jnp.take_along_axis(jnp.argsort(lines, stable=True), ranks, -1)
        if not skip_nan:
            places = jnp.where(missing.any(-1, keepdims=True), missing.argmax(-1, keepdims=True), places)
        middle = jnp.take_along_axis(lines, places, -1)
        low, high = middle[..., 0], middle[..., -1]
        out = jnp.where(low == high, low, ((widen(low) + high) / 2).astype(x.dtype))
        if skip_nan:
            places = jnp.where(count == 0, -1, (lines[..., None, :] == middle[..., None]).argmax(-1))
        places = jnp.asarray(as_type(places if mode == "avg" else places[..., 0], np.int64))
        return (jnp.expand_dims(out, axes), jnp.expand_dims(places, axes)) if keepdim else (out, places)

    @rule(f"{name}_grad")
    def backward(
        x: Array,
        out: Array | None = None,
        medians: Array = GIVEN,
        out_grad: Array = GIVEN,
        *,
        axis: Sequence[int] = (),
        keepdim: bool = True,
        mode: str = "avg",
    ) -> Array:
        axes = axes_of(x, axis)
        lines = _lines(x, axes)
        batch = lines.shape[:-1]
        places = medians.reshape(*batch, 2 if mode == "avg" else 1, 1)
        shares = (places == jnp.arange(lines.shape[-1], dtype=np.int32)).astype(widen(x).dtype).mean(-2)
        if out is not None and (mode == "avg" or not axis):
            median = out.reshape(*batch, 1)
            tied = ((lines == median) | (jnp.isnan(lines) & jnp.isnan(median))).astype(shares.dtype)
            count = tied.sum(-1, keepdims=True)
            shares = jnp.where(count > 0, tied / count, shares)
        grad = jnp.where(shares > 0, shares * out_grad.reshape(*batch, 1), 0)
        grad = grad.reshape((*batch, *(x.shape[at] for at in axes)))
        return jnp.moveaxis(grad, range(-len(axes), 0), axes).astype(x.dtype)


_median("median", skip_nan=False)
_median("nanmedian", skip_nan=True)
