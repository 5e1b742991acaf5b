"""Padding rules of this backend's ops."""

from typing import Any

from jaxexec.rules import PaddingContext
from jaxexec.translators.image._padding import convolution, image_of, max_pool

__all__ = ["add_lateral", "convolution", "dense", "enlarge", "max_pool"]


def dense(ctx: PaddingContext) -> Any:
    ctx.only("x")
    ctx.fixed(ctx.dims()[-1:])
    return ctx.result([*ctx.dims()[:-1], ctx.dims("y")[1]])


def enlarge(ctx: PaddingContext) -> Any:
    axes = (1, 2)
    result = ctx.run(x=ctx.padding.masked(ctx["x"], axes if ctx.op.name == "cpu.add_taps" else (), 0))[0]
    return image_of(ctx, result, [ctx.dims()[axis] * factor for axis, factor in zip(axes, ctx.integers("block"))])


def add_lateral(ctx: PaddingContext) -> Any:
    ctx.only("x", "y", "gate")
    ctx.fixed([ctx.dims()[3], ctx.dims("y")[3], *ctx.dims("gate")[1:]])
    batch = ctx.broadcast([ctx.dims(name)[:1] for name in ("x", "y", "gate")])
    sizes = [ctx.same(*pair) for pair in zip(ctx.dims()[1:3], ctx.dims("y")[1:3])]
    return ctx.result([*batch, *sizes, ctx.dims()[3]], y=ctx.padding.masked(ctx["y"], (1, 2), 0))
