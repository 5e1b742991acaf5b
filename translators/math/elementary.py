"""Elementary functions of one tensor: powers, logarithms, trigonometry, signs and rounding."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxexec.rules import Array, SelectedRows, namespace, rule

from .._shared.broadcasting import slope_at_input, slope_at_output, unary
from .._shared.dtypes import as_float, is_integral, widen
from .arithmetic import on_values

unary("exp", lambda xp, x: xp.exp(x))
slope_at_output("exp", lambda xp, out: out)
unary("expm1", lambda xp, x: xp.expm1(x))
slope_at_output("expm1", lambda xp, out: out + 1)
unary("log", lambda xp, x: xp.log(x), jumps=("x",))
slope_at_input("log", lambda xp, x: 1 / x)
unary("log2", lambda xp, x: xp.log2(x) if xp is np or x.dtype.kind == "c" else _exact_log2(x), jumps=("x",))
slope_at_input("log2", lambda xp, x: 1 / (x * math.log(2)))
unary("log10", lambda xp, x: xp.log10(x), jumps=("x",))
slope_at_input("log10", lambda xp, x: 1 / (x * math.log(10)))
unary("log1p", lambda xp, x: xp.log1p(x))
slope_at_input("log1p", lambda xp, x: 1 / (1 + x))
unary("rsqrt", lambda xp, x: 1 / np.sqrt(x) if xp is np else jax.lax.rsqrt(x), jumps=("x",))
slope_at_output("rsqrt", lambda xp, out: -0.5 * out * out * out)
unary("reciprocal", lambda xp, x: 1 / x, jumps=("x",))
slope_at_output("reciprocal", lambda xp, out: -out * out)

unary("sin", lambda xp, x: xp.sin(x))
slope_at_input("sin", lambda xp, x: xp.cos(x))
unary("cos", lambda xp, x: xp.cos(x))
slope_at_input("cos", lambda xp, x: -xp.sin(x))
unary("tan", lambda xp, x: xp.tan(x))
slope_at_input("tan", lambda xp, x: 1 / xp.cos(x) ** 2)
unary("asin", lambda xp, x: xp.arcsin(x))
slope_at_input("asin", lambda xp, x: 1 / xp.sqrt(1 - x * x))
unary("acos", lambda xp, x: xp.arccos(x))
slope_at_input("acos", lambda xp, x: -1 / xp.sqrt(1 - x * x))
unary("atan", lambda xp, x: xp.arctan(x))
slope_at_input("atan", lambda xp, x: 1 / (1 + x * x))
unary("sinh", lambda xp, x: xp.sinh(x))
slope_at_input("sinh", lambda xp, x: xp.cosh(x))
unary("cosh", lambda xp, x: xp.cosh(x))
slope_at_input("cosh", lambda xp, x: xp.sinh(x))
unary("tanh", lambda xp, x: xp.tanh(x))
slope_at_output("tanh", lambda xp, out: 1 - out * out)
unary("asinh", lambda xp, x: xp.arcsinh(x))
slope_at_input("asinh", lambda xp, x: 1 / xp.sqrt(x * x + 1))
unary("acosh", lambda xp, x: xp.arccosh(x))
slope_at_input("acosh", lambda xp, x: 1 / xp.sqrt(x * x - 1))
unary("atanh", lambda xp, x: xp.arctanh(x))
slope_at_input("atanh", lambda xp, x: 1 / (1 - x * x))


def _exact_log2(x: Array) -> Array:
    """XLA divides by log(2) and misses whole numbers, which models then floor to choose a level or a bucket."""
    rough = jnp.log2(x)
    fraction, exponent = jnp.frexp(jax.lax.stop_gradient(x))
    miss = jnp.where(fraction == 0.5, (exponent - 1).astype(x.dtype) - jax.lax.stop_gradient(rough), 0)
    return rough + miss


@rule("sqrt", elementwise=True, jumps=("x",))
def sqrt(x: Array | SelectedRows) -> Array | SelectedRows:
    return on_values(x, lambda x: namespace(x).sqrt(as_float(x)))


slope_at_output("sqrt", lambda xp, out: 0.5 / out)


@rule("square", elementwise=True)
def square(x: Array | SelectedRows) -> Array | SelectedRows:
    return on_values(x, lambda x: x * x)


slope_at_input("square", lambda xp, x: 2 * x)


@rule("abs", elementwise=True)
def absolute(x: Array) -> Array:
    return namespace(x).abs(x)


@rule("sign", elementwise=True, jumps=("x",))
def sign(x: Array) -> Array:
    return namespace(x).sign(x)


@rule("abs_grad", elementwise=True)
def abs_grad(x: Array, out_grad: Array) -> Array:
    return out_grad * sign(x)


@rule("round", elementwise=True, jumps=("x",))
def rounded(x: Array, *, decimals: int = 0, half_to_even: bool = True) -> Array:
    xp = namespace(x)
    if is_integral(x):
        return x
    if x.dtype.kind == "c":
        real, imag = (rounded(part, decimals=decimals, half_to_even=half_to_even) for part in (x.real, x.imag))
        return (real + 1j * imag).astype(x.dtype)
    unit, wide = 10.0 ** abs(decimals), widen(x)
    scaled = wide * unit if decimals > 0 else wide / unit
    whole = xp.rint(scaled)
    if not half_to_even:
        whole = xp.where(abs(scaled - whole) == 0.5, scaled + xp.copysign(0.5, scaled), whole)
    return (whole / unit if decimals > 0 else whole * unit).astype(x.dtype)


def _to_whole(name: str) -> None:
    @rule(name, elementwise=True, jumps=("x",))
    def whole(x: Array) -> Array:
        return x if is_integral(x) else getattr(namespace(x), name)(x)


def _flat(name: str) -> None:
    @rule(f"{name}_grad", elementwise=True)
    def zero(out_grad: Array) -> Array:
        return namespace(out_grad).zeros_like(out_grad)


for _name in ("floor", "ceil", "trunc", "rint"):
    _to_whole(_name)
for _name in ("floor", "ceil", "trunc", "rint", "round"):
    _flat(_name)
