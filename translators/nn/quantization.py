"""Simulated quantization: levels are kept in floats. A scale is the magnitude that the highest level stands for."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp

from jaxexec._core.values import absolute
from jaxexec.rules import Array, OpError, Pads, namespace, rule

from .._shared.dtypes import widen
from .._shared.padding import pointwise
from .._shared.rounding import quotient
from ..math.elementary import rounded

FLOAT8 = {448: jnp.float8_e4m3fn, 57344: jnp.float8_e5m2}  # Paddle knows them by their highest value
AVERAGED = ("out", "out_scale", "out_state", "out_accum")
LINEAR = ("y", "out_state", "out_accum", "out_scale")
_SUMS = "in_accum in_state moving_rate"
_GIVEN_SCALE = Pads(pointwise, f"{_SUMS} bit_length qmax round_type only_observer", quant_axis=lambda axis: axis < 0)
_linear = partial(
    rule, outputs=LINEAR, lod="x", light=True, padding=_GIVEN_SCALE, statistics=("scale", "in_accum", "in_state")
)

Quantizer = Callable[[Array, Array, int, int], Array]  # of a tensor, its scale, the highest level and the round_type


def _highest(bit_length: int) -> int:
    return (1 << (bit_length - 1)) - 1


def _along(scale: Array, x: Array, axis: int = -1) -> Array:
    """Shaped to broadcast against `x`: one scale for each index of `axis`, or if that is negative one for all."""
    if axis < 0:
        return scale.reshape(-1)[0]
    if scale.size != x.shape[axis]:
        raise OpError(f"it has {scale.size} scales for the {x.shape[axis]} channels on axis {axis}")
    return scale.reshape(-1, *[1] * (x.ndim - axis - 1))


def _abs_max(x: Array, axis: int = -1) -> Array:
    others = tuple(other for other in range(x.ndim) if other != axis)
    return absolute(x).max(others, initial=0).reshape(-1)


@rule("quantization.scale", light=True)
def only_scale(scale: Array) -> Array:
    return namespace(scale).asarray(scale.reshape(-1)[0])


@rule("quantization.factor", light=True)
def level_factor(scale: Array, *, highest: int) -> Array:
    """What turns a value into its level."""
    return highest * (1 / namespace(scale).where(scale <= 1e-30, scale + 1e-6, scale))


@rule("quantization.levels", elementwise=True, jumps=("x",))
def to_levels(x: Array, factor: Array, bound: Array | None = None, *, lowest: int, highest: int) -> Array:
    """With a bound, `x` is first held within it, and ties go away from zero."""
    xp = namespace(x, factor)
    x = x if bound is None else xp.minimum(xp.maximum(x, -bound), bound)
    return rounded(factor * x, half_to_even=bound is None).clip(lowest, highest)


@rule("quantization.values", elementwise=True)
def from_levels(x: Array, scale: Array, *, highest: float) -> Array:
    return quotient(x * scale, highest)


@rule("quantization.step", light=True)
def step_of_product(first: Array, second: Array, *, highest: float, shape: Sequence[int]) -> Array:
    """What 1 stands for in a product of levels. The second operand has one scale, or one for each output."""
    outputs = math.prod(shape)
    if outputs > 1 and second.size != outputs:
        raise OpError(f"its weight has {second.size} scales for its {outputs} channels")
    step = first.reshape(-1)[:1] / highest * second.reshape(-1)[:outputs]
    return step.astype("float32").reshape(shape)


def _quantize(x: Array, scale: Array, highest: int, round_type: int) -> Array:
    wide, xp = widen(x), namespace(x, scale)
    scale = scale.astype(wide.dtype)
    factor = level_factor(scale, highest=highest)
    if round_type == 1:  # clips first, and rounds ties away from zero
        levels = rounded(factor * xp.clip(wide, -scale, scale), half_to_even=False)
    elif highest in FLOAT8:
        levels = (factor * wide).clip(-highest, highest).astype(FLOAT8[highest])
    else:
        levels = xp.rint(factor * wide).clip(-highest - 1, highest)
    return levels.astype(x.dtype)


def _dequantize(x: Array, scale: Array, highest: float) -> Array:
    return quotient(widen(x.astype(scale.dtype)) * widen(scale), highest).astype(scale.dtype)


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _round_trip(x: Array, scale: Array, highest: int, round_type: int) -> Array:
    return _dequantize(_quantize(x, scale, highest, round_type), scale, highest).astype(x.dtype)


@_round_trip.defjvp
def _round_trip_jvp(highest: int, round_type: int, primals: Array, tangents: Array) -> tuple[Array, Array]:
    return _round_trip(primals[0], primals[1], highest, round_type), tangents[0]


@rule("straight_through_estimator_grad")
def straight_through_estimator_grad(out_grad: Array) -> Array:
    """The gradient of every op that quantizes and then dequantizes, which it takes for the identity."""
    return out_grad


def _moving_average(x: Array, accum: Array | None, state: Array | None, rate: float) -> tuple[Array, Array, Array]:
    """The new scale, state and accumulator."""
    if accum is None or state is None:
        raise OpError("it is in training mode and has no running sums. Export the model in evaluation mode.")
    state, accum = rate * state.reshape(1) + 1, rate * accum.reshape(1) + _abs_max(x).astype(accum.dtype)
    return accum / state, state, accum


def _register(prefix: str, quantizer: Quantizer) -> None:
    """The ops that differ only in where their scale comes from."""

    @rule(f"fake_{prefix}_abs_max", outputs=("out", "out_scale"), light=True, jumps=("x",))
    def abs_max(x: Array, *, bit_length: int = 8, round_type: int = 1) -> tuple[Array, Array]:
        scale = _abs_max(x)
        return quantizer(x, _along(scale, x), _highest(bit_length), round_type), scale

    @rule(
        f"fake_channel_wise_{prefix}_abs_max",
        outputs=("out", "out_scale"),
        light=True,
        statistics=("in_scale",),
        jumps=("x",),
    )
    def channel_wise_abs_max(
        x: Array, in_scale: Array | None = None, *, bit_length: int = 8, round_type: int = 1, quant_axis: int = 0
    ) -> tuple[Array, Array]:
        scale = _abs_max(x, quant_axis) if in_scale is None else in_scale
        return quantizer(x, _along(scale, x, quant_axis), _highest(bit_length), round_type), scale

    @rule(
        f"fake_{prefix}_moving_average_abs_max",
        jumps=("x",),
        outputs=AVERAGED,
        padding=Pads(pointwise, f"{_SUMS} bit_length round_type", is_test=[True]),
        statistics=("in_scale", "in_accum", "in_state"),
    )
    def moving_average_abs_max(
        x: Array,
        in_scale: Array,
        in_accum: Array | None = None,
        in_state: Array | None = None,
        *,
        moving_rate: float = 0.9,
        bit_length: int = 8,
        is_test: bool = False,
        round_type: int = 1,
    ) -> tuple[Array | None, ...]:
        state = (in_scale, in_state, in_accum) if is_test else _moving_average(x, in_accum, in_state, moving_rate)
        return quantizer(x, _along(state[0], x), _highest(bit_length), round_type), *state


_register("quantize", _quantize)
_register("quantize_dequantize", _round_trip)


@rule("fake_quantize_range_abs_max", outputs=("out", "out_scale", "out_scales"), statistics=("in_scale",), jumps=("x",))
def fake_quantize_range_abs_max(
    x: Array,
    in_scale: Array,
    iter: Array | None = None,
    window: Array | None = None,
    *,
    window_size: int = 10000,
    bit_length: int = 8,
    is_test: bool = False,
    round_type: int = 1,
) -> tuple[Array, Array, Array | None]:
    """The scale is the largest of the last steps. `window` holds theirs, as it was before this one."""
    scale = in_scale
    if not is_test:
        if iter is None:
            raise OpError("it is in training mode and has no step counter. Export the model in evaluation mode.")
        window = jnp.zeros(window_size, x.dtype) if window is None else window
        step, current = iter.reshape(()), _abs_max(x)
        leaving, window = window[step % window_size], jnp.asarray(window).at[step % window_size].set(current[0])
        rest = _abs_max(jnp.where(jnp.arange(window_size) < step, window, 0))
        scale = jnp.where(scale < current, current, jnp.where(absolute(leaving - scale) < 1e-6, rest, scale))
    return _quantize(x, _along(scale, x), _highest(bit_length), round_type), scale, window


@rule("moving_average_abs_max_scale", padding=Pads(pointwise, _SUMS, is_test=[True]), outputs=AVERAGED)
def moving_average_abs_max_scale(
    x: Array,
    in_accum: Array | None = None,
    in_state: Array | None = None,
    *,
    moving_rate: float = 0.9,
    is_test: bool = False,
) -> tuple[Array | None, ...]:
    return x, *((None, in_state, in_accum) if is_test else _moving_average(x, in_accum, in_state, moving_rate))


@_linear("quantize_linear", jumps=("x",))
def quantize_linear(
    x: Array,
    scale: Array,
    in_accum: Array | None = None,
    in_state: Array | None = None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmax: int | None = None,
    round_type: int = 0,
    is_test: bool = True,
    only_observer: bool = False,
    moving_rate: float = 0.9,
) -> tuple[Array | None, ...]:
    if not is_test and quant_axis < 0:
        scale, in_state, in_accum = _moving_average(x, in_accum, in_state, moving_rate)
    elif not is_test:
        scale = _abs_max(x, quant_axis)
    y = x if only_observer else _quantize(x, _along(scale, x, quant_axis), qmax or _highest(bit_length), round_type)
    return y, in_state, in_accum, scale


@_linear("dequantize_linear")
def dequantize_linear(
    x: Array,
    scale: Array,
    in_accum: Array | None = None,
    in_state: Array | None = None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmax: int | None = None,
    only_observer: bool = False,
) -> tuple[Array | None, ...]:
    y = x if only_observer else _dequantize(x, _along(scale, x, quant_axis), qmax or _highest(bit_length))
    return y, in_state, in_accum, scale


@rule("fake_dequantize_max_abs", light=True, padding=Pads(pointwise, "max_range"), lod="x", statistics=("scale",))
def fake_dequantize_max_abs(x: Array, scale: Array, *, max_range: float) -> Array:
    return _dequantize(x, _along(scale, x), max_range)


@rule("fake_channel_wise_dequantize_max_abs", light=True, lod="x", statistics=("scales",))
def fake_channel_wise_dequantize_max_abs(
    x: Array, scales: Sequence[Array], *, quant_bits: Sequence[int] = (8,), quant_axis: int = 0, x_num_col_dims: int = 1
) -> Array:
    """One scale is a weight's. With two, `x` is the product of a weight and an activation, whose scales they are."""
    if len(scales) == 1:
        return _dequantize(x, _along(scales[0], x, quant_axis), _highest(quant_bits[0]))
    highest = _highest(quant_bits[0]) * _highest(quant_bits[1])
    return _dequantize(x * _along(scales[0], x, x_num_col_dims), _along(scales[1], x), highest)


@rule("dequantize_log", lod="x")
def dequantize_log(x: Array, dict: Array) -> Array:
    """The top bit of each int8 is the sign, and the rest an index into the table of magnitudes."""
    magnitudes = dict[x.astype(jnp.int32) % 128]
    return jnp.where(x < 0, -magnitudes, magnitudes)
