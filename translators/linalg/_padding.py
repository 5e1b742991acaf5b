"""Padding rules of products and triangles."""

from typing import Any

from jaxexec.rules import PaddingContext, Unpaddable, dense

from .._shared.padding import with_fill


def matmul(ctx: PaddingContext) -> Any:
    x, y = ctx.dims("x"), ctx.dims("y")
    if len(x) < 2 or len(y) < 2:
        raise Unpaddable("it multiplies by a vector")
    inner_x, inner_y = len(x) - 1 - ctx["transpose_x"], len(y) - 2 + ctx["transpose_y"]
    ctx.same(x[inner_x], y[inner_y])
    dims = [*ctx.broadcast([x[:-2], y[:-2]]), x[-1 if ctx["transpose_x"] else -2], y[-2 if ctx["transpose_y"] else -1]]
    return ctx.result(dims, x=with_fill(ctx, "x", [inner_x], 0), y=with_fill(ctx, "y", [inner_y], 0))


def dense_layer(ctx: PaddingContext) -> Any:
    name, count = ("x", ctx["x_num_col_dims"]) if ctx.op.name == "mul" else ("input", ctx["in_num_col_dims"])
    ctx.only(name)
    ctx.fixed(ctx.dims(name)[count:])
    product = ctx.run()[0]
    return ctx.padding.padded(product, [*ctx.dims(name)[:count], *dense(product).shape[count:]])


def triangle(ctx: PaddingContext) -> Any:
    return ctx.result(ctx.dims())
