"""The ops that `fused_activations.py` makes. Their rules are the kernels' reference, and their fallback.

A forward op also gives its `terms`, the few numbers that make its result from `x`. So the gradient sees what the
forward pass did, even if the weights have changed since.
"""

from typing import Any

import jax.numpy as jnp

from jaxexec._core.padding.context import Extent
from jaxexec._core.registry import builtin
from jaxexec.rules import Array, ChannelsLast, PaddingContext, Pads, Scalar, rule
from jaxexec.translators._shared.padding import pointwise
from jaxexec.translators._shared.rounding import rounded
from jaxexec.translators.nn import _padding


def _activated(x: Array, out_grad: Array, activation: str, negative_slope: float) -> tuple[Array, Array]:
    """The activation's result, and the gradient of its input."""
    if activation == "identity":
        return x, out_grad
    attributes = {"negative_slope": negative_slope} if activation == "leaky_relu" else {}
    out, grad = builtin(activation).function(x, **attributes), builtin(f"{activation}_grad")
    operands = {name: value for name, value in (("x", x), ("out", out)) if name in grad.params}
    x_grad = grad.function(**operands, out_grad=out_grad, **attributes)
    return out, x_grad[0] if isinstance(x_grad, tuple) else x_grad


@rule(
    "native.batch_norm",
    outputs=("out", "mean_out", "variance_out", "saved_mean", "saved_variance", "reserve_space", "terms"),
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
    """`terms` has each channel's mean, factor and shift."""
    results = builtin("batch_norm").function(
        x, mean, variance, scale, bias, momentum=momentum, epsilon=epsilon, data_format=data_format, extent=extent
    )
    center, inverse = results[3:5]
    factor, shift = inverse * (1 if scale is None else scale), jnp.zeros_like(center) if bias is None else bias
    if x.size == center.size:  # it was passed through
        factor, shift = jnp.ones_like(center), jnp.zeros_like(center)
    return *results, jnp.stack([center, factor, shift])


@rule(
    "native.batch_norm_grad",
    outputs=("x_grad", "scale_grad", "bias_grad"),
    layout=ChannelsLast("scale activation negative_slope"),
    padding=Pads(_padding.batch_norm, "scale activation negative_slope data_format"),
)
def batch_norm_grad(
    x: Array,
    terms: Array,
    saved_variance: Array,
    out_grad: Array,
    scale: Array | None = None,
    *,
    activation: str,
    negative_slope: float = 0.0,
    data_format: str = "NCHW",
    extent: Extent | None = None,
) -> Any:
    """`out_grad` is the gradient of the activation's result."""
    center, factor, shift = terms.reshape(3, -1, *[1] * (x.ndim - 2) * (not data_format.endswith("C")))
    _, grad = _activated((x - center) * factor + shift, out_grad, activation, negative_slope)
    plain = builtin("batch_norm_grad").function
    return plain(x, terms[0], saved_variance, grad, scale, data_format=data_format, extent=extent)


def _padded_affine(ctx: PaddingContext) -> Any:
    return pointwise(ctx), ctx.run()[1]


@rule(
    "native.scalar_affine", outputs=("out", "terms"), layout=ChannelsLast(), padding=Pads(_padded_affine, "data_format")
)
def scalar_affine(x: Array, scale: Array, shift: Array, *, data_format: str = "NCHW") -> tuple[Array, Array]:
    """The format only lets it stay in the layout of its input."""
    terms = jnp.concatenate([scale.reshape(1), shift.reshape(1)])
    return rounded(x * terms[0]) + terms[1], terms


def _padded_affine_grad(ctx: PaddingContext) -> Any:
    ctx.only("x", "out_grad")
    dims = ctx.paired(ctx.dims(), ctx.dims("out_grad"))
    x_grad, *others = ctx.run(**{name: ctx.padding.filled(ctx[name], 0) for name in ("x", "out_grad")})
    return ctx.padding.padded(x_grad, dims), *others


@rule(
    "native.scalar_affine_grad",
    outputs=("x_grad", "scale_grad", "shift_grad", "outer_scale_grad", "outer_shift_grad"),
    layout=ChannelsLast("terms outer_scale activation negative_slope"),
    padding=Pads(_padded_affine_grad, "terms outer_scale activation negative_slope data_format"),
)
def scalar_affine_grad(
    x: Array,
    out_grad: Array,
    scale: Array,
    terms: Array | None = None,
    outer_scale: Array | None = None,
    *,
    activation: str = "identity",
    negative_slope: float = 0.0,
    data_format: str = "NCHW",
) -> tuple[Array, ...]:
    """Of `outer_scale * activation(scale * x + shift) + outer_shift`. Only an activation needs the terms."""
    scaled = out_grad if outer_scale is None else out_grad * outer_scale
    out, grad = _activated(x if terms is None else rounded(x * terms[0]) + terms[1], scaled, activation, negative_slope)
    return grad * scale, *(jnp.sum(term).reshape(1) for term in (grad * x, grad, out_grad * out, out_grad))
