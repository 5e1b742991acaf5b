"""Padding rules of the ops that make, reshape, join and cut tensors."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec._core.gradients import as_derived
from jaxexec._core.padding.context import Padded, PaddingContext, dims_of, items_of, symbolic
from jaxexec._core.padding.guards import ENDLESS, as_expected, sliced
from jaxexec._core.padding.shapes import Dim, SymbolicDim, Unpaddable, bound_of, combine
from jaxexec._core.values import Array, Ragged, dense

from .._shared.padding import extreme


def _at_bounds(dims: Sequence[Dim]) -> list[int]:
    return [bound_of(size) for size in dims]


def _blocks(dims: Sequence[Dim]) -> list[Dim]:
    """The product of the axes before the first padded one, then of each padded axis with the fixed ones after it."""
    blocks: list[Dim] = [1]
    for size in dims:
        if isinstance(size, SymbolicDim):
            blocks.append(size)
        else:
            blocks[-1] = blocks[-1] * size
    return blocks


def _keeps_places(ctx: PaddingContext, old: Sequence[Dim], new: Sequence[Dim]) -> bool:
    """Real elements stay where they belong only if every padded axis leads the same block before and after."""
    before, after = _blocks(old), _blocks(new)
    if _at_bounds(before) != _at_bounds(after):
        return False
    ctx.paired(before, after)
    return True


def _regrouped(ctx: PaddingContext, name: str, new: list[Dim]) -> Any:
    """A reshape that merges or splits padded axes. Each row of the result is looked up by the true sizes."""
    ctx.without_lod(name)
    padding, old = ctx.padding, ctx.dims(name)
    if len(_blocks(old)) == 1 or len(_blocks(new)) == 1:
        raise Unpaddable("it pairs a padded axis with a fixed one")
    ctx.same(math.prod(old), math.prod(new))
    (source, old_tail), (target, new_tail) = _head_and_tail(old), _head_and_tail(new)
    width = math.gcd(old_tail, new_tail)
    source, target = [*source, old_tail // width], [*target, new_tail // width]
    place = jnp.zeros(_at_bounds(target), np.int32)
    for axis, size in enumerate(target):
        place = place * padding.read(size) + lax.broadcasted_iota(np.int32, place.shape, axis)
    row, stride = jnp.zeros_like(place), 1
    for size in reversed(source):
        place, within = jnp.divmod(place, padding.read(size))
        row, stride = row + within * stride, stride * bound_of(size)
    rows = jnp.take(padding.plain(ctx[name]).reshape(-1, width), row.reshape(-1), 0, mode="clip")
    return padding.padded(rows.reshape(_at_bounds(new)), new)


def _head_and_tail(dims: Sequence[Dim]) -> tuple[Sequence[Dim], int]:
    """The axes up to the last padded one, and the product of the rest."""
    end = 1 + max(axis for axis, size in enumerate(dims) if isinstance(size, SymbolicDim))
    return dims[:end], math.prod(_at_bounds(dims[end:]))


def _reshaped(ctx: PaddingContext, dims: list[Dim], name: str = "x", **changes: Any) -> Any:
    return ctx.result(dims, **changes) if _keeps_places(ctx, ctx.dims(name), dims) else _regrouped(ctx, name, dims)


def _degree(ctx: PaddingContext, size: Dim) -> int:
    """How many of the inputs' sizes a size is the product of."""
    degrees: list[int] = []
    for kind, *args in ctx.padding.shape_env.formulas.terms:
        if kind in ("input", "constant"):
            degrees.append(int(kind == "input"))
        else:
            a, b = (degrees[arg] for arg in args)
            degrees.append({"*": a + b, "//": a - b}.get(kind, max(a, b)))
    return sum(degrees[factor] for factor in size.factors) if isinstance(size, SymbolicDim) else 0


def _sizes(ctx: PaddingContext, name: str) -> list[Dim]:
    """A shape argument. A Size that could be 0 or -1 is then kept positive by becoming an axis."""
    return [item if isinstance(item, SymbolicDim) else int(item) for item in items_of(ctx[name])]


def reshape(ctx: PaddingContext) -> Any:
    old = ctx.dims()
    dims = [old[axis] if size == 0 else size for axis, size in enumerate(_sizes(ctx, "shape"))]
    if -1 in dims:
        free, rest = dims.index(-1), [size for size in dims if size != -1]
        dims[free] = math.prod(_at_bounds(old)) // math.prod(_at_bounds(rest))
        # If the guess that it is fixed, or a part of one block, is wrong, a guard fails.
        if sum(_degree(ctx, size) for size in old) > sum(_degree(ctx, size) for size in rest):
            is_one_block = len(_blocks(dims)) + 1 == len(_blocks(old))
            part = _blocks(old)[len(_blocks(dims[:free]))] // _blocks(dims[free + 1 :])[0] if is_one_block else 0
            dims[free] = part if bound_of(part) == dims[free] else math.prod(old) // math.prod(rest)
    return _reshaped(ctx, dims, shape=_at_bounds(dims))


def flatten(ctx: PaddingContext) -> Any:
    old = ctx.dims()
    start, stop = ctx.axis("start_axis", len(old)), ctx.axis("stop_axis", len(old)) + 1
    return _reshaped(ctx, [*old[:start], math.prod(old[start:stop]), *old[stop:]])


def flatten_to_matrix(ctx: PaddingContext) -> Any:
    old, axis = ctx.dims(), ctx["axis"]
    return _reshaped(ctx, [math.prod(old[:axis]), math.prod(old[axis:])])


def reshape_grad(ctx: PaddingContext) -> Any:
    return _reshaped(ctx, ctx.dims(), "out_grad")


def xshape(ctx: PaddingContext) -> Any:
    return Padded(ctx.run()[0], (0, *ctx.dims()))


def from_xshape(ctx: PaddingContext) -> Any:
    return ctx.result(ctx.dims("xshape")[1:])


def squeeze(ctx: PaddingContext) -> Any:
    old = ctx.dims()
    axes = {axis % len(old) for axis in ctx.integers("axis")} or set(range(len(old)))
    ctx.fixed(old[axis] for axis in axes)
    return ctx.result([size for axis, size in enumerate(old) if axis not in axes or size != 1])


def unsqueeze(ctx: PaddingContext) -> Any:
    # Where the new axes go is the rule's business: it shows on a tensor whose axes are all 0 long.
    old = iter(ctx.dims())
    probe = ctx.run(x=np.zeros([0] * len(ctx.dims())))[0]
    return ctx.result([size or next(old) for size in probe.shape])


def transpose(ctx: PaddingContext) -> Any:
    return ctx.result([ctx.dims()[axis] for axis in ctx.integers("perm")])


def transpose_grad(ctx: PaddingContext) -> Any:
    dims = ctx.dims("out_grad")
    return ctx.result([dims[axis] for axis in np.argsort([axis % len(dims) for axis in ctx.integers("perm")])])


def full(ctx: PaddingContext) -> Any:
    ctx.only()
    dims = _sizes(ctx, "shape")
    return ctx.result(dims, shape=_at_bounds(dims))


def full_batch_size_like(ctx: PaddingContext) -> Any:
    dims: list[Dim] = [*ctx.integers("shape")]
    if isinstance(ctx.padding.plain(ctx["x"]), Ragged):
        raise Unpaddable("it counts sequences")
    dims[ctx["output_dim_idx"]] = ctx.dims()[ctx["input_dim_idx"]]
    return ctx.result(dims)


def expand(ctx: PaddingContext) -> Any:
    wanted, old = _sizes(ctx, "shape"), ctx.dims()
    dims = ctx.broadcast([old, [1 if size == -1 else size for size in wanted]])
    return ctx.result(dims, shape=_at_bounds(dims))


def arange(ctx: PaddingContext) -> Any:
    (start,), (end,) = items_of(ctx["start"]), items_of(ctx["end"])
    if items_of(ctx["step"]) != [1] or any(isinstance(item, float) for item in (start, end)):
        raise Unpaddable("it does not count in steps of 1")
    count = end - start
    values = ctx.run(start=0, end=bound_of(count))[0]
    return ctx.padding.padded(values + ctx.padding.read(start).astype(values.dtype), [count])


def stack(ctx: PaddingContext) -> Any:
    dims = functools.reduce(ctx.paired, (list(dims_of(x)) for x in ctx["xs"]))
    dims.insert(ctx.axis("axis", len(dims) + 1), len(ctx["xs"]))
    return ctx.result(dims)


def concat(ctx: PaddingContext) -> Any:
    shapes = [dims_of(x) for x in ctx["xs"]]
    axis = ctx.axis("axis", len(shapes[0]))
    dims = functools.reduce(ctx.paired, ([*s[:axis], *s[axis + 1 :]] for s in shapes))
    lengths = [s[axis] for s in shapes]
    dims.insert(axis, sum(lengths))
    if not any(isinstance(length, SymbolicDim) for length in lengths):
        return ctx.result(dims)
    joined = ctx.run()[0]
    if isinstance(joined, Ragged):
        raise Unpaddable("it joins sequences")
    start = lengths[0]
    for part, length in zip(ctx.padding.plain(ctx["xs"][1:]), lengths[1:]):
        if isinstance(start, SymbolicDim):  # it goes over the padded region of what came before
            joined = lax.dynamic_update_slice_in_dim(joined, dense(part), ctx.padding.read(start), axis)
        start = start + length
    return ctx.padding.padded(joined, dims)


def split(ctx: PaddingContext) -> Any:
    dims = ctx.dims()
    axis = ctx.axis("axis", len(dims))
    ctx.fixed([dims[axis]])
    parts = ctx.run()[0]
    lengths = [[] if ctx.op.name == "unstack" else [dense(part).shape[axis]] for part in parts]
    return [ctx.padding.padded(part, [*dims[:axis], *n, *dims[axis + 1 :]]) for part, n in zip(parts, lengths)]


def slice_(ctx: PaddingContext) -> Any:
    padding, dims = ctx.padding, ctx.dims()
    x = padding.plain(ctx["x"])
    axes, dropped = ([axis % len(dims) for axis in ctx.integers(name)] for name in ("axes", "decrease_axis"))
    limits = list(zip(axes, _sizes(ctx, "starts"), _sizes(ctx, "ends"), strict=True))
    if not any(isinstance(item, SymbolicDim) for axis, *ends in limits for item in (dims[axis], *ends)):
        for axis, size in enumerate(dense(ctx.run(decrease_axis=[])[0]).shape):
            dims[axis] = size if axis in axes else dims[axis]
        return ctx.result([size for axis, size in enumerate(dims) if axis not in dropped])
    if isinstance(x, Ragged):
        raise Unpaddable("it cuts sequences")
    for axis, first, last in limits:
        start, length = span(ctx, dims[axis], first, last, 1, axis in dropped)
        # The bound of the start may not be its largest value, so the window must not be clamped.
        room = jnp.pad(x, [(0, bound_of(length) * (number == axis)) for number in range(x.ndim)])
        x, dims[axis] = lax.dynamic_slice_in_dim(room, padding.read(start), bound_of(length), axis), length
    dims = [size for axis, size in enumerate(dims) if axis not in dropped]
    return padding.padded(jnp.squeeze(x, dropped), dims)


def span(ctx: PaddingContext, size: Dim, first: Dim, last: Dim, step: int, dropped: bool) -> tuple[Dim, Dim]:
    """Where a strided window starts on an axis, and how many elements it has."""
    first, last = (end if isinstance(end, SymbolicDim) else min(max(end, -ENDLESS), ENDLESS) for end in (first, last))
    if dropped and (first, last) == (-1, 0):
        return size - 1, 1
    if step > 0:
        return sliced(size, first, last, step, dropped)
    lowest = ctx["lowest_end"]
    if isinstance(first, SymbolicDim) or isinstance(last, SymbolicDim) or not step or lowest not in (None, 0, -1):
        raise Unpaddable("it steps backwards from or to a place that depends on a size")

    def place(index: int, least: int) -> Dim:
        return combine("max", size + index, least) if index < 0 else combine("min", size - 1, index)

    start = place(first, -1 if lowest is None else 0)
    end = place(last, -1) if lowest is None else -1 if last == -1 else place(last, lowest)
    return start, as_expected((start - end + (-step - 1)) // -step, 1 if dropped else None)


def spans(ctx: PaddingContext, steps: str, decreased: str) -> Iterator[tuple[int, Dim, Dim, int]]:
    """The axis, start, length and step of each side of the op's window."""
    ctx.without_lod("x")
    dims = ctx.dims()
    axes, dropped = ([axis % len(dims) for axis in ctx.integers(name)] for name in ("axes", decreased))
    if len(set(axes)) < len(axes) or not set(dropped) <= set(axes):
        raise Unpaddable("it cuts an axis twice, or drops one that it does not cut")
    limits = zip(axes, _sizes(ctx, "starts"), _sizes(ctx, "ends"), ctx.integers(steps) or [1] * len(axes), strict=True)
    for axis, first, last, step in limits:
        start, count = span(ctx, dims[axis], first, last, step, axis in dropped)
        if bound_of(count) < 1 or (axis in dropped and count != 1):
            raise Unpaddable("it is empty, or drops an axis that is longer than 1")
        yield axis, start, count, step


def positions(size: Dim) -> Array:
    return jnp.arange(bound_of(size), dtype=np.int32)


def strided_slice(ctx: PaddingContext) -> Any:
    x, dims = ctx.padding.plain(ctx["x"]), ctx.dims()
    dropped = [axis % len(dims) for axis in ctx.integers("decrease_axis")]
    for axis, start, count, step in spans(ctx, "strides", "decrease_axis"):
        if isinstance(start, SymbolicDim) or step < 0:
            x = jnp.take(x, ctx.padding.read(start) + step * positions(count), axis, mode="clip")
        else:
            x = lax.slice_in_dim(x, start, start + (bound_of(count) - 1) * step + 1, step, axis)
        dims[axis] = count
    return ctx.padding.padded(jnp.squeeze(x, dropped), [size for axis, size in enumerate(dims) if axis not in dropped])


def flip(ctx: PaddingContext) -> Any:
    ctx.without_lod("x")
    dims = ctx.dims()
    axes = {axis % len(dims) for axis in ctx.integers("axis")}
    x = ctx.run(axis=[axis for axis in axes if not isinstance(dims[axis], SymbolicDim)])[0]
    for axis in axes:
        if isinstance(dims[axis], SymbolicDim):
            x = jnp.take(x, ctx.padding.read(dims[axis]) - 1 - positions(dims[axis]), axis, mode="clip")
    return ctx.padding.padded(x, dims)


def roll(ctx: PaddingContext) -> Any:
    ctx.only("x")
    ctx.without_lod("x")
    x, dims, shifts = ctx.padding.plain(ctx["x"]), ctx.dims(), ctx.padding.plain(ctx["shifts"])
    amounts = [one for shift in (shifts if isinstance(shifts, list) else [shifts]) for one in jnp.ravel(shift)]
    for amount, axis in zip(amounts, ctx.integers("axis"), strict=True):
        x = jnp.take(x, (positions(dims[axis]) - amount) % ctx.padding.read(dims[axis]), axis, mode="clip")
    return ctx.padding.padded(x, dims)


def tile(ctx: PaddingContext) -> Any:
    ctx.without_lod("x")
    old, times = ctx.dims(), _sizes(ctx, "repeat_times")
    old, times = [*[1] * (len(times) - len(old)), *old], [*[1] * (len(old) - len(times)), *times]
    dims = [size * count for size, count in zip(old, times)]
    x = ctx.run(repeat_times=[1 if isinstance(size, SymbolicDim) else bound_of(n) for size, n in zip(old, times)])[0]
    for axis, (size, count) in enumerate(zip(old, times)):
        if isinstance(size, SymbolicDim) and count != 1:
            x = jnp.take(x, positions(dims[axis]) % ctx.padding.read(size), axis, mode="clip")
    return ctx.padding.padded(x, dims)


def repeat_interleave(ctx: PaddingContext) -> Any:
    ctx.without_lod("x")
    dims = ctx.dims()
    dims[ctx.axis("axis", len(dims))] *= ctx["repeats"]
    return ctx.result(dims)


def expand_as(ctx: PaddingContext) -> Any:
    wanted = [1 if size == -1 else size for size in ctx.integers("target_shape")] if ctx["y"] is None else ctx.dims("y")
    return ctx.result(ctx.broadcast([ctx.dims(), wanted]))


def meshgrid(ctx: PaddingContext) -> Any:
    dims = [math.prod(dims_of(x)) for x in ctx["xs"]]
    ctx.fixed(size for x in ctx["xs"] for size in dims_of(x)[1:])
    return [ctx.padding.padded(grid, dims) for grid in ctx.run()[0]]


def border(ctx: PaddingContext) -> Any:
    """Each axis grows by as much as its bound does."""
    ctx.only("x")
    ctx.without_lod("x")
    out = ctx.run_within(ctx.dims())[0]
    return ctx.padding.padded(out, [size + (new - bound_of(size)) for size, new in zip(ctx.dims(), out.shape)])


def _indices(ctx: PaddingContext, name: str, sizes: Sequence[Dim]) -> Array:
    """Indices into axes of those sizes. One beyond a true size is put beyond the bound, where it is refused."""
    index = ctx.padding.masked(ctx[name], range(len(ctx.dims(name))), 0)
    if index.dtype.kind not in "iu" or not any(isinstance(size, SymbolicDim) for size in sizes):
        return index
    shape = [len(sizes)] * (len(sizes) > 1)
    true, index = jnp.stack([ctx.padding.read(size) for size in sizes]).reshape(shape), index.astype(int)
    if "wraps" in ctx.rule.params and ctx["wraps"]:
        index = jnp.where(index < 0, index + true, index)
    return jnp.where((index >= 0) & (index < true), index, np.reshape(_at_bounds(sizes), shape))


def gather(ctx: PaddingContext) -> Any:
    dims, picked = ctx.dims(), ctx.dims("index")
    axis = ctx.axis("axis", len(dims))
    if axis == 0:
        ctx.without_lod("x")
    if len(picked) == 2 and picked[1] == 1:
        picked.pop()
    elif len(picked) == 2:
        ctx.padding.at_least(picked[1], 2)  # a column of indices gives a result of another rank
    return ctx.result([*dims[:axis], *picked, *dims[axis + 1 :]], index=_indices(ctx, "index", [dims[axis]]))


def gather_grad(ctx: PaddingContext) -> Any:
    if not ctx.dims("index"):
        raise Unpaddable("its index is a 0-d tensor")
    return as_derived("gather")(ctx)


def gather_nd(ctx: PaddingContext) -> Any:
    ctx.without_lod("x")
    dims, (*picked, depth) = ctx.dims(), ctx.dims("index")
    ctx.fixed([depth])
    return ctx.result([*picked, *dims[bound_of(depth) :]], index=_indices(ctx, "index", dims[: bound_of(depth)]))


def take_along_axis(ctx: PaddingContext) -> Any:
    """Of `index_sample` too."""
    name = "indices" if "indices" in ctx.args else "index"
    dims, picked = ctx.dims(), ctx.dims(name)
    axis = ctx.args.get("axis", 1) % len(dims)
    for at, pair in enumerate(zip(picked, dims, strict=True)):
        if at != axis and pair[0] != 1 and any(isinstance(size, SymbolicDim) for size in pair):
            ctx.same(*pair)
    return ctx.result(picked, **{name: _indices(ctx, name, [dims[axis]])})


def ranking(ctx: PaddingContext) -> Any:
    """Of ops that give the first elements in some order, and their places. Of equal ones, the real come first."""
    ctx.without_lod("x")
    name, dims = ctx.rule.name, ctx.dims()
    axis = ctx.axis("axis", len(dims))
    falls = ctx["largest"] if name == "topk" else bool(ctx.args.get("descending"))
    fill = extreme(ctx, lowest=falls)
    ctx.padding.at_least(dims[axis], 1 if name == "argsort" else ctx.integers("k")[0])
    results = ctx.run(x=ctx.padding.masked(ctx["x"], [axis], np.nan if fill == np.inf else fill))
    if name != "argsort":
        dims[axis : axis + 1] = [results[0].shape[axis]] if results[0].ndim == len(dims) else []
    return tuple(ctx.padding.padded(result, dims) for result in results)


def numel(ctx: PaddingContext) -> Any:
    return symbolic(math.prod(ctx.dims()), np.int64)


def shape(ctx: PaddingContext) -> Any:
    return symbolic(ctx.dims(), ctx.run()[0].dtype)
