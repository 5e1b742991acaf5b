"""Comparisons, logic on their results, and the choices that are made with them."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec._core.values import absolute
from jaxexec.rules import Array, Inequality, Pads, Scalar, SelectedRows, check, dense, namespace, rule

from .._shared.broadcasting import align, binary, padded_gradients, sum_to_both
from .._shared.dtypes import as_type, is_integral, number
from .arithmetic import merge_rows, on_values, route

binary("less_than", lambda xp, x, y: x < y, integers=Inequality(lambda x, y: x - y), ties=True)
binary("less_equal", lambda xp, x, y: x <= y, integers=Inequality(lambda x, y: x - y - 1), ties=True)
binary("greater_than", lambda xp, x, y: x > y, integers=Inequality(lambda x, y: y - x), ties=True)
binary("greater_equal", lambda xp, x, y: x >= y, integers=Inequality(lambda x, y: y - x - 1), ties=True)


@rule("equal", elementwise=True, ties=True)
def equal(x: Array, y: Array, *, axis: int = -1, tolerance: float = 1e-15) -> Array:
    x, y = align(x, y, axis)
    if x.dtype not in (np.float32, np.float64):
        return x == y
    # Paddle takes floats that differ by less than a fixed amount to be equal.
    return (x == y) | (absolute(x - y) < tolerance)


@rule("not_equal", elementwise=True, ties=True)
def not_equal(x: Array, y: Array, *, axis: int = -1, tolerance: float = 1e-15) -> Array:
    return ~equal(x, y, axis=axis, tolerance=tolerance)


@rule("equal_all", light=True, ties=True)
def equal_all(x: Array, y: Array, *, tolerance: float = 1e-15) -> Array | np.bool_:
    return equal(x, y, tolerance=tolerance).all() if x.shape == y.shape else np.False_


@rule("isclose", elementwise=True)
def isclose(x: Array, y: Array, rtol: Scalar = 1e-5, atol: Scalar = 1e-8, *, equal_nan: bool = False) -> Array:
    xp = namespace(x, y)
    x, y = (as_type(z, np.float64) if is_integral(z) else z for z in (x, y))
    size = absolute(y)
    near = absolute(x - y) <= number(atol, size.dtype) + number(rtol, size.dtype) * size
    # As in Paddle, an infinite y makes the tolerance infinite, so that any number is near it.
    return (x == y) | near | (xp.isnan(x) & xp.isnan(y) & equal_nan)


@rule("allclose", light=True)
def allclose(
    x: Array, y: Array, rtol: Scalar = 1e-5, atol: Scalar = 1e-8, *, equal_nan: bool = False
) -> Array | np.bool_:
    return isclose(x, y, rtol, atol, equal_nan=equal_nan).all()


def _predicate(name: str) -> None:
    @rule(name, elementwise=True)
    def predicate(x: Array | SelectedRows) -> Array | SelectedRows:
        return on_values(x, lambda x: getattr(namespace(x), name)(x))


_predicate("isnan")
_predicate("isinf")
_predicate("isfinite")

binary("logical_and", lambda xp, x, y: xp.logical_and(x, y))
binary("logical_or", lambda xp, x, y: xp.logical_or(x, y))
binary("logical_xor", lambda xp, x, y: xp.logical_xor(x, y))


@rule("logical_not", elementwise=True)
def logical_not(x: Array) -> Array:
    return namespace(x).logical_not(x)


@rule("where", elementwise=True)
def where(condition: Array, x: Array, y: Array) -> Array:
    return namespace(condition, x, y).where(condition, x, y)


@rule("where_grad", outputs=("x_grad", "y_grad"), shape_only=("x", "y"), light=True, padding=Pads(padded_gradients))
def where_grad(condition: Array, x: Array, y: Array, out_grad: Array) -> tuple[Array, Array]:
    return sum_to_both(route(condition, out_grad), x, y, -1)


def _bound(value: Scalar, dtype: Any) -> Array:
    """A bound as a 0-d array. An absent one comes as a float at the end of its range, which must not wrap around."""
    xp = namespace(value)
    value = xp.asarray(value).reshape(())
    if is_integral(value) or not jnp.issubdtype(dtype, jnp.integer):
        return value.astype(dtype)
    limits = np.iinfo(dtype)
    return xp.where(value >= float(limits.max), limits.max, xp.maximum(value, float(limits.min)).astype(dtype))


@rule("clip", elementwise=True)
def clip(x: Array | SelectedRows, min: Scalar, max: Scalar) -> Array | SelectedRows:
    if isinstance(x, SelectedRows):
        return on_values(merge_rows(x), lambda values: dense(clip(values, min, max)))
    xp = namespace(x, min, max)
    low, high = _bound(min, x.dtype), _bound(max, x.dtype)
    check(low <= high, "its max is less than its min")
    return xp.minimum(xp.maximum(x, low), high)


@rule("clip_grad", elementwise=True)
def clip_grad(x: Array, out_grad: Array, min: Scalar, max: Scalar, *, closed: bool = True) -> Array:
    low, high = _bound(min, x.dtype), _bound(max, x.dtype)
    return namespace(x, out_grad).where((x >= low) & (x <= high) if closed else (x > low) & (x < high), out_grad, 0)
