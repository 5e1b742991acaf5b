"""Padding rules that several families use, and their helpers."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec._core.evaluate import call
from jaxexec._core.padding.context import Extent, PaddingContext, dims_of
from jaxexec._core.padding.shapes import SymbolicDim, Unpaddable
from jaxexec._core.registry import builtin
from jaxexec._core.values import Array, Ragged, dense
from jaxexec.rules import Scalar


def with_fill(ctx: PaddingContext, name: str, axes: Iterable[int], fill: Any) -> Any:
    """The operand with `fill` in the padded regions of those axes, and its LoD."""
    whole, data = ctx.padding.plain(ctx[name]), ctx.padding.masked(ctx[name], axes, fill)
    return whole.with_data(data) if isinstance(whole, Ragged) else data


def extreme(ctx: PaddingContext, lowest: bool) -> Any:
    dtype = dense(ctx.padding.plain(ctx["x"])).dtype
    if jnp.issubdtype(dtype, jnp.floating):
        return -np.inf if lowest else np.inf
    return not lowest if dtype == np.bool_ else np.iinfo(dtype).min if lowest else np.iinfo(dtype).max


def first(ctx: PaddingContext) -> str:
    """The name of the op's first operand."""
    return next(iter(ctx.rule.params))


def pointwise(ctx: PaddingContext) -> Any:
    ctx.only(first(ctx))
    return ctx.result(ctx.dims(first(ctx)))


def broadcasting(ctx: PaddingContext, **fills: Any) -> Any:
    """As for an elementwise op, but for each result, and with 0 or `fills` where the op might check its input."""
    names = ctx.tensors()
    ctx.only(*names)
    dims = ctx.broadcast([ctx.dims(name) for name in names])
    results = ctx.run(**{name: ctx.padding.filled(ctx[name], fills.get(name, 0)) for name in names})
    return tuple(ctx.padding.padded(result, dims) for result in results)


def by_rows(operands: str = "x", lead: int | str = -1, results: int = 1) -> Callable[[PaddingContext], Any]:
    """For an op that treats each place on the leading axes alone. Those operands and the first results have such axes.

    `lead` is where those axes end, or the attribute that says so.
    """

    def padded(ctx: PaddingContext) -> Any:
        names = [name for name in operands.split() if ctx[name] is not None]
        ctx.only(*names)
        end = ctx[lead] if isinstance(lead, str) else lead
        rows = ctx.dims(names[0])[:end]
        for name in names:
            ctx.paired(rows, ctx.dims(name)[:end])
            ctx.fixed(ctx.dims(name)[end:])
        integers = [name for name in names if dense(ctx.padding.plain(ctx[name])).dtype.kind in "iu"]
        made = ctx.run(**{name: ctx.padding.filled(ctx[name], 0) for name in integers})[:results]
        return tuple(ctx.padding.padded(one, [*rows, *dense(one).shape[len(rows) :]]) for one in made)

    return padded


def mean_within(x: Array, axes: Collection[int], extent: Extent, keepdim: bool = True) -> Array:
    """The sum of the real elements over their number."""
    total = extent.masked(x, axes).sum(tuple(axes), jnp.promote_types(x.dtype, np.float32), keepdims=keepdim)
    return divided(total, extent.count(axes, total.dtype)).astype(x.dtype)


def divided(total: Array, count: Scalar) -> Array:
    """A true division, as in the plain mean. XLA would turn `/` into a product with the reciprocal."""
    return call(builtin("divide"), {"x": total, "y": count})[0]


def true_mean(ctx: PaddingContext, axes: Collection[int], keepdim: bool) -> Array:
    x = dense(ctx.padding.plain(ctx["x"]))
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise Unpaddable(f"it takes a mean of {x.dtype}")
    return mean_within(x, axes, Extent(ctx.padding, dims_of(ctx["x"])), keepdim)


def per_image(ctx: PaddingContext) -> Any:
    """Ops that treat each image of a batch alone, but would read its padded regions."""
    ctx.only("x")
    ctx.fixed(ctx.dims()[1:])
    result = ctx.run()[0]
    return ctx.padding.padded(result, [ctx.dims()[0], *result.shape[1:]])


def reduction(ctx: PaddingContext) -> Any:
    name, old = ctx.op.name, ctx.dims()
    axes = {axis % len(old) for axis in ctx.integers("axis")}
    if not axes or ctx.args.get("reduce_all") or ctx.args.get("asvector"):
        axes = set(range(len(old)))
    if name.endswith(("max", "min", "logsumexp")) or ctx.args.get("porder", 0) < 0:
        fill = extreme(ctx, lowest=name.endswith(("max", "logsumexp")))
    else:
        fill = name in ("all", "prod")
    if name == "mean" and any(isinstance(old[axis], SymbolicDim) for axis in axes):
        reduced = true_mean(ctx, axes, ctx["keepdim"])
    else:
        reduced = dense(ctx.run(x=ctx.padding.masked(ctx["x"], axes, fill))[0])
    keeps = reduced.ndim == len(old)
    dims = [1 if axis in axes else size for axis, size in enumerate(old) if keeps or axis not in axes]
    whole = ctx.padding.plain(ctx["x"])
    return ctx.padding.padded(
        whole.with_data(reduced) if isinstance(whole, Ragged) and 0 not in axes else reduced, dims
    )


def total_of(ctx: PaddingContext) -> Any:
    """For an op that adds up a function of each element, which is 0 at 0."""
    return ctx.run(x=ctx.padding.filled(ctx["x"], 0))


def look_up(ctx: PaddingContext) -> Any:
    ctx.only("x")
    dims = ctx.dims()
    ctx.fixed(dims[-1:] if ctx["column"] else [])
    found = ctx.run(x=with_fill(ctx, "x", range(len(dims)), 0))[0]
    return ctx.padding.padded(found, [*dims[: dense(found).ndim - 1], dense(found).shape[-1]])
