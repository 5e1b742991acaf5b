"""Special functions: the error, gamma and Bessel families, and the logit."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec._core.values import absolute
from jaxexec.rules import Array, Pads, Vjp, namespace, rule

from .._shared.broadcasting import chain, slope_at_input, slope_at_output, unary
from .._shared.dtypes import as_float, as_type, through_jax, widen
from .._shared.padding import broadcasting, pointwise


def _special(name: str, function: Callable[[Array], Array], grad: Vjp | None = None) -> None:
    unary(name, lambda xp, x: through_jax(function, x), grad=grad)


_special("erf", lax.erf)
slope_at_input("erf", lambda xp, x: 2 / math.sqrt(math.pi) * xp.exp(-x * x))
_special("erfinv", lambda x: lax.erf_inv(jnp.clip(x, -1, 1)))  # Paddle gives an infinity beyond 1, not NaN
slope_at_output("erfinv", lambda xp, out: math.sqrt(math.pi) / 2 * xp.exp(out * out))

for _name in ("lgamma", "gammaln"):
    _special(_name, lambda x: lax.lgamma(as_type(x, np.float64)), Vjp())  # in float32, XLA misses the zeros by 5e-7


@rule("digamma", grad=Vjp(), padding=Pads(pointwise, "infinite_at_zero"))
def digamma(x: Array, *, infinite_at_zero: bool = True) -> Array:
    x = as_float(x)
    return jnp.where((x == 0) & infinite_at_zero, jnp.copysign(np.inf, -x), lax.digamma(widen(x))).astype(x.dtype)


@rule("polygamma", grad=Vjp(), padding=Pads(pointwise, "n"))
def polygamma(x: Array, *, n: int) -> Array:
    x = as_float(x)
    wide = widen(x)
    at_pole = (x <= 0) & (x == jnp.floor(x))
    return jnp.where(at_pole, np.inf if n % 2 else -np.inf, lax.polygamma(jnp.full_like(wide, n), wide)).astype(x.dtype)


@rule("gammaincc", grad=Vjp(wrt="y"))
def gammaincc(x: Array, y: Array) -> Array:
    return jnp.where((x <= 0) | (y <= 0), 1, lax.igammac(*jnp.broadcast_arrays(x, y)))


def _i1(x: Array) -> Array:
    return jnp.exp(absolute(x)) * lax.bessel_i1e(x)


_special("i0", lambda x: jnp.exp(absolute(x)) * lax.bessel_i0e(x))
slope_at_input("i0", lambda xp, x: through_jax(_i1, x))
_special("i0e", lax.bessel_i0e)


@rule("i0e_grad", padding=Pads(broadcasting))
def i0e_grad(x: Array, out: Array, out_grad: Array) -> Array:
    # At the peak, Paddle takes the slope on the side of the zero's sign.
    return out_grad * (lax.bessel_i1e(x) - jnp.copysign(out, x))


_special("i1", _i1, Vjp("x out out_grad"))
_special("i1e", lax.bessel_i1e, Vjp("x out out_grad"))


@rule("logit", elementwise=True, jumps=("x",))
def logit(x: Array, *, eps: float = 1e-6) -> Array:
    xp, share = namespace(x), widen(x)
    share = xp.clip(share, eps, 1 - eps) if eps else share
    return xp.log(share / (1 - share)).astype(x.dtype)


@rule("logit_grad", elementwise=True)
def logit_grad(x: Array, out_grad: Array, *, eps: float = 1e-6, nan_outside: bool = True) -> Array:
    x, outside = widen(x), np.nan if nan_outside and not eps else 0
    return namespace(x).where((x < eps) | (x > 1 - eps), outside, chain(1 / (x * (1 - x)), out_grad))
