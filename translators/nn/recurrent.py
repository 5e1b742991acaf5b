"""Recurrent layers on padded, time-major batches, and single steps of them.

Only the product with the hidden state stays inside a scan. The input's projection, and every weight's gradient, is one
matrix product over all steps.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.nn import relu, sigmoid

from jaxexec.rules import Array, OpError, Pads, Scalar, TensorArray, Vjp, random_key, rule

from .._shared.axes import collapse
from .._shared.barriers import materialize
from .._shared.products import product
from . import _padding
from .dropout import drawn_mask

State = tuple[Array, ...]  # the hidden state, then an LSTM's cell state
Gates = tuple[Array, ...]  # before their activations: the input's and the state's projections, or only their sum


def _lstm(gates: Gates, state: State) -> State:
    enter, forget, candidate, leave = jnp.split(gates[0], 4, -1)
    cell = sigmoid(forget) * state[1] + sigmoid(enter) * jnp.tanh(candidate)
    return sigmoid(leave) * jnp.tanh(cell), cell


def _gru(gates: Gates, state: State) -> State:
    given, kept = (jnp.split(part, 3, -1) for part in gates)
    reset, update = sigmoid(given[0] + kept[0]), sigmoid(given[1] + kept[1])
    candidate = jnp.tanh(given[2] + reset * kept[2])
    return (candidate + update * (state[0] - candidate),)


_CELLS: dict[str, Callable[[Gates, State], State]] = {
    "LSTM": _lstm,
    "GRU": _gru,
    "RNN_TANH": lambda gates, state: (jnp.tanh(gates[0]),),
    "RNN_RELU": lambda gates, state: (relu(gates[0]),),
}


@dataclass(frozen=True)
class _Sweep:
    """One layer in one direction."""

    mode: str
    reverse: bool
    weights: Sequence[Array]  # the input's matrix, the state's, and their biases
    live: Array | None  # [time, batch, 1]: the steps that are not padding. None if all are

    def _step(self, gates: Gates, state: State, live: Array | None) -> tuple[State, Array]:
        new = _CELLS[self.mode](gates, state)
        if live is None:
            return new, new[0]
        return tuple(jnp.where(live, *pair) for pair in zip(new, state)), jnp.where(live, new[0], 0)

    def forward(self, x: Array, state: State) -> tuple[Array, State, Any]:
        """The outputs, the last state, and each step's gates and earlier state."""
        input_matrix, state_matrix, input_bias, state_bias = self.weights
        apart, transposed = self.mode == "GRU", state_matrix.T

        def advance(state: State, inputs: tuple[Array, Array | None]) -> tuple[State, Any]:
            given, live = inputs
            kept = product(state[0], transposed)
            gates = materialize((given, kept + state_bias) if apart else (given + kept,))
            new, out = self._step(gates, state, live)
            return new, (out, (gates, state))

        projected = product(x, input_matrix.T) + (input_bias if apart else input_bias + state_bias)
        state, (out, history) = lax.scan(advance, state, (projected, self.live), reverse=self.reverse)
        return out, state, history

    def backward(self, x: Array, history: Any, out_grad: Array, state_grad: State) -> tuple[Array, State, list[Array]]:
        """The gradients of the input, the first state and the weights."""
        input_matrix, state_matrix = self.weights[:2]

        def retreat(state_grad: State, inputs: Any) -> tuple[State, Gates]:
            (gates, state), live, out_grad = materialize(inputs)
            _, pull = jax.vjp(lambda gates, state: self._step(gates, state, live), gates, state)
            gates_grad, (hidden_grad, *rest) = pull((state_grad, out_grad))
            return (hidden_grad + product(gates_grad[-1], state_matrix), *rest), gates_grad

        state_grad, grads = lax.scan(retreat, state_grad, (history, self.live, out_grad), reverse=not self.reverse)
        sides = [(grads[0], x), (grads[-1], history[1][0])]
        matrices = [product(collapse(grad, 0, 2).T, collapse(source, 0, 2)) for grad, source in sides]
        ones = materialize(jnp.ones((1, x.shape[0] * x.shape[1]), x.dtype))  # a product is faster than a sum of rows
        biases = [product(ones, collapse(grad, 0, 2))[0] for grad, _ in sides]
        return product(grads[0], input_matrix), state_grad, [*matrices, *biases]


Layers = list[dict[int, _Sweep]]


def layers_of(
    x: Array, weights: Sequence[Array], lengths: Array | None, is_bidirec: bool, num_layers: int, mode: str
) -> Layers:
    """Each layer's sweeps, under their row in the states. The weights list every sweep's matrices, then the biases."""
    directions = 1 + is_bidirec
    count = num_layers * directions
    if mode not in _CELLS or len(weights) != 4 * count:
        raise OpError(
            f"{len(weights)} weights do not make {num_layers} layers of mode {mode!r}. If the layer was made with "
            "bias_ih_attr or bias_hh_attr False, Paddle cannot run it either: export nn.RNN around a cell instead."
        )
    live = None if lengths is None else (jnp.arange(x.shape[0], dtype=lengths.dtype)[:, None] < lengths)[..., None]

    def sweep(row: int) -> _Sweep:
        own = [weights[start + 2 * row + side] for start in (0, 2 * count) for side in (0, 1)]
        return _Sweep(mode, row % directions == 1, own, live)

    return [{row: sweep(row) for row in range(first, first + directions)} for first in range(0, count, directions)]


def _drops(args: Mapping[str, Any]) -> bool:
    return bool(args.get("dropout_prob")) and not args.get("is_test") and args.get("num_layers", 1) > 1


def dropout_masks(x: Array, pre_state: Sequence[Array], layers: Layers, rate: float, seed: int) -> list[Array]:
    """For the input of each layer but the first."""
    shape = *x.shape[:2], len(layers[0]) * pre_state[0].shape[-1]
    keys = (jax.random.fold_in(random_key(seed), depth) for depth in range(1, len(layers)) if rate)
    return [drawn_mask(jax.random.key_data(key), shape, rate) for key in keys]


def unrolled(
    x: Array, pre_state: Sequence[Array], layers: Layers, masks: Sequence[Array], rate: float
) -> tuple[Array, list[Array], TensorArray]:
    """The outputs, the last states, and the reserve."""
    reserve, last = [], []
    for depth, layer in enumerate(layers):
        factors = None
        if depth and masks:
            factors = masks[depth - 1].astype(x.dtype) * (1 / (1 - rate) if rate < 1 else 0)
            x = x * factors
        runs = [sweep.forward(x, tuple(part[row] for part in pre_state)) for row, sweep in layer.items()]
        outs, states, histories = zip(*runs)
        reserve.append((x, factors, histories))
        last += states
        x = jnp.concatenate(outs, -1)
    return x, [jnp.stack(parts) for parts in zip(*last)], TensorArray(tuple(reserve))


@rule(
    "rnn",
    outputs=("out", "dropout_state", "state", "reserve"),
    random=_drops,
    lod=False,
    padding=Pads(_padding.rnn, "sequence_length dropout_prob is_bidirec num_layers mode seed is_test"),
)
def rnn(
    x: Array,
    pre_state: Sequence[Array],
    weight_list: Sequence[Array],
    sequence_length: Array | None = None,
    *,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    num_layers: int = 1,
    mode: str = "RNN_TANH",
    seed: int = 0,
    is_test: bool = False,
) -> tuple[Array, Array, list[Array], TensorArray]:
    """`reserve` is private to the op and its gradient. It holds each layer's input, dropout factors and histories."""
    layers = layers_of(x, weight_list, sequence_length, is_bidirec, num_layers, mode)
    masks = [] if is_test else dropout_masks(x, pre_state, layers, dropout_prob, seed)
    out, state, reserve = unrolled(x, pre_state, layers, masks, dropout_prob)
    return out, np.zeros(0, np.uint8), state, reserve


@rule(
    "rnn_grad",
    outputs=("x_grad", "pre_state_grad", "weight_list_grad"),
    lod=False,
    padding=Pads(_padding.rnn_grad, "sequence_length out_grad state_grad is_bidirec num_layers mode"),
)
def rnn_grad(
    x: Array,
    pre_state: Sequence[Array],
    weight_list: Sequence[Array],
    reserve: TensorArray,
    sequence_length: Array | None = None,
    out_grad: Array | None = None,
    state_grad: Sequence[Array | None] | None = None,
    *,
    is_bidirec: bool = False,
    num_layers: int = 1,
    mode: str = "RNN_TANH",
) -> tuple[Array, list[Array], list[Array]]:
    layers = layers_of(x, weight_list, sequence_length, is_bidirec, num_layers, mode)
    given = zip(pre_state, state_grad or [None for _ in pre_state], strict=True)
    last = [jnp.zeros_like(part) if grad is None else grad for part, grad in given]
    width = pre_state[0].shape[-1] * (1 + is_bidirec)
    grad: Scalar = jnp.zeros((*x.shape[:2], width), x.dtype) if out_grad is None else out_grad
    states, weights = {}, {}
    for layer, (source, factors, histories) in zip(layers[::-1], reserve.items[::-1], strict=True):
        shares, grad = jnp.split(grad, len(layer), -1), 0
        for (row, sweep), history, share in zip(layer.items(), histories, shares):
            x_grad, states[row], weights[row] = sweep.backward(
                source, history, share, tuple(part[row] for part in last)
            )
            grad = grad + (x_grad if factors is None else x_grad * factors)
    rows = sorted(states)
    weight_grads = [weights[row][start + side] for start in (0, 2) for row in rows for side in (0, 1)]
    return grad, [jnp.stack(parts) for parts in zip(*(states[row] for row in rows))], weight_grads


def _split_lstm_weights(flat: Array, x: Array, hidden: int, directions: int, layers: int) -> list[Array]:
    """The matrices and biases that one flat tensor holds, in the order of `rnn`'s weight list."""
    widths = [x.shape[-1]] * directions + [hidden * directions] * (directions * (layers - 1))
    shapes: list[tuple[int, ...]] = [(4 * hidden, size) for width in widths for size in (width, hidden)]
    shapes += [(4 * hidden,)] * len(shapes)
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    if flat.size != ends[-1]:
        raise OpError(f"its weight has {flat.size} elements, but its sizes need {ends[-1]}")
    return [part.reshape(shape) for part, shape in zip(jnp.split(flat.ravel(), ends[:-1]), shapes)]


@rule("cudnn_lstm", outputs=("out", "last_h", "last_c", "reserve", "state_out"), random=_drops, lod=False)
def cudnn_lstm(
    x: Array,
    init_h: Array,
    init_c: Array,
    w: Array | None = None,
    weight_list: Sequence[Array] | None = None,
    sequence_length: Array | None = None,
    *,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    num_layers: int = 1,
    is_test: bool = False,
    seed: int = 0,
) -> tuple[Array, Array, Array, TensorArray, Array]:
    """An older spelling of `rnn`. As in Paddle, the flat weight `w` wins over the list only in inference."""
    if w is not None and (is_test or not weight_list):
        weight_list = _split_lstm_weights(w, x, init_h.shape[-1], 1 + is_bidirec, num_layers)
    options: dict[str, Any] = {"is_bidirec": is_bidirec, "num_layers": num_layers, "is_test": is_test}
    options |= {"mode": "LSTM", "dropout_prob": dropout_prob, "seed": max(seed, 0)}
    out, state, (last_h, last_c), reserve = rnn(x, [init_h, init_c], weight_list or [], sequence_length, **options)
    return out, last_h, last_c, reserve, state


@rule("cudnn_lstm_grad", outputs=("x_grad", "init_h_grad", "init_c_grad", "weight_list_grad"), lod=False)
def cudnn_lstm_grad(
    x: Array,
    init_h: Array,
    init_c: Array,
    weight_list: Sequence[Array],
    reserve: TensorArray,
    sequence_length: Array | None = None,
    out_grad: Array | None = None,
    last_h_grad: Array | None = None,
    last_c_grad: Array | None = None,
    *,
    is_bidirec: bool = False,
    num_layers: int = 1,
) -> tuple[Array, Array, Array, list[Array]]:
    given = (x, [init_h, init_c], weight_list, reserve, sequence_length, out_grad, [last_h_grad, last_c_grad])
    x_grad, (h_grad, c_grad), grads = rnn_grad(*given, is_bidirec=is_bidirec, num_layers=num_layers, mode="LSTM")
    return x_grad, h_grad, c_grad, grads


_ACTIVATIONS: Sequence[Callable[[Array], Array]] = (jnp.asarray, sigmoid, jnp.tanh, relu)


@rule(
    "gru_unit",
    outputs=("gate", "reset_hidden_prev", "hidden"),
    grad=Vjp("input hidden_prev weight bias gate reset_hidden_prev hidden_grad"),
)
def gru_unit(
    input: Array,
    hidden_prev: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    activation: int = 2,
    gate_activation: int = 1,
    origin_mode: bool = False,
) -> tuple[Array, Array, Array]:
    size = hidden_prev.shape[1]
    given = input if bias is None else input + bias.ravel()
    # The weight's memory holds two matrices, one after the other, whatever its shape says.
    gate_matrix, candidate_matrix = (part.reshape(size, -1) for part in jnp.split(weight.ravel(), [2 * size * size]))
    gates = _ACTIVATIONS[gate_activation](given[:, : 2 * size] + product(hidden_prev, gate_matrix))
    update, reset_hidden = gates[:, :size], gates[:, size:] * hidden_prev
    candidate = _ACTIVATIONS[activation](given[:, 2 * size :] + product(reset_hidden, candidate_matrix))
    start, end = (candidate, hidden_prev) if origin_mode else (hidden_prev, candidate)
    return jnp.concatenate([gates, candidate], 1), reset_hidden, start + update * (end - start)
