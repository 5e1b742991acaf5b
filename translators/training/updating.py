"""What all optimizers do around their formula: master weights, sparse gradients, skipped steps and merged forms."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import lax

from jaxexec.rules import Array, OpError, SelectedRows

from .._shared.dtypes import number, widen
from ..math.arithmetic import merge_rows

Formula = Callable[..., Sequence[Array | None]]


def update(
    formula: Formula,
    param: Array,
    grad: Array | SelectedRows,
    *state: Array | None,
    master: Array | None = None,
    multi_precision: bool = False,
    lazy: bool = False,
    skip: Array | None = None,
) -> tuple[Any, ...]:
    """The new parameter, state and master weight, by `formula(param, grad, *state)`, which gives all but the last.

    lazy: rows that a sparse gradient lacks stay as they are. Otherwise their gradient is zero.
    """
    if multi_precision and master is None and widen(param).dtype != param.dtype:
        raise OpError("it has multi_precision=True but no master weight. Build the optimizer with multi_precision.")
    has_master = multi_precision and master is not None
    olds = [master if has_master else param, *state]
    news = _formula_results(formula, [None if old is None else widen(old) for old in olds], grad, lazy)
    results = (news[0], *news[1:], news[0] if has_master else master)
    return tuple(unless(skip, new, old) for new, old in zip(results, (param, *state, master), strict=True))


def _formula_results(formula: Formula, olds: list[Any], grad: Array | SelectedRows, lazy: bool) -> Sequence[Any]:
    weight = olds[0]
    if not isinstance(grad, SelectedRows):
        return formula(weight, grad.astype(weight.dtype).reshape(weight.shape), *olds[1:])
    if not lazy:
        return formula(weight, add_rows(jnp.zeros_like(weight), grad), *olds[1:])
    grad = merge_rows(grad)
    parts: list[Any] = [None if old is None else old.at[grad.rows].get(mode="clip") for old in olds]
    news = formula(parts[0], grad.values.astype(weight.dtype).reshape(parts[0].shape), *parts[1:])
    return [None if old is None else old.at[grad.rows].set(new, mode="drop") for old, new in zip(olds, news)]


def add_rows(total: Array, term: SelectedRows) -> Array:
    values = term.values.astype(total.dtype).reshape(term.rows.shape + total.shape[1:])
    return jnp.asarray(total).at[term.rows].add(values, mode="drop")


def merge_repeated(x: SelectedRows) -> SelectedRows:
    """Paddle's merge, which sorts the rows only if one appears twice. Unused rows come last."""
    merged, order = merge_rows(x), jnp.argsort(x.rows == x.height, stable=True)
    repeats = jnp.sum(merged.rows < x.height) < jnp.sum(x.rows < x.height)
    rows, values = jnp.where(repeats, merged.rows, x.rows[order]), jnp.where(repeats, merged.values, x.values[order])
    return SelectedRows(
        rows, jnp.where((rows < x.height).reshape((-1,) + (1,) * (values.ndim - 1)), values, 0), x.height
    )


def found_by_bisection(grad: SelectedRows) -> SelectedRows:
    """The rows that Paddle's Momentum and RMSProp see: they bisect the merged rows, even where those are not sorted."""
    grad = merge_repeated(grad)
    places = jnp.arange(grad.rows.size)

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) // 2
        there = grad.rows[middle]
        going = (low <= high) & (there != grad.rows)
        right = there < grad.rows
        return jnp.where(going & right, middle + 1, low), jnp.where(going & ~right, middle - 1, high)

    bounds = (jnp.zeros_like(places), jnp.full_like(places, jnp.sum(grad.rows < grad.height) - 1))
    low, high = lax.fori_loop(0, grad.rows.size.bit_length(), halve, bounds)
    return replace(grad, rows=jnp.where((low <= places) & (places <= high), grad.rows, grad.height))


def unless(skip: Array | None, new: Array | None, old: Array | None) -> Any:
    """The new value in the old one's type, or the old value on a step that is skipped. None if `old` is None."""
    if new is None or old is None:
        return old
    new = new.astype(old.dtype)
    return new if skip is None else jnp.where(skip.reshape(()), old, new)


def numbers(param: Array, *values: Any) -> list[Array]:
    """Each value as a 0-d array of the type in which the parameter is updated."""
    return [number(value, widen(param).dtype) for value in values]


def for_each(optimizer: Callable[..., tuple[Any, ...]], *operands: Sequence[Any] | None) -> tuple[Any, ...]:
    """A merged optimizer's results. An operand that is absent, or has one item, is the same for all parameters."""
    count = len(operands[0] or ())
    columns = [list(items) * count if len(items) == 1 else items for items in (found or [None] for found in operands)]
    return tuple(map(list, zip(*(optimizer(*row) for row in zip(*columns, strict=True)))))
