"""The ops that a fast path is right for. Rewrites and padding rules recognize ops in no other way."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxexec._core.evaluate import rule_of
from jaxexec._core.ir import Op

Allowed = list[Any] | Callable[[Any], bool]  # the values of an argument, or a test of them


class Pattern:
    """Ops of those `names`, with any value of the `free` arguments and the allowed `values` of others.

    Every other attribute and optional operand must be at its default, so one that a rule gains takes the plain path
    until it is listed.
    """

    def __init__(self, names: str, free: str = "", /, **values: Allowed) -> None:
        self.names, self.free, self.values = names.split(), free.split(), values

    def matches(self, op: Op) -> bool:
        # A user's rule may stand under a name of Paddle's and mean something else.
        return op.name in self.names and rule_of(op).builtin and not self.unproved(op)

    def unproved(self, op: Op) -> list[str]:
        """The arguments that the pattern does not allow."""
        return [
            name
            for name, param in rule_of(op).params.items()
            if name not in self.free
            and (name in self.values or param.static or not param.required)
            and not _is_allowed(op.args.get(name, param.default), self.values.get(name, [param.default]))
        ]


def _is_allowed(arg: Any, allowed: Allowed) -> bool:
    return allowed(arg) if callable(allowed) else any(arg is one or np.array_equal(arg, one) for one in allowed)


def each(*allowed: float) -> Allowed:
    """A list of constants, all of which are among those."""
    return lambda arg: isinstance(arg, tuple) and all(np.isscalar(item) and item in allowed for item in arg)


def channels_first(data_format: str) -> bool:
    return not data_format.endswith("C")


WINDOW = "strides paddings padding_algorithm"
RESIZING = (
    "out_size size_tensor scale_tensor out_d out_h out_w scale align_mode scale_sets_ratio scale_in_double "
    "single_at_start"
)
