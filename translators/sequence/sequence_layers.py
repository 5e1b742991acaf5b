"""Layers over a tensor with LoD that give a row for each row, or a row for each sequence. All can be traced."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec.rules import GIVEN, Array, OpError, Pads, Ragged, Vjp, check, dense, is_traced, namespace, rule

from .._shared.products import product
from .._shared.rounding import quotient
from . import _padding
from .sequence_layout import Layout, merged, select, take


@rule("lod_reset", light=True, lod=False, padding=Pads(_padding.lod_reset, "y target_lod append"))
def lod_reset(
    x: Ragged | Array, y: Ragged | Array | None = None, *, target_lod: Sequence[int] = (), append: bool = False
) -> Ragged:
    data = dense(x)
    if isinstance(y, Ragged):  # Paddle ignores `append` here
        if data.shape[0] != y.data.shape[0]:
            raise OpError(f"it cannot give the LoD of {y.data.shape[0]} rows to a tensor of {data.shape[0]}")
        return y.with_data(data)
    offsets = np.asarray(target_lod, np.int32) if y is None else y.ravel().astype(np.int32)
    rows = x.offsets[-1][-1] if isinstance(x, Ragged) else data.shape[0]
    message = "its LoD offsets must rise from 0 to the number of rows"
    check(offsets.size > 1, message)
    check((offsets[0] == 0) & (offsets[-1] == rows) & (offsets[1:] >= offsets[:-1]).all(), message)
    longest = max(data.shape[0], 1) if is_traced(offsets) else Ragged.of(data, [offsets]).longest
    return Ragged(data, (*(x.offsets if append and isinstance(x, Ragged) else ()), offsets), longest)


@rule("lod_reset_grad", light=True, lod=False)
def lod_reset_grad(x: Ragged | Array, out_grad: Array) -> Ragged | Array:
    return x.with_data(out_grad) if isinstance(x, Ragged) else out_grad


@jax.jit
def _first_largest(layout: Layout, x: Array) -> Array:
    """For each sequence and column, the row of its maximum. As in Paddle, NaN wins only in the first row."""
    leading = select(layout.position == 0, jnp.full_like(x, jnp.inf), -jnp.inf)
    x = jnp.where(jnp.isnan(x), leading, x)
    rows = layout.rows.reshape(-1, *[1] * (x.ndim - 1))
    index = -layout.max(jnp.where(x == take(layout.max(x), layout.owner), -rows, -x.shape[0]))
    return select(layout.lengths > 0, index, -1)


@rule(
    "sequence_pool",
    outputs=("out", "max_index"),
    lod=False,
    grad=Vjp("x max_index out_grad"),
    padding=Pads(_padding.sequence_pool, "pooltype pad_value"),
)
def sequence_pool(x: Ragged, *, pooltype: str = "AVERAGE", pad_value: float = 0.0) -> tuple[Ragged | Array, Array]:
    layout, data = Layout.of(x, nested=True), x.data
    index = jnp.full((layout.count, *data.shape[1:]), -1, np.int32)
    sizes = jnp.maximum(layout.lengths, 1).astype(data.dtype).reshape(-1, *[1] * (data.ndim - 1))
    match pooltype:
        case "SUM":
            out = layout.sum(data)
        case "AVERAGE":
            out = quotient(layout.sum(data), sizes)
        case "SQRT":
            out = layout.sum(data) / jnp.sqrt(sizes)
        case "FIRST":
            out = layout.first(data)
        case "LAST":
            out = layout.last(data)
        case "MAX":
            index = _first_largest(layout, lax.stop_gradient(data))
            out = jnp.take_along_axis(data, index, 0) if data.shape[0] else index.astype(data.dtype)
        case _:
            raise OpError(f"its pooltype {pooltype!r} is none of SUM, AVERAGE, SQRT, FIRST, LAST and MAX")
    out = select(layout.lengths > 0, out, pad_value)
    return Ragged(out, x.offsets[:-1], max(layout.count, 1)) if len(x.offsets) > 1 else out, index


@rule("sequence_softmax", lod=False, grad=Vjp("x out out_grad"), padding=Pads(_padding.row_for_row))
def sequence_softmax(x: Ragged) -> Ragged:
    layout = Layout.of(x, nested=True)
    scores = select(layout.real, x.data.reshape(x.data.shape[0]))
    exps = jnp.exp(scores - layout.spread(layout.max(lax.stop_gradient(scores))))
    return x.with_data((exps / select(layout.real, layout.spread(layout.sum(exps)), 1)).reshape(x.data.shape))


@rule("sequence_conv", lod=False, grad=Vjp(), padding=Pads(_padding.row_for_row, "filter context_length context_start"))
def sequence_conv(
    x: Ragged,
    padding_data: Array | None = None,
    filter: Array = GIVEN,
    *,
    context_length: int,
    padding_trainable: bool = False,
    context_start: int = 0,
) -> Ragged:
    layout, before = Layout.of(x), max(0, -context_start)

    def neighbours(shift: int) -> Array:
        if not padding_trainable or padding_data is None:
            return layout.shifted(x.data, shift)
        # The padding has the rows that come before a sequence, then those that come after it.
        outside = layout.position + shift if shift < 0 else shift - layout.remaining - 1
        return layout.shifted(x.data, shift, select(layout.real, take(padding_data, before + outside)))

    window = [neighbours(shift) for shift in range(context_start, context_start + context_length)]
    return x.with_data(select(layout.real, product(jnp.concatenate(window, 1), filter)))


@rule("row_conv", lod=False, grad=Vjp(), padding=Pads(_padding.row_for_row, "filter"))
def row_conv(x: Ragged | Array, filter: Array) -> Ragged | Array:
    """Each row, plus those that follow it, weighted column by column. Without LoD, `x` is [batch, time, width]."""
    if isinstance(x, Ragged):
        rows, layout = x.data, Layout.of(x)
    else:
        rows, layout = merged(x), Layout.of_batch(jnp.full(x.shape[0], x.shape[1], np.int32), *x.shape[:2])
    out = sum(layout.shifted(rows, shift) * filter[shift] for shift in range(filter.shape[0]))
    return x.with_data(select(layout.real, out)) if isinstance(x, Ragged) else jnp.reshape(out, x.shape)


@rule("sequence_reverse", outputs=("y",), light=True, lod=False, padding=Pads(_padding.row_for_row))
def sequence_reverse(x: Ragged) -> Ragged:
    layout = Layout.of(x)
    return x.with_data(select(layout.real, take(x.data, layout.rows - layout.position + layout.remaining)))


@rule("sequence_expand_as", lod=False, grad=Vjp(wrt="x"), padding=Pads(_padding.sequence_expand_as))
def sequence_expand_as(x: Ragged | Array, y: Ragged) -> Ragged:
    layout = Layout.of(y)
    return y.with_data(layout.spread(layout.one_each(dense(x), "x")))


@rule("sequence_enumerate", light=True, lod=False)
def sequence_enumerate(x: Ragged, *, win_size: int, pad_value: int = 0) -> Ragged:
    layout, ids = Layout.of(x), x.data.reshape(x.data.shape[0])
    windows = [layout.shifted(ids, shift, pad_value) for shift in range(win_size)]
    return x.with_data(namespace(*windows).stack(windows, 1))


@rule("sequence_scatter", lod=False)
def sequence_scatter(x: Array, ids: Ragged, updates: Array) -> Array:
    """Sequence `i` of `updates` is added to row `i` of `x`."""
    layout, flat = Layout.of(ids), x.reshape(x.shape[0], -1)
    columns = select(layout.real, ids.data.ravel())
    check((columns >= 0) & (columns < flat.shape[1]), "an index is out of range")
    check(layout.lengths[x.shape[0] :] == 0, "it has more sequences than `x` has rows")
    return jnp.asarray(flat).at[layout.owner, columns].add(updates.ravel(), mode="drop").reshape(x.shape)


@rule("sequence_scatter_grad", outputs=("x_grad", "updates_grad"), lod=False)
def sequence_scatter_grad(ids: Ragged, updates: Array, out_grad: Array) -> tuple[Array, Ragged]:
    picked = out_grad.reshape(out_grad.shape[0], -1)[Layout.of(ids).owner, ids.data.ravel()]
    return out_grad, ids.with_data(picked.reshape(updates.shape))
