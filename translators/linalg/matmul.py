"""Matrix multiplication, and the fully connected layers that are built on it."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from jaxexec._core import context
from jaxexec._core.padding.gradients import zero_filled
from jaxexec.rules import Array, OpError, Pads, Vjp, rule

from .._shared.broadcasting import sum_to
from .._shared.products import factors
from . import _padding

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    **dict.fromkeys(["", "none", "identity"], lambda x: x),
    **dict.fromkeys(["silu", "swish"], jax.nn.silu),
    "relu": jax.nn.relu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
}


def activate(x: Array, name: str) -> Array:
    """The activation that a fused op names in an attribute."""
    if name not in _ACTIVATIONS:
        raise OpError(f"it has the unknown activation {name!r}. Export the model without fusing it.")
    return _ACTIVATIONS[name](x)


def _dot(x: Array, y: Array, x_axes: tuple[int, ...], y_axes: tuple[int, ...], batch: int = 0) -> Array:
    left, right = factors(x, y)
    return lax.dot_general(left, right, ((x_axes, y_axes), (tuple(range(batch)),) * 2), preferred_element_type=x.dtype)


@rule("matmul", lod="x", padding=Pads(_padding.matmul, "transpose_x transpose_y"), autocast=("x", "y"))
def matmul(x: Array, y: Array, *, transpose_x: bool = False, transpose_y: bool = False) -> Array:
    if not x.ndim or not y.ndim:
        raise OpError("it cannot multiply a 0-d tensor. Use an elementwise product.")
    dtype = jnp.result_type(x, y)
    if jnp.issubdtype(dtype, jnp.integer):  # Paddle multiplies integers as float32, and so rounds large ones
        with context.nested(half=None):
            out = matmul(x.astype(jnp.float32), y.astype(jnp.float32), transpose_x=transpose_x, transpose_y=transpose_y)
        return out.astype(jnp.promote_types(dtype, jnp.int32))
    x, y = x.astype(dtype), y.astype(dtype)
    x_axis, y_axis = -1 - (transpose_x and x.ndim > 1), -1 - (not transpose_y and y.ndim > 1)
    if x.ndim == 1 or y.ndim <= 2:
        return _dot(x, y, (x.ndim + x_axis,), (y.ndim + y_axis,))
    batch = jnp.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    x, y = (jnp.broadcast_to(z, batch + z.shape[-2:]) for z in (x, y))
    return _dot(x, y, (x.ndim + x_axis,), (y.ndim + y_axis,), len(batch))


@rule(
    "matmul_grad",
    outputs=("x_grad", "y_grad"),
    lod="x",
    autocast=("x", "y", "out_grad"),
    padding=Pads(zero_filled("matmul"), "transpose_x transpose_y"),
)
def matmul_grad(
    x: Array, y: Array, out_grad: Array, *, transpose_x: bool = False, transpose_y: bool = False
) -> tuple[Array, Array]:
    """Each gradient is one product that has its operand's layout, where a derived one would end in a transpose."""
    transpose_x, transpose_y = transpose_x and x.ndim > 1, transpose_y and y.ndim > 1
    a = jnp.conj(x if x.ndim > 1 else x[None, :])
    b = jnp.conj(y if y.ndim > 1 else y[:, None])
    if b.ndim == 2 and not transpose_x:
        a = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
    batch = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    grad = out_grad.reshape(*batch, a.shape[-2 + transpose_x], b.shape[-1 - transpose_y])
    if transpose_x:
        a_grad = matmul(b, grad, transpose_x=transpose_y, transpose_y=True)
    else:
        a_grad = matmul(grad, b, transpose_y=not transpose_y)
    if transpose_y:
        b_grad = matmul(grad, a, transpose_x=True, transpose_y=transpose_x)
    else:
        b_grad = matmul(a, grad, transpose_x=not transpose_x)
    return sum_to(a_grad, a).reshape(x.shape), sum_to(b_grad, b).reshape(y.shape)


@rule(
    "scaled_matmul",
    lod="x",
    grad=Vjp(),
    autocast=("x", "y"),
    padding=Pads(_padding.matmul, "transpose_x transpose_y alpha"),
)
def scaled_matmul(
    x: Array,
    y: Array,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    head_number: int = 1,
) -> Array:
    """The `matmul` of Paddle 1. With several heads, it joins the products of slices of its operands side by side."""
    if head_number > 1:
        x, y = (z.mT if flag else z for z, flag in ((x, transpose_x), (y, transpose_y)))
        parts = zip(jnp.split(x, head_number, -1), jnp.split(y, head_number, -2 if x.shape[-1] == y.shape[-2] else -1))
        out = jnp.concatenate([matmul(*pair) for pair in parts], -1)
    else:
        # A transposed vector is a column on the left and a row on the right.
        a, b = (x[None, :] if x.ndim == 1 else x), (y[:, None] if y.ndim == 1 else y)
        out = jnp.asarray(matmul(a, b, transpose_x=transpose_x, transpose_y=transpose_y))
        unit = [axis for axis, z in ((-2, x), (-1, y)) if z.ndim == 1 and out.shape[axis] == 1]
        out = out.squeeze(unit)
    return out if alpha == 1 else (out * alpha).astype(out.dtype)


def as_matrix(x: Array, axis: int) -> Array:
    """The axes before `axis` become the rows, and the rest the columns."""
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@rule("mul", lod="x", padding=Pads(_padding.dense_layer, "x_num_col_dims y_num_col_dims"), autocast=("x", "y"))
def mul(x: Array, y: Array, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Array:
    out = matmul(as_matrix(x, x_num_col_dims), as_matrix(y, y_num_col_dims))
    return out.reshape(x.shape[:x_num_col_dims] + y.shape[y_num_col_dims:])


@rule(
    "mul_grad",
    outputs=("x_grad", "y_grad"),
    lod="x",
    autocast=("x", "y", "out_grad"),
    padding=Pads(zero_filled("mul"), "x_num_col_dims y_num_col_dims"),
)
def mul_grad(
    x: Array, y: Array, out_grad: Array, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1
) -> tuple[Array, Array]:
    x_grad, y_grad = matmul_grad(as_matrix(x, x_num_col_dims), as_matrix(y, y_num_col_dims), out_grad)
    return x_grad.reshape(x.shape), y_grad.reshape(y.shape)


@rule(
    "fc",
    lod="input",
    padding=Pads(_padding.dense_layer, "bias in_num_col_dims activation_type padding_weights"),
    autocast=("input", "w", "bias"),
)
def fc(
    input: Array,
    w: Array,
    bias: Array | None = None,
    *,
    in_num_col_dims: int = 1,
    activation_type: str = "",
    padding_weights: bool = False,
) -> Array:
    # Padded weights have four more rows and columns, which are not used.
    out = mul(input, w[:-4, :-4] if padding_weights else w, x_num_col_dims=in_num_col_dims)
    return activate(out if bias is None else out + bias.reshape(-1), activation_type)


@rule("linear_v2", grad=Vjp(), autocast=("x", "weight", "bias"), padding=Pads(_padding.linear, "transpose_weight"))
def linear(x: Array, weight: Array, bias: Array, *, transpose_weight: bool = False) -> Array:
    return matmul(x, weight, transpose_y=transpose_weight) + bias
