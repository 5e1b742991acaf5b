"""Tensor arrays that a counted loop only appends to, as dense carries, so that the loop can be traced.

This is how `paddle.nn.RNN` and a Python list in a `for` loop are written. The loop may read the last item, and
afterwards the array may be stacked.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jaxexec._core.ir import Op, Region, Value, substitute, substitute_operands, values_in
from jaxexec._core.registry import builtin
from jaxexec._core.values import TensorArray
from jaxexec._core.vartype import VarType
from jaxexec._passes.dce import eliminate_dead_code
from jaxexec._passes.indices import Indices, Sum, whole_number
from jaxexec._passes.loops import count_trips
from jaxexec._passes.partition import demands


def stack_arrays(region: Region) -> Region:
    region = replace(region, ops=tuple(op.map_regions(stack_arrays) for op in region.ops))
    around, changes = _Uses(region), dict[Op, list[Op]]()
    for op in region.ops:
        if op.name == "while":
            changes |= _without_arrays(op, around) or {}
    return replace(region, ops=tuple(new for op in region.ops for new in changes.get(op, [op])))


class _Uses:
    """Who writes and who reads each value of a region."""

    def __init__(self, region: Region) -> None:
        self.results = set(values_in(region.results))
        self.producers = {value: op for op in region.ops for value in op.outputs}
        self.readers: dict[Value | None, list[Op]] = defaultdict(list)
        for op in region.ops:
            for value in op.operands:
                self.readers[value].append(op)


def _items(array: Any, producers: Mapping[Value, Op]) -> list[Any] | None:
    """What the array holds, if it was filled in order."""
    writes = []
    while (op := producers.get(array) if isinstance(array, Value) else None) and op.name == "array_write":
        writes.append(op)
        array = op.args["array"]
    if not ((op and op.name == "create_array") or (isinstance(array, TensorArray) and not array.items)):
        return None
    for length, write in enumerate(reversed(writes)):
        index = producers.get(write.args["i"]) if isinstance(write.args["i"], Value) else None
        appends = index and index.name == "array_length" and index.args["x"] is write.args["array"]
        if not appends and whole_number(write.args["i"]) != length:
            return None
    return [write.args["x"] for write in reversed(writes)]


def _position(index: Any, array: Value, length: int, loop: Op, indices: Indices) -> int | None:
    """How far the index is past the end of an array that starts with `length` items and gains one on each trip."""
    body, producers, found = loop.args["body"], indices.producers, indices.as_sum(index)
    if found is None or list(found.terms.values()) != [1]:
        return None
    (counter,) = found.terms
    if counter in producers:
        return (
            found.constant
            if producers[counter].name == "array_length" and array in producers[counter].operands
            else None
        )
    for param, result, initial in zip(body.params, body.results[1:], loop.args["state"]):
        first = whole_number(initial)
        if param is counter and first is not None and indices.as_sum(result) == Sum(1, {counter: 1}):
            return first + found.constant - length
    return None


def _without_arrays(loop: Op, around: _Uses) -> dict[Op, list[Op]] | None:
    """The ops to put in place of the loop and of the ops that stack its arrays. It is all of its arrays or none."""
    body = loop.args["body"]
    carries = list(zip(body.params, body.results[1:], loop.args["state"], loop.results[-1]))
    arrays = [carry for carry in carries if carry[0].type.kind == VarType.DENSE_TENSOR_ARRAY]
    if not arrays or not (counted := count_trips(loop)):
        return None
    carries = [carry for carry in carries if carry[0].type.kind != VarType.DENSE_TENSOR_ARRAY]
    indices, within = Indices(body.ops), _Uses(body)
    trips = Value("trips")
    before = [Op(builtin("loops.known_trip_count"), {"cond": loop.args["cond"], **counted}, ((trips,),), loop.origin)]
    inside, changes = {}, {}
    reads: dict[Any, Value] = {}
    for param, result, initial, output in arrays:
        items, uses, stacks = _items(initial, around.producers), within.readers[param], around.readers[output]
        write = next((op for op in uses if op.name == "array_write" and op.result is result), None)
        if items is None or write is None or _position(write.args["i"], param, len(items), loop, indices) != 0:
            return None
        if output in around.results or not all(map(_only_stacks, stacks)):
            return None

        last, rows, more, stacked = (Value(param.name) for _ in range(4))
        for op in uses:
            if op.name == "array_read" and items and _position(op.args["i"], param, len(items), loop, indices) == -1:
                reads[op.result] = last
        carries.append((last, write.args["x"], items[-1] if items else None, None))
        size, start = {"trips": trips, "extra": len(items)}, None
        for item in items:
            before.append(
                Op(
                    builtin("arrays.append_row"),
                    {"rows": start, "x": item, **size},
                    ((Value(param.name),),),
                    loop.origin,
                )
            )
            start = before[-1].result
        inside[write] = Op(
            builtin("arrays.append_row"), {"rows": rows, "x": write.args["x"], **size}, ((more,),), write.origin
        )
        carries.append((rows, more, start, stacked if stacks else None))
        for op in stacks:
            changes[op] = [
                Op(
                    builtin("arrays.stack_rows"),
                    {"rows": stacked, "axis": op.args.get("axis", 0)},
                    op.results[:1],
                    op.origin,
                )
            ]

    params, results, state, outputs = zip(*carries)
    ops = tuple(substitute_operands(inside.get(op, op), reads) for op in body.ops if op.result not in reads)
    body = eliminate_dead_code(Region(params, ops, substitute((body.results[0], *results), reads)))
    dense = replace(loop.with_args(body=body, state=state), results=(outputs,))
    still_used = any(value in body.captures for param, result, _, _ in arrays for value in (param, result))
    return None if still_used or demands(dense)[0] else changes | {loop: [*before, dense]}


def _only_stacks(op: Op) -> bool:
    return op.name == "array_to_tensor" and bool(op.args.get("use_stack")) and op.outputs == (op.result,)
