"""Padding rules of this backend's ops."""

from typing import Any

from jaxexec.rules import PaddingContext
from jaxexec.translators.image._padding import convolution, image_of, max_pool

__all__ = ["convolution", "enlarge", "max_pool"]


def enlarge(ctx: PaddingContext) -> Any:
    axes = (1, 2)
    result = ctx.run()[0]
    return image_of(ctx, result, [ctx.dims()[axis] * factor for axis, factor in zip(axes, ctx.integers("block"))])
