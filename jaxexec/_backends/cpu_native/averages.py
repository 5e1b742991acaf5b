"""Finding the moving averages of parameters, which `updates.py` computes in place after the optimizer."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jaxexec._backends.cpu_native.optimizers import is_float_tensor
from jaxexec._core.ir import Op, Region, Value, type_of
from jaxexec._passes.builder import Builder
from jaxexec._passes.rewrite import ADD, MULTIPLY, Match, either_way

_SCALE = Match("scale", "scale bias_after_scale")


class Average(NamedTuple):
    """new = old * weights[0] + source * weights[1]"""

    ops: list[Op]  # nothing else reads their results. The first gives `new`
    new: Value
    old: Value
    source: Value
    weights: tuple[Any, Any]


def averages_in(region: Region, replaced: Mapping[Value, Value]) -> Iterator[Average]:
    graph = Builder(region)
    for new, old in replaced.items():
        op = graph.producers.get(new)
        # Its old value is overwritten while other averages are computed, so it must not be one of their weights.
        if not op or not ADD(op) or new in graph.readers or graph.uses[old] > 1:
            continue
        for operands in either_way(op):
            ops = [op]
            (own, first), (source, second) = (_weighted(graph, operand, ops) for operand in operands)
            if own is old and source in replaced and _are_alike(old, replaced[source]):
                yield Average(ops, new, old, source, (first, second))
                break


def _are_alike(average: Value, param: Value) -> bool:
    return is_float_tensor(average) and average.type.shape == param.type.shape


def _weighted(graph: Builder, term: Any, ops: list[Op]) -> tuple[Any, Any]:
    """The tensor and the number of which it is the product, or two Nones. `ops` gains those that make it."""
    if not (op := _private_producer(graph, _unrounded(graph, term, ops))):
        return None, None
    factors = [(op["x"], op["scale"])] if _SCALE(op) else either_way(op) if MULTIPLY(op) else []
    for tensor, number in factors:
        if isinstance(tensor, Value) and _is_number_for(tensor, number):
            ops.append(op)
            return _unrounded(graph, tensor, ops), number
    return None, None


def _is_number_for(tensor: Value, number: Any) -> bool:
    declared = type_of(number)
    shapes = [(), (1,)] if tensor.type.shape else [()]  # that leave its own as it is
    return isinstance(number, float) or (declared.dtype == tensor.type.dtype and declared.shape in shapes)


def _unrounded(graph: Builder, arg: Any, ops: list[Op]) -> Any:
    """The value from before the pass that keeps XLA from merging arithmetic. `ops` gains that pass's op."""
    if (op := _private_producer(graph, arg)) and op.name == "rounding.round":
        ops.append(op)
        return op["x"]
    return arg


def _private_producer(graph: Builder, arg: Any) -> Op | None:
    return graph.producers.get(arg) if isinstance(arg, Value) and graph.uses[arg] == 1 else None
