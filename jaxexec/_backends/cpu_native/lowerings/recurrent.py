"""The GRU and LSTM that run over a tensor with LoD."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxexec._core.values import Ragged

from .elementwise import combined
from .table import Lazy, Packed, Packing, fixed, lowers, require

_NO_PEEPHOLES = np.zeros(1, np.float32)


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
