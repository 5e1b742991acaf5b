"""Recurrent layers: `rnn` on a padded batch, and the GRU and LSTM that run over a tensor with LoD."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from jaxexec._backends.cpu_native.instructions import Instruction
from jaxexec._backends.cpu_native.lazy import record
from jaxexec._core.ir import Op
from jaxexec._core.values import Ragged

from .elementwise import combined
from .layout import joined
from .products import matmul, matrix_packing
from .table import Lazy, Packed, Packing, fixed, lowers, require

# With more weights in a step, loading them is most of its time, so all the sequences share that. With fewer, each is a
# sample of its own, which a thread can take through the whole network.
MAX_UNSHARED_WEIGHTS = 1 << 14
_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}
_NO_PEEPHOLES, _ENDLESS = np.zeros(1, np.float32), np.full(1, 2**31 - 1, np.int32)


def _packing(shape: tuple[int, ...], *gates: int) -> Packing:
    """The weight holds a matrix for each number of gates."""
    require(len(shape) == 2 and shape[1] == sum(gates) * shape[0], "its weight has the wrong shape")
    panel = Packing.of((shape[0], shape[0]), (0, 1), 1).panel
    return replace(Packing.of(shape, (0, 1), 1), panel=panel, blocks=tuple(count * shape[0] for count in gates))


def _sweep(
    input: Any, weight: Lazy | Packed, bias: Lazy | None, mode: str, is_reverse: bool, peepholes: Lazy | None = None
) -> Any:
    packing = _packing(tuple(map(fixed, weight.shape)), *((2, 1) if mode.startswith("gru") else (4,)))
    require(isinstance(input, Ragged) and len(input.offsets) == 1, "its input does not have one level of LoD")
    x, offsets = input.data, Lazy.of(input.offsets[0])
    require(x.shape[1:] == packing.shape[1:], "its input has the wrong shape")
    x = combined("add", x, bias.reshape(packing.shape[1])) if bias else x
    operands = x.with_contiguous_rows(), packing.for_kernel(weight), offsets, peepholes or Lazy.of(_NO_PEEPHOLES)
    shape = x.shape[0], packing.shape[0]
    return input.with_data(
        Lazy.computed_by("recurrent", shape, *operands, mode=mode, panel=packing.panel, numbers=(is_reverse,))
    )


@lowers("gru", heavy=True, packs=("weight", lambda _, shape: _packing(shape, 2, 1)))
def gru(input: Any, weight: Lazy | Packed, bias: Lazy | None, is_reverse: bool, origin_mode: bool) -> Any:
    return _sweep(input, weight, bias, "gru_origin" if origin_mode else "gru", is_reverse)


@lowers("lstm", heavy=True, packs=("weight", lambda _, shape: _packing(shape, 4)))
def lstm(input: Any, weight: Lazy | Packed, bias: Lazy, is_reverse: bool, use_peepholes: bool) -> Any:
    if not use_peepholes:
        return _sweep(input, weight, bias, "lstm", is_reverse)
    rows = bias.reshape(7, -1).shared()
    return _sweep(input, weight, rows[:4,], "lstm_peepholes", is_reverse, rows[4:,].reshape(-1).laid_out())


def _rnn_packing(op: Op, shape: tuple[int, ...]) -> Packing:
    require(not any(value for group in op.results[3:] for value in group), "it is trained, which XLA does")
    return matrix_packing(shape, transposed=True)


def _layer(x: Lazy, states: list[Lazy], lengths: Lazy, weights: list[list[Any]], mode: str) -> list[Lazy]:
    """The outputs, the last hidden states and the last cells. In all tensors, the first axis counts the sequences.

    `weights` has for each direction the input's matrix, the hidden state's, and their biases.
    """
    (batch, steps, _), directions, size = x.shape, len(weights), fixed(states[0].shape[2])
    width = _GATES[mode] * size
    packing, x = matrix_packing((width, size), transposed=True), x.with_contiguous_rows().shared()
    projected, kept = list[Lazy](), list[Lazy]()
    for input_matrix, state_matrix, input_bias, state_bias in weights:
        require(input_matrix.ndim == 2 and state_matrix.shape == packing.shape, "its weights have the wrong shapes")
        gates = combined("add", matmul(x, input_matrix, transpose_y=True), input_bias.shaped_as([width]))
        projected.append(gates.reshape(batch, 1, steps, width))
        kept += packing.for_kernel(state_matrix), state_bias.laid_out()
    samples = (batch, 1) if width * size <= MAX_UNSHARED_WEIGHTS else (1, batch)
    given = [one.reshape(*samples, *one.shape[1:]) for one in (joined(projected, 1), states[0], states[-1], lengths)]
    out = Lazy.dense((*samples, steps, directions, size))
    last = [Lazy.dense((*samples, directions, size)) for _ in range(2)]
    operands = *given, *kept[:2], *kept[-2:]
    record(Instruction("rnn", (out.swapaxes(2, 3), *last), operands, mode=mode, panel=packing.panel))
    return [out.reshape(batch, steps, -1), *(state.reshape(batch, directions, size) for state in last)]


@lowers("rnn", "seed", heavy=True, packs=("weight_list", _rnn_packing), any_type="sequence_length", mode=list(_GATES))
def rnn(
    x: Lazy,
    pre_state: list[Lazy],
    weight_list: list[Any],
    sequence_length: Lazy | None,
    dropout_prob: float,
    is_bidirec: bool,
    num_layers: int,
    mode: str,
    is_test: bool,
) -> Iterator[Any]:
    require(is_test or not dropout_prob or num_layers == 1, "it drops out at random")
    directions, count = 1 + is_bidirec, num_layers * (1 + is_bidirec)
    require(count > 0 and len(weight_list) == 4 * count and all(weight_list), "its weights do not make its layers")
    require(x.ndim == 3 and len(pre_state) == 1 + (mode == "LSTM") and all(pre_state), "its operands do not fit")
    batch, size = x.shape[1], weight_list[1].shape[-1]
    x, first = x.swapaxes(0, 1), [state.shaped_as((count, batch, size)).swapaxes(0, 1) for state in pre_state]
    lengths = sequence_length.shaped_as([batch]) if sequence_length else Lazy.of(_ENDLESS).broadcast_to([batch])
    # The list has every sweep's two matrices, and then their biases.
    sweeps = [
        [weight_list[start + 2 * row + side] for start in (0, 2 * count) for side in (0, 1)] for row in range(count)
    ]
    last = []
    for row in range(0, count, directions):
        states = [state.narrowed(1, row, directions) for state in first]
        x, *ends = _layer(x, states, lengths, sweeps[row : row + directions], mode)
        last.append(ends)
    yield x.swapaxes(0, 1)
    yield np.zeros(0, np.uint8)  # cuDNN's dropout state
    yield [joined(parts, 1).swapaxes(0, 1) for parts in zip(*last)][: len(pre_state)]
