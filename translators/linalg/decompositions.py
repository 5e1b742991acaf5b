"""Matrix decompositions, and the ranks that are read from them."""

import jax.numpy as jnp
from jax import lax

from jaxexec._core.values import absolute
from jaxexec.rules import GIVEN, Array, DType, OpError, Scalar, Vjp, check, rule

from .solvers import adjoint, row_order, triangular_solve


def _diagonal_matrix(values: Array) -> Array:
    return jnp.where(jnp.eye(values.shape[-1], dtype=bool), values[..., None], 0)


def _over_gaps(matrix: Array, values: Array) -> Array:
    """Each entry over the value of its column less that of its row, and 0 on the diagonal."""
    diagonal = jnp.eye(values.shape[-1], dtype=bool)
    return jnp.where(diagonal, 0, matrix / jnp.where(diagonal, 1, values[..., None, :] - values[..., None]))


def _skew(x: Array) -> Array:
    return x - adjoint(x)


@rule("cholesky")
def cholesky(x: Array, *, upper: bool = False) -> Array:
    lower = lax.linalg.cholesky(jnp.asarray(adjoint(x) if upper else x), symmetrize_input=False)
    check(~jnp.isnan(lower) | jnp.isnan(x).any(), "its matrix is not positive definite")
    return adjoint(lower) if upper else lower


@rule("cholesky_grad")
def cholesky_grad(out: Array, out_grad: Array, *, upper: bool = False) -> Array:
    factor, grad = (out, adjoint(out_grad)) if upper else (adjoint(out), out_grad)
    middle = jnp.tril(factor @ grad)
    middle = (middle + adjoint(jnp.tril(middle, -1))) / 2
    return triangular_solve(factor, adjoint(triangular_solve(factor, middle)))


@rule("lu", outputs=("out", "swaps", "infos"), grad=Vjp("x out swaps out_grad"))
def lu(x: Array, *, pivot: bool = True, scalar_infos: bool = True) -> tuple[Array, Array, Array]:
    """`infos` has the place of the first zero on the diagonal, counting from 1, or 0."""
    if not pivot:
        raise OpError("it cannot factor without pivoting, and nor can Paddle on a CPU. Pass pivot=True.")
    out, swaps, _ = lax.linalg.lu(x)
    zero = jnp.linalg.diagonal(out) == 0
    infos = jnp.where(zero.any(-1), (zero.cumsum(-1) == 0).sum(-1, dtype=jnp.int32) + 1, 0)
    return out, swaps + 1, infos if scalar_infos else jnp.atleast_1d(infos)


@rule("lu_unpack", outputs=("pmat", "l", "u"), grad=Vjp("x pivots l u pmat l_grad u_grad", wrt="x"))
def lu_unpack(x: Array, pivots: Array) -> tuple[Array, Array, Array]:
    rows, rank = x.shape[-2], min(x.shape[-2:])
    permutation = row_order(pivots, rows)[..., None, :] == jnp.arange(rows, dtype=jnp.int32)[:, None]
    lower = jnp.tril(x[..., :rank], -1) + jnp.eye(rows, rank, dtype=x.dtype)
    return permutation.astype(x.dtype), lower, jnp.triu(x[..., :rank, :])


@rule("qr", outputs=("q", "r"))
def qr(x: Array, *, mode: str = "reduced") -> tuple[Array, Array]:
    q, r = lax.linalg.qr(x, full_matrices=mode == "complete")
    return jnp.zeros(0, x.dtype) if mode == "r" else q, r


@rule("qr_grad")
def qr_grad(
    x: Array, q: Array, r: Array, q_grad: Array | None = None, r_grad: Array | None = None, *, mode: str = "reduced"
) -> Array:
    rank = min(x.shape[-2:])
    if mode == "r" or r.shape[-2] != rank:
        raise OpError(f"a QR decomposition of this shape has no gradient in the mode {mode!r}. Use 'reduced'.")
    r_grad = jnp.zeros_like(r) if r_grad is None else r_grad
    # The columns past the square part do not change q, and are only rotated by it.
    square, rest_grad = r[..., :rank], r_grad[..., rank:]
    q_grad = x[..., rank:] @ adjoint(rest_grad) + (0 if q_grad is None else q_grad)
    middle = square @ adjoint(r_grad[..., :rank]) - adjoint(q_grad) @ q
    below = jnp.tril(middle, -1)
    middle = below + adjoint(below) + _diagonal_matrix(jnp.linalg.diagonal(middle).real)
    return jnp.concatenate([adjoint(triangular_solve(square, adjoint(q_grad + q @ middle))), q @ rest_grad], -1)


@rule("svd", outputs=("u", "s", "vh"))
def svd(x: Array, *, full_matrices: bool = False) -> tuple[Array, Array, Array]:
    u, s, vh = jnp.linalg.svd(x, full_matrices=full_matrices)
    return u, s, vh


def _singular_vectors_grad(u: Array, s: Array, vh: Array, u_grad: Array) -> Array:
    """What the left singular vectors add to the gradient. For the right ones, take the adjoint of everything."""
    inner = adjoint(u) @ u_grad
    grad = u @ (_over_gaps(_skew(inner), s * s) * s[..., None, :])
    if jnp.iscomplexobj(u):  # the two sides share the phase of each pair of vectors
        grad += u * (jnp.linalg.diagonal(_skew(inner)) / (4 * s))[..., None, :]
    if u.shape[-2] > u.shape[-1]:
        grad += (u_grad - u @ inner) / s[..., None, :]
    return grad @ vh


@rule("svd_grad", shape_only=("x",))
def svd_grad(
    x: Array,
    u: Array,
    vh: Array,
    s: Array,
    u_grad: Array | None = None,
    vh_grad: Array | None = None,
    s_grad: Array | None = None,
) -> Array:
    rank = s.shape[-1]  # as in Paddle, the further vectors of full matrices have no gradient
    u, vh = u[..., :rank], vh[..., :rank, :]
    grad = jnp.zeros(x.shape, x.dtype) if s_grad is None else (u * s_grad[..., None, :]) @ vh
    if u_grad is not None:
        grad += _singular_vectors_grad(u, s, vh, u_grad[..., :rank])
    if vh_grad is not None:
        grad += adjoint(_singular_vectors_grad(adjoint(vh), s, adjoint(u), adjoint(vh_grad[..., :rank, :])))
    return grad


@rule("svdvals", outputs=("s",), grad=Vjp())
def svdvals(x: Array) -> Array:
    return jnp.linalg.svdvals(x)


@rule("eigh", outputs=("eigenvalues", "eigenvectors"))
def eigh(x: Array, *, uplo: str = "L") -> tuple[Array, Array]:
    vectors, values = lax.linalg.eigh(jnp.asarray(x), lower=uplo == "L", symmetrize_input=False)
    return values, vectors


@rule("eigh_grad")
def eigh_grad(
    eigenvalues: Array = GIVEN,
    eigenvectors: Array = GIVEN,
    eigenvalues_grad: Array | None = None,
    eigenvectors_grad: Array | None = None,
) -> Array:
    middle = jnp.zeros_like(eigenvectors) if eigenvalues_grad is None else _diagonal_matrix(eigenvalues_grad)
    if eigenvectors_grad is not None:
        middle += _over_gaps(_skew(adjoint(eigenvectors) @ eigenvectors_grad) / 2, eigenvalues)
    return eigenvectors @ middle @ adjoint(eigenvectors)


@rule("eig", outputs=("eigenvalues", "eigenvectors"))
def eig(x: Array) -> tuple[Array, Array]:
    values, vectors = jnp.linalg.eig(x)
    return values, vectors


@rule("eig_grad")
def eig_grad(
    eigenvalues: Array,
    eigenvectors: Array,
    eigenvalues_grad: Array | None = None,
    eigenvectors_grad: Array | None = None,
    *,
    real: bool = False,
) -> Array:
    left = adjoint(eigenvectors)
    middle = jnp.zeros_like(left) if eigenvalues_grad is None else _diagonal_matrix(eigenvalues_grad)
    if eigenvectors_grad is not None:
        inner = left @ eigenvectors_grad
        inner -= left @ (eigenvectors * jnp.linalg.diagonal(inner).real[..., None, :])  # the vectors keep length 1
        middle += _over_gaps(inner, jnp.conj(eigenvalues))
    grad = jnp.linalg.solve(left, middle @ left)
    return grad.real if real else grad


@rule("eigvals")
def eigvals(x: Array) -> Array:
    return jnp.linalg.eigvals(x)


@rule("matrix_rank")
def matrix_rank(
    x: Array,
    tol: Scalar = 0.0,
    rtol: Array | None = None,
    *,
    use_default_tol: bool = False,
    hermitian: bool = False,
    rtol_if_no_tol: bool = False,
    dtype: DType = jnp.int32,
) -> Array:
    """How many singular values pass both tolerances. With `rtol_if_no_tol`, a `tol` of 0 asks for the default."""
    values = absolute(eigh(x)[0]) if hermitian else svdvals(x)
    tol = jnp.asarray(0 if use_default_tol else tol, values.dtype)
    if rtol is None:
        default = jnp.finfo(values.dtype).eps * max(x.shape[-2:])
        rtol = jnp.where(use_default_tol | (rtol_if_no_tol & (tol == 0)), default, 0).astype(values.dtype)
    bound = jnp.maximum(tol, rtol * values.max(-1, initial=0))
    return (values > bound[..., None]).sum(-1).astype(dtype)
