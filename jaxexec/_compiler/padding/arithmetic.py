"""Shape arithmetic in a padded trace: ops on small integer tensors that hold Sizes."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from jaxexec._core.padding.context import PaddingContext, SymbolicTensor, is_symbolic, pads
from jaxexec._core.padding.shapes import SymbolicDim, Unpaddable, bound_of, combine
from jaxexec._core.traits import Pattern

_MOVE = Pattern(
    "slice strided_slice concat stack reshape flatten squeeze unsqueeze gather "
    "split split_with_num unstack assign flip",
    "starts ends strides axes decrease_axis lowest_end axis shape zero_is_size start_axis stop_axis wraps sections num",
)
_BINARY = {"add": "+", "subtract": "-", "multiply": "*", "floor_divide": "//", "remainder": "%"}
_BINARY |= {"minimum": "min", "maximum": "max"}
_ARITHMETIC = Pattern(" ".join(_BINARY), "keep_nan")
_CAST = Pattern("cast", "chops", dtype=lambda dtype: dtype in (np.int32, np.int64))
_SCALE = Pattern("scale", "scale bias bias_after_scale")


def symbolic(items: Any, dtype: Any) -> Any:
    items, limits = np.asarray(items, object), np.iinfo(dtype)
    if not all(limits.min <= bound_of(item) <= limits.max for item in items.flat):
        raise Unpaddable(f"a size does not fit in {limits.dtype}")
    return (
        SymbolicTensor(items, np.dtype(dtype))
        if any(isinstance(item, SymbolicDim) for item in items.flat)
        else items.astype(dtype)
    )


@pads("shape shape64")
def shape(ctx: PaddingContext) -> Any:
    return symbolic(ctx.dims(), ctx.run()[0].dtype)


def on_sizes(ctx: PaddingContext) -> Any:
    """The op's result, if it is shape arithmetic that stays exact; else None."""
    op = ctx.op
    data = "xs" if "xs" in ctx.args else "x"
    if _ARITHMETIC.matches(op):
        x, y = _objects(ctx["x"]), _objects(ctx["y"])
        if x is None or y is None:
            return None
        dtype = np.promote_types(ctx["x"].dtype, ctx["y"].dtype)
        return symbolic(np.frompyfunc(functools.partial(combine, _BINARY[op.name]), 2, 1)(x, y), dtype)
    others = [value for key, value in ctx.args.items() if key != data]
    if not is_symbolic(ctx.args.get(data)) or not all(map(_is_constant, others)):
        return None
    if _MOVE.matches(op):
        return _move(ctx, data)
    if _CAST.matches(op):
        return symbolic(ctx["x"].items, ctx["dtype"])
    if _SCALE.matches(op):
        factor, bias, x = float(np.ravel(ctx["scale"])[0]), float(ctx["bias"]), ctx["x"].items
        if factor.is_integer() and bias.is_integer():
            scaled = x * int(factor) + int(bias) if ctx["bias_after_scale"] else (x + int(bias)) * int(factor)
            return symbolic(scaled, ctx["x"].dtype)
    return None


def _is_constant(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_constant, value))
    return isinstance(value, np.ndarray | np.dtype | int | float | str | None)


def _objects(value: Any) -> np.ndarray | None:
    if isinstance(value, SymbolicTensor):
        return value.items
    return value.astype(object) if isinstance(value, np.ndarray) and value.dtype.kind == "i" else None


def _move(ctx: PaddingContext, data: str) -> Any:
    """An op that only moves elements runs on their positions."""
    given = ctx[data] if isinstance(ctx[data], list) else [ctx[data]]
    table: list[Any] = []
    positions = []
    for value in given:
        if (items := _objects(value)) is None:
            return None
        positions.append(np.arange(len(table), len(table) + items.size).reshape(items.shape))
        table += list(items.flat)
    moved = ctx.run(**{data: positions if data == "xs" else positions[0]})[0]

    def look_up(found: np.ndarray) -> Any:
        return symbolic(np.asarray(table, object)[found], given[0].dtype)

    return [look_up(part) for part in moved] if isinstance(moved, list) else look_up(moved)


def at_bounds(items: list[Any]) -> list[int]:
    return [bound_of(item) for item in items]
