"""Products of quantized operands, written as products of their levels. The scales then apply to the result.

The levels stay float32 in the IR, so the product means the same everywhere. A backend may compute it in integers.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxexec._core.ir import Op, Region, Type, Value, type_of
from jaxexec._core.traits import WINDOW, Rearranges
from jaxexec._passes.manager import Pass, Weights
from jaxexec._passes.quantization import highest_level
from jaxexec._passes.rewrite import Match, RewriteBuilder, apply_rewrites, require, rewrite

_FLOAT32 = np.dtype("float32")
_VALUES = Match("quantization.values", "highest")
_ROUND_TRIP = Match(
    "fake_quantize_dequantize_abs_max fake_channel_wise_quantize_dequantize_abs_max", "bit_length round_type quant_axis"
)
_BY_MAXIMUM = Match("fake_quantize_abs_max fake_channel_wise_quantize_abs_max", "bit_length round_type quant_axis")


class Scaled(NamedTuple):
    """A tensor that is `levels * scale / highest`. Each index of `axis` has a scale, unless that is negative."""

    levels: Any
    scale: Any
    highest: float
    axis: int = -1


def range_of_levels(value: Any, producers: Mapping[Value, Op]) -> tuple[float, float] | None:
    """The lowest and the highest, if the value is sure to hold only whole numbers and NaNs."""
    op = producers.get(value) if isinstance(value, Value) else None
    if not op or value is not op.result:
        return None
    if op.name == "transpose" or (isinstance(op.rule.integers, Rearranges) and op.name != "cast"):
        return range_of_levels(op.args.get("x"), producers)
    if op.name == "quantization.levels":
        return op["lowest"], op["highest"]
    if _BY_MAXIMUM(op):
        return -(1 << (op["bit_length"] - 1)), (1 << (op["bit_length"] - 1)) - 1
    return None


def _scaled(b: RewriteBuilder, value: Any) -> Scaled | None:
    if not isinstance(value, Value) or not (op := b.producers.get(value)):
        return None
    if value is not op.result or value.type.dtype != _FLOAT32:
        return None
    if _VALUES(op):
        return Scaled(op["x"], op["scale"], op["highest"])
    if _ROUND_TRIP(op):
        levels, scale = Value(value.name, value.type), Value("scale", Type(dtype=_FLOAT32))
        b.emit_with(op.name.replace("_dequantize", ""), op, [levels, scale], **op.args)
        return Scaled(levels, scale, highest_level(op), op["quant_axis"] if "quant_axis" in op.rule.params else -1)
    if Match("dequantize_linear", "in_accum in_state quant_axis bit_length qmax")(op):
        found = Scaled(op["x"], op["scale"], highest_level(op), op["quant_axis"])
    elif Match("fake_dequantize_max_abs", "max_range")(op):
        found = Scaled(op["x"], op["scale"], op["max_range"])
    elif Match("fake_channel_wise_dequantize_max_abs", "quant_bits quant_axis")(op) and isinstance(op["scales"], Value):
        found = Scaled(op["x"], op["scales"], (1 << (op["quant_bits"][0] - 1)) - 1, op["quant_axis"])
    else:
        return None
    if type_of(found.levels).dtype == _FLOAT32:
        return found
    return found._replace(levels=b.emit("cast", op, Value(value.name, value.type), x=found.levels, dtype=_FLOAT32))


def _axis_of_outputs(op: Op) -> int:
    """In the second operand."""
    if op.name.startswith("conv2d"):
        return int(op.name == "conv2d_transpose")
    return 0 if op.args.get("transpose_y") or op.args.get("transpose_weight") else 1


@rewrite(
    Match("conv2d", f"{WINDOW} dilations groups data_format"),
    Match("conv2d_transpose", f"{WINDOW} dilations output_size output_padding data_format"),
    Match("matmul", "transpose_x transpose_y"),
    Match("mul", "x_num_col_dims"),
    Match("linear_v2", "transpose_weight"),
)
def multiply_levels(b: RewriteBuilder, op: Op) -> Value:
    name, is_image = op.rule.autocast[1], op.name.startswith("conv2d")
    x, y = _scaled(b, op["x"]), _scaled(b, op[name])
    require(x and y and x.axis < 0, "its operands are not both quantized")
    assert x and y
    sizes, shape = type_of(op[name]).shape or (), tuple[int, ...]()
    if y.axis >= 0:
        require(len(sizes) == (4 if is_image else 2) and y.axis == _axis_of_outputs(op), "a sum has several scales")
        require(sizes[y.axis] > 0, "its outputs are not counted")
        shape = (1, sizes[y.axis], 1, 1) if is_image and not op["data_format"].endswith("C") else (sizes[y.axis],)
    elif is_image:
        shape = (1, 1, 1, 1)
    step = Value("step", Type(dtype=_FLOAT32, shape=shape))
    b.emit("quantization.step", op, step, first=x.scale, second=y.scale, highest=x.highest * y.highest, shape=shape)
    sums, product = (Value(op.outputs[0].name, type_of(op.result)) for _ in range(2))
    if op.name != "linear_v2":
        return b.add("multiply", x=b.clone(op, sums, x=x.levels, **{name: y.levels}), y=step)
    b.emit("matmul", op, sums, x=x.levels, y=y.levels, transpose_y=op["transpose_weight"])
    return b.add("add", x=b.emit("multiply", op, product, x=sums, y=step), y=op["bias"])


def _integer_products(region: Region, weights: Weights) -> Region:
    is_quantized = any("quantiz" in op.name for op in region.walk())
    return apply_rewrites([multiply_levels], region, weights) if is_quantized else region


INTEGER_PRODUCTS: Pass = ("integer_products", _integer_products)
