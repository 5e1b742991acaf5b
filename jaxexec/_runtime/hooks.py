"""The hooks that are registered with an executor."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from jaxexec._passes.hooking import Hook, OpInfo
from jaxexec.errors import Error, OpError


class HookHandle:
    """What registering a hook returns."""

    def __init__(self, remove: Callable[[], None]) -> None:
        self._remove = remove

    def remove(self) -> None:
        """Stop calling the hook."""
        self._remove()


class Hooks:
    def __init__(self) -> None:
        self.active: tuple[Hook, ...] = ()

    def add(self, function: Any, ops: str | Iterable[str] | None, after: bool) -> HookHandle:
        if not callable(function):
            raise Error(f"a hook is a function of (op, values), not {function!r:.60}")
        hook = Hook(function, None if ops is None else frozenset([ops] if isinstance(ops, str) else ops), after)
        self.active += (hook,)
        return HookHandle(lambda: self._remove(hook))

    def _remove(self, hook: Hook) -> None:
        self.active = tuple(other for other in self.active if other is not hook)


def refuse_nan_and_inf(op: OpInfo, values: dict[str, Any]) -> None:
    """The output hook behind `check_nan_inf`."""
    for name, value in values.items():
        for array in jax.tree.leaves(value):
            if isinstance(array, np.ndarray) and not np.isfinite(array).all():
                counts = f"{np.isnan(array).sum()} NaN and {np.isinf(array).sum()} infinite values of {array.size}"
                raise OpError(f"it wrote {counts} to {name!r}. Its inputs were {list(op.inputs)}.")
