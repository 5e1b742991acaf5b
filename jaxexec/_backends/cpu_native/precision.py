"""Which type each product runs in. A precision is a permission: it is used where it is faster and keeps enough digits."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from jaxexec._backends.cpu_native.library import Dot, library
from jaxexec._backends.cpu_native.narrow_packing import Bfloat16, Int8, Levels, NarrowPacking, WidenedIntegers, WinogradBfloat16
from jaxexec._backends.cpu_native.packing import Packing
from jaxexec._core.ir import Op, Value, type_of
from jaxexec._passes.integer_products import range_of_levels
from jaxexec._passes.precision import may_be_depthwise
from jaxexec._passes.rewrite import Declined, note_attempt, profitable, require

import os
E=lambda n,d: int(os.environ.get(n,d))
MIN_RATE = 1.5  # times float32's, which pays for converting the input
MIN_BFLOAT16_DEPTH = E("BD",24)  # with less, converting the input and finishing the result take most of the time
MIN_COLUMNS = E("MC",8)  # that share the conversion of an input
MIN_INT8_INPUTS = E("I8",128)  # that share a scale, and the work of finding it and of applying it
MIN_INT8_COLUMNS = E("I8C",64)
MIN_WINOGRAD_CHANNELS = E("WC",32)
MIN_WIDENED_WEIGHTS = 1 << 17  # fewer stay in the cache, where their size does not matter
MAX_INT8_DEPTH = 1 << 16  # so that no sum leaves 32 bits


@dataclass(frozen=True)
class Choice:
    """`runs_in` says it in words, for a plan."""

    runs_in: str = ""
    packing: NarrowPacking | None = None


def choose(op: Op, plain: Packing | None, precision: str, producers: Mapping[Value, Op]) -> Choice:
    """For a product whose weight would be packed as `plain`, or which has none. The narrowest that suits it wins."""
    if not op.rule.autocast or (plain is None and op.name != "matmul"):
        return Choice(getattr(plain, "runs_in", ""))
    ranges = [range_of_levels(op[name], producers) for name in op.rule.autocast[: 1 if plain else 2]]
    tried: list[Callable[..., Choice]] = []
    if all(ranges):
        tried = [_integers if plain else _small_integers]
    elif precision in ("bfloat16", "int8") and not plain:
        tried = [_bfloat16_attention]
    elif precision in ("bfloat16", "int8"):
        tried = [_int8, _int8_weights] * (precision == "int8") + [_bfloat16_winograd, _bfloat16, _bfloat16_weights]
    for attempt in tried:
        name = attempt.__name__.lstrip("_")
        try:
            choice = attempt(op, plain, producers)
        except Declined as reason:
            note_attempt(name, op.origin, str(reason))
        else:
            note_attempt(name, op.origin, "")
            return choice
    return Choice()


def _fast_dot(type: str, least: float = MIN_RATE) -> Dot:
    dot = library().dot_of(type)
    require(dot, f"this CPU has no dot product of {type}")
    assert dot
    profitable(dot.rate >= least, f"this CPU's dot product of {type} is no faster than float32")
    return dot


def _require_wide(op: Op, plain: Packing) -> None:
    is_depthwise = plain.groups == 1 < op.args.get("groups", 1)
    require(not is_depthwise, "it is depthwise")
    profitable(plain.blocks[0] >= MIN_COLUMNS, "it has few outputs")


def _require_large_matrix(op: Op, plain: Packing) -> None:
    require(len(plain.shape) == 2, "it is no dense layer")
    profitable(math.prod(plain.shape) >= MIN_WIDENED_WEIGHTS, "its weights fit in the cache")


def _integers(op: Op, plain: Packing, producers: Any) -> Choice:
    lowest, highest = range_of_levels(op[op.rule.autocast[0]], producers)
    require(-128 <= lowest <= highest <= (127 if lowest < 0 else 255), "its levels take more than 8 bits")
    require(math.prod(plain.depth_shape) <= MAX_INT8_DEPTH, "its sums could overflow")
    _require_wide(op, plain)
    return Choice("int8", Levels(plain, _fast_dot("int8", least=1), (lowest, highest)))


def _small_integers(op: Op, _: None, producers: Any) -> Choice:
    ranges = [range_of_levels(op[name], producers) for name in "xy"]
    require(max(abs(end) for ends in ranges for end in ends) <= 256, "bfloat16 would round its levels")
    _fast_dot("bfloat16")
    return Choice("bfloat16, which holds its levels exactly")


def _bfloat16_attention(op: Op, *_: Any) -> Choice:
    """The kernel leaves a matrix of few rows in float32, which must not happen to a batch of few."""
    require(min(len(type_of(op[name]).shape or ()) for name in "xy") > 2, "its rows may be a batch")
    _fast_dot("bfloat16")
    return Choice("bfloat16, or float32 for a few rows")


def _follows_depthwise(op: Op, producers: Any) -> bool:
    pending, seen = [op[op.rule.autocast[0]]], set()
    while pending:
        if (before := producers.get(pending.pop())) and before not in seen:
            seen.add(before)
            if before.name == "conv2d" and may_be_depthwise(before):
                return True
            if before.rule.elementwise or before.name in ("native.affine", "transpose", "concat", "prelu", "dropout"):
                pending += before.operands
    return False


def _int8(op: Op, plain: Packing, producers: Any) -> Choice:
    require(not _follows_depthwise(op, producers), "it follows a depthwise layer")
    _require_wide(op, plain)
    require(plain.depth_shape[-1] <= MAX_INT8_DEPTH, "its sums could overflow")
    profitable(plain.depth_shape[-1] >= MIN_INT8_INPUTS and plain.blocks[0] >= MIN_INT8_COLUMNS, "it has few channels")
    return Choice("int8", Int8(plain, _fast_dot("int8")))


def _int8_weights(op: Op, plain: Packing, _: Any) -> Choice:
    _require_large_matrix(op, plain)
    return Choice("float32, on int8 weights", WidenedIntegers(plain, 8, -(-plain.depth_shape[0] // 8) * 8))


def _bfloat16(op: Op, plain: Packing, _: Any) -> Choice:
    _require_wide(op, plain)
    profitable(math.prod(plain.depth_shape) >= MIN_BFLOAT16_DEPTH, "its depth is short")
    return Choice("bfloat16", Bfloat16(plain, _fast_dot("bfloat16")))


def _bfloat16_winograd(op: Op, plain: Packing, _: Any) -> Choice:
    require(op.name == "conv2d" and plain.groups == 1, "it is no plain convolution")
    require({*op["strides"], *op["dilations"]} == {1} and not any(size % 3 for size in plain.shape[2:]), "its window does not suit")
    require(not op.origin.exact, "a later op would show its rounding")
    profitable(min(plain.shape[:2]) >= MIN_WINOGRAD_CHANNELS, "it has few channels")
    return Choice("bfloat16", WinogradBfloat16(plain, _fast_dot("bfloat16")))


def _bfloat16_weights(op: Op, plain: Packing, _: Any) -> Choice:
    _require_large_matrix(op, plain)
    return Choice("float32, on bfloat16 weights", Bfloat16(plain, None))
