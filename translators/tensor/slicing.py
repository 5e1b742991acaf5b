"""Reading and writing windows of a tensor."""

import builtins
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec._core.gradients import as_derived
from jaxexec._core.padding.guards import ENDLESS
from jaxexec._core.padding.shapes import bound_of
from jaxexec.rules import Array, OpError, PaddingContext, Pads, Rearranges, TensorArray, Vjp, dense, namespace, rule

from . import _padding
from .casting import converted
from .creation import filled, namespace_for
from .shapes import axis_of

Slices = tuple[builtins.slice, ...]


def _bound(bound: int) -> int | None:
    return None if isinstance(bound, int) and bound >= ENDLESS else bound


def _span(size: int, start: int, end: int, step: int, lowest_end: int | None) -> builtins.slice:
    if step == 0:
        raise OpError("its step must not be 0")
    if step > 0:
        return builtins.slice(start, _bound(end), step)
    if lowest_end is None:
        return builtins.slice(_bound(start), end, step)
    # Going backwards in Paddle 2, an end of -1 is before the first element, and other ends stop at `lowest_end`.
    if end < -1:
        end = max(end + size, lowest_end)
    return builtins.slice(_bound(max(start + size, 0) if start < 0 else start), None if end == -1 else end, step)


def _window(
    shape: Sequence[int],
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    steps: Sequence[int] = (),
    decreased: Sequence[int] = (),
    lowest_end: int | None = None,
) -> Slices:
    spans = [builtins.slice(None)] * len(shape)
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        # x[i] is written as i:i+1, also when i is -1.
        last = start == -1 and end == 0 and any((axis - other) % len(shape) == 0 for other in decreased)
        spans[axis] = builtins.slice(-1, None) if last else _span(shape[axis], start, end, step, lowest_end)
    return tuple(spans)


def _without(shape: Sequence[int], decreased: Sequence[int]) -> list[int]:
    dropped = {axis_of(axis, len(shape)) for axis in decreased}
    if any(shape[axis] != 1 for axis in dropped):
        raise OpError("its index is out of range")
    return [size for axis, size in enumerate(shape) if axis not in dropped]


def _read(
    x: Array | TensorArray,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    steps: Sequence[int],
    decreased: Sequence[int],
    lowest_end: int | None = None,
) -> Any:
    if isinstance(x, TensorArray):
        items = x.items[_window([len(x.items)], axes, starts, ends, steps, decreased, lowest_end)[0]]
        _without([len(items)], decreased)
        return items[0] if decreased else TensorArray(items)
    out = x[_window(x.shape, axes, starts, ends, steps, decreased, lowest_end)]
    return out.reshape(_without(out.shape, decreased))


@rule(
    "slice",
    light=True,
    padding=Pads(_padding.slice_, "starts ends axes decrease_axis"),
    integers=Rearranges("starts ends axes decrease_axis"),
)
def slice(
    x: Array | TensorArray,
    starts: Sequence[int],
    ends: Sequence[int],
    *,
    axes: Sequence[int],
    decrease_axis: Sequence[int] = (),
) -> Any:
    return _read(x, axes, starts, ends, (), decreased=decrease_axis)


@rule("slice_grad", light=True, shape_only=("x",), padding=Pads(as_derived("slice"), "starts ends axes decrease_axis"))
def slice_grad(
    x: Array | TensorArray,
    out_grad: Array | TensorArray,
    starts: Sequence[int],
    ends: Sequence[int],
    *,
    axes: Sequence[int],
    decrease_axis: Sequence[int] = (),
) -> Any:
    if isinstance(x, TensorArray):
        places = range(len(x.items))[_window([len(x.items)], axes, starts, ends, (), decrease_axis)[0]]
        given = dict(zip(places, out_grad.items if isinstance(out_grad, TensorArray) else [out_grad]))
        zeros = [None if item is None else filled(item.shape, 0, item.dtype) for item in x.items]
        return TensorArray(tuple(zero if given.get(n) is None else given[n] for n, zero in enumerate(zeros)))
    return _write(filled(x.shape, 0, x.dtype), _window(x.shape, axes, starts, ends, (), decrease_axis), dense(out_grad))


@rule(
    "strided_slice",
    light=True,
    grad=Vjp(),
    integers=Rearranges("starts ends strides axes decrease_axis lowest_end"),
    padding=Pads(_padding.strided_slice, "starts ends strides axes decrease_axis lowest_end"),
)
def strided_slice(
    x: Array | TensorArray,
    starts: Sequence[int],
    ends: Sequence[int],
    strides: Sequence[int],
    *,
    axes: Sequence[int],
    decrease_axis: Sequence[int] = (),
    lowest_end: int | None = None,
) -> Any:
    return _read(x, axes, starts, ends, strides, decreased=decrease_axis, lowest_end=lowest_end)


@rule("crop", light=True, shape_only=("y",), lod="x")
def crop(x: Array, shape: Sequence[int] = (), offsets: Sequence[int] = (), y: Array | None = None) -> Array:
    """A size of -1 reaches to the end. `y` gives its shape in place of `shape`."""
    offsets = offsets or [0] * x.ndim
    sizes = zip(shape if y is None else y.shape, offsets, x.shape, strict=True)
    ends = [whole if size == -1 else offset + size for size, offset, whole in sizes]
    if any(offset < 0 or end > whole for offset, end, whole in zip(offsets, ends, x.shape)):
        raise OpError("its window is out of range")
    return x[tuple(map(builtins.slice, offsets, ends))]


@rule("crop_grad", light=True, shape_only=("x",))
def crop_grad(x: Array, out_grad: Array, offsets: Sequence[int] = ()) -> Array:
    offsets = offsets or [0] * x.ndim
    window = tuple(builtins.slice(offset, offset + size) for offset, size in zip(offsets, out_grad.shape))
    return _write(filled(x.shape, 0, x.dtype), window, out_grad)


def _write(x: Array, window: Slices, values: Array) -> Array:
    """`x` with `values`, which are as many as its elements, in the window."""
    shape = x[window].shape
    if 0 in shape:
        return x
    values = values.reshape(shape)
    if namespace(x, values) is np:
        out = x.copy()
        out[window] = values
        return out
    if all(isinstance(size, int) for size in x.shape) and all(span.step in (None, 1) for span in window):
        return lax.dynamic_update_slice(x, values, [span.indices(size)[0] for span, size in zip(window, x.shape)])
    return namespace(x, values).asarray(x).at[window].set(values)


def assigned_shape(shape: Sequence[Any], decrease_axes: Sequence[int], none_axes: Sequence[int]) -> list[Any]:
    """The shape that values are broadcast to, for a window of `shape`."""
    sizes: list[int] = []
    for axis, size in enumerate(shape):
        sizes += [1] * list(none_axes).count(axis) + [size] * (axis not in decrease_axes)
    return sizes + [1] * sum(axis >= len(shape) for axis in none_axes)


def spread(values: Array, shape: Sequence[int]) -> Array:
    """`values` broadcast to `shape`. They may have further leading axes of size 1."""
    values = values.reshape(values.shape[max(values.ndim - len(shape), 0) :])
    return namespace_for(shape, values).broadcast_to(values, tuple(shape))


def unspread(grad: Array, shape: Sequence[int]) -> Array:
    """The gradient of values of `shape`, given that of what `spread` made of them."""
    own = ((1,) * grad.ndim + tuple(shape))[len(shape) :]
    axes = tuple(axis for axis, size in enumerate(own) if size == 1)
    return grad.sum(axes, dtype=grad.dtype).reshape(shape)


def _padded_set_value(ctx: PaddingContext) -> Any:
    """Each element of the result looks up its place in the window."""
    padding, window, sides = ctx.padding, ctx.dims(), list(_padding.spans(ctx, "steps", "decrease_axes"))
    for axis, _, count, _ in sides:
        window[axis] = count
    assigned = assigned_shape(window, ctx.integers("decrease_axes"), ctx.integers("none_axes"))
    ctx.alike(assigned, ctx.broadcast([assigned, ctx.dims("values")]))
    x, given = padding.plain(ctx["x"]), dense(padding.plain(ctx["values"]))
    values = spread(converted(given, x.dtype), list(map(bound_of, assigned))).reshape(list(map(bound_of, window)))
    padding.padded(values, window)  # so that the window is neither empty nor beyond its bounds
    inside: Any = True
    for axis, start, count, step in sides:
        place, between = jnp.divmod(_padding.positions(x.shape[axis]) - padding.read(start), step)
        hit = (between == 0) & (place >= 0) & (place < padding.read(count))
        inside = inside & hit.reshape(-1, *[1] * (x.ndim - axis - 1))
        values = jnp.take(values, place, axis, mode="clip")
    return padding.padded(jnp.where(inside, values, x), ctx.dims())


@rule(
    "set_value_with_tensor",
    light=True,
    lod="x",
    padding=Pads(_padded_set_value, "starts ends steps axes decrease_axes none_axes lowest_end"),
)
def set_value_with_tensor(
    x: Array,
    values: Array,
    starts: Sequence[int],
    ends: Sequence[int],
    steps: Sequence[int],
    *,
    axes: Sequence[int] = (),
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
    lowest_end: int | None = None,
) -> Array:
    window = _window(x.shape, axes, starts, ends, steps, decrease_axes, lowest_end)
    shape = x[window].shape
    _without(shape, decrease_axes)
    if 0 in shape:
        return x
    return _write(x, window, spread(converted(values, x.dtype), assigned_shape(shape, decrease_axes, none_axes)))


@rule("set_value_with_tensor_grad", light=True, outputs=("x_grad", "values_grad"), shape_only=("values",))
def set_value_with_tensor_grad(
    values: Array,
    out_grad: Array,
    starts: Sequence[int],
    ends: Sequence[int],
    steps: Sequence[int],
    *,
    axes: Sequence[int] = (),
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
    lowest_end: int | None = None,
) -> tuple[Array, Array]:
    window = _window(out_grad.shape, axes, starts, ends, steps, decrease_axes, lowest_end)
    part = out_grad[window]
    if 0 in part.shape:
        return out_grad, filled(values.shape, 0, values.dtype)
    values_grad = unspread(part.reshape(assigned_shape(part.shape, decrease_axes, none_axes)), values.shape)
    return _write(out_grad, window, filled(part.shape, 0, part.dtype)), values_grad


@rule("set_value_grad", light=True)
def set_value_grad(out_grad: Array) -> Array:
    # PIR's op is not told the window, and so passes the gradient of the overwritten elements on too.
    return out_grad
