"""Sizes that a training step is given as numbers, or computes from its data, as with `labels[:, : lengths.max()]`.

A segment is compiled for each value of such a number, but may be traced once for all sizes of an axis. So the host
makes an empty tensor that has the number as a size, and the ops read it from that.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxexec._core.ir import Op, Region, Type, Value, substitute_operands
from jaxexec._core.registry import builtin
from jaxexec._passes.constant_folding import is_pure_and_light
from jaxexec._passes.manager import Pass
from jaxexec._passes.partition import AS_SIZES, demands, light_tail, value_operands


def as_sizes(region: Region) -> Region:
    if not region.has_gradients or not (numbers := _numbers_for_sizes(region)):
        return region
    ops, changes = list[Op](), dict[Value, Value]()
    for op in region.ops:
        for number in op.operands:
            if number in numbers and number not in changes:
                ops += _through_a_shape(number, op)
                changes[number] = ops[-1].outputs[0]
        ops.append(substitute_operands(op, changes))
    return replace(region, ops=tuple(ops))


def _numbers_for_sizes(region: Region) -> set[Value]:
    """The single integers from which arithmetic on shapes starts. NumPy runs a light tail without compiling anyway."""
    tail, needed = light_tail(region), set[Value]()
    for op in reversed(region.ops):
        if is_pure_and_light(op) and (op.rule.integers or not value_operands(op)) and needed.intersection(op.outputs):
            needed.difference_update(op.outputs)
            needed.update(value_operands(op))
        if op not in tail and not op.regions:
            needed |= demands(op)[1]
    return {value for value in needed if value.type.shape in ((), (1,)) and value.type.dtype in (np.int32, np.int64)}


def _through_a_shape(number: Value, reader: Op) -> list[Op]:
    """The last of these ops gives the number again."""
    ops: list[Op] = []

    def then(name: str, shape: tuple[int, ...], dtype: Any = np.int64, /, **args: Any) -> Value:
        result = Value(f"{number.name}@{name}", Type(dtype=np.dtype(dtype), shape=shape))
        ops.append(Op(builtin(name), args, ((result,),), reader.origin))
        return result

    sizes = then("shape64", (3,), x=then(AS_SIZES, (0, -1, -1), np.int8, number=number))
    dropped = () if number.type.shape else (0,)
    parts = [
        then("slice", number.type.shape or (), x=sizes, starts=(at,), ends=(at + 1,), axes=(0,), decrease_axis=dropped)
        for at in (1, 2)
    ]
    difference = then("subtract", number.type.shape or (), x=parts[0], y=parts[1])
    then("cast", number.type.shape or (), number.type.dtype, x=difference, dtype=number.type.dtype)
    return ops


RUN_TIME_SIZES: Pass = ("run_time_sizes", lambda region, _: as_sizes(region))
