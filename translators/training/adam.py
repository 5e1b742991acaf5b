"""Adam, and the optimizers that vary it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp

from jaxexec.rules import GIVEN, Array, Scalar, SelectedRows, rule

from .._shared.dtypes import widen
from .optimizers import norm
from .updating import for_each, numbers, unless, update


def _outputs(state: str) -> list[str]:
    return [f"{name}_out" for name in f"param {state} master_param".split()]


_ADAM = _outputs("moment1 moment2 moment2_max beta1_pow beta2_pow")


def _moments(g: Array, first: Array, second: Array, beta1: Scalar, beta2: Scalar) -> tuple[Array, Array]:
    return beta1 * first + (1 - beta1) * g, beta2 * second + (1 - beta2) * g * g


@rule("adam", outputs=_ADAM)
def adam(
    param: Array,
    grad: Array | SelectedRows,
    learning_rate: Array,
    moment1: Array,
    moment2: Array,
    moment2_max: Array | None = None,
    beta1_pow: Array = GIVEN,
    beta2_pow: Array = GIVEN,
    master_param: Array | None = None,
    skip_update: Array | None = None,
    beta1: Scalar = 0.9,
    beta2: Scalar = 0.999,
    epsilon: Scalar = 1e-8,
    *,
    lr_ratio: float = 1.0,
    coeff: float = 0.01,
    with_decay: bool = False,
    lazy_mode: bool = False,
    multi_precision: bool = False,
    use_global_beta_pow: bool = False,
    amsgrad: bool = False,
) -> tuple[Any, ...]:
    """AdamW too, which is the op that has `lr_ratio`, `coeff` and `with_decay`."""
    rate, b1, b2, pow1, pow2, eps = numbers(param, learning_rate, beta1, beta2, beta1_pow, beta2_pow, epsilon)
    if isinstance(grad, SelectedRows) and not use_global_beta_pow:  # Paddle advances the powers before it reads them
        pow1, pow2 = pow1 * b1, pow2 * b2
    rate, correction = rate * lr_ratio, jnp.sqrt(1 - pow2)
    floor = eps * correction
    if isinstance(grad, SelectedRows) and not lazy_mode:
        # Paddle leaves epsilon uncorrected in the rows that have no gradient.
        touched = jnp.zeros(param.shape[0], bool).at[grad.rows].set(True, mode="drop")
        floor = jnp.where(touched, floor, eps).reshape((-1,) + (1,) * (param.ndim - 1))
    decays_apart = with_decay and lazy_mode and isinstance(grad, SelectedRows)  # every row decays, even in lazy mode
    if decays_apart:
        param = unless(skip_update, widen(param) * (1 - rate * coeff), param)
        if master_param is not None:
            master_param = unless(skip_update, widen(master_param) * (1 - rate * coeff), master_param)

    def formula(p: Array, g: Array, first: Array, second: Array, largest: Array | None) -> tuple[Any, ...]:
        first, second = _moments(g, first, second, b1, b2)
        largest = jnp.maximum(largest, second) if amsgrad and largest is not None else largest
        p = p - rate * coeff * p if with_decay and not decays_apart else p
        step = first / (jnp.sqrt(largest if amsgrad and largest is not None else second) + floor)
        return p - rate * correction / (1 - pow1) * step, first, second, largest

    options: dict[str, Any] = {"multi_precision": multi_precision, "lazy": lazy_mode, "skip": skip_update}
    *news, master = update(formula, param, grad, moment1, moment2, moment2_max, master=master_param, **options)
    if use_global_beta_pow:  # other ops advance the powers, once for all parameters
        return *news, beta1_pow, beta2_pow, master
    return *news, unless(skip_update, beta1_pow * b1, beta1_pow), unless(skip_update, beta2_pow * b2, beta2_pow), master


@rule("merged_adam", outputs=_ADAM)
def merged_adam(
    param: Sequence[Array],
    grad: Sequence[Array],
    learning_rate: Sequence[Array],
    moment1: Sequence[Array],
    moment2: Sequence[Array],
    moment2_max: Sequence[Array] | None = None,
    beta1_pow: Sequence[Array] = (),
    beta2_pow: Sequence[Array] = (),
    master_param: Sequence[Array] | None = None,
    beta1: Scalar = 0.9,
    beta2: Scalar = 0.999,
    epsilon: Scalar = 1e-8,
    *,
    multi_precision: bool = False,
    use_global_beta_pow: bool = False,
    amsgrad: bool = False,
) -> tuple[Any, ...]:
    one = partial(adam, multi_precision=multi_precision, use_global_beta_pow=use_global_beta_pow, amsgrad=amsgrad)
    state = (moment1, moment2, moment2_max, beta1_pow, beta2_pow, master_param)
    return for_each(one, param, grad, learning_rate, *state, None, [beta1], [beta2], [epsilon])


@rule("adamax", outputs=_outputs("moment inf_norm"))
def adamax(
    param: Array,
    grad: Array,
    learning_rate: Array,
    moment: Array,
    inf_norm: Array,
    beta1_pow: Array,
    master_param: Array | None = None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    multi_precision: bool = False,
) -> tuple[Any, ...]:
    rate, power = numbers(param, learning_rate, beta1_pow)

    def formula(p: Array, g: Array, first: Array, largest: Array) -> tuple[Array, ...]:
        first, largest = beta1 * first + (1 - beta1) * g, jnp.maximum(jnp.abs(g), beta2 * largest + epsilon)
        return p - rate / (1 - power) * (first / largest), first, largest

    return update(formula, param, grad, moment, inf_norm, master=master_param, multi_precision=multi_precision)


@rule("lamb", outputs=_outputs("moment1 moment2 beta1_pow beta2_pow"))
def lamb(
    param: Array,
    grad: Array | SelectedRows,
    learning_rate: Array,
    moment1: Array,
    moment2: Array,
    beta1_pow: Array,
    beta2_pow: Array,
    master_param: Array | None = None,
    skip_update: Array | None = None,
    *,
    weight_decay: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    always_adapt: bool = False,
    multi_precision: bool = False,
) -> tuple[Any, ...]:
    (rate,) = numbers(param, learning_rate)

    def formula(p: Array, g: Array, first: Array, second: Array, pow1: Array, pow2: Array) -> tuple[Array, ...]:
        first, second = _moments(g, first, second, beta1, beta2)
        step = first / (1 - pow1.reshape(())) / (jnp.sqrt(second / (1 - pow2.reshape(()))) + epsilon) + weight_decay * p
        if weight_decay > 0 or always_adapt:
            p_norm, step_norm = norm(p), norm(step)
            step = step * jnp.where((p_norm > 0) & (step_norm > 0), p_norm / step_norm, 1)
        return p - rate * step, first, second, pow1 * beta1, pow2 * beta2

    state = (moment1, moment2, beta1_pow, beta2_pow)
    return update(formula, param, grad, *state, master=master_param, multi_precision=multi_precision, skip=skip_update)


_NADAM_BASE = 0.96


@rule("nadam", outputs=_outputs("momentum_decay_pow beta2_pow mu_product moment1 moment2"))
def nadam(
    param: Array,
    grad: Array,
    learning_rate: Array,
    momentum_decay_pow: Array,
    beta2_pow: Array,
    mu_product: Array,
    moment1: Array,
    moment2: Array,
    master_param: Array | None = None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    momentum_decay: float = 0.004,
    multi_precision: bool = False,
) -> tuple[Any, ...]:
    (rate,) = numbers(param, learning_rate)

    def formula(p: Array, g: Array, decay_pow: Array, pow2: Array, product: Array, *moments: Array) -> Any:
        decay_pow, pow2 = decay_pow * _NADAM_BASE, pow2 * beta2
        decayed = 0.5 * decay_pow**momentum_decay
        mu, next_mu = beta1 * (1 - decayed), beta1 * (1 - decayed * _NADAM_BASE**momentum_decay)
        product, (first, second) = product * mu, _moments(g, moments[0], moments[1], beta1, beta2)
        ahead = next_mu * first / (1 - product * next_mu) + (1 - mu) * g / (1 - product)
        return p - rate * ahead / (jnp.sqrt(second / (1 - pow2)) + epsilon), decay_pow, pow2, product, first, second

    state = (momentum_decay_pow, beta2_pow, mu_product, moment1, moment2)
    return update(formula, param, grad, *state, master=master_param, multi_precision=multi_precision)


@rule("radam", outputs=_outputs("beta1_pow beta2_pow rho moment1 moment2"))
def radam(
    param: Array,
    grad: Array,
    learning_rate: Array,
    beta1_pow: Array,
    beta2_pow: Array,
    rho: Array,
    moment1: Array,
    moment2: Array,
    master_param: Array | None = None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    multi_precision: bool = False,
) -> tuple[Any, ...]:
    rate, limit = numbers(param, learning_rate, 2 / (1 - beta2) - 1)

    def formula(p: Array, g: Array, pow1: Array, pow2: Array, rho: Array, first: Array, second: Array) -> Any:
        pow1, pow2 = pow1 * beta1, pow2 * beta2
        rho, (first, second) = (rho * (beta2 - pow2) + pow2) / (1 - pow2), _moments(g, first, second, beta1, beta2)
        length = limit - 2 * rho  # of the moving average; the variance is trusted once it is long enough
        rectifier = jnp.sqrt((length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length))
        adapted = jnp.where(length > 5, rectifier * jnp.sqrt(1 - pow2) / (jnp.sqrt(second) + epsilon), 1)
        return p - rate * first / (1 - pow1) * adapted, pow1, pow2, rho, first, second

    state = (beta1_pow, beta2_pow, rho, moment1, moment2)
    return update(formula, param, grad, *state, master=master_param, multi_precision=multi_precision)
