"""Elementwise arithmetic on two tensors, or on a tensor and a number."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import zip_longest
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec._core.padding.shapes import combine
from jaxexec.rules import (
    Array,
    Formula,
    Pads,
    Ragged,
    Scalar,
    SelectedRows,
    TensorArray,
    Vjp,
    check,
    dense,
    namespace,
    rule,
)

from .._shared.broadcasting import align, binary, binary_gradient, chain, padded_gradients, sum_to, sum_to_both
from .._shared.dtypes import conj, is_integral, number, through_jax, widen
from .._shared.rounding import quotient, rounded

BOTH = ("x_grad", "y_grad")


def on_values(x: Array | SelectedRows, change: Callable[[Array], Array]) -> Array | SelectedRows:
    return replace(x, values=change(x.values)) if isinstance(x, SelectedRows) else change(x)


binary("add", lambda xp, x, y: x + y, merging="constants", integers=Formula(lambda x, y: x + y))
binary("subtract", lambda xp, x, y: x - y, merging="constants", integers=Formula(lambda x, y: x - y))


@rule("add_grad", outputs=BOTH, shape_only=("x", "y"), light=True, padding=Pads(padded_gradients, "axis"))
def add_grad(x: Array, y: Array, out_grad: Array, *, axis: int = -1) -> tuple[Array, Array]:
    return sum_to_both((out_grad, out_grad), x, y, axis)


@rule("subtract_grad", outputs=BOTH, shape_only=("x", "y"), light=True, padding=Pads(padded_gradients, "axis"))
def subtract_grad(x: Array, y: Array, out_grad: Array, *, axis: int = -1) -> tuple[Array, Array]:
    return sum_to(out_grad, x, axis), -sum_to(out_grad, y, axis)


@rule("multiply", elementwise=True, integers=Formula(lambda x, y: x * y))
def multiply(x: Array | SelectedRows, y: Array, *, axis: int = -1) -> Array | SelectedRows:
    return on_values(x, lambda x: namespace(x, y).multiply(*align(x, y, axis)))


binary_gradient("multiply", lambda xp, x, y, grad: (grad * conj(y), grad * conj(x)))


def _divisor(y: Array) -> Array:
    if is_integral(y):
        check(y != 0, "integer division by zero")
    return y


def _truncated_quotient(xp: Any, x: Array, y: Array) -> Array:
    return (x - xp.fmod(x, _divisor(y))) // y if is_integral(x) else xp.trunc(quotient(x, y))


def _floored_quotient(xp: Any, x: Array, y: Array) -> Array:
    return x // _divisor(y) if is_integral(x) else xp.where(y == 0, x / y, x // y)


binary("divide", lambda xp, x, y: _truncated_quotient(xp, x, y) if is_integral(x) else quotient(x, y), jumps=("y",))
binary("trunc_divide", _truncated_quotient, jumps=("x", "y"))
binary("floor_divide", _floored_quotient, integers=Formula(lambda x, y: x // y), jumps=("x", "y"))
binary("remainder", lambda xp, x, y: x % _divisor(y), integers=Formula(lambda x, y: x % y), jumps=("x", "y"))
binary_gradient("remainder", lambda xp, x, y, grad: (grad, -grad * (x // y)))


@rule("divide_grad", outputs=BOTH, light=True, padding=Pads(padded_gradients, "axis"))
def divide_grad(x: Array, y: Array, out: Array | None, out_grad: Array, *, axis: int = -1) -> tuple[Array, Array]:
    dividend, divisor = align(x, y, axis)
    out = dividend / divisor if out is None else out
    return sum_to_both((out_grad / conj(divisor), -out_grad * conj(out / divisor)), x, y, axis)


def _power(xp: Any, x: Array, y: Array) -> Array:
    if not is_integral(x):
        return xp.power(x, y)
    # A negative power of an integer is truncated, which leaves something only of 1 and -1.
    return xp.where((y < 0) & (xp.abs(x) != 1), 0, xp.power(x, xp.abs(y)))


def _power_partials(xp: Any, x: Array, y: Array, grad: Array) -> tuple[Array, Array]:
    by_base = xp.where(y == 0, 0, y * _power(xp, x, y - 1))
    by_exponent = xp.where((x == 0) & (y.real >= 0), 0, xp.log(x) * _power(xp, x, y))
    return grad * conj(by_base), grad * conj(by_exponent)


binary("elementwise_pow", _power, jumps=("x",))
binary_gradient("elementwise_pow", _power_partials)


@rule("pow", elementwise=True, jumps=("x",))
def power(x: Array, y: Scalar = 1.0) -> Array:
    if isinstance(y, int | float) and y in range(5):
        return x ** int(y)  # multiplications, far cheaper than a general power
    wide = widen(x)
    return _power(namespace(x, y), wide, number(y, wide.dtype)).astype(x.dtype)


@rule("pow_grad", elementwise=True)
def power_grad(x: Array, out_grad: Array, y: Scalar = 1.0) -> Array:
    x = widen(x)
    factor = number(y, x.dtype)
    return chain(namespace(x, y).where(factor == 0, 0, factor * power(x, y - 1)), out_grad)


def _extremum(name: str, wins: Callable[[Array, Array], Array]) -> None:
    @rule(name, elementwise=True, integers=Formula(lambda x, y: combine(name[:3], x, y), "keep_nan"))
    def forward(x: Array, y: Array, *, axis: int = -1, keep_nan: bool = True) -> Array:
        xp, swapped = namespace(x, y), x.ndim < y.ndim
        x, y = align(x, y, axis)
        if keep_nan or is_integral(x):
            return getattr(xp, name)(x, y)
        # Paddle 2 answers a comparison with NaN by its second operand, which is the one of lower rank.
        x, y = (y, x) if swapped else (x, y)
        return xp.where(wins(x, y), x, y)

    @rule(f"{name}_grad", outputs=BOTH, light=True, padding=Pads(padded_gradients, "axis share_ties"))
    def backward(x: Array, y: Array, out_grad: Array, *, axis: int = -1, share_ties: bool = True) -> Any:
        xp = namespace(x, y, out_grad)
        left, right = align(x, y, axis)
        tied = xp.where(left == right, out_grad / 2 if share_ties else out_grad, 0)
        to_x = xp.where(wins(left, right), out_grad, tied if share_ties else 0)
        return sum_to_both((to_x, xp.where(wins(right, left), out_grad, tied)), x, y, axis)


_extremum("maximum", lambda x, y: x > y)
_extremum("minimum", lambda x, y: x < y)


def route(condition: Array, grad: Array) -> tuple[Array, Array]:
    """The gradient where the condition holds, and where it does not."""
    xp = namespace(condition, grad)
    return xp.where(condition, grad, 0), xp.where(condition, 0, grad)


binary("fmax", lambda xp, x, y: xp.fmax(x, y))
binary_gradient("fmax", lambda xp, x, y, grad: route((x >= y) | xp.isnan(y), grad))
binary("fmin", lambda xp, x, y: xp.fmin(x, y))
binary_gradient("fmin", lambda xp, x, y, grad: route((x <= y) | xp.isnan(y), grad))
binary("heaviside", lambda xp, x, y: xp.where(x == 0, y, (x > 0).astype(x.dtype)), jumps=("x",))
binary_gradient("heaviside", lambda xp, x, y, grad: (xp.zeros_like(grad), xp.where(x == 0, grad, 0)))
binary("copysign", lambda xp, x, y: xp.copysign(x, y).astype(x.dtype), jumps=("y",))
binary_gradient("copysign", lambda xp, x, y, grad: (grad * xp.sign(x) * xp.copysign(1, y), xp.zeros_like(grad)))
binary("nextafter", lambda xp, x, y: xp.nextafter(x, y))
# Unlike the other functions of real numbers, it gives float64 for integers.
binary(
    "atan2", lambda xp, x, y: xp.arctan2(*(z.astype(float) if is_integral(z) else z for z in (x, y))), jumps=("x", "y")
)
binary_gradient("atan2", lambda xp, x, y, grad: (grad * y / (x * x + y * y), -grad * x / (x * x + y * y)))


@rule("lerp", elementwise=True, grad=Vjp("x y weight out out_grad", wrt="x y"))
def lerp(x: Array, y: Array, weight: Array) -> Array:
    return x + rounded(weight * (y - x))


@rule(
    "scale",
    elementwise=True,
    integers=Formula(lambda x, scale, bias, bias_after_scale: x * scale + bias * (1 if bias_after_scale else scale)),
)
def scale(
    x: Array | SelectedRows, scale: Scalar = 1.0, *, bias: float = 0.0, bias_after_scale: bool = True
) -> Array | SelectedRows:
    def affine(x: Array) -> Array:
        wide = widen(x)
        # For an integer tensor, Paddle truncates the factor and the bias first.
        factor, offset = number(scale, wide.dtype), number(bias, wide.dtype)
        if not bias:
            return (wide * factor).astype(x.dtype)
        return (rounded(wide * factor) + offset if bias_after_scale else (wide + offset) * factor).astype(x.dtype)

    return on_values(x, affine)


@rule("increment", elementwise=True, integers=Formula(lambda x, value: x + value))
def increment(x: Array, *, value: float = 1.0) -> Array:
    return x + number(value, x.dtype)


@rule("add_n", elementwise=True)
def add_n(inputs: Sequence[Array | SelectedRows | TensorArray]) -> Any:
    """The sum of the operands that have been written. It is sparse if they all are."""
    terms: list[Any] = [term for term in inputs if term is not None]
    if not terms:
        return None
    if isinstance(terms[0], TensorArray):
        return TensorArray(tuple(_add_items(items) for items in zip_longest(*(term.items for term in terms))))
    sparse = [term for term in terms if isinstance(term, SelectedRows)]
    if len(sparse) == len(terms):
        return _join_rows(sparse)
    tensors = [term for term in terms if not isinstance(term, SelectedRows)]
    # Paddle passes over an empty tensor, whatever its shape.
    tensors = [tensor for tensor in tensors if tensor.size != 0] or tensors[:1]
    total = reduce(lambda total, tensor: total + widen(tensor), tensors[1:], tensors[0]).astype(tensors[0].dtype)
    for term in sparse:
        total = through_jax(_add_rows, total, term.rows, term.values)
    return total


def _add_items(items: Sequence[Any]) -> Any:
    total = add_n([dense(item) for item in items])
    return next((item.with_data(total) for item in items if isinstance(item, Ragged)), total)


def _join_rows(terms: Sequence[SelectedRows]) -> SelectedRows:
    terms = [term for term in terms if term.rows.size != 0] or terms[:1]
    rows, values = [term.rows for term in terms], [term.values for term in terms]
    xp = namespace(*rows, *values)
    return SelectedRows(xp.concatenate(rows), xp.concatenate(values), terms[0].height)


def _add_rows(total: Array, rows: Array, values: Array) -> Array:
    return jnp.asarray(total).at[rows].add(values.reshape(rows.shape + total.shape[1:]), mode="drop")


def merge_rows(x: SelectedRows) -> SelectedRows:
    """Each row once and in order, with the sum of its values. On the device, unused rows keep the size as it was."""
    if namespace(x.rows, x.values) is jnp:
        rows, places = jnp.unique(x.rows, return_inverse=True, size=x.rows.size, fill_value=x.height)
    else:
        rows, places = np.unique(x.rows, return_inverse=True)
    zeros = namespace(rows).zeros(rows.shape + x.values.shape[1:], x.values.dtype)
    return SelectedRows(rows, through_jax(_add_rows, zeros, places, x.values), x.height)
