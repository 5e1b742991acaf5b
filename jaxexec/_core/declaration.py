"""`@rule`: the one declaration of an op."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from jaxexec._core.gradients import derive
from jaxexec._core.registry import Args, Merging, Rule, register, snake_case
from jaxexec._core.traits import AlongAxis, ChannelsLast, Formula, Pads, Rearranges, Vjp

F = TypeVar("F", bound=Callable[..., Any])


def rule(
    name: str,
    *,
    static: Sequence[str] = (),
    outputs: Sequence[str] = (),
    shape_only: Sequence[str] = (),
    light: bool = False,
    elementwise: bool = False,
    host: str | Callable[[Args], str | None] | None = None,
    opaque: bool = False,
    effect: bool = False,
    random: bool | Callable[[Args], bool] = False,
    lod: bool | str = True,
    grad: Vjp | None = None,
    padding: Pads | Sequence[Pads] = (),
    layout: ChannelsLast | AlongAxis | None = None,
    autocast: Sequence[str] = (),
    integers: Rearranges | Formula | None = None,
    exact_rank: bool | Callable[[Args], bool | None] | None = None,
    merging: Merging = "always",
    jumps: Sequence[str] = (),
    ties: bool = False,
    identity: str = "",
    statistics: Sequence[str] = (),
    collective: bool = False,
) -> Callable[[F], F]:
    """Register a function on arrays as the rule of the op `name`, for both formats.

    Positional parameters are the op's operands, in PIR's order; keyword-only ones are its attributes. It returns an
    array, a list for an output that is a list, or a tuple for several outputs. A rule that replaces another gets none
    of the other's traits.

    static: operands that must be known when tracing. Those annotated as Python numbers, or sequences of them, are so
        without being named here.
    outputs: the names of the results, by default `out`. In a ProgramDesc, the slot `OutScale` is `out_scale`.
    shape_only: operands of which only the shape and dtype are read.
    light: the rule gives NumPy for NumPy, so it can serve shape arithmetic and the tail after a host step.
    elementwise: each element of the result depends only on the same element of the broadcast operands. Such an op is
        light, can be padded, and takes any layout.
    host: why the op cannot be traced, or a function of its arguments that gives the reason or None.
    opaque: a host op only passes its operands on, so they may stay on the device.
    effect: the op is kept, and in order, even if nothing reads its results.
    random: the rule calls `random_key`; or a function of its arguments that says whether it will.
    lod: results with as many rows as an operand with LoD inherit it. Give an operand's name to choose, or False.
    grad: derive the rule of the op's grad op. That rule inherits `padding`, `layout`, `autocast` and `merging`.
    padding: how the op runs on padded operands. Of several, the first that accepts the op's arguments applies.
    layout: how the op takes an image that has its channels last.
    autocast: the operands of a product or a convolution, which `precision=` rounds.
    integers: what the op does to sizes and indices, so that arithmetic on them can be followed symbolically.
    exact_rank: True if the rank that a file declares for the result is always right, and False if it is Paddle's
        guess; or a function of the arguments that says which. By default it is as right as those of the operands.
    merging: when XLA could merge the op's arithmetic with a neighbour's, and so change the rounding. A choice between
        values "never" merges, nor does an op with `autocast`; a sum merges only where both ops have "constants".
    jumps: operands in which a float result has a jump or an unbounded slope, as `floor` and `sqrt` have. A result of
        another type is always taken to jump. The convolution before such an op is computed by its plain sums.
    ties: the result depends on which elements are exactly equal, as that of `argmax` does. Every convolution before
        such an op is computed by its plain sums.
    identity: the operand that the op gives, unchanged, as its first result.
    statistics: operands that are measured rather than learned, so that `Model.trainable` leaves them out.
    collective: the op exchanges values between the places of a run.
    """
    outputs = tuple(map(snake_case, outputs)) or (("x_grad",) if name.endswith("_grad") else ("out",))
    padding = (padding,) if isinstance(padding, Pads) else padding
    light, merging = light or elementwise, "never" if autocast else merging
    traits = dict(locals())  # the arguments, which are the fields of `Rule`
    traits |= {word: tuple(given) for word, given in traits.items() if isinstance(given, list)}
    del traits["grad"]

    def decorate(function: F) -> F:
        # `functools.wraps` copies `__module__` but not the globals, so a wrapper of a built-in rule is the user's.
        is_builtin = getattr(function, "__globals__", {}).get("__name__", "").startswith("jaxexec.")
        new = Rule(function=function, builtin=is_builtin, **traits)
        register(new)
        if grad:
            register(derive(new, grad))
        return function

    return decorate
