"""The optimizers that `csrc/kernels/optimizers.h` computes, and what it needs of each one's arguments."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxexec._core.ir import Op, Value
from jaxexec._core.traits import Accepts
from jaxexec._core.vartype import VarType

# As in `csrc/update.h`.
FORMULAS = "sgd", "momentum", "adam", "adamax", "adagrad", "adadelta", "rmsprop", "average", "lamb"
VISITS = "each", "merged", "all", "bisected"


class Formula(NamedTuple):
    """What an op does to one parameter. Each operand is a value of the IR, a constant, or None if it is absent."""

    name: str
    grad: Any
    state: Sequence[Any]  # the parameter, and then the tensors of its shape
    numbers: Sequence[Any]
    visits: str | None = None  # the rows that a sparse gradient applies to, if it takes one
    powers: Sequence[Any] = ()  # of its betas, if it advances them
    skip: Any = None


_OPTIMIZERS: dict[str, tuple[Callable[..., Formula], tuple[str, ...], Accepts]] = {}


def _optimizer(function: Callable[..., Formula]) -> Callable[..., Formula]:
    """As with a lowering, every argument that it does not name must be at its default."""
    names = tuple(inspect.signature(function).parameters)
    _OPTIMIZERS[function.__name__] = function, names, Accepts(" ".join([*names, "multi_precision"]))
    return function


def formulas_of(op: Op) -> list[Formula]:
    """One for each of its parameters, or none if no kernel computes it."""
    if op.name not in _OPTIMIZERS:
        return []
    function, names, accepts = _OPTIMIZERS[op.name]
    is_known = not any(op.rule.params[name].static for name, _ in op.uses)
    return [function(*args) for args in _for_each_parameter(op, names)] if is_known and op.has(accepts) else []


def replaced_by(op: Op) -> dict[Value, Any]:
    """The operand of which each result is the new value."""
    pairs = ((group, op[name.removesuffix("_out")]) for name, group in zip(op.rule.outputs, op.results) if any(group))
    return {new: old for group, given in pairs for new, old in zip(group, _items(given)) if new is not None}


def is_float_tensor(value: Value) -> bool:
    declared = value.type
    is_fixed = declared.shape is not None and min(declared.shape, default=1) > 0
    return is_fixed and declared.kind == VarType.DENSE_TENSOR and declared.dtype == np.float32


def _for_each_parameter(op: Op, names: Sequence[str]) -> Iterator[Sequence[Any]]:
    """The arguments, of which a merged op has lists. A list of one item is for all, and an empty one is absent."""
    lists = {name: _items(op[name]) for name in names}
    if op.name == "merged_momentum":  # of whose forms only the simplest rescales
        is_simple = len(lists["learning_rate"]) == 1 and not op["use_nesterov"] and not op["regularization_method"]
        lists["rescale_grad"] = [op["rescale_grad"] if is_simple else 1.0]
    count = len(lists["param"])
    if all(len(items) in (1, count) for items in lists.values()):
        yield from zip(*(items * (count // len(items)) for items in lists.values()))


def _items(arg: Any) -> list[Any]:
    return list(arg or [None]) if isinstance(arg, tuple | list) else [arg]


@_optimizer
def sgd(param: Any, grad: Any, learning_rate: Any) -> Formula:
    return Formula("sgd", grad, [param], [learning_rate], "each")


@_optimizer
def momentum(
    param: Any,
    grad: Any,
    velocity: Any,
    learning_rate: Any,
    mu: float,
    use_nesterov: bool,
    regularization_method: str,
    regularization_coeff: float,
    rescale_grad: float,
) -> Formula:
    """Only a sparse gradient is rescaled."""
    decay = regularization_coeff if regularization_method == "l2_decay" else None
    numbers = [learning_rate, mu, use_nesterov, decay, 1.0, rescale_grad]
    return Formula("momentum", grad, [param, velocity], numbers, "bisected")


@_optimizer
def merged_momentum(
    param: Any,
    grad: Any,
    velocity: Any,
    learning_rate: Any,
    mu: float,
    use_nesterov: bool,
    regularization_method: str,
    regularization_coeff: float,
    rescale_grad: float,
) -> Formula:
    decay = regularization_coeff if regularization_method == "l2_decay" else None
    return Formula("momentum", grad, [param, velocity], [learning_rate, mu, use_nesterov, decay, rescale_grad])


@_optimizer
def adam(
    param: Any,
    grad: Any,
    learning_rate: Any,
    moment1: Any,
    moment2: Any,
    moment2_max: Any,
    beta1_pow: Any,
    beta2_pow: Any,
    beta1: Any,
    beta2: Any,
    epsilon: Any,
    use_global_beta_pow: bool,
    amsgrad: bool,
    skip_update: Any,
    lr_ratio: float,
    coeff: float,
    with_decay: bool,
    lazy_mode: bool,
) -> Formula:
    state = [param, moment1, moment2, *[moment2_max] * (amsgrad and moment2_max is not None)]
    decay = coeff if with_decay else None
    numbers = [learning_rate, beta1, beta2, epsilon, beta1_pow, beta2_pow, lr_ratio, decay, lazy_mode]
    visits = "merged" if lazy_mode and not with_decay else "all"  # every row decays, even in lazy mode
    powers = [] if use_global_beta_pow else [beta1_pow, beta2_pow]
    return Formula("adam", grad, state, numbers, visits, powers, skip_update)


@_optimizer
def merged_adam(
    param: Any,
    grad: Any,
    learning_rate: Any,
    moment1: Any,
    moment2: Any,
    moment2_max: Any,
    beta1_pow: Any,
    beta2_pow: Any,
    beta1: Any,
    beta2: Any,
    epsilon: Any,
    use_global_beta_pow: bool,
    amsgrad: bool,
) -> Formula:
    state, numbers = (moment1, moment2, moment2_max, beta1_pow, beta2_pow), (beta1, beta2, epsilon)
    formula = adam(param, grad, learning_rate, *state, *numbers, use_global_beta_pow, amsgrad, None, 1, 0, False, False)
    return formula._replace(visits=None)


@_optimizer
def adamax(
    param: Any,
    grad: Any,
    learning_rate: Any,
    moment: Any,
    inf_norm: Any,
    beta1_pow: Any,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> Formula:
    return Formula("adamax", grad, [param, moment, inf_norm], [learning_rate, beta1, beta2, epsilon, beta1_pow])


@_optimizer
def lamb(
    param: Any,
    grad: Any,
    learning_rate: Any,
    moment1: Any,
    moment2: Any,
    beta1_pow: Any,
    beta2_pow: Any,
    skip_update: Any,
    weight_decay: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    always_adapt: bool,
) -> Formula:
    powers = [beta1_pow, beta2_pow]
    numbers = [learning_rate, beta1, beta2, epsilon, *powers, weight_decay, weight_decay > 0 or always_adapt]
    return Formula("lamb", grad, [param, moment1, moment2], numbers, None, powers, skip_update)


@_optimizer
def adagrad(param: Any, grad: Any, moment: Any, learning_rate: Any, epsilon: float) -> Formula:
    return Formula("adagrad", grad, [param, moment], [learning_rate, epsilon], "merged")


@_optimizer
def adadelta(
    param: Any,
    grad: Any,
    avg_squared_grad: Any,
    avg_squared_update: Any,
    learning_rate: Any,
    rho: float,
    epsilon: float,
) -> Formula:
    return Formula("adadelta", grad, [param, avg_squared_grad, avg_squared_update], [learning_rate, rho, epsilon])


@_optimizer
def rmsprop(
    param: Any,
    grad: Any,
    moment: Any,
    mean_square: Any,
    mean_grad: Any,
    learning_rate: Any,
    decay: float,
    epsilon: float,
    momentum: float,
    centered: bool,
) -> Formula:
    state = [param, moment, mean_square, *[mean_grad] * centered]
    return Formula("rmsprop", grad, state, [learning_rate, decay, epsilon, momentum], "bisected")
