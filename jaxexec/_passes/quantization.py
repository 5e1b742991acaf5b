"""Writing the quantization of activations as elementwise ops, which can be padded, and fuse with the op before them.

The arithmetic is that of the rules, step for step. Weights need no rewrite: their ops are light, and so run only once.
"""

from typing import Any

import numpy as np

from jaxexec._core.ir import Op, Region, Type, Value, type_of, values_in
from jaxexec._passes.constant_folding import fold_constants
from jaxexec._passes.manager import Pass, Weights
from jaxexec._passes.rewrite import Match, RewriteBuilder, apply_rewrites, require, rewrite

_FLOAT32 = np.dtype("float32")
_BITS: dict[str, Any] = {"bit_length": list(range(2, 17))}
_PER_TENSOR: dict[str, Any] = _BITS | {"quant_axis": lambda axis: axis < 0}
_UNUSED = "in_accum in_state moving_rate round_type"


def highest_level(op: Op) -> int:
    highest = op.args.get("qmax") or (1 << (op["bit_length"] - 1)) - 1
    require(highest & (highest + 1) == 0, "its levels are those of a float type")
    return int(highest)


def _require_only_result(op: Op) -> None:
    require(not any(map(any, op.results[1:])) and op.result, "one of its further results is read")


def _scale(b: RewriteBuilder, op: Op, scale: Any) -> Value:
    _require_only_result(op)
    require(not b.is_fixed(op["x"]), "its input is a weight")
    require(type_of(op["x"]).dtype == type_of(scale).dtype == _FLOAT32, "it is not in float32")
    return b.emit("quantization.scale", op, Value("scale", Type(dtype=_FLOAT32, shape=())), scale=scale)


def _step(b: RewriteBuilder, name: str, **args: Any) -> Value:
    return b.emit(name, b.replaced, Value(b.replaced.outputs[0].name, type_of(b.replaced["x"])), **args)


def _quantized(b: RewriteBuilder, op: Op, scale: Value) -> Value:
    highest, bound = highest_level(op), {"bound": scale} if op["round_type"] == 1 else {}
    factor = b.emit("quantization.factor", op, Value("factor", scale.type), scale=scale, highest=highest)
    return _step(b, "quantization.levels", x=op["x"], factor=factor, **bound, lowest=-highest - 1, highest=highest)


@rewrite(
    Match("quantize_linear dequantize_linear", f"{_UNUSED} quant_axis bit_length qmax", only_observer=[True]),
    Match("moving_average_abs_max_scale", _UNUSED, is_test=[True]),
)
def drop_observer(b: RewriteBuilder, op: Op) -> Value:
    _require_only_result(op)
    return b.add("assign", x=op["x"])


@rewrite(
    Match("quantize_linear", f"{_UNUSED} qmax", **_PER_TENSOR),
    Match("fake_quantize_moving_average_abs_max", _UNUSED, is_test=[True], **_BITS),
    Match("fake_quantize_range_abs_max", "iter window window_size round_type", is_test=[True], **_BITS),
)
def quantize_by_steps(b: RewriteBuilder, op: Op) -> Value:
    return _quantized(b, op, _scale(b, op, op.args.get("in_scale", op.args.get("scale"))))


@rewrite(Match("dequantize_linear", f"{_UNUSED} qmax", **_PER_TENSOR), Match("fake_dequantize_max_abs", "max_range"))
def dequantize_by_steps(b: RewriteBuilder, op: Op) -> Value:
    highest = op["max_range"] if "max_range" in op.args else highest_level(op)
    return _step(b, "quantization.values", x=op["x"], scale=_scale(b, op, op["scale"]), highest=highest)


@rewrite(Match("fake_channel_wise_dequantize_max_abs", "quant_bits quant_axis x_num_col_dims"))
def dequantize_product_by_steps(b: RewriteBuilder, op: Op) -> Value:
    scales = list(values_in(op["scales"]))
    require(len(scales) == len(op["quant_bits"]) == 2, "it has not the scales of a weight and an activation")
    (by_channel, scale), axis, sizes = scales, op["x_num_col_dims"], type_of(op["x"]).shape or ()
    scale = _scale(b, op, scale)
    require(op["x"] not in b.guessed and 0 <= axis < len(sizes), "the axis of its channels is not known")
    require(type_of(by_channel) == Type(dtype=_FLOAT32, shape=(sizes[axis],)), "it has no scale for each channel")
    shape = (*[1] * axis, sizes[axis], *[1] * (len(sizes) - axis - 1))
    by_channel = b.emit("reshape", op, Value("scales", Type(dtype=_FLOAT32, shape=shape)), x=by_channel, shape=shape)
    first, second = ((1 << (bits - 1)) - 1 for bits in op["quant_bits"])
    x = _step(b, "multiply", x=op["x"], y=by_channel)
    return _step(b, "quantization.values", x=x, scale=scale, highest=first * second)


@rewrite(Match("fake_quantize_dequantize_moving_average_abs_max", _UNUSED, is_test=[True], **_BITS))
def round_trip_by_steps(b: RewriteBuilder, op: Op) -> Value:
    require(b.fixed, "it may be differentiated, and rounding has no slope")
    scale = _scale(b, op, op["in_scale"])
    return _step(b, "quantization.values", x=_quantized(b, op, scale), scale=scale, highest=highest_level(op))


@rewrite(Match("clip", "min max"))
def round_and_clip(b: RewriteBuilder, op: Op) -> Value:
    """As oneDNN's int8 ops are written out."""
    rounding, ends = b.producer(op["x"], Match("round")), (op["min"], op["max"])
    require(rounding and type_of(op["x"]).dtype == _FLOAT32 and not b.is_fixed(op["x"]), "it follows no rounding")
    require(
        all(isinstance(end, int | float) and abs(end) < 2**16 and end % 1 == 0 for end in ends),
        "its ends are not levels",
    )
    require(ends[0] <= ends[1], "its max is less than its min")
    assert rounding
    scaling = b.producer(rounding["x"], Match("scale", scale=lambda scale: isinstance(scale, int | float)))
    x, factor = (scaling["x"], scaling["scale"]) if scaling else (rounding["x"], 1)
    return _step(
        b, "quantization.levels", x=x, factor=np.array(factor, _FLOAT32), lowest=int(ends[0]), highest=int(ends[1])
    )


_REWRITES = [
    round_and_clip,
    drop_observer,
    quantize_by_steps,
    dequantize_by_steps,
    dequantize_product_by_steps,
    round_trip_by_steps,
]


def _quantization(region: Region, weights: Weights) -> Region:
    if not any("quantize" in op.name or "abs_max" in op.name or op.name == "round" for op in region.walk()):
        return region
    return fold_constants(apply_rewrites(_REWRITES, region, weights))


QUANTIZATION: Pass = ("quantization", _quantization)
