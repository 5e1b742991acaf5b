"""Building complex numbers and taking them apart."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxexec.rules import Array, Vjp, namespace, rule

from .._shared.dtypes import as_float, conj, through_jax


@rule("complex", elementwise=True, grad=Vjp())
def from_parts(real: Array, imag: Array) -> Array:
    return through_jax(lambda *parts: jax.lax.complex(*jnp.broadcast_arrays(*parts)), real, imag)


@rule("real", elementwise=True)
def real(x: Array) -> Array:
    return x.real


@rule("real_grad", elementwise=True)
def real_grad(out_grad: Array) -> Array:
    return from_parts(out_grad, np.zeros((), out_grad.dtype))


@rule("imag", elementwise=True)
def imag(x: Array) -> Array:
    return x.imag


@rule("imag_grad", elementwise=True)
def imag_grad(out_grad: Array) -> Array:
    return from_parts(np.zeros((), out_grad.dtype), out_grad)


rule("conj", elementwise=True)(conj)


@rule("angle", elementwise=True, jumps=("x",))
def angle(x: Array, *, keep_nan: bool = True) -> Array:
    xp, x = namespace(x), as_float(x)
    if x.dtype.kind == "c":
        return xp.arctan2(x.imag, x.real)
    return xp.where(xp.isnan(x) & keep_nan, x, (x < 0).astype(x.dtype) * np.pi)


@rule("angle_grad", elementwise=True)
def angle_grad(x: Array, out_grad: Array) -> Array:
    xp = namespace(x)
    return xp.where(x == 0, 0, out_grad * 1j / x.conj()) if x.dtype.kind == "c" else xp.zeros_like(x)


@rule("as_complex", light=True)
def as_complex(x: Array) -> Array:
    return from_parts(*namespace(x).moveaxis(x, -1, 0))


@rule("as_real", light=True)
def as_real(x: Array) -> Array:
    return namespace(x).stack([x.real, x.imag], -1)
