"""What an op declares beside its rule. Passes ask these traits, so that they need no lists of names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxexec._core.signatures import Param

Allowed = list[Any] | Callable[[Any], bool]  # the values of an argument, or a test of them

WINDOW = "strides paddings padding_algorithm"
RESIZING = (
    "out_size size_tensor scale_tensor out_d out_h out_w scale align_mode scale_sets_ratio scale_in_double "
    "single_at_start"
)


@dataclass(frozen=True)
class Vjp:
    """Derive the op's grad rule from its forward rule with `jax.vjp`. Words are separated by spaces.

    operands: the grad op's operands in PIR's order. Each is a parameter of the forward rule, one of its outputs, or an
        output's name with `_grad`; any other word is an operand that is not needed. By default: the forward rule's
        tensors, `out_grad`, then its static operands.
    wrt: the parameters whose gradients are the results, by default the forward rule's tensors among `operands`.
    name: the grad op's name, if it is not the forward name with `_grad`.
    linear: the op is linear in the parameters `wrt`, so the grad op reads only their shapes.
    """

    operands: str = ""
    wrt: str = ""
    name: str = ""
    linear: bool = False


class Accepts:
    """The arguments that a fast path is right for: any value of the `free` ones, and the allowed `values` of others.

    Every other attribute and optional operand must be at its default. So an attribute that a rule gains takes the
    plain path until it is listed.
    """

    def __init__(self, free: str = "", /, **values: Allowed) -> None:
        self.free, self.values = frozenset(free.split()), values

    def refused(self, params: Mapping[str, Param], args: Mapping[str, Any]) -> list[str]:
        """The names of the arguments that are not accepted."""
        return [
            name
            for name, param in params.items()
            if name not in self.free
            and (name in self.values or param.static or not param.required)
            and not _is_allowed(args.get(name, param.default), self.values.get(name, [param.default]))
        ]


class Pads(Accepts):
    """A padding rule. `function` takes a `PaddingContext`, and returns the op's first result or a tuple of results."""

    def __init__(self, function: Callable[[Any], Any], free: str = "", /, **values: Allowed) -> None:
        super().__init__(free, **values)
        self.function = function


class ChannelsLast(Accepts):
    """The op takes `x` as an image, and gives the same result transposed if its `data_format` is set to "NHWC".

    preferred: it is so much faster that way that transposing `x` for it pays.
    """

    def __init__(self, free: str = "", /, *, preferred: bool = False, **values: Allowed) -> None:
        super().__init__(f"{free} out out_grad", data_format=channels_first, **values)
        self.preferred = preferred


class AlongAxis(Accepts):
    """The op works along its `axis`, which is one or several, and keeps the rank. So it can take any layout."""

    def __init__(self, free: str = "", /, **values: Allowed) -> None:
        super().__init__(
            free, axis=lambda axis: each(*range(-4, 4))(axis if type(axis) is tuple else (axis,)), **values
        )


class Rearranges(Accepts):
    """The op only moves the elements of its first operand. With `in_order`, it keeps them all, in their order."""

    def __init__(self, free: str = "", /, *, in_order: bool = False, **values: Allowed) -> None:
        super().__init__(free, **values)
        self.in_order = in_order


class Formula(Accepts):
    """On integers, the op computes `function` of the arguments that it names. They may be symbolic."""

    def __init__(self, function: Callable[..., Any], free: str = "", /, **values: Allowed) -> None:
        self.names = function.__code__.co_varnames[: function.__code__.co_argcount]
        super().__init__(" ".join([free, *self.names]), **values)
        self.function = function


class Inequality(Formula):
    """On integers, the op gives true exactly where `function` is negative."""


def each(*allowed: float) -> Callable[[Any], bool]:
    """Allows a list of constants, all of which are among those."""
    return lambda arg: isinstance(arg, tuple) and all(np.isscalar(item) and item in allowed for item in arg)


def channels_first(data_format: str) -> bool:
    return not data_format.endswith("C")


_PLAIN = {bool, int, float, str}


def _is_allowed(arg: Any, allowed: Allowed) -> bool:
    return allowed(arg) if callable(allowed) else any(_is_same(arg, one) for one in allowed)


def _is_same(arg: Any, one: Any) -> bool:
    """NumPy takes None to be equal to float64."""
    if type(arg) in _PLAIN and type(one) in _PLAIN:  # as nearly all are, and NumPy is slow to compare them
        return arg is one or bool(arg == one)
    return arg is one or (arg is not None and one is not None and np.array_equal(arg, one))
