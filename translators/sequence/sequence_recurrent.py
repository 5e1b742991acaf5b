"""The GRU and LSTM that run over a tensor with LoD. Their input is already projected to the gates."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxexec.rules import GIVEN, Array, OpError, Pads, Ragged, Vjp, rule

from .._shared.products import product
from . import _padding
from .sequence_layout import Layout
from .sequence_loop import recur


@jax.custom_jvp
def _sigmoid(x: Array) -> Array:
    # These kernels clip the input, and take the derivative from the output.
    return jax.nn.sigmoid(jnp.clip(x, -40.0, 13.0))


_sigmoid.defjvps(lambda tangent, out, x: tangent * out * (1 - out))

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "sigmoid": _sigmoid,
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "identity": lambda x: x,
    "": lambda x: x,
}


def _activations(*names: str) -> list[Callable[[Array], Array]]:
    if unknown := [name for name in names if name not in _ACTIVATIONS]:
        raise OpError(f"its activation {unknown[0]!r} is none of sigmoid, tanh, relu and identity")
    return [_ACTIVATIONS[name] for name in names]


def _initial(layout: Layout, given: Array | None, weight: Array, name: str) -> Array:
    return jnp.zeros((layout.count, weight.shape[0]), weight.dtype) if given is None else layout.one_each(given, name)


def _gru_step(activations: Any, origin_mode: bool, inner: bool, weights: Any, hidden: Array, x: Array) -> Any:
    (gate, squash), size = activations, hidden.shape[1]
    gates = gate(x[:, : 2 * size] + product(hidden, weights[0]))
    update, kept = gates[:, :size], gates[:, size:] * hidden
    candidate = squash(x[:, 2 * size :] + product(kept, weights[1]))
    start, end = (candidate, hidden) if origin_mode else (hidden, candidate)
    hidden = start - update * start + update * end
    return hidden, (jnp.concatenate([gates, candidate], 1), kept, hidden) if inner else hidden


def _register_gru(name: str, outputs: tuple[str, ...], inner: bool, **traits: Any) -> None:
    @rule(name, outputs=outputs, lod=False, **traits)
    def gru(
        input: Ragged,
        h0: Array | None = None,
        weight: Array = GIVEN,
        bias: Array | None = None,
        *,
        activation: str = "tanh",
        gate_activation: str = "sigmoid",
        is_reverse: bool = False,
        origin_mode: bool = False,
    ) -> Any:
        layout, size = Layout.of(input), weight.shape[0]
        step = partial(_gru_step, _activations(gate_activation, activation), origin_mode, inner)
        # The weight is two matrices, one after the other in memory, and not side by side as its shape suggests.
        blocks = weight.reshape(3 * size, size)
        weights = blocks[: 2 * size].reshape(size, 2 * size), blocks[2 * size :]
        x = input.data if bias is None else input.data + bias.reshape(3 * size)
        results = recur(layout, step, weights, _initial(layout, h0, weight, "h0"), x, is_reverse)
        return results if inner else input.with_data(results)


_register_gru(
    "gru",
    ("hidden",),
    inner=False,
    grad=Vjp("input h0 weight bias hidden_grad"),
    padding=Pads(_padding.recurrent, "h0 weight bias is_reverse gate_activation activation origin_mode"),
)
# What Paddle saves for the gradient is an op of its own, which runs only if its results are fetched.
_register_gru("gru_gates", ("gate", "reset_hidden_prev", "hidden"), inner=True)


def _lstm_step(activations: Any, inner: bool, weights: Any, state: Any, x: Array) -> Any:
    (gate, squash_cell, squash), (weight, peepholes), (hidden, cell) = activations, weights, state

    def opening(total: Array, cell: Array, number: int) -> Any:
        return gate(total if peepholes is None else total + cell * peepholes[number])

    candidate, enter, forget, leave = jnp.split(x + product(hidden, weight), 4, axis=1)
    candidate, enter, forget = squash(candidate), opening(enter, cell, 0), opening(forget, cell, 1)
    cell = candidate * enter + cell * forget
    leave, squashed = opening(leave, cell, 2), squash_cell(cell)
    state = leave * squashed, cell
    return state, (jnp.concatenate([candidate, enter, forget, leave], 1), squashed) if inner else state


def _register_lstm(name: str, outputs: tuple[str, str], inner: bool, **traits: Any) -> None:
    @rule(name, outputs=outputs, lod=False, **traits)
    def lstm(
        input: Ragged,
        h0: Array | None = None,
        c0: Array | None = None,
        weight: Array = GIVEN,
        bias: Array = GIVEN,
        *,
        use_peepholes: bool = True,
        is_reverse: bool = False,
        gate_activation: str = "sigmoid",
        cell_activation: str = "tanh",
        candidate_activation: str = "tanh",
    ) -> tuple[Any, ...]:
        layout, size = Layout.of(input), weight.shape[0]
        bias = bias.reshape(7 if use_peepholes else 4, size)
        step = partial(_lstm_step, _activations(gate_activation, cell_activation, candidate_activation), inner)
        weights = weight, bias[4:] if use_peepholes else None
        state = _initial(layout, h0, weight, "h0"), _initial(layout, c0, weight, "c0")
        results = recur(layout, step, weights, state, input.data + bias[:4].ravel(), is_reverse)
        return tuple(results if inner else map(input.with_data, results))


_register_lstm(
    "lstm",
    ("hidden", "cell"),
    inner=False,
    grad=Vjp("input h0 c0 weight bias hidden_grad"),
    padding=Pads(
        _padding.recurrent,
        "h0 c0 weight bias is_reverse gate_activation cell_activation candidate_activation use_peepholes",
    ),
)
_register_lstm("lstm_gates", ("gate", "cell_pre_act"), inner=True)


@rule("in_step_order", host="the number of steps depends on the lengths", lod=False)
def in_step_order(x: Array, like: Ragged, *, is_reverse: bool, indexed: bool) -> Array | Ragged:
    """Rows in the order in which Paddle's kernels visit them: step by step, and the longest sequence first."""
    layout = Layout.of(like)
    ranking, time = np.argsort(-layout.lengths, kind="stable"), layout.remaining if is_reverse else layout.position
    rows = np.lexsort((np.argsort(ranking)[layout.owner], time))
    # Paddle keeps these three tables in the place of the LoD.
    tables = np.append(0, np.bincount(time).cumsum()), rows, ranking
    return Ragged(x[rows], tuple(table.astype(np.int32) for table in tables), like.longest) if indexed else x[rows]
