"""The ops that the rewrites insert. Their images are channels-last."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from jaxexec.rules import Array, PaddingContext, Pads, rule
from jaxexec.translators._shared.axes import collapse
from jaxexec.translators._shared.barriers import materialize
from jaxexec.translators.image._padding import enlarge
from jaxexec.translators.image.convolution import conv


def _padded_lateral(ctx: PaddingContext) -> Any:
    ctx.only("x", "y", "gate")
    ctx.fixed([ctx.dims()[3], ctx.dims("y")[3], *ctx.dims("gate")[1:]])
    batch = ctx.broadcast([ctx.dims(name)[:1] for name in ("x", "y", "gate")])
    sizes = [ctx.same(*pair) for pair in zip(ctx.dims()[1:3], ctx.dims("y")[1:3])]
    return ctx.result([*batch, *sizes, ctx.dims()[3]], y=ctx.padding.masked(ctx["y"], (1, 2), 0))


def _add_shifted(taps: Sequence[Array], axis: int, factor: int) -> Array:
    """Upsample three padded images along `axis` and add them up, each one pixel further on."""
    before, here, after = (
        [
            jnp.expand_dims(lax.slice_in_dim(tap, start, tap.shape[axis] - 2 + start, axis=axis), axis + 1)
            for start in starts
        ]
        for tap, starts in zip(taps, ((0, 1), (1,), (2, 1)))
    )
    phase = jnp.arange(factor).reshape(-1, *[1] * (taps[0].ndim - axis - 1))
    total = jnp.where(phase == 0, before[0], before[1]) + here[0] + jnp.where(phase == factor - 1, after[0], after[1])
    return collapse(total, axis, axis + 2)


@rule("pyramid.add_taps", padding=Pads(enlarge, "block"), merging="never")
def add_taps(x: Array, *, block: Sequence[int]) -> Array:
    """The 3x3 convolution of an image that is upsampled by `block`, from each pixel's products with the nine taps."""
    x = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    x = materialize(x).reshape(*x.shape[:3], 3, 3, x.shape[3] // 9)
    rows = materialize(_add_shifted([x[:, :, :, :, j] for j in range(3)], 2, block[1]))
    return _add_shifted([rows[:, :, :, i] for i in range(3)], 1, block[0])


@rule("pyramid.add_lateral", padding=Pads(_padded_lateral, "gate"), merging="never")
def add_lateral(x: Array, y: Array, widening: Array, filter: Array, gate: Array | None = None) -> Array:
    """`x` plus the 3x3 convolution of `y`, once that is widened and each image's channels are scaled by `gate`.

    Both filters are in Paddle's layout.
    """
    gate = jnp.ones((1, 1, 1, 1), x.dtype) if gate is None else gate
    widenings = widening.reshape(widening.shape[:2]).T * gate.squeeze((1, 2))[:, None]
    filters = jnp.einsum("nim,omhw->noihw", widenings, filter)
    batch, *_ = jnp.broadcast_shapes(y.shape[:1], gate.shape[:1])
    y = jnp.broadcast_to(y, (batch, *x.shape[1:3], y.shape[3]))
    convolve = functools.partial(conv, paddings=(1, 1), data_format="NHWC")
    if filters.shape[0] == 1:
        return x + convolve(y, filters[0])
    return x + lax.map(lambda pair: convolve(pair[0][None], pair[1])[0], (y, filters))
