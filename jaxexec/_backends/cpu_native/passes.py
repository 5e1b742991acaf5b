"""The work on weights that is done once: folding batch norms into a factor and a shift, and packing."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from jaxexec._backends.cpu_native.lowerings import lowering_of
from jaxexec._backends.cpu_native.precision import (
    COMPUTED_PRODUCTS,
    CONVOLUTIONS,
    Choice,
    choose_for_layer,
    choose_for_matmul,
    choose_for_trained_filter,
)
from jaxexec._core.ir import Op, Region, Type, Value, type_of, values_in
from jaxexec._core.registry import builtin
from jaxexec._core.traits import WINDOW
from jaxexec._passes.builder import fixed_values
from jaxexec._passes.fold_batch_norm import NORM, TRANSPOSED, affine_after
from jaxexec._passes.precision import HALVES, Permission
from jaxexec._passes.rewrite import Declined, Match, RewriteBuilder, float32_shape, require, rewrite
from jaxexec.rules import Array, ChannelsLast, Pads, rule
from jaxexec.translators.nn._padding import per_channel


@rule("native.affine", padding=Pads(per_channel, "data_format"), layout=ChannelsLast())
def affine(x: Array, affine: Array, *, data_format: str = "NCHW") -> Array:
    """`affine` has each channel's factor, then its shift."""
    factor, shift = affine.reshape(2, -1, *[1] * (x.ndim - 2) * (data_format == "NCHW"))
    return (x * factor + shift).astype(x.dtype)


@rewrite(Match("conv2d", f"{WINDOW} dilations groups"), TRANSPOSED, NORM)
def fold_affine(b: RewriteBuilder, op: Op) -> Value:
    """The filter stays as it is, so that its packed form can stand in for the variable."""
    if NORM(op):
        require(
            type_of(op["x"]).dtype == np.float32 and len(type_of(op["x"]).shape or ()) == 4, "it has no float32 image"
        )
        x, (channels,) = op["x"], float32_shape(op, "mean", 1)
        folded = affine_after(b, x, channels, first=op)
    else:
        x, channels = op.result, float32_shape(op, "filter", 4)[TRANSPOSED(op)]
        folded = affine_after(b, x, channels)
    return b.add("native.affine", x=x, affine=b.add("cast", x=folded, dtype=np.dtype("float32")))


@rewrite(Match("batch_norm_inference_grad", "scale bias out_grad epsilon data_format"))
def frozen_norm_grad(b: RewriteBuilder, op: Op) -> Value:
    """It only scales the gradient, so the forward pass need not store `x`."""
    require(op.outputs == (op.result,), "the gradient of its scale or its bias is read")
    require(type_of(op["out_grad"]).dtype == np.float32, "it is not in float32")
    zeros = np.zeros(float32_shape(op, "variance", 1), np.float32)
    kept = {name: op[name] for name in ("variance", "scale", "epsilon", "data_format")}
    return b.add("batch_norm_inference", x=op["out_grad"], mean=zeros, **kept)


@rewrite(Match("weight_only_linear", "bias weight_dtype arch group_size"))
def weight_only_in_float32(b: RewriteBuilder, op: Op) -> Value:
    """Such models come in half precision, and the kernels take float32."""
    half, wide = type_of(op["x"]).dtype, Type(dtype=np.dtype("float32"))
    require(half in HALVES.values(), "its input is not in half precision")
    x = b.emit("cast", op, Value(op["x"].name, replace(op["x"].type, dtype=wide.dtype)), x=op["x"], dtype=wide.dtype)
    product = b.clone(op, Value("product", wide), x=x, bias=None)
    product = b.emit("cast", op, Value("product", Type(dtype=half)), x=product, dtype=half)
    return product if op["bias"] is None else b.add("add", x=product, y=op["bias"])


def pack_weights(region: Region, weights: Collection[Value], permission: Permission) -> Region:
    """Each product also gets the type that it runs in. Weights that a loop or a branch reads are packed outside it."""
    fixed, packed = fixed_values(region, weights), dict[tuple[Any, ...], Value]()
    producers = {value: op for op in region.walk() for value in op.outputs}
    ops, is_training = list[Op](), region.has_gradients

    def packed_once(op: Op, packing: Any, *operands: Value) -> Value:
        if (key := (packing, *operands)) not in packed:
            packed[key] = Value(operands[0].name, operands[0].type)
            given = dict(zip(("weight", "scales"), operands), packing=packing)
            ops.append(Op(builtin("native.pack"), given, ((packed[key],),), op.origin))
        return packed[key]

    def with_each_packed(op: Op, name: str) -> Op:
        """For an operand that is a list of weights."""
        found = [(weight, _packing_for(op.with_args(**{name: weight}), fixed)) for weight in op[name]]
        return op.with_args(**{name: tuple(packed_once(op, how[1], one) if how else one for one, how in found)})

    def with_packed(op: Op) -> Op:
        if op.regions:
            return op.map_regions(lambda inner: replace(inner, ops=tuple(map(with_packed, inner.ops))))
        if (lowering := lowering_of(op)) and lowering.packs and isinstance(op.args.get(lowering.packs[0]), tuple):
            return with_each_packed(op, lowering.packs[0])
        names, plain = _packing_for(op, fixed) or ([], None)
        precision, choice = permission.of(op.origin), Choice(getattr(plain, "runs_in", ""))
        if plain and op.rule.autocast:
            choice = choose_for_layer(op, plain, precision, producers)
        elif op.name in COMPUTED_PRODUCTS or (is_training and op.name in ("flash_attn", "flash_attn_grad")):
            choice = choose_for_matmul(op, precision, producers, is_training)
        elif is_training and op.name in CONVOLUTIONS:
            choice = choose_for_trained_filter(op, precision)
        if choice.runs_in:
            op = replace(op, origin=replace(op.origin, runs_in=choice.runs_in))
        if not plain:
            return op
        return op.with_args(**{names[0]: packed_once(op, choice.packing or plain, *(op[name] for name in names))})

    for op in region.ops:
        ops.append(with_packed(op))
    return replace(region, ops=tuple(ops))


def _packing_for(op: Op, fixed: Collection[Value]) -> tuple[list[str], Any] | None:
    lowering = lowering_of(op)
    if not lowering or not lowering.packs or not op.has(lowering.accepts):
        return None
    names, packing_of = lowering.packs[0].split(), lowering.packs[1]
    # An op whose attributes are computed may become a host step, which could not read a packed weight.
    attributes = [arg for word, arg in op.args.items() if op.rule.params[word].static]
    if any(any(values_in(arg)) for arg in attributes):
        return None
    if not all(isinstance(op[name], Value) and op[name] in fixed for name in names):
        return None
    declared = op[names[0]].type
    if min(declared.shape or (0,)) <= 0 or declared.dtype != (np.int8 if names[1:] else np.float32):
        return None
    try:
        return names, packing_of(op, declared.shape)
    except Declined:
        return None
