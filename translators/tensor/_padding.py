"""Padding rules of the ops that make, reshape, join and cut tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec._compiler.padding.arithmetic import at_bounds
from jaxexec._core.padding.context import Site, dims_of, items_of, pads
from jaxexec._core.padding.shapes import Dim, Size, Unpaddable, bound_of, combine
from jaxexec._core.values import Ragged, dense

_ENDLESS = 2**31 - 1  # how Paddle writes the end of `x[i:]`


def _blocks(dims: Sequence[Dim]) -> list[Dim]:
    """The product of the axes before the first padded one, then of each padded axis with the fixed ones after it."""
    blocks: list[Dim] = [1]
    for size in dims:
        if isinstance(size, Size):
            blocks.append(size)
        else:
            blocks[-1] = blocks[-1] * size
    return blocks


def _reshaped(site: Site, dims: list[Dim], **changes: Any) -> Any:
    """Real elements stay where they belong only if every padded axis leads the same block before and after."""
    before, after = _blocks(site.dims()), _blocks(dims)
    if len(before) != len(after):
        raise Unpaddable("it merges or splits padded axes")
    for old, new in zip(before, after):
        site.same(old, new)
    return site.result(dims, **changes)


def _sizes(site: Site, name: str) -> list[Dim]:
    """A shape argument. A Size that could be 0 or -1 is then kept positive by becoming an axis."""
    return [item if isinstance(item, Size) else int(item) for item in items_of(site[name])]


@pads("reshape", "shape zero_is_size")
def reshape(site: Site) -> Any:
    old = site.dims()
    dims = [old[axis] if size == 0 else size for axis, size in enumerate(_sizes(site, "shape"))]
    if -1 in dims:
        free, rest = dims.index(-1), [size for size in dims if size != -1]
        dims[free] = math.prod(at_bounds(old)) // math.prod(at_bounds(rest))
        if len(_blocks(dims)) < len(_blocks(old)):
            block = len(_blocks(dims[:free]))
            dims[free] = _blocks(old)[block] // _blocks(dims[free + 1 :])[0]
    return _reshaped(site, dims, shape=at_bounds(dims))


@pads("flatten", "start_axis stop_axis")
def flatten(site: Site) -> Any:
    old = site.dims()
    start, stop = site.axis("start_axis", len(old)), site.axis("stop_axis", len(old)) + 1
    return _reshaped(site, [*old[:start], math.prod(old[start:stop]), *old[stop:]])


@pads("squeeze", "axis")
def squeeze(site: Site) -> Any:
    old = site.dims()
    axes = {axis % len(old) for axis in site.integers("axis")} or set(range(len(old)))
    site.fixed(old[axis] for axis in axes)
    return site.result([size for axis, size in enumerate(old) if axis not in axes or size != 1])


@pads("unsqueeze", "axis")
def unsqueeze(site: Site) -> Any:
    # Where the new axes go is the rule's business: it shows on a tensor whose axes are all 0 long.
    old = iter(site.dims())
    probe = site.run(x=np.zeros([0] * len(site.dims())))[0]
    return site.result([size or next(old) for size in probe.shape])


@pads("transpose", "perm")
def transpose(site: Site) -> Any:
    return site.result([site.dims()[axis] for axis in site.integers("perm")])


@pads("assign full_like", "dtype")
def same_shape(site: Site) -> Any:
    site.only("x")
    return site.result(site.dims())


@pads("full", "shape dtype")
def full(site: Site) -> Any:
    site.only()
    dims = _sizes(site, "shape")
    return site.result(dims, shape=at_bounds(dims))


@pads("full_batch_size_like", "shape dtype input_dim_idx output_dim_idx")
def full_batch_size_like(site: Site) -> Any:
    dims: list[Dim] = [*site.integers("shape")]
    if isinstance(site.padding.plain(site["x"]), Ragged):
        raise Unpaddable("it counts sequences")
    dims[site["output_dim_idx"]] = site.dims()[site["input_dim_idx"]]
    return site.result(dims)


@pads("expand", "shape")
def expand(site: Site) -> Any:
    wanted, old = _sizes(site, "shape"), site.dims()
    dims = site.broadcast([old, [1 if size == -1 else size for size in wanted]])
    return site.result(dims, shape=at_bounds(dims))


@pads("arange", "start end step like dtype")
def arange(site: Site) -> Any:
    (start,), (end,) = items_of(site["start"]), items_of(site["end"])
    if items_of(site["step"]) != [1] or any(isinstance(item, float) for item in (start, end)):
        raise Unpaddable("it does not count in steps of 1")
    count = end - start
    site.padding.couple(count)
    values = site.run(start=0, end=bound_of(count))[0]
    return site.padding.padded(values + site.padding.read(start).astype(values.dtype), [count])


def _common(site: Site, shapes: list[tuple[Dim, ...]], apart: int | None) -> list[Dim]:
    for shape in shapes[1:]:
        for axis, (a, b) in enumerate(zip(shapes[0], shape, strict=True)):
            if axis != apart:
                site.same(a, b)
    return list(shapes[0])


@pads("stack", "axis")
def stack(site: Site) -> Any:
    dims = _common(site, [dims_of(x) for x in site["xs"]], None)
    dims.insert(site.axis("axis", len(dims) + 1), len(site["xs"]))
    return site.result(dims)


@pads("concat", "axis")
def concat(site: Site) -> Any:
    shapes = [dims_of(x) for x in site["xs"]]
    axis = site.axis("axis", len(shapes[0]))
    dims, lengths = _common(site, shapes, axis), [shape[axis] for shape in shapes]
    dims[axis] = sum(lengths[1:], lengths[0])
    if not any(isinstance(length, Size) for length in lengths):
        return site.result(dims)
    joined = site.run()[0]
    if isinstance(joined, Ragged):
        raise Unpaddable("it joins sequences")
    start = lengths[0]
    site.padding.couple(dims[axis])
    for part, length in zip(site.padding.plain(site["xs"][1:]), lengths[1:]):
        if isinstance(start, Size):  # it goes over the margin of what came before
            joined = lax.dynamic_update_slice_in_dim(joined, dense(part), site.padding.read(start), axis)
        start = start + length
    return site.padding.padded(joined, dims)


@pads("split split_with_num unstack", "sections num axis")
def split(site: Site) -> Any:
    dims = site.dims()
    axis = site.axis("axis", len(dims))
    site.fixed([dims[axis]])
    parts = site.run()[0]
    lengths = [[] if site.op.name == "unstack" else [dense(part).shape[axis]] for part in parts]
    return [site.padding.padded(part, [*dims[:axis], *n, *dims[axis + 1 :]]) for part, n in zip(parts, lengths)]


def _place(index: Dim, length: Dim, site: Site) -> Dim:
    """Where a start or an end of a slice falls on an axis."""
    if isinstance(index, Size):
        site.padding.algebra.require_equal(index, combine("max", index, 0))
        return combine("min", index, length)
    if index >= _ENDLESS:
        return length
    return combine("max", length + index, 0) if index < 0 else combine("min", index, length)


def _width(start: Dim, end: Dim) -> int | None:
    """The length of a slice on an axis that is long enough, if both ends are counted from the same side."""
    if isinstance(start, Size) or isinstance(end, Size) or (start < 0) != (end < 0 or end >= _ENDLESS):
        return None
    return (0 if end >= _ENDLESS else end) - start


@pads("slice", "starts ends axes decrease_axis")
def slice_(site: Site) -> Any:
    padding, dims = site.padding, site.dims()
    x = padding.plain(site["x"])
    axes, dropped = ([axis % len(dims) for axis in site.integers(name)] for name in ("axes", "decrease_axis"))
    limits = list(zip(axes, _sizes(site, "starts"), _sizes(site, "ends"), strict=True))
    if not any(isinstance(item, Size) for axis, *ends in limits for item in (dims[axis], *ends)):
        for axis, size in enumerate(dense(site.run(decrease_axis=[])[0]).shape):
            dims[axis] = size if axis in axes else dims[axis]
        return site.result([size for axis, size in enumerate(dims) if axis not in dropped])
    if isinstance(x, Ragged):
        raise Unpaddable("it cuts sequences")
    for axis, first, last in limits:
        start = _place(first, dims[axis], site)
        end = dims[axis] if (first, last) == (-1, 0) and axis in dropped else _place(last, dims[axis], site)
        length = end - start
        padding.couple(length)
        if axis in dropped or _width(first, last) == bound_of(length):
            # A window of a fixed width, in the calls that are served.
            padding.algebra.require_equal(length, bound_of(length))
            length = bound_of(length)
        # The bound of the start may not be its largest value, so the window must not be clamped.
        room = jnp.pad(x, [(0, bound_of(length) * (number == axis)) for number in range(x.ndim)])
        x, dims[axis] = lax.dynamic_slice_in_dim(room, padding.read(start), bound_of(length), axis), length
    dims = [size for axis, size in enumerate(dims) if axis not in dropped]
    return padding.padded(jnp.squeeze(x, dropped), dims)


@pads("tril triu", "diagonal")
def triangle(site: Site) -> Any:
    for size in site.dims()[-2:]:
        site.padding.couple(size)
    return site.result(site.dims())


@pads("gather index_select", "axis wraps")
def gather(site: Site) -> Any:
    site.only("x")
    dims = site.dims()
    axis = site.axis("axis", len(dims))
    site.fixed([dims[axis]])
    taken = site.run()[0]
    picked = dense(taken).shape[axis : axis + dense(taken).ndim - len(dims) + 1]
    return site.padding.padded(taken, [*dims[:axis], *picked, *dims[axis + 1 :]])
