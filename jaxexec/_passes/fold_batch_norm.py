"""Folding the batch norms, scales and biases after a convolution into its filter and one bias."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from jaxexec._core.ir import Op, Region, Type, Value
from jaxexec._core.traits import WINDOW, Pattern, channels_first
from jaxexec._passes.builder import ADD, MULTIPLY, Builder, aligned_shape, argument, fixed_values, type_of

Step = tuple[str, dict[str, Any]]  # a light rule that takes the (factor, bias) so far, and its other arguments

_CONVOLUTION = Pattern("conv2d", f"{WINDOW} dilations groups")
_TRANSPOSED = Pattern("conv2d_transpose", f"{WINDOW} dilations output_size output_padding")
_NORM = Pattern("batch_norm_inference", "scale bias epsilon", data_format=channels_first)


def fold_affines(region: Region, weights: Collection[Value]) -> Region:
    builder, fixed = Builder(region), fixed_values(region, weights)
    chains: dict[Op, tuple[Op, list[Step]]] = {}  # by the last op of each, where all its operands exist
    absorbed: set[Op] = set()
    for conv in region.ops:
        if not (channels := _channels(conv, fixed)):
            continue
        chain: list[Op] = [conv]
        steps: list[Step] = []
        while (reader := builder.only_reader(chain[-1].result)) and (
            step := _step(reader, chain[-1].result, channels, fixed)
        ):
            chain.append(reader)
            steps.append(step)
        if steps:
            chains[chain[-1]] = conv, steps
            absorbed.update(chain)
    for op in region.ops:
        if op in chains:
            _emit(builder, *chains[op], op)
        elif op not in absorbed:
            builder.ops.append(op)
    return builder.finish()


def _channels(op: Op, fixed: set[Value]) -> int:
    """The output channels of a convolution that can take a fold, else 0."""
    if not (_CONVOLUTION.matches(op) or _TRANSPOSED.matches(op)):
        return 0
    filter = op.args["filter"]
    if not isinstance(filter, Value) or filter not in fixed or filter.type.dtype != np.float32 or not filter.type.shape:
        return 0
    return max(filter.type.shape[_TRANSPOSED.matches(op)], 0)


def _step(op: Op, x: Value | None, channels: int, fixed: set[Value]) -> Step | None:
    others = {name: arg for name, arg in op.args.items() if arg is not x and name != "data_format"}
    if op.result is None or not fixed.issuperset(value for value in op.operands if value is not x):
        return None
    if _NORM.matches(op) and op.args["x"] is x:
        return "affine.then_normalize", others
    if ADD.matches(op) or MULTIPLY.matches(op):
        y = others.get("y", others.get("x"))
        shape = type_of(y).shape
        aligned = None if shape is None else aligned_shape(shape, argument(op, "axis"), 4)
        if type_of(y).dtype == np.float32 and aligned in ((1, channels, 1, 1), (1, 1, 1, 1)):
            return f"affine.then_{op.name}", {"y": y}
    return None


def _emit(builder: Builder, conv: Op, steps: list[Step], last: Op) -> None:
    filter, axis = conv.args["filter"], int(conv.name == "conv2d_transpose")
    channels = filter.type.shape[axis]
    affine: Any = np.array([[1.0] * channels, [0.0] * channels])
    for name, args in steps:
        affine = builder.emit(name, conv, affine=affine, **args)
    filter = builder.emit(
        "affine.scale_filter", conv, Value(filter.name, filter.type), filter=filter, affine=affine, axis=axis
    )
    bias = builder.emit(
        "affine.bias", conv, Value("bias", Type(dtype=filter.type.dtype, shape=(1, channels, 1, 1))), affine=affine
    )
    plain = builder.emit(conv.name, conv, conv.result, **{**conv.args, "filter": filter})
    builder.emit("add", last, last.result, x=plain, y=bias)
