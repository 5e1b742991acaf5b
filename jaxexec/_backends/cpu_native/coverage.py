"""What can be told from a region's ops alone about which of them the kernels will compute."""

from collections.abc import Callable

from jaxexec._backends.cpu_native.library import library
from jaxexec._backends.cpu_native.lowerings import lowering_of
from jaxexec._core.ir import Op, Region, Value
from jaxexec._passes.partition import value_operands


def has_heavy_op(region: Region) -> bool:
    return any((lowering := lowering_of(op)) and lowering.is_heavy for op in region.walk())


def may_take_any_size(region: Region) -> bool:
    """False if some op is sure to need XLA for a tensor whose size varies. Only a trace tells that none does."""

    def is_fixed(op: Op) -> bool:
        return all(min(value.type.shape or (), default=0) >= 0 for value in value_operands(op))

    is_covered = all(lowering_of(op) or op.rule.integers or op.name == "if" or is_fixed(op) for op in region.ops)
    return is_covered and library().is_local and has_heavy_op(region)


def only_for_kernels(region: Region) -> set[Value]:
    """The params of a type that the kernels take, and that no op without a lowering reads."""
    for_xla = {value for op in region.ops if not lowering_of(op) for value in value_operands(op)}
    return {param for param in region.params if param.type.dtype in library().types} - for_xla


def after_heavy_ops(region: Region) -> set[Value]:
    """The results of heavy kernels, and of the ops with lowerings that follow those."""
    found = set[Value]()
    for op in region.ops:
        if (lowering := lowering_of(op)) and (lowering.is_heavy or not found.isdisjoint(value_operands(op))):
            found.update(op.outputs)
    return found


def leading_to(values: set[Value], region: Region, through: Callable[[Op], bool]) -> set[Value]:
    """The values, and those from which ops of some kind make them."""
    found = set(values)
    for op in reversed(region.ops):
        if not found.isdisjoint(op.outputs) and through(op):
            found.update(value_operands(op))
    return found
