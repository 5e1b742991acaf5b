"""Paddle's `rnn` on a padded batch, and its gradient. Here the first axis of every tensor counts the sequences.

A kernel takes only what must go step by step. The input's projection and each weight's gradient is one large product.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from jaxexec._backends.cpu_native.instructions import Instruction
from jaxexec._backends.cpu_native.lazy import record
from jaxexec._core.ir import Op

from .elementwise import combined
from .integers import number
from .layout import joined
from .products import matmul, matrix_packing, plain_product
from .random import dropout_mask, folded, key_of_op, masked
from .reductions import reduced
from .table import Lazy, Packing, fixed, lowers, require

# With more weights in a step, loading them is most of its time, so all the sequences share that. With fewer, each is a
# sample of its own, which a thread can take through the whole network.
MAX_UNSHARED_WEIGHTS = 1 << 14
_ENDLESS = np.full(1, 2**31 - 1, np.int32)
_NO_DROPOUT_STATE = np.zeros(0, np.uint8)  # it is cuDNN's


class _Cell(NamedTuple):
    """How many vectors of a state's size a step has of each. `csrc/kernels/rnn_training.h` says what they hold."""

    gates: int
    history: int
    gate_grads: int


_CELLS = {"LSTM": _Cell(4, 6, 4), "GRU": _Cell(3, 5, 6), "RNN_TANH": _Cell(1, 2, 1), "RNN_RELU": _Cell(1, 2, 1)}


class _Weights(NamedTuple):
    """Of one layer in one direction."""

    input_matrix: Any
    state_matrix: Any
    input_bias: Any
    state_bias: Any


class _Layer(NamedTuple):
    mode: str
    size: int
    rows: range  # of the states, one for each direction
    weights: list[_Weights]
    lengths: Lazy

    def own(self, states: Sequence[Lazy]) -> list[Lazy]:
        """Its part of the hidden states and of the cells. A layer that has no cells gets the former twice."""
        return [state.narrowed(1, self.rows.start, len(self.rows)) for state in (states[0], states[-1])]

    def projected(self, x: Lazy) -> list[Lazy]:
        """What the input adds to the gates, in each direction."""
        x, width = x.with_contiguous_rows().shared(), _CELLS[self.mode].gates * self.size
        products = ((matmul(x, one.input_matrix, transpose_y=True), one.input_bias) for one in self.weights)
        return [
            combined("add", out.shaped_as((*x.shape[:2], width)), bias.shaped_as([width])) for out, bias in products
        ]

    def swept(
        self, kernel: str, given: Lazy, states: Sequence[Lazy], others: Sequence[Lazy], *widths: int
    ) -> list[Lazy]:
        """The results of a kernel for training. Those over time have that many vectors for each step."""
        (batch, steps, _), directions = given.shape, len(self.rows)
        first, *rest = [(batch, steps, directions, width * self.size) for width in widths]
        shapes = first, *[(batch, directions, self.size)] * 2, *rest
        given = given.with_contiguous_rows().reshape(batch, steps, directions, -1)
        matrices = self.weights[0].state_matrix, self.weights[-1].state_matrix
        return Lazy.all_computed_by(
            kernel, shapes, given, *self.own(states), self.lengths, *matrices, *others, mode=self.mode
        )


def _layers(x: Lazy, weights: list[Any], lengths: Lazy | None, is_bidirec: bool, count: int, mode: str) -> list[_Layer]:
    directions, sweeps = 1 + is_bidirec, count * (1 + is_bidirec)
    require(x.ndim == 3 and count > 0, "its operands do not fit")
    require(len(weights) == 4 * sweeps and all(weights), "its weights do not make its layers")
    require(all(matrix.ndim == 2 for matrix in weights[: 2 * sweeps]), "its weights have the wrong shapes")
    batch, size = x.shape[1], fixed(weights[1].shape[-1])
    lengths = lengths.shaped_as([batch]) if lengths else Lazy.of(_ENDLESS).broadcast_to([batch])
    # The list has every sweep's two matrices, and then their biases.
    own = [_Weights(*weights[n : n + 2], *weights[2 * sweeps + n :][:2]) for n in range(0, 2 * sweeps, 2)]
    rows = [range(first, first + directions) for first in range(0, sweeps, directions)]
    return [_Layer(mode, size, one, own[one.start : one.stop], lengths.shared()) for one in rows]


def _states(states: Sequence[Lazy | None], layers: list[_Layer]) -> list[Lazy]:
    """One that is missing is zero."""
    last = layers[-1]
    require(len(states) == 1 + (last.mode == "LSTM"), "its operands do not fit")
    shape, zero = (last.rows.stop, *last.lengths.shape, last.size), number(0, np.float32)
    return [(state.shared().shaped_as(shape) if state else zero.broadcast_to(shape)).swapaxes(0, 1) for state in states]


def _stacked(by_layer: Sequence[Sequence[Lazy]], count: int) -> list[Lazy]:
    """The first `count` kinds of state, as the ops give them."""
    return [joined(parts, 1).swapaxes(0, 1) for parts in list(zip(*by_layer))[:count]]


def _for_inference(layer: _Layer, x: Lazy, states: list[Lazy]) -> list[Lazy]:
    """The outputs, the last hidden states and the last cells."""
    (batch, steps, _), directions, size = x.shape, len(layer.rows), layer.size
    width = _CELLS[layer.mode].gates * size
    packing = matrix_packing((width, size), transposed=True)
    require(all(one.state_matrix.shape == packing.shape for one in layer.weights), "its weights have the wrong shapes")
    kept = [view for one in layer.weights for view in (packing.for_kernel(one.state_matrix), one.state_bias.laid_out())]
    projected = joined([gates.reshape(batch, 1, steps, width) for gates in layer.projected(x)], 1)
    samples = (batch, 1) if width * size <= MAX_UNSHARED_WEIGHTS else (1, batch)
    given = [one.reshape(*samples, *one.shape[1:]) for one in (projected, *layer.own(states), layer.lengths)]
    out = Lazy.dense((*samples, steps, directions, size))
    last = [Lazy.dense((*samples, directions, size)) for _ in range(2)]
    operands = *given, *kept[:2], *kept[-2:]
    record(Instruction("rnn", (out.swapaxes(2, 3), *last), operands, mode=layer.mode, panel=packing.panel))
    return [out.reshape(batch, steps, -1), *(state.reshape(batch, directions, size) for state in last)]


def _for_training(layer: _Layer, x: Lazy, states: list[Lazy]) -> list[Lazy]:
    """The same, and the history."""
    biases = [one.state_bias.laid_out() for one in (layer.weights[0], layer.weights[-1])]
    projected = joined(layer.projected(x), 2)
    out, *last, history = layer.swept("rnn_training", projected, states, biases, 1, _CELLS[layer.mode].history)
    return [out.reshape(*x.shape[:2], -1), *last, history.reshape(*x.shape[:2], -1)]


def _forward(
    through: Callable[[_Layer, Lazy, list[Lazy]], list[Lazy]],
    x: Lazy,
    pre_state: list[Lazy],
    weight_list: list[Any],
    sequence_length: Lazy | None,
    dropout_prob: float,
    is_bidirec: bool,
    num_layers: int,
    mode: str,
    seed: int,
    is_test: bool,
) -> Iterator[Any]:
    require(all(pre_state), "its operands do not fit")
    layers = _layers(x, weight_list, sequence_length, is_bidirec, num_layers, mode)
    x, states = x.swapaxes(0, 1), _states(pre_state, layers)
    last, histories, inputs, masks = [], [], [], []
    for depth, layer in enumerate(layers):
        if depth and dropout_prob and not is_test:
            masks.append(dropout_mask(folded(key_of_op(seed), depth), x.swapaxes(0, 1).shape, dropout_prob))
            x = masked(x, masks[-1].swapaxes(0, 1), dropout_prob)
        inputs.append(x)
        x, hidden, cell, *history = through(layer, x, states)
        last.append((hidden, cell))
        histories += history
    yield from (x.swapaxes(0, 1), _NO_DROPOUT_STATE, _stacked(last, len(states)))
    if histories:
        yield from ([*histories, *inputs[1:]], masks)


def _packing(op: Op, shape: tuple[int, ...]) -> Packing:
    require(not any(value for group in op.results[3:] for value in group), "only XLA gives its reserve")
    return matrix_packing(shape, transposed=True)


_lowers = partial(lowers, heavy=True, any_type="sequence_length masks", mode=list(_CELLS))
_lowers("rnn", packs=("weight_list", _packing))(partial(_forward, _for_inference))
_lowers("native.rnn")(partial(_forward, _for_training))


def _layer_grads(layer: _Layer, x: Lazy, history: Lazy, gate_grads: Lazy) -> tuple[Lazy, list[_Weights]]:
    """The gradients of a layer's input and of its weights."""
    count, width = x.shape[0] * x.shape[1], _CELLS[layer.mode].gates * layer.size
    rows = x.reshape(count, -1).shared()
    history, gate_grads = (one.shared().reshape(count, len(layer.rows), -1) for one in (history, gate_grads))
    terms, grads = [], []
    for direction, weights in enumerate(layer.weights):
        own, earlier = gate_grads[:, direction], history[:, direction, : layer.size]
        given, kept, sums = own[:, :width], own[:, -width:], reduced(own, [0], "sum").shared()
        terms.append(matmul(given, weights.input_matrix))
        matrices = plain_product(given.swapaxes(0, 1), rows), plain_product(kept.swapaxes(0, 1), earlier)
        grads.append(_Weights(*matrices, sums[0, :width], sums[0, -width:]))
    return reduce(partial(combined, "add"), terms).reshape(x.shape), grads


@_lowers("native.rnn_grad")
def rnn_grad(
    x: Lazy,
    pre_state: list[Lazy],
    weight_list: list[Any],
    kept: list[Lazy],
    masks: list[Lazy],
    sequence_length: Lazy | None,
    out_grad: Lazy | None,
    state_grad: list[Lazy | None],
    dropout_prob: float,
    is_bidirec: bool,
    num_layers: int,
    mode: str,
) -> tuple[Lazy, list[Lazy], list[Lazy]]:
    require(all(kept), "no kernel has kept its history")
    layers = _layers(x, weight_list, sequence_length, is_bidirec, num_layers, mode)
    x, states = x.swapaxes(0, 1), _states(state_grad if any(state_grad) else [None] * len(pre_state), layers)
    shape = *x.shape[:2], 1 + is_bidirec, layers[0].size
    grad = out_grad.swapaxes(0, 1) if out_grad else number(0, np.float32).broadcast_to(shape)
    inputs, first, grads = [x, *kept[num_layers:]], list[list[Lazy]](), list[_Weights]()
    for depth, layer in reversed(list(enumerate(layers))):
        history = kept[depth].shaped_as((*x.shape[:2], kept[depth].shape[2]))
        shares = grad.reshape(shape).with_contiguous_rows()
        gate_grads, *state = layer.swept("rnn_grad", history, states, [shares], _CELLS[mode].gate_grads)
        grad, own = _layer_grads(layer, inputs[depth], history, gate_grads)
        first, grads = [state, *first], own + grads
        if depth and masks:
            grad = masked(grad, masks[depth - 1].swapaxes(0, 1), dropout_prob)
    weight_grads = [one for start in (0, 2) for sweep in grads for one in sweep[start : start + 2]]
    return grad.swapaxes(0, 1), _stacked(first, len(states)), weight_grads
