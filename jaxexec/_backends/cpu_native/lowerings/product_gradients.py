"""The gradients of matrix products and dense layers."""

import math

from .elementwise import step
from .gradients import summed_to
from .products import matmul, plain_product
from .table import Lazy, broadcast, lowers, require

Pair = tuple[Lazy, Lazy]


def _transposed(x: Lazy) -> Lazy:
    return x.swapaxes(-1, -2)


def _times(x: Lazy, factor: float) -> Lazy:
    return x if factor == 1 else x.then(step("multiply", factor))


@lowers("matmul_grad", heavy=True)
def matmul_grad(x: Lazy, y: Lazy, out_grad: Lazy, transpose_x: bool = False, transpose_y: bool = False) -> Pair:
    require(x.ndim and y.ndim, "it has a 0-d operand")
    transpose_x, transpose_y = transpose_x and x.ndim > 1, transpose_y and y.ndim > 1
    b = (y if y.ndim > 1 else y.reshape(-1, 1)).shared()
    a = (x.reshape(-1, x.shape[-1]) if x.ndim == 1 or (b.ndim == 2 and not transpose_x) else x).shared()
    rows, columns = a.shape[-2 + transpose_x], b.shape[-1 - transpose_y]
    grad = out_grad.reshape(*broadcast(a.shape[:-2], b.shape[:-2]), rows, columns).shared()
    left, right = _transposed(a) if transpose_x else a, _transposed(b) if transpose_y else b
    a_grad = plain_product(right, _transposed(grad)) if transpose_x else matmul(grad, _transposed(right))
    b_grad = plain_product(_transposed(grad), left) if transpose_y else plain_product(_transposed(left), grad)
    return summed_to(a_grad, a).reshape(x.shape), summed_to(b_grad, b).reshape(y.shape)


@lowers("scaled_matmul_grad", heavy=True)
def scaled_matmul_grad(x: Lazy, y: Lazy, out_grad: Lazy, transpose_x: bool, transpose_y: bool, alpha: float) -> Pair:
    a, b = x if x.ndim != 1 else x.reshape(1, -1), y if y.ndim != 1 else y.reshape(-1, 1)
    a_grad, b_grad = matmul_grad(a, b, out_grad, transpose_x, transpose_y)
    return _times(a_grad, alpha).reshape(x.shape), _times(b_grad, alpha).reshape(y.shape)


@lowers("mul_grad", heavy=True)
def mul_grad(x: Lazy, y: Lazy, out_grad: Lazy, x_num_col_dims: int, y_num_col_dims: int) -> Pair:
    a, b = (z.reshape(math.prod(z.shape[:axis]), -1) for z, axis in ((x, x_num_col_dims), (y, y_num_col_dims)))
    a_grad, b_grad = matmul_grad(a, b, out_grad)
    return a_grad.reshape(x.shape), b_grad.reshape(y.shape)


@lowers("linear_v2_grad", heavy=True)
def linear_grad(x: Lazy, weight: Lazy, bias: Lazy, out_grad: Lazy, transpose_weight: bool) -> tuple[Lazy, ...]:
    return *matmul_grad(x, weight, out_grad.shared(), False, transpose_weight), summed_to(out_grad, bias)


@lowers("addmm_grad", heavy=True)
def addmm_grad(input: Lazy, x: Lazy, y: Lazy, out_grad: Lazy, beta: float, alpha: float) -> tuple[Lazy, ...]:
    require(beta, "it ignores its input")
    x_grad, y_grad = matmul_grad(x, y, out_grad.shared())
    return _times(summed_to(out_grad, input), beta), _times(x_grad, alpha), _times(y_grad, alpha)
