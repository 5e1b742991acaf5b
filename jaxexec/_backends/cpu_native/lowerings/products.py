"""Dense layers, whose weights are packed, and products of two computed tensors."""

import math

from jaxexec._backends.cpu_native.library import library
from jaxexec._backends.cpu_native.paired_packing import PAIRED, Paired
from jaxexec._core import context
from jaxexec._core.ir import Op

from .attention import attention_of
from .convolution import convolved
from .dots import dot_code
from .elementwise import combined, step
from .table import Lazy, Packed, Packing, Shape, bound_of, broadcast, fixed, lowers, require, same

MIN_COPIED_STRIDE = 256  # floats; elements that far apart fall into few of the cache's sets
MIN_PAIRED_ROWS = 600  # with fewer, balancing a weight that is not in the cache takes as long as the pairs save
MIN_PACKED_COLUMNS = 3  # with fewer, dot products along the depth fill more of a vector than a panel does


def matrix_packing(shape: tuple[int, ...], transposed: bool = False) -> Packing:
    require(len(shape) == 2, "its weight is not a matrix")
    require(shape[not transposed] >= MIN_PACKED_COLUMNS, "its weight is too narrow")
    return Packing.of(shape, (1, 0) if transposed else (0, 1), 1)


def as_two(sizes: Shape) -> Shape:
    return math.prod(sizes[:1]), math.prod(sizes[1:])


def _dense(x: Lazy, weight: Packed) -> Lazy:
    """A 1x1 convolution of an image whose pixels are the rows."""
    packing, outer = getattr(weight.packing, "plain", weight.packing), x.shape[:-1]
    require((x.shape[-1],) == packing.depth_shape, "its shapes do not agree")
    pixels = (math.prod(outer[:1]), math.prod(outer[1:2]), math.prod(outer[2:]))
    image = x.with_contiguous_rows().reshape(*pixels, -1)
    return convolved((*pixels, *packing.blocks), image, weight, packing).reshape(*outer, -1)


@lowers("matmul", heavy=True, packs=("y", lambda op, shape: matrix_packing(shape, op["transpose_y"])))
def matmul(x: Lazy, y: Lazy | Packed, transpose_x: bool = False, transpose_y: bool = False) -> Lazy:
    require(x.ndim and y.ndim, "it has a 0-d operand")
    x = x.swapaxes(-1, -2) if transpose_x and x.ndim > 1 else x
    if isinstance(y, Packed):
        return _dense(x, y)
    right = y.swapaxes(-1, -2) if transpose_y and y.ndim > 1 else y
    return _paired(x, right) or plain_product(x, right)


def _paired(x: Lazy, weight: Lazy) -> Lazy | None:
    """By Winograd's inner product, if that is permitted, and enough rows share the work of balancing the weight."""
    if context.current().origin.runs_in != PAIRED or weight.ndim != 2 or x.ndim < 2:
        return None
    shape = tuple(map(bound_of, weight.shape))
    is_fixed = shape == weight.shape and shape[0] == x.shape[-1]
    if not is_fixed or shape[1] < MIN_PACKED_COLUMNS or bound_of(math.prod(x.shape[:-1])) < MIN_PAIRED_ROWS:
        return None
    packed = Paired(matrix_packing(shape), 2 * library().lanes).packed_by_kernel(weight)
    return _dense(x.reshape(1, 1, -1, x.shape[-1]), packed).reshape(*x.shape[:-1], -1)


def plain_product(x: Lazy, y: Lazy) -> Lazy:
    if y.ndim == 2 < x.ndim and x.has_contiguous_rows:  # one product, so that `y` is packed once
        return plain_product(x.reshape(-1, x.shape[-1]), y).reshape(*x.shape[:-1], -1)
    left, right = x if x.ndim > 1 else x.reshape(1, -1), y if y.ndim > 1 else y.reshape(-1, 1)
    batch, rows, columns = broadcast(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1]
    depth = same(left.shape[-1], right.shape[-2])
    # The parts of a long depth follow from the number of rows, so only if those are no samples: in a weight's gradient.
    mode = "whole" if batch or left.has_contiguous_rows else "in_parts"
    if bound_of(columns) < MIN_PACKED_COLUMNS and bound_of(left.strides[-1]) >= MIN_COPIED_STRIDE:
        left = left.laid_out()
    left = left.broadcast_to((*batch, rows, depth)).reshape(*as_two(batch), rows, depth)
    right = right.broadcast_to((*batch, depth, columns)).reshape(*as_two(batch), depth, columns)
    shape = (*as_two(batch), rows, columns)
    dot = dot_code()
    kernel = "matmul_bfloat16" if dot else "matmul"
    out = attention_of(left, right, dot) or Lazy.computed_by(kernel, shape, left, right, mode=mode, dot=dot)
    return out.reshape(*batch, *[rows] * (x.ndim > 1), *[columns] * (y.ndim > 1))


def _packing_without_heads(op: Op, shape: tuple[int, ...]) -> Packing:
    require(op["head_number"] <= 1, "its weight is cut into heads")
    return matrix_packing(shape, op["transpose_y"])


def _in_heads(x: Lazy, heads: int, axis: int) -> Lazy:
    """Each matrix, cut into that many along its rows or its columns."""
    *batch, rows, columns = x.shape
    require(fixed(x.shape[axis]) % heads == 0, "its heads are not alike")
    return x.reshape(*batch, heads, -1, columns) if axis == -2 else x.reshape(*batch, rows, heads, -1).swapaxes(-2, -3)


@lowers("scaled_matmul", heavy=True, packs=("y", _packing_without_heads))
def scaled_matmul(
    x: Lazy, y: Lazy | Packed, transpose_x: bool, transpose_y: bool, alpha: float, head_number: int
) -> Lazy:
    are_matrices = x.ndim > 1 and y.ndim > 1
    require(are_matrices or not (transpose_x or transpose_y or head_number > 1), "it transposes or cuts a vector")
    if isinstance(y, Packed) or head_number <= 1:
        out = matmul(x, y, transpose_x, transpose_y)
    else:
        x, y = (z.swapaxes(-1, -2) if flag else z for z, flag in ((x, transpose_x), (y, transpose_y)))
        axis = -2 if fixed(x.shape[-1]) == fixed(y.shape[-2]) else -1
        heads = matmul(_in_heads(x, head_number, -1), _in_heads(y, head_number, axis)).swapaxes(-2, -3)
        out = heads.reshape(*heads.shape[:-2], -1)
    return out if alpha == 1 else out.then(step("multiply", alpha))


@lowers("mul", heavy=True, packs=("y", lambda _, shape: matrix_packing(shape)), y_num_col_dims=[1])
def mul(x: Lazy, y: Lazy | Packed, x_num_col_dims: int) -> Lazy:
    require(0 < x_num_col_dims < x.ndim and y.ndim == 2, "its operands are not matrices")
    return matmul(x.reshape(*x.shape[:x_num_col_dims], -1), y)


@lowers("fc", heavy=True, packs=("w", lambda _, shape: matrix_packing(shape)), activation_type=["", "relu"])
def fc(input: Lazy, w: Lazy | Packed, bias: Lazy | None, in_num_col_dims: int, activation_type: str) -> Lazy:
    out = mul(input, w, in_num_col_dims)
    out = combined("add", out, bias.reshape(-1)) if bias else out
    return out.then(step("clamp", 0, float("inf"))) if activation_type else out


@lowers("linear_v2", heavy=True, packs=("weight", lambda op, shape: matrix_packing(shape, op["transpose_weight"])))
def linear(x: Lazy, weight: Lazy | Packed, bias: Lazy, transpose_weight: bool) -> Lazy:
    return combined("add", matmul(x, weight, transpose_y=transpose_weight), bias)


@lowers("addmm", heavy=True)
def addmm(input: Lazy, x: Lazy, y: Lazy, beta: float, alpha: float) -> Lazy:
    out = scaled_matmul(x, y, False, False, alpha, 1)
    return combined("add", out, input if beta == 1 else input.then(step("multiply", beta))) if beta else out
