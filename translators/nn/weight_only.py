"""Weights of 8 or 4 bits, in the order in which Paddle's CUDA kernels read them.

A matrix [inputs, outputs] is stored as int8 [outputs * bits / 8, inputs]. That shape says nothing about the order of
the elements, which depends on `arch`, the GPU's compute capability.
"""

import jax.numpy as jnp
import numpy as np

from jaxexec.rules import Array, OpError, Pads, namespace, rule

from .._shared.padding import by_rows
from .._shared.rounding import quotient, rounded
from ..linalg.matmul import matmul

BITS = {"weight_only_int8": 8, "weight_only_int4": 4}
ROW_MAJOR, TILED = 70, (75, 80, 86, 89, 90)
TILE = 64  # inputs


def _bits(algo: str) -> int:
    if algo not in BITS:
        raise OpError(f"the algorithm {algo!r} is not supported. Quantize with weight_only_int8 or weight_only_int4.")
    return BITS[algo]


def _layout(inputs: int, outputs: int, bits: int, arch: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The axes to split the matrix into, and their order in memory."""
    pairs = 16 // bits  # in a register, which holds the first of each pair and then the second
    if inputs % TILE or outputs % 16:
        raise OpError(f"a weight of [{inputs}, {outputs}] does not fill its tiles. Pad it to multiples of [64, 16].")
    if arch == ROW_MAJOR:
        return (inputs * outputs // (2 * pairs), pairs, 2), (0, 2, 1)
    if arch not in TILED:
        raise OpError(f"the layout of weights for arch={arch} is not supported. Quantize with arch=80.")
    return (inputs // TILE, 8 // pairs, pairs, 4, 2, outputs // pairs, pairs), (5, 0, 6, 1, 3, 4, 2)


def stored(levels: Array, bits: int, arch: int) -> Array:
    """A matrix of levels as Paddle keeps it."""
    inputs, outputs = levels.shape
    axes, order = _layout(inputs, outputs, bits, arch)
    codes = (levels + 2 ** (bits - 1)).astype(jnp.uint8).reshape(axes).transpose(order).reshape(-1)
    codes = codes if bits == 8 else codes[::2] | codes[1::2] << 4
    return codes.view(jnp.int8).reshape(outputs * bits // 8, inputs)


def levels_in(weight: Array, bits: int, arch: int) -> Array:
    """The matrix of int8 that is stored so."""
    inputs, outputs = weight.shape[1], weight.shape[0] * 8 // bits
    axes, order = _layout(inputs, outputs, bits, arch)
    codes = weight.view(np.uint8)
    codes = codes if bits == 8 else namespace(codes).stack([codes & 15, codes >> 4], -1)
    codes = codes.reshape([axes[axis] for axis in order]).transpose(np.argsort(order).tolist())
    return (codes.reshape(inputs, outputs) - np.uint8(2 ** (bits - 1))).view(np.int8)


def _for_each_input(scale: Array, inputs: int, group_size: int) -> Array:
    return (scale if group_size < 0 else jnp.repeat(scale, group_size, 0)[:inputs]).astype(jnp.float32)


def _restored(weight: Array, scale: Array, bits: int, arch: int, group_size: int) -> Array:
    if weight.dtype != jnp.int8 or weight.ndim != 2:
        raise OpError("its weight is not a matrix of int8. Pass what weight_quantize returns.")
    levels = levels_in(jnp.asarray(weight), bits, arch).astype(jnp.float32)
    inputs, outputs = levels.shape
    expected = (outputs,) if group_size < 0 else (-(-inputs // group_size), outputs)
    if scale.shape != expected:
        raise OpError(
            f"its scale has the shape {list(scale.shape)}, not {list(expected)}. "
            "Give it the bits and the group_size that the weight was quantized with."
        )
    return (levels * _for_each_input(scale, inputs, group_size)).astype(scale.dtype)


@rule("weight_quantize", outputs=("out", "scale"))
def weight_quantize(
    x: Array, *, algo: str = "weight_only_int8", arch: int = 80, group_size: int = -1, rounds_scale: bool = True
) -> tuple[Array, Array]:
    """Paddle 3 rounds the scale to the dtype of `x`, and Paddle 2 truncates it."""
    bits = _bits(algo)
    highest, inputs, wide = 2 ** (bits - 1) - 1, x.shape[0], jnp.asarray(x, jnp.float32)
    if group_size < 0:
        largest = abs(wide).max(0)
    else:
        largest = jnp.pad(abs(wide), ((0, -inputs % group_size), (0, 0))).reshape(-1, group_size, x.shape[1]).max(1)
    exact = quotient(largest, jnp.float32(highest))
    scale = rounded(exact.astype(x.dtype))
    if not rounds_scale:
        scale = jnp.where(scale > exact, jnp.nextafter(scale, jnp.zeros_like(scale)), scale)
    ratio = quotient(wide, _for_each_input(scale, inputs, group_size))
    whole = jnp.trunc(ratio)
    levels = jnp.clip(whole + jnp.trunc(2 * (ratio - whole)), -highest, highest)  # halves go away from zero
    # Under a scale of zero any level means zero. These are the ones that Paddle stores.
    levels = jnp.where(jnp.isfinite(ratio), levels, -highest if bits == 4 else jnp.where(ratio < 0, -highest, highest))
    return stored(levels, bits, arch), scale


@rule("weight_dequantize", statistics=("scale",))
def weight_dequantize(x: Array, scale: Array, *, algo: str = "weight_only_int8", group_size: int = -1) -> Array:
    """The op has no `arch`: Paddle's kernel always reads tiles."""
    return _restored(x, scale, _bits(algo), TILED[0], group_size)


@rule("weight_only_linear", padding=Pads(by_rows(), "bias weight_dtype arch group_size"))
def weight_only_linear(
    x: Array,
    weight: Array,
    weight_scale: Array,
    bias: Array | None = None,
    *,
    weight_dtype: str,
    arch: int = 80,
    group_size: int = -1,
) -> Array:
    if arch == ROW_MAJOR and group_size > 0:
        raise OpError("scales by group are not supported for arch=70. Quantize with arch=80.")
    restored = _restored(weight, weight_scale, _bits(f"weight_only_{weight_dtype}"), arch, group_size)
    out = matmul(x, restored.astype(x.dtype))
    return out if bias is None else out + bias
