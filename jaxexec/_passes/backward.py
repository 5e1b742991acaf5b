"""Cutting a program that has gradients into a forward pass and a backward pass, which run at different times."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace

from jaxexec._core.ir import Op, Region, Value, values_in
from jaxexec._core.registry import builtin
from jaxexec._core.vartype import VarType
from jaxexec._passes.constant_folding import is_pure_and_light
from jaxexec._passes.dce import has_effect
from jaxexec._passes.partition import value_operands
from jaxexec.errors import ProgramError

MAX_SMALL_ELEMENTS = 4096  # a factor or a bias, which is stored if that spares storing what is computed with it


def split_backward(region: Region, count: int, cotangents: Collection[Value]) -> tuple[Region, Region]:
    """The forward pass gives the first `count` results, and then the params of the backward pass but its cotangents.

    The backward pass gives the other results. `cotangents` are the params that hold the gradients of the first ones.
    """
    late = set(cotangents)
    for op in region.ops:
        if not late.isdisjoint(op.operands):
            late.update(op.outputs)
    if not late.isdisjoint(values_in(region.results[:count])):
        raise ProgramError("its backward pass changes a result or a variable")
    effects = {op for op in region.ops if has_effect(op)}
    early = _needed(region.ops, region.results[:count], {op for op in effects if late.isdisjoint(op.operands)})

    def without(shared: set[Op]) -> Region:
        rest = _needed(tuple(op for op in region.ops if op not in shared), region.results[count:], effects)
        return Region((), rest, region.results[count:])

    shared = set(early) - _on_sizes(early)
    backward = without(shared - _repeatable(early, _read_by(without(shared)).difference(region.params)))
    only_shapes = set(backward.captures).difference(_read_by(backward), region.params)
    outlines = [
        _outline(op, value) for op in early for value in op.outputs if value in only_shapes and _is_dense(value)
    ]
    backward = replace(backward, ops=(*(restoring for _, restoring in outlines), *backward.ops))
    kept = tuple(value for value in backward.captures if value not in cotangents)
    params = tuple(param for param in region.params if param not in cotangents)
    forward = Region(params, (*early, *(taking for taking, _ in outlines)), (*region.results[:count], *kept))
    return forward, replace(backward, params=(*kept, *cotangents))


def _read_by(region: Region) -> set[Value]:
    """The values of which it reads more than the shape."""
    return {*values_in(region.results), *(value for op in region.ops for value in value_operands(op))}


def _repeatable(ops: Iterable[Op], stored: set[Value]) -> set[Op]:
    """The cheap ops whose operands are stored anyway. The backward pass repeats them, and their results are not stored.

    None reads a weight itself, which an optimizer may have changed by then.
    """
    at_hand, small, found = set[Value](), set[Value](), set()
    for op in ops:
        read = value_operands(op)
        is_cheap = (op.rule.elementwise and not op.rule.is_random(op.args)) or (
            len(read) == 1 and is_pure_and_light(op)
        )
        if is_cheap and not has_effect(op) and not at_hand.isdisjoint(read) and at_hand.issuperset(set(read) - small):
            found.add(op)
        at_hand.update(op.outputs if op in found else stored.intersection(op.outputs))
        small.update(filter(_is_small, op.outputs))
    return found


def _is_small(value: Value) -> bool:
    shape = value.type.shape
    return shape is not None and -1 not in shape and math.prod(shape) <= MAX_SMALL_ELEMENTS


def _is_dense(value: Value) -> bool:
    """And not an empty tensor already."""
    return value.type.kind == VarType.DENSE_TENSOR and not value.type.lod_level and 0 not in (value.type.shape or ())


def _outline(writer: Op, value: Value) -> tuple[Op, Op]:
    """An op that takes the value's shape into an empty tensor, and one that makes a stand-in for the value of that."""
    shape = None if value.type.shape is None else (0, *value.type.shape)
    empty = Value(f"{value.name}@xshape", replace(value.type, shape=shape))
    taking = Op(builtin("xshape"), {"x": value}, ((empty,),), writer.origin)
    return taking, Op(builtin("from_xshape"), {"xshape": empty}, ((value,),), writer.origin)


def _needed(ops: tuple[Op, ...], results: tuple, effects: set[Op]) -> tuple[Op, ...]:
    needed, found = set(values_in(results)), []
    for op in reversed(ops):
        if op in effects or not needed.isdisjoint(op.outputs):
            needed.update(op.operands)
            found.append(op)
    return tuple(reversed(found))


def _on_sizes(ops: tuple[Op, ...]) -> set[Op]:
    """Arithmetic on shapes and constants. The backward pass repeats it, so that it is not compiled for each size."""
    sizes, found = set[Value](), set()
    for op in ops:
        if is_pure_and_light(op) and sizes.issuperset(value_operands(op)):
            sizes.update(op.outputs)
            found.add(op)
    return found
