"""Linear systems, inverses and determinants."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import lax

from jaxexec._core.values import absolute
from jaxexec.rules import Array, Scalar, Vjp, check, rule

from .._shared.broadcasting import sum_to


def adjoint(x: Array) -> Array:
    return jnp.conj(x.mT)


def _same_batch(x: Array, y: Array) -> tuple[Array, Array]:
    batch = jnp.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    return jnp.broadcast_to(x, batch + x.shape[-2:]), jnp.broadcast_to(y, batch + y.shape[-2:])


@rule("triangular_solve")
def triangular_solve(
    x: Array, y: Array, *, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Array:
    return lax.linalg.triangular_solve(
        *_same_batch(x, y), left_side=True, lower=not upper, transpose_a=transpose, unit_diagonal=unitriangular
    )


@rule("triangular_solve_grad", outputs=("x_grad", "y_grad"))
def triangular_solve_grad(
    x: Array,
    y: Array,
    out: Array,
    out_grad: Array,
    *,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> tuple[Array, Array]:
    y_grad = triangular_solve(jnp.conj(x), out_grad, upper=upper, transpose=not transpose, unitriangular=unitriangular)
    x_grad = -y_grad @ adjoint(out)
    # For a lower matrix with a unit diagonal, Paddle moves the mask the wrong way.
    x_grad = (jnp.triu if upper else jnp.tril)(x_grad.mT if transpose else x_grad, int(unitriangular))
    return sum_to(x_grad, x).reshape(x.shape), sum_to(y_grad, y).reshape(y.shape)


@rule("cholesky_solve", grad=Vjp("x y out out_grad"))
def cholesky_solve(x: Array, y: Array, *, upper: bool = False) -> Array:
    """`y` is the factor, and `x` the right-hand side."""
    lower = adjoint(y) if upper else y
    return triangular_solve(adjoint(lower), triangular_solve(lower, x, upper=False))


def row_order(pivots: Array, rows: int) -> Array:
    """The order of the rows after LAPACK's swaps, which count from 1."""
    check((pivots >= 1) & (pivots <= rows), "a pivot is out of range: pivots count the rows from 1")
    return lax.linalg.lu_pivots_to_permutation(pivots.astype(jnp.int32) - 1, rows)


def _take_rows(x: Array, order: Array) -> Array:
    return jnp.take_along_axis(*_same_batch(x, order[..., None]), -2)


def _substitute(lu: Array, order: Array, b: Array) -> Array:
    return triangular_solve(lu, triangular_solve(lu, _take_rows(b, order), upper=False, unitriangular=True))


@rule("lu_solve", grad=Vjp("b lu pivots out out_grad", wrt="b lu"))
def lu_solve(b: Array, lu: Array, pivots: Array, *, trans: str = "N") -> Array:
    order = row_order(pivots, lu.shape[-1])
    if trans == "N":
        return _substitute(lu, order, b)
    lu = jnp.conj(lu) if trans == "C" else lu
    out = triangular_solve(lu, triangular_solve(lu, b, transpose=True), upper=False, transpose=True, unitriangular=True)
    return _take_rows(out, jnp.argsort(order))


@rule("solve", grad=Vjp("x y out out_grad"))
def solve(x: Array, y: Array) -> Array:
    lu, _, order = lax.linalg.lu(x)
    check(absolute(jnp.linalg.diagonal(lu)) > 0, "its matrix is singular, so it has no inverse")
    if y.ndim == 1 or y.shape == x.shape[:-1]:
        return _substitute(lu, order, y[..., None])[..., 0]
    return _substitute(lu, order, y)


@rule("inverse")
def inverse(x: Array) -> Array:
    return solve(x, jnp.broadcast_to(jnp.eye(x.shape[-1], dtype=x.dtype), x.shape))


@rule("inverse_grad")
def inverse_grad(out: Array, out_grad: Array) -> Array:
    return -adjoint(out) @ out_grad @ adjoint(out)


@rule("matrix_power", grad=Vjp("x out out_grad"))
def matrix_power(x: Array, *, n: int) -> Array:
    return jnp.linalg.matrix_power(inverse(x) if n < 0 else x, abs(n))


def _widened(x: Array) -> Array:
    """LAPACK has no 16-bit types."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


@rule("det")
def det(x: Array) -> Array:
    return jnp.linalg.det(_widened(x)).astype(x.dtype)


def _log_det_grad(x: Array, grad: Array) -> Array:
    return (grad[..., None, None] * adjoint(jnp.linalg.inv(_widened(x)))).astype(x.dtype)


@rule("det_grad")
def det_grad(x: Array, out: Array, out_grad: Array, *, tiny_is_singular: bool = False) -> Array:
    tiny = {16: 1e-3, 32: 1e-5, 64: 1e-12}[jnp.finfo(x.dtype).bits]
    singular = absolute(out) < tiny if tiny_is_singular else out == 0
    # One singular matrix zeroes the gradient of the whole batch.
    return jnp.where(singular.any(), 0, _log_det_grad(x, (out_grad * jnp.conj(out)).reshape(x.shape[:-2])))


@rule("slogdet_v2", outputs=("sign", "logdet"), grad=Vjp("x sign logdet sign_grad logdet_grad"))
def sign_and_log_det(x: Array) -> tuple[Array, Array]:
    sign, logdet = jnp.linalg.slogdet(x)
    return sign, logdet


@rule("slogdet")
def slogdet(x: Array) -> Array:
    return jnp.stack(sign_and_log_det(x))


@rule("slogdet_grad")
def slogdet_grad(x: Array, out: Array, out_grad: Array) -> Array:
    # One singular matrix spoils the gradient of the whole batch.
    return jnp.where((out[0] == 0).any(), jnp.nan, _log_det_grad(x, out_grad[1].reshape(x.shape[:-2])))


def _residuals_depend_on_rank(args: Mapping[str, Any]) -> str | None:
    depends = args.get("sparing") and args.get("driver") in ("gelsd", "gelss")
    return "it has residuals only if its matrix has full rank" if depends else None


@rule("lstsq", outputs=("solution", "residuals", "rank", "singular_values"), host=_residuals_depend_on_rank)
def lstsq(
    x: Array, y: Array, rcond: Scalar = 0.0, *, driver: str = "gels", sparing: bool = False
) -> tuple[Array, Array, Array, Array]:
    """With `sparing`, there are no residuals from `gelsy`, nor for a matrix that is found to lack full rank."""
    rows, columns = x.shape[-2:]
    u, s, vh = jnp.linalg.svd(x, full_matrices=False)
    rcond = jnp.asarray(0 if driver == "gels" else rcond, s.dtype).reshape(())
    kept = s > jnp.where(rcond < 0, jnp.finfo(s.dtype).eps, rcond) * s[..., :1]
    solution = adjoint(vh) @ (jnp.where(kept, 1 / s, 0)[..., None] * (adjoint(u) @ y))
    spared = sparing and driver != "gels" and (driver == "gelsy" or not kept.all())
    residuals = jnp.square(x @ solution - y).sum(-2) if rows > columns and not spared else jnp.zeros(0, x.dtype)
    if all(size == 1 for size in solution.shape[:-2]):  # Paddle drops a batch of one
        solution = solution.reshape(solution.shape[-2:])
    return solution, residuals, kept.sum(-1, dtype=jnp.int32), s
