"""Padding rules of products."""

from typing import Any

from jaxexec._core.padding.context import dims_of
from jaxexec._core.padding.shapes import Dim
from jaxexec.rules import PaddingContext, Unpaddable, dense

from .._shared.padding import by_rows, with_fill


def matmul(ctx: PaddingContext) -> Any:
    x, y = ctx.dims("x"), ctx.dims("y")
    if min(len(x), len(y)) < (1 if ctx.rule.name == "matmul" else 2):
        raise Unpaddable("one of its operands has too few axes")
    inner_x = len(x) - 1 - (ctx["transpose_x"] and len(x) > 1)
    inner_y = len(y) - 1 - (not ctx["transpose_y"] and len(y) > 1)
    ctx.same(x.pop(inner_x), y.pop(inner_y))
    dims = [*ctx.broadcast([x[:-1], y[:-1]]), *x[-1:], *y[-1:]]
    return ctx.result(dims, x=with_fill(ctx, "x", [inner_x], 0), y=with_fill(ctx, "y", [inner_y], 0))


def linear(ctx: PaddingContext) -> Any:
    if len(ctx.dims("weight")) != 2 or len(ctx.dims("bias")) > 1:
        raise Unpaddable("its weight is not a matrix, or its bias not a vector")
    return by_rows()(ctx)


def _labels(term: str, rank: int) -> list[str]:
    """A label for each axis. Those of an ellipsis are numbers, counted from its end."""
    before, _, after = term.partition("...")
    return [*before, *map(str, range(rank - len(before) - len(after), 0, -1)), *after]


def einsum(ctx: PaddingContext) -> Any:
    given, arrow, wanted = ctx["equation"].replace(" ", "").partition("->")
    shapes = [dims_of(x) for x in ctx["x"]]
    terms = [_labels(term, len(shape)) for term, shape in zip(given.split(","), shapes, strict=True)]
    sizes: dict[str, list[Dim]] = {}
    for term, shape in zip(terms, shapes):
        for label, size in zip(term, shape, strict=True):
            sizes.setdefault(label, []).append(size)
    if not arrow:
        wanted = "..." + "".join(sorted(label for label in sizes if label.isalpha() and len(sizes[label]) == 1))
    spare = sum(label.isdigit() for label in sizes) if "..." in wanted else 0
    kept = _labels(wanted, len(wanted.replace("...", "")) + spare)
    for label, found in sizes.items():
        if label not in kept:
            ctx.paired(found, found[:1] * len(found))
    dims = [ctx.broadcast([[size] for size in sizes[label]])[0] for label in kept]
    summed = [[axis for axis, label in enumerate(term) if label not in kept] for term in terms]
    return ctx.result(dims, x=[ctx.padding.masked(x, axes, 0) for x, axes in zip(ctx["x"], summed)]), ctx["x"], ctx["x"]


def dense_layer(ctx: PaddingContext) -> Any:
    name, count = ("x", ctx["x_num_col_dims"]) if ctx.op.name == "mul" else ("input", ctx["in_num_col_dims"])
    ctx.only(name)
    ctx.fixed(ctx.dims(name)[count:])
    product = ctx.run()[0]
    return ctx.padding.padded(product, [*ctx.dims(name)[:count], *dense(product).shape[count:]])


def normalize(ctx: PaddingContext) -> Any:
    dims = ctx.dims()
    axis = ctx.axis("axis", len(dims))
    out, norm = ctx.run(x=with_fill(ctx, "x", [axis], 0))
    return ctx.padding.padded(out, dims), ctx.padding.padded(norm, [*dims[:axis], 1, *dims[axis + 1 :]])
