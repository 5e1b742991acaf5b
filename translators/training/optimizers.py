"""Gradient descent, plain and with momentum. The adaptive optimizers are in `adam.py` and `adagrad.py`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp

from jaxexec.rules import GIVEN, Array, SelectedRows, platform, rule

from .._shared.dtypes import widen
from .updating import Formula, add_rows, for_each, found_by_bisection, numbers, update

WITH_VELOCITY = ("param_out", "velocity_out", "master_param_out")


@rule("sgd", outputs=("param_out", "master_param_out"))
def sgd(
    param: Array,
    learning_rate: Array,
    grad: Array | SelectedRows,
    master_param: Array | None = None,
    *,
    multi_precision: bool = False,
) -> tuple[Any, ...]:
    (rate,) = numbers(param, learning_rate)
    if isinstance(grad, SelectedRows) and master_param is None:  # the step is linear, so rows need no merging
        return add_rows(param, replace(grad, values=-rate * widen(grad.values))), None
    return update(
        lambda p, g: (p - rate * g,), param, grad, master=master_param, multi_precision=multi_precision, lazy=True
    )


def _momentum_formula(rate: Array, mu: float, nesterov: bool, method: str, decay: float, rescale: float) -> Formula:
    def formula(p: Array, g: Array, velocity: Array) -> tuple[Array, Array]:
        g = g * rescale + decay * p if method == "l2_decay" else g * rescale
        velocity = velocity * mu + g
        return p - rate * (g + velocity * mu if nesterov else velocity), velocity

    return formula


def _dense_rescale(rescale_grad: float) -> float:
    # Of Paddle's kernels for dense gradients, those for the CPU do not rescale.
    return 1.0 if platform() == "cpu" else rescale_grad


@rule("momentum", outputs=WITH_VELOCITY)
def momentum(
    param: Array,
    grad: Array | SelectedRows,
    velocity: Array,
    learning_rate: Array,
    master_param: Array | None = None,
    *,
    mu: float,
    use_nesterov: bool = False,
    regularization_method: str = "",
    regularization_coeff: float = 0.0,
    multi_precision: bool = False,
    rescale_grad: float = 1.0,
) -> tuple[Any, ...]:
    rescale = rescale_grad if isinstance(grad, SelectedRows) else _dense_rescale(rescale_grad)
    grad = found_by_bisection(grad) if isinstance(grad, SelectedRows) else grad
    (rate,) = numbers(param, learning_rate)
    formula = _momentum_formula(rate, mu, use_nesterov, regularization_method, regularization_coeff, rescale)
    return update(formula, param, grad, velocity, master=master_param, multi_precision=multi_precision)


@rule("merged_momentum", outputs=WITH_VELOCITY)
def merged_momentum(
    param: Sequence[Array],
    grad: Sequence[Array],
    velocity: Sequence[Array],
    learning_rate: Sequence[Array],
    master_param: Sequence[Array] | None = None,
    *,
    mu: float,
    use_nesterov: bool = False,
    regularization_method: Sequence[str] = (),
    regularization_coeff: Sequence[float] = (),
    multi_precision: bool = False,
    rescale_grad: float = 1.0,
) -> tuple[Any, ...]:
    # The simplest form has a kernel of its own, which rescales on the CPU too.
    is_simple = len(learning_rate) == 1 and not use_nesterov and not regularization_method
    rescale = rescale_grad if is_simple else _dense_rescale(rescale_grad)

    def one(p: Array, g: Array, v: Array, rate: Array, master: Array | None, method: str, decay: float) -> Any:
        formula = _momentum_formula(numbers(p, rate)[0], mu, use_nesterov, method, decay, rescale)
        return update(formula, p, g, v, master=master, multi_precision=multi_precision)

    return for_each(
        one, param, grad, velocity, learning_rate, master_param, regularization_method, regularization_coeff
    )


@rule("sparse_momentum", outputs=WITH_VELOCITY)
def sparse_momentum(
    param: Array,
    grad: Array,
    velocity: Array,
    index: Array,
    learning_rate: Array,
    master_param: Array | None = None,
    axis: int = 0,
    *,
    mu: float,
    use_nesterov: bool = False,
    regularization_method: str = "",
    regularization_coeff: float = 0.0,
    multi_precision: bool = False,
    rescale_grad: float = 1.0,
) -> tuple[Any, ...]:
    """`grad` has the slices of the gradient at `index` along `axis`."""
    whole = jnp.zeros_like(widen(param)).at[(slice(None),) * axis + (index.ravel(),)].add(widen(grad), mode="drop")
    (rate,) = numbers(param, learning_rate)
    step = _momentum_formula(rate, mu, use_nesterov, regularization_method, regularization_coeff, rescale_grad)
    return update(step, param, whole, velocity, master=master_param, multi_precision=multi_precision)


def norm(x: Array) -> Array:
    return jnp.sqrt(jnp.sum(x * x))


@rule("lars_momentum", outputs=WITH_VELOCITY)
def lars_momentum(
    param: Sequence[Array],
    grad: Sequence[Array],
    velocity: Sequence[Array],
    learning_rate: Sequence[Array],
    master_param: Sequence[Array] | None = None,
    *,
    mu: float,
    lars_coeff: float = 0.001,
    lars_weight_decay: Sequence[float] = (0.0005,),
    epsilon: float = 0.0,
    multi_precision: bool = False,
    rescale_grad: float = 1.0,
) -> tuple[Any, ...]:
    def one(param: Array, grad: Array, velocity: Array, given_rate: Array, master: Array | None, decay: float) -> Any:
        def formula(p: Array, g: Array, v: Array) -> tuple[Array, Array]:
            g, (rate,) = g * _dense_rescale(rescale_grad), numbers(p, given_rate)
            p_norm, g_norm = norm(p), norm(g)
            adapted = rate * lars_coeff * p_norm / (g_norm + decay * p_norm + epsilon)
            v = v * mu + jnp.where((decay > 0) & (p_norm > 0) & (g_norm > 0), adapted, rate) * (g + decay * p)
            return p - v, v

        return update(formula, param, grad, velocity, master=master, multi_precision=multi_precision)

    return for_each(one, param, grad, velocity, learning_rate, master_param, lars_weight_decay)


@rule("proximal_gd", outputs=("param_out",))
def proximal_gd(param: Array, grad: Array, learning_rate: Array, *, l1: float = 0.0, l2: float = 0.0) -> Array:
    (rate,) = numbers(param, learning_rate)
    moved = param - rate * grad
    return jnp.sign(moved) * jnp.maximum(jnp.abs(moved) - rate * max(l1, 0.0), 0) / (1 + rate * l2)


@rule("asgd", outputs=("param_out", "d_out", "y_out", "master_param_out"))
def asgd(
    param: Array,
    grad: Array,
    learning_rate: Array,
    d: Array,
    y: Array,
    n: Array,
    master_param: Array | None = None,
    *,
    multi_precision: bool = False,
) -> tuple[Any, ...]:
    """`d` is the sum of the last `n` gradients, and `y` the one that leaves it."""
    rate, count = numbers(param, learning_rate, n)

    def formula(p: Array, g: Array, total: Array, oldest: Array) -> tuple[Array, ...]:
        total = total - oldest.reshape(p.shape) + g
        return p - rate / count * total, total, g.reshape(oldest.shape)

    return update(formula, param, grad, d, y, master=master_param, multi_precision=multi_precision)


@rule("rprop", outputs=("param_out", "prev_out", "learning_rate_out", "master_param_out"))
def rprop(
    param: Array,
    grad: Array,
    prev: Array,
    learning_rate: Array,
    master_param: Array | None = None,
    learning_rate_range: Array = GIVEN,
    etas: Array = GIVEN,
    *,
    multi_precision: bool = False,
) -> tuple[Any, ...]:
    least, most, shrink, grow = numbers(param, *learning_rate_range.ravel(), *etas.ravel())

    def formula(p: Array, g: Array, previous: Array, rates: Array) -> tuple[Array, ...]:
        agreement = g * previous
        rates = jnp.clip(rates * jnp.where(agreement > 0, grow, jnp.where(agreement < 0, shrink, 1)), least, most)
        g = jnp.where(agreement < 0, 0, g)
        return p - jnp.sign(g) * rates, g, rates

    return update(formula, param, grad, prev, learning_rate, master=master_param, multi_precision=multi_precision)


_SUMS = ["sum_1", "sum_2", "sum_3", "num_accumulates", "old_num_accumulates", "num_updates"]
_STEPS_IN_FIRST_SUM = 16384


@rule("average_accumulates", outputs=[f"out_{name}" for name in _SUMS])
def average_accumulates(
    param: Array,
    in_sum_1: Array,
    in_sum_2: Array,
    in_sum_3: Array,
    in_num_accumulates: Array,
    in_old_num_accumulates: Array,
    in_num_updates: Array,
    *,
    average_window: float = 0.0,
    max_average_window: int = 2**63 - 1,
    min_average_window: int = 10000,
) -> tuple[Array, ...]:
    """The running sums of `ModelAverage`: the first spills into the second, and a full window moves to the third."""
    updates, count, first = in_num_updates + 1, in_num_accumulates + 1, in_sum_1 + param
    spills = (updates % _STEPS_IN_FIRST_SUM == 0).reshape(())
    longest = min(max_average_window, jnp.iinfo(count.dtype).max)
    window = jnp.minimum((updates.astype(jnp.float32) * average_window).astype(count.dtype), longest)
    full = ((count >= min_average_window) & (count >= window)).reshape(())
    return (
        jnp.where(spills | full, 0, first),
        jnp.where(full, 0, jnp.where(spills, in_sum_2 + first, in_sum_2)),
        jnp.where(full, first + in_sum_2, in_sum_3),
        jnp.where(full, 0, count),
        jnp.where(full, count, in_old_num_accumulates),
        updates,
    )
