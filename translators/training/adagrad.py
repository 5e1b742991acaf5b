"""Adagrad, and the other optimizers that divide by a root of the squared gradients so far."""

from typing import Any

import jax.numpy as jnp

from jaxexec.rules import Array, SelectedRows, rule

from .updating import found_by_bisection, numbers, update

_UNIT_RATE: Any = 1.0


@rule("adagrad", outputs=("param_out", "moment_out", "master_param_out"))
def adagrad(
    param: Array,
    grad: Array | SelectedRows,
    moment: Array,
    learning_rate: Array,
    master_param: Array | None = None,
    *,
    epsilon: float = 1e-6,
    multi_precision: bool = False,
) -> tuple[Any, ...]:
    (rate,) = numbers(param, learning_rate)

    def formula(p: Array, g: Array, squares: Array) -> tuple[Array, Array]:
        squares = squares + g * g
        return p - rate * g / (jnp.sqrt(squares) + epsilon), squares

    return update(formula, param, grad, moment, master=master_param, multi_precision=multi_precision, lazy=True)


@rule("decayed_adagrad", outputs=("param_out", "moment_out"))
def decayed_adagrad(
    param: Array, grad: Array, moment: Array, learning_rate: Array, *, decay: float = 0.95, epsilon: float = 1e-6
) -> tuple[Array, Array]:
    (rate,) = numbers(param, learning_rate)
    moment = decay * moment + (1 - decay) * grad * grad
    return param - rate * grad / (jnp.sqrt(moment) + epsilon), moment


@rule("adadelta", outputs=("param_out", "avg_squared_grad_out", "avg_squared_update_out", "master_param_out"))
def adadelta(
    param: Array,
    grad: Array,
    avg_squared_grad: Array,
    avg_squared_update: Array,
    learning_rate: Array = _UNIT_RATE,
    master_param: Array | None = None,
    *,
    rho: float = 0.95,
    epsilon: float = 1e-6,
    multi_precision: bool = False,
) -> tuple[Any, ...]:
    (rate,) = numbers(param, learning_rate)

    def formula(p: Array, g: Array, grads: Array, steps: Array) -> tuple[Array, ...]:
        grads = rho * grads + (1 - rho) * g * g
        step = jnp.sqrt(steps + epsilon) / jnp.sqrt(grads + epsilon) * g
        return p - rate * step, grads, rho * steps + (1 - rho) * step * step

    state = (avg_squared_grad, avg_squared_update)
    return update(formula, param, grad, *state, master=master_param, multi_precision=multi_precision)


@rule("rmsprop", outputs=("param_out", "moment_out", "mean_square_out", "mean_grad_out", "master_param_out"))
def rmsprop(
    param: Array,
    mean_square: Array,
    grad: Array | SelectedRows,
    moment: Array,
    learning_rate: Array,
    mean_grad: Array | None = None,
    master_param: Array | None = None,
    *,
    epsilon: float = 1e-10,
    decay: float = 0.9,
    momentum: float = 0.0,
    centered: bool = False,
    multi_precision: bool = False,
) -> tuple[Any, ...]:
    (rate,) = numbers(param, learning_rate)

    def formula(p: Array, g: Array, step: Array, squares: Array, mean: Array) -> tuple[Array, ...]:
        squares = decay * squares + (1 - decay) * g * g
        mean = decay * mean + (1 - decay) * g if centered else mean
        variance = squares - mean * mean if centered else squares
        root = jnp.sqrt(variance + epsilon)
        step = momentum * step + rate * g / root
        return p - step, step, squares, mean

    state = (moment, mean_square, mean_grad)
    grad = found_by_bisection(grad) if isinstance(grad, SelectedRows) else grad
    return update(formula, param, grad, *state, master=master_param, multi_precision=multi_precision)


@rule("ftrl", outputs=("param_out", "squared_accum_out", "linear_accum_out"))
def ftrl(
    param: Array,
    squared_accumulator: Array,
    linear_accumulator: Array,
    grad: Array | SelectedRows,
    learning_rate: Array,
    *,
    l1: float = 0.0,
    l2: float = 0.0,
    lr_power: float = -0.5,
) -> tuple[Any, ...]:
    (rate,) = numbers(param, learning_rate)
    l1, l2 = l1 + 1e-10, l2 + 1e-10  # as in Paddle, so that nothing is divided by zero

    def formula(p: Array, g: Array, squares: Array, linear: Array) -> tuple[Array, ...]:
        grown = squares + g * g
        root, old_root = grown**-lr_power, squares**-lr_power
        rise = (root - old_root) / rate
        linear = linear + g - rise * p
        divisor = root / rate + 2 * l2
        shrunk = (l1 * jnp.sign(linear) - linear) / divisor
        return jnp.where(jnp.abs(linear) > l1, shrunk, 0), grown, linear

    return update(formula, param, grad, squared_accumulator, linear_accumulator, lazy=True)[:3]
