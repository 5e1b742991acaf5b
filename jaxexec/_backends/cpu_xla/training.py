"""Replacing channels-last ops of a training step by the forms in `translators/tuned_*.py`, for the CPU."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from jaxexec._backends.cpu_xla.lowering import CONVOLUTION, SMALL_MAX_POOL
from jaxexec._core.ir import Op, Region, Value
from jaxexec._passes.builder import argument, type_of

_FEW_PRODUCTS = 27  # for each element of a convolution's result


def lower_training(region: Region) -> Region:
    pooled = {x for op in region.ops if op.name == "pool2d_grad" and isinstance(x := op.args["x"], Value)}
    ops = (_convolution(op) or _max_pool(op, pooled) or op.map_regions(lower_training) for op in region.ops)
    return replace(region, ops=tuple(ops))


def _fits(op: Op, *operands: str) -> bool:
    """Whether the op is in float32, and has these operands."""
    given = all(op.args.get(name) is not None for name in operands)
    return given and type_of(op.args["x"]).dtype == np.float32


def _tuned(op: Op, name: str, kept: str) -> Op:
    return replace(op, name=f"cpu.{name}", args={word: op.args[word] for word in kept.split() if word in op.args})


def _convolution(op: Op) -> Op | None:
    """XLA's own gradient is left for full filters over many channels, where it is fast."""
    if op.name != "conv2d_grad" or not CONVOLUTION.matches(op) or not _fits(op, "out_grad"):
        return None
    shape, groups = type_of(op.args["filter"]).shape or (), argument(op, "groups")
    if len(shape) != 4 or min(shape) <= 0:
        return None
    taps = shape[2] * shape[3]
    simple = (taps == 1 or taps * shape[1] <= _FEW_PRODUCTS) if groups == 1 else shape[:2] == (groups, 1)
    kept = "x filter out_grad strides paddings padding_algorithm dilations groups"
    return _tuned(op, op.name, kept) if simple else None


def _max_pool(op: Op, pooled: Collection[Value]) -> Op | None:
    """The forward op too, if `pooled` shows that the program has its gradient."""
    forward = op.name == "pool2d" and isinstance(op.args["x"], Value) and op.args["x"] in pooled and _fits(op)
    if not forward and not (op.name == "pool2d_grad" and _fits(op, "out", "out_grad")):
        return None
    kept = "x out out_grad kernel_size strides paddings padding_algorithm"
    return _tuned(op, f"max_{op.name}", kept) if SMALL_MAX_POOL.matches(op) else None
