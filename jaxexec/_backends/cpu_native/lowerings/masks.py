"""Comparisons, logic, and the choices that are made with them. Steps hold truth as the floats 1 and 0."""

import math
from typing import Any

import numpy as np

from jaxexec._core.padding.guards import is_negative

from .creation import MAX_EXACT_FLOAT, positions
from .elementwise import aligned, combined, step, suitability
from .integers import exactly, number
from .table import Dim, Lazy, Step, at_most, broadcast, lowers, require

NOT = step("equal", 0)


def compared(kind: str, x: Lazy, y: Lazy, *tolerance: float) -> Lazy:
    """`kind` is "less", "less_equal" or "equal"."""
    return combined(kind, x, y, *tolerance).astype(bool) if x.dtype == np.float32 else exactly(kind, x, y, bool)


def _inequality(name: str, kind: str, is_reversed: bool) -> None:
    @lowers(name, any_type="x y")
    def lowering(x: Lazy, y: Lazy, axis: int) -> Lazy:
        x, y = aligned(x, y, axis)
        return compared(kind, y, x) if is_reversed else compared(kind, x, y)


_inequality("less_than", "less", False)
_inequality("less_equal", "less_equal", False)
_inequality("greater_than", "less", True)
_inequality("greater_equal", "less_equal", True)


@lowers("equal", any_type="x y")
def equal(x: Lazy, y: Lazy, axis: int, tolerance: float) -> Lazy:
    x, y = aligned(x, y, axis)
    return compared("equal", x, y, tolerance)


@lowers("not_equal", any_type="x y")
def not_equal(x: Lazy, y: Lazy, axis: int, tolerance: float) -> Lazy:
    x, y = aligned(x, y, axis)
    if x.dtype != np.float32:
        return exactly("xor", x, y, bool)
    return combined("equal", x, y, tolerance).then(NOT).astype(bool)


lowers("isnan")(lambda x: x.then(step("less_equal", math.inf), NOT).astype(bool))
lowers("isinf")(lambda x: x.then(step("abs"), step("equal", math.inf)).astype(bool))
lowers("isfinite")(lambda x: x.then(step("abs"), step("less", math.inf)).astype(bool))


def _logic(kind: str) -> None:
    @lowers(f"logical_{kind}", any_type="x y")
    def logical(x: Lazy, y: Lazy, axis: int) -> Lazy:
        x, y = aligned(x.astype(bool), y.astype(bool), axis)
        return exactly(kind, x, y)

    @lowers(f"bitwise_{kind}", any_type="x y")
    def bitwise(x: Lazy, y: Lazy, axis: int) -> Lazy:
        x, y = aligned(x, y, axis)
        return exactly(kind, x, y)


for _kind in ("and", "or", "xor"):
    _logic(_kind)
lowers("logical_not", any_type="x")(lambda x: exactly("xor", x.astype(bool), number(True, bool)))
lowers("bitwise_not", any_type="x")(lambda x: exactly("xor", x, number(-1, x.dtype)))


@lowers("where", any_type="condition x y")
def where(condition: Lazy, x: Lazy, y: Lazy) -> Lazy:
    require(x.dtype == y.dtype, "its operands differ in type")
    if x.dtype == np.float64:
        return Lazy.elementwise("float64", x.dtype, x, y, condition.astype(bool), mode="choose")
    if x.dtype != np.float32:
        return exactly("xor", exactly("multiply", exactly("xor", x, y.shared()), condition.astype(bool)), y)
    shape = broadcast(condition.shape, x.shape, y.shape)
    mask, x, y = (operand.broadcast_to(shape) for operand in (condition.astype(np.float32), x, y))
    forms = [(x, Step("keep", (mask, y))), (y, Step("replace", (mask, x))), (mask, Step("choose", (x, y)))]
    tensor, choice = max(forms, key=lambda form: suitability(form[0]))
    return tensor.then(choice)


@lowers("sequence_mask", any_type="x")
def sequence_mask(x: Lazy, max_len: Dim, out_dtype: Any) -> Lazy:
    require(not is_negative(max_len), "its width is the longest of the lengths")
    return compared("less", positions(max_len).astype(x.dtype), x.reshape(*x.shape, 1)).astype(out_dtype)


@lowers("select_input", any_type="xs mask")
def select_input(xs: list[Any], mask: Any) -> Any:
    """How a ProgramDesc joins the results of two branches. The one that was not taken may have given none."""
    require(isinstance(mask, int) and 0 <= mask < len(xs) and xs[mask], "its choice is not known")
    return xs[mask]


def _triangle(name: str, is_lower: bool) -> None:
    lowers(f"{name}_grad")(lambda out_grad, diagonal: lowering(out_grad, diagonal))

    @lowers(name, any_type="x")
    def lowering(x: Lazy, diagonal: int) -> Lazy:
        require(x.ndim >= 2, "its input is not a matrix")
        require(all(at_most(size, MAX_EXACT_FLOAT - abs(diagonal)) for size in x.shape[-2:]), "it is too large")
        rows, columns = (positions(size).astype(np.float32) for size in x.shape[-2:])
        edge = rows.then(step("add", diagonal)).reshape(-1, 1)
        inside = combined("less_equal", columns, edge) if is_lower else combined("less_equal", edge, columns)
        return where(inside, x, number(0, x.dtype))


_triangle("tril", True)
_triangle("triu", False)
