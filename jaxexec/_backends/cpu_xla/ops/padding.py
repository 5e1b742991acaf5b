"""Padding rules of this backend's ops."""

from typing import Any

from jaxexec.rules import PaddingContext
from jaxexec.translators.image._padding import convolution, image_of, max_pool

__all__ = ["convolution", "dense", "enlarge", "max_pool"]


def dense(ctx: PaddingContext) -> Any:
    ctx.only("x")
    ctx.fixed(ctx.dims()[-1:])
    return ctx.result([*ctx.dims()[:-1], ctx.dims("y")[1]])


def enlarge(ctx: PaddingContext) -> Any:
    axes = (1, 2)
    result = ctx.run()[0]
    return image_of(ctx, result, [ctx.dims()[axis] * factor for axis, factor in zip(axes, ctx.integers("block"))])
