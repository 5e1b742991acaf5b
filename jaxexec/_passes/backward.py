"""Cutting a program that has gradients into a forward pass and a backward pass, which run at different times."""

from collections.abc import Collection

from jaxexec._core.ir import Op, Region, Value, values_in
from jaxexec._passes.constant_folding import is_pure_and_light
from jaxexec._passes.dce import has_effect
from jaxexec.errors import ProgramError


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
    shared = set(early) - _on_sizes(early)
    rest = _needed(tuple(op for op in region.ops if op not in shared), region.results[count:], effects)
    backward = Region((), rest, region.results[count:])
    kept = tuple(value for value in backward.captures if value not in cotangents)
    forward = Region(
        tuple(param for param in region.params if param not in cotangents), early, (*region.results[:count], *kept)
    )
    return forward, Region((*kept, *cotangents), rest, backward.results)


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
        read = (value for name, arg in op.args.items() if name not in op.rule.shape_only for value in values_in(arg))
        if is_pure_and_light(op) and sizes.issuperset(read):
            sizes.update(op.outputs)
            found.add(op)
    return found
