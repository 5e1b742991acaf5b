"""Writing the quantization of activations as elementwise ops, which can be padded, and fuse with the op before them.

The arithmetic is that of the rules, step for step. Weights need no rewrite: their ops are light, and so run only once.
The pass follows the folding of batch norms, which would take in the first step and change its rounding.
"""

from functools import partial
from typing import Any

import numpy as np

from jaxexec._core.ir import Op, Type, Value, type_of
from jaxexec._passes.manager import Pass
from jaxexec._passes.rewrite import Match, RewriteBuilder, apply_rewrites, require, rewrite

_FLOAT32 = np.dtype("float32")
_PER_TENSOR: dict[str, Any] = {"quant_axis": lambda axis: axis < 0, "bit_length": list(range(2, 17))}
_UNUSED = "in_accum in_state moving_rate round_type"


def _highest(op: Op) -> int:
    highest = op.args.get("qmax") or (1 << (op["bit_length"] - 1)) - 1
    require(highest & (highest + 1) == 0, "its levels are those of a float type")
    return int(highest)


def _scale(b: RewriteBuilder, op: Op, name: str) -> Value:
    require(not any(map(any, op.results[1:])) and op.result, "one of its further results is read")
    require(not b.is_fixed(op["x"]), "its input is a weight")
    require(type_of(op["x"]).dtype == type_of(op[name]).dtype == _FLOAT32, "it is not in float32")
    return b.emit("quantization.scale", op, Value("scale", Type(dtype=_FLOAT32, shape=())), scale=op[name])


def _step(b: RewriteBuilder, name: str, **args: Any) -> Value:
    return b.emit(name, b.replaced, Value(b.replaced.outputs[0].name, type_of(b.replaced["x"])), **args)


def _quantized(b: RewriteBuilder, op: Op, scale: Value) -> Value:
    highest, x = _highest(op), op["x"]
    factor = b.emit("quantization.factor", op, Value("factor", scale.type), scale=scale, highest=highest)
    if op["round_type"] == 1:
        lowest = b.emit("scale", op, Value("lowest", scale.type), x=scale, scale=-1.0)
        x = _step(b, "minimum", x=_step(b, "maximum", x=x, y=lowest), y=scale)
    levels = _step(b, "round", x=_step(b, "multiply", x=x, y=factor), half_to_even=op["round_type"] != 1)
    return levels if op["round_type"] == 1 else _step(b, "clip", x=levels, min=-highest - 1.0, max=float(highest))


def _dequantized(b: RewriteBuilder, op: Op, levels: Any, scale: Value) -> Value:
    return _step(b, "divide", x=_step(b, "multiply", x=levels, y=scale), y=np.array(_highest(op), _FLOAT32))


@rewrite(Match("quantize_linear", f"{_UNUSED} qmax", **_PER_TENSOR))
def quantize_by_steps(b: RewriteBuilder, op: Op) -> Value:
    return _quantized(b, op, _scale(b, op, "scale"))


@rewrite(Match("dequantize_linear", f"{_UNUSED} qmax", **_PER_TENSOR))
def dequantize_by_steps(b: RewriteBuilder, op: Op) -> Value:
    return _dequantized(b, op, op["x"], _scale(b, op, "scale"))


@rewrite(Match("fake_quantize_dequantize_moving_average_abs_max", _UNUSED, is_test=[True], **_PER_TENSOR))
def round_trip_by_steps(b: RewriteBuilder, op: Op) -> Value:
    require(b.fixed, "it may be differentiated, and rounding has no slope")
    scale = _scale(b, op, "in_scale")
    return _dequantized(b, op, _quantized(b, op, scale), scale)


QUANTIZATION: Pass = (
    "quantization",
    partial(apply_rewrites, [quantize_by_steps, dequantize_by_steps, round_trip_by_steps]),
)
