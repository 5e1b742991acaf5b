"""Estimates of what an executable costs to call and to compile. They come from its ops, never from a clock."""

import math
from typing import Any, NamedTuple

from jaxexec._core.jaxprs import inner_jaxprs

MULTIPLY_ADDS_PER_ELEMENT = 12  # in the time that it takes to compute and store one element of a tensor
ELEMENTS_PER_COMPILED_OP = 4e6  # XLA takes about a millisecond for each op
OPS_PER_COMPILATION = 50  # and as long as for that many to start


class Cost(NamedTuple):
    """The first two count elements. `call` leaves out native kernels, since padding adds nothing to their work."""

    call: float
    compilation: float
    scratch_bytes: int  # that custom calls take beside the memory that XLA knows of


def cost_of(jaxpr: Any) -> Cost:
    call, ops = _counts(jaxpr)
    return Cost(call, (ops + OPS_PER_COMPILATION) * ELEMENTS_PER_COMPILED_OP, _scratch_bytes(jaxpr))


def _scratch_bytes(jaxpr: Any) -> int:
    own = (dict(equation.params.get("attributes", ())).get("scratch_bytes", 0) for equation in jaxpr.eqns)
    return max([0, *own, *(_scratch_bytes(inner) for equation in jaxpr.eqns for inner in inner_jaxprs(equation))])


def _counts(jaxpr: Any) -> tuple[float, int]:
    elements, ops = 0.0, 0
    for equation in jaxpr.eqns:
        inner = [_counts(one) for one in inner_jaxprs(equation)]
        elements += sum(own for own, _ in inner) * equation.params.get("length", 1) if inner else _elements(equation)
        ops += sum(own for _, own in inner) if inner else 1
    return elements, ops


def _elements(equation: Any) -> float:
    name, results = equation.primitive.name, sum(math.prod(result.aval.shape) for result in equation.outvars)
    if name == "dot_general":
        depth = math.prod(equation.invars[0].aval.shape[axis] for axis in equation.params["dimension_numbers"][0][0])
        return results * (1 + depth / MULTIPLY_ADDS_PER_ELEMENT)
    if name == "conv_general_dilated":
        shape, outputs = equation.invars[1].aval.shape, equation.params["dimension_numbers"].rhs_spec[0]
        return results * (1 + math.prod(shape[:outputs] + shape[outputs + 1 :]) / MULTIPLY_ADDS_PER_ELEMENT)
    return 0 if name == "ffi_call" else results / 4  # most such ops are fused, and never stored
