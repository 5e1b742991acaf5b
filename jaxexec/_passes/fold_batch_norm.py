"""Folding the batch norms, scales and biases after a convolution into its filter and one bias."""

from functools import partial
from typing import Any

import numpy as np

from jaxexec._core.ir import Op, Type, Value, type_of
from jaxexec._core.traits import WINDOW, channels_first
from jaxexec._core.values import aligned_shape
from jaxexec._passes import affine_ops  # noqa: F401 (registers the ops that this pass inserts)
from jaxexec._passes.manager import Pass
from jaxexec._passes.rewrite import (
    ADD,
    MULTIPLY,
    Match,
    RewriteBuilder,
    apply_rewrites,
    float32_shape,
    require,
    rewrite,
)

RuleCall = tuple[str, dict[str, Any]]  # a light rule that takes the (factor, bias) so far, and its other arguments

TRANSPOSED = Match("conv2d_transpose", f"{WINDOW} dilations output_size output_padding")
NORM = Match("batch_norm_inference", "scale bias epsilon", data_format=channels_first)


@rewrite(Match("conv2d", f"{WINDOW} dilations groups"), TRANSPOSED)
def fold_batch_norm(b: RewriteBuilder, conv: Op) -> Value:
    require(b.is_fixed(conv["filter"]), "its filter is not a weight")
    axis = int(TRANSPOSED(conv))
    channels = float32_shape(conv, "filter", 4)[axis]
    affine = affine_after(b, conv.result, channels)
    filter = conv["filter"]
    filter = b.emit(
        "affine.scale_filter", conv, Value(filter.name, filter.type), filter=filter, affine=affine, axis=axis
    )
    bias = Value("bias", Type(dtype=filter.type.dtype, shape=(1, channels, 1, 1)))
    b.emit("affine.bias", conv, bias, affine=affine)
    return b.add("add", x=b.clone(conv, Value(conv.outputs[0].name, type_of(conv.result)), filter=filter), y=bias)


def affine_after(b: RewriteBuilder, x: Value | None, channels: int, first: Op | None = None) -> Value:
    """The factors and biases of the chain of ops that follows `x`, or starts at `first`. The rewrite replaces it."""
    affine: Any = np.array([[1.0] * channels, [0.0] * channels])
    reader = first or b.only_reader(x)
    while reader and (step := _step(b, reader, x, channels)):
        affine, x = b.add(step[0], affine=affine, **step[1]), reader.result
        b.replaced, reader = reader, b.only_reader(x)  # every operand of the chain exists by its last op
    require(isinstance(affine, Value), "no batch norm, scale or bias is the only reader of its result")
    return affine


def _step(b: RewriteBuilder, op: Op, x: Value | None, channels: int) -> RuleCall | None:
    others = {name: arg for name, arg in op.args.items() if arg is not x and name != "data_format"}
    if op.result is None or not b.fixed.issuperset(value for value in op.operands if value is not x):
        return None
    if NORM(op) and op["x"] is x:
        return "affine.then_normalize", others
    if ADD(op) or MULTIPLY(op):
        y = others.get("y", others.get("x"))
        shape = type_of(y).shape
        aligned = None if shape is None else aligned_shape(shape, op["axis"], 4)
        if type_of(y).dtype == np.float32 and aligned in ((1, channels, 1, 1), (1, 1, 1, 1)):
            return f"affine.then_{op.name}", {"y": y}
    return None


FOLD_BATCH_NORM: Pass = ("fold_batch_norm", partial(apply_rewrites, [fold_batch_norm]))
