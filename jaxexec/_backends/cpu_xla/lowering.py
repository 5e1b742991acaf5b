"""Replacing channels-last image ops by the forms that are fastest on a CPU, which are in `translators/tuned_*.py`."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from jaxexec._core.evaluate import rule_of
from jaxexec._core.ir import Op, Region, Value
from jaxexec._core.traits import WINDOW, Pattern, each
from jaxexec._passes.builder import Builder, argument, fixed_values, type_of

MIN_WINOGRAD_CHANNELS = 48  # channels; with fewer, the transforms cost what the products save

CONVOLUTION = Pattern("conv2d conv2d_grad", f"{WINDOW} out_grad dilations groups", data_format=["NHWC"])
SMALL_MAX_POOL = Pattern(
    "pool2d pool2d_grad", f"{WINDOW} out out_grad exclusive", kernel_size=each(1, 2, 3), data_format=["NHWC"]
)
_WINOGRAD = Pattern("conv2d", "paddings padding_algorithm", data_format=["NHWC"])
_TRANSPOSED = Pattern("conv2d_transpose", "strides", paddings=each(0), output_padding=each(0), data_format=["NHWC"])
MAX_WINOGRAD_EXTRA_BYTES = 64 << 20  # bytes by which the transformed filters of a program may exceed the plain ones


def lower_for_cpu(region: Region, weights: Collection[Value]) -> Region:
    lowering = _Lowering(region, weights)
    apart = {op.args["x"] for op in region.ops if _reduces(op) and isinstance(op.args["x"], Value)}
    apart |= _residuals(lowering)
    for op in region.ops:
        # XLA would fuse what feeds a reduction into it, products and all, and then compute it again for other readers.
        behind = {value: Value(value.name, value.type) for value in op.outputs if value in apart}
        op = replace(
            op,
            results=tuple(
                tuple(behind.get(value, value) if value else None for value in group) for group in op.results
            ),
        )
        if not (lowering.convolution(op) or lowering.transposed(op) or lowering.max_pool(op)):
            lowering.ops.append(op.map_regions(lambda inner: lower_for_cpu(inner, ())))
        for value, inner in behind.items():
            lowering.emit("cpu.barrier", op, value, x=inner)
    return lowering.finish()


def _reduces(op: Op) -> bool:
    if op.name == "softmax":
        return True
    return op.name == "pool2d" and (argument(op, "global_pooling") or argument(op, "adaptive"))


def _residuals(lowering: _Lowering) -> set[Value]:
    """The sums that are added to again and also read elsewhere. XLA would compute each from all the terms before it."""
    sums: set[Value] = set()
    found = set()
    for op in lowering.region.ops:
        terms = [value for value in op.operands if value not in lowering.fixed]
        is_sum = op.name == "add" and len(terms) == 2
        if is_sum:
            found |= {value for value in terms if value in sums and lowering.uses[value] > 1}
        if op.result and (is_sum or (len(terms) == 1 and terms[0] in sums and rule_of(op).elementwise)):
            sums.add(op.result)
    return found


def _filter_shape(op: Op) -> tuple[int, ...] | None:
    """The filter's shape, if the op is in float32."""
    shape = type_of(op.args["filter"]).shape
    usable = type_of(op.args["filter"]).dtype == np.float32
    return shape if usable and op.result and shape and len(shape) == 4 and min(shape) > 0 else None


def _winograd_tile(op: Op, shape: tuple[int, ...]) -> int:
    """The tile that pays, or 0. Larger tiles save more products, but few pixels do not repay their weights."""
    if not _WINOGRAD.matches(op) or shape[2:] != (3, 3) or min(shape[:2]) < MIN_WINOGRAD_CHANNELS:
        return 0
    sizes = (type_of(op.result).shape or (-1, -1, -1))[1:3]
    # Where the size is free, take it that there are twice the channels for each halving, as in most networks.
    pixels = math.prod(sizes) if min(sizes) > 0 else (3584 // max(shape[:2])) ** 2
    return 4 if pixels >= 24 * 24 else 2 if pixels >= 12 * 12 else 0


class _Lowering(Builder):
    def __init__(self, region: Region, weights: Collection[Value]) -> None:
        super().__init__(region)
        self.fixed, self.room = fixed_values(region, weights), MAX_WINOGRAD_EXTRA_BYTES

    def affords(self, tile: int, shape: tuple[int, ...]) -> bool:
        """Whether there is room for a filter's transform, which then takes it."""
        added = 4 * shape[0] * shape[1] * ((tile + 2) ** 2 - 9)
        if fits := tile > 0 and added <= self.room:
            self.room -= added
        return fits

    def convolution(self, op: Op) -> bool:
        if op.name != "conv2d" or not CONVOLUTION.matches(op) or not (shape := _filter_shape(op)):
            return False
        args = {name: arg for name, arg in op.args.items() if name != "data_format"}
        is_fixed = isinstance(args["filter"], Value) and args["filter"] in self.fixed
        if is_fixed and self.affords(tile := _winograd_tile(op, shape), shape):
            args = {name: arg for name, arg in args.items() if name not in ("strides", "dilations", "groups")}
            transformed = self.emit("cpu.winograd_filter", op, filter=args["filter"], tile=tile)
            self.emit("cpu.winograd", op, op.result, **args, transformed=transformed, tile=tile)
        else:
            args["filter"] = self.emit("transpose", op, x=args["filter"], perm=(2, 3, 1, 0))
            self.emit("cpu.conv2d", op, op.result, **args)
        return True

    def transposed(self, op: Op) -> bool:
        """A transposed convolution whose windows tile its result is a 1x1 convolution and a pixel shuffle."""
        if not _TRANSPOSED.matches(op) or not (shape := _filter_shape(op)) or argument(op, "strides") != shape[2:]:
            return False
        filter = self.emit("transpose", op, x=op.args["filter"], perm=(0, 2, 3, 1))
        filter = self.emit("reshape", op, x=filter, shape=(1, 1, shape[0], -1))
        blocks = self.emit("cpu.conv2d", op, x=op.args["x"], filter=filter)
        self.emit("cpu.depth_to_space", op, op.result, x=blocks, block=shape[2:])
        return True

    def max_pool(self, op: Op) -> bool:
        """Only for fixed weights: a maximum of taps shares its gradient among ties, which Paddle's does not."""
        if op.name != "pool2d" or not self.fixed or not op.result or op.result.type.dtype != np.float32:
            return False
        if not SMALL_MAX_POOL.matches(op):
            return False
        kept = ("x", "kernel_size", "strides", "paddings", "padding_algorithm")
        self.emit("cpu.max_pool2d", op, op.result, **{name: op.args[name] for name in kept if name in op.args})
        return True
