"""`@lowers`, which declares the lowering of an op, and the other names that lowerings are written with."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from jaxexec._backends.cpu_native.instructions import Step
from jaxexec._backends.cpu_native.lazy import Lazy
from jaxexec._backends.cpu_native.packing import Packed, Packing
from jaxexec._backends.cpu_native.views import Axes, Shape
from jaxexec._core.ir import Op
from jaxexec._core.padding.guards import agree, at_most, broadcast, fixed, positive, same
from jaxexec._core.padding.shapes import Dim, bound_of
from jaxexec._core.traits import Accepts, Allowed
from jaxexec._core.windows import Window
from jaxexec._passes.rewrite import require

F = TypeVar("F", bound=Callable[..., Any])
# An operand, with any scales that are packed with it; and how a weight of that shape is packed.
Packs = tuple[str, Callable[[Op, tuple[int, ...]], Any]]


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Any]
    names: tuple[str, ...]  # of the arguments that it takes, or none if it takes all
    accepts: Accepts
    is_heavy: bool
    packs: Packs | None
    any_type: list[str]


class _AcceptsAll(Accepts):
    def refused(self, params: Any, args: Any) -> list[str]:
        return []


LOWERINGS: dict[str, Lowering] = {}


def lowers(
    ops: str,
    ignoring: str = "",
    *,
    heavy: bool = False,
    packs: Packs | None = None,
    any_type: str = "",
    **values: Allowed,
) -> Callable[[F], F]:
    """The function takes some of the op's arguments by name, and gives its first result or a tuple of them.

    It may instead yield its results, and is then asked only for those that are read. It may decline with `require`.

    Every other argument must be at its default, among `values`, or one that it is `ignoring`. `**args` takes them all.
    heavy: the kernel is worth a call of its own. Other ops are lowered only where they follow or lead to such a one.
    any_type: the operands that need not be float32. The kernels that get them refuse the types that they do not take.
    """

    def decorate(function: F) -> F:
        params = inspect.signature(function).parameters
        names = tuple(params)
        accepts = Accepts(" ".join([ignoring, *(name for name in names if name not in values)]), **values)
        if any(param.kind is param.VAR_KEYWORD for param in params.values()):
            names, accepts = (), _AcceptsAll()
        LOWERINGS.update(dict.fromkeys(ops.split(), Lowering(function, names, accepts, heavy, packs, any_type.split())))
        return function

    return decorate
