"""Recurrent layers that are trained. What `rnn` keeps for its gradient becomes plain tensors, which kernels can pass.

Only the kernels write and read those histories. Where a rule runs instead, the gradient runs the layers again.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxexec._core.ir import Op, Region, Type, Value, type_of
from jaxexec._core.registry import builtin
from jaxexec._passes.builder import Builder
from jaxexec._passes.rewrite import Match
from jaxexec.rules import Array, rule

_LAYERS = "sequence_length is_bidirec num_layers mode"
_RNN = Match("rnn", f"{_LAYERS} dropout_prob seed is_test")
_RNN_GRAD = Match("rnn_grad", f"{_LAYERS} out_grad state_grad")


def _drops(args: Mapping[str, Any]) -> bool:
    return builtin("rnn").is_random(args)


@rule("native.rnn", outputs=("out", "dropout_state", "state", "kept", "masks"), random=_drops, lod=False)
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
) -> tuple[Array, Array, list[Array], list[Array], list[Array]]:
    """`kept` has each layer's history, and then the input of each but the first. `masks` are those of its dropout."""
    from jaxexec.translators.nn import recurrent  # other models start sooner without it

    layers = recurrent.layers_of(x, weight_list, sequence_length, is_bidirec, num_layers, mode)
    masks = [] if is_test else recurrent.dropout_masks(x, pre_state, layers, dropout_prob, seed)
    out, state, _ = recurrent.unrolled(x, pre_state, layers, masks, dropout_prob)
    return out, np.zeros(0, np.uint8), state, [np.zeros(0, x.dtype)] * (2 * num_layers - 1), masks


@rule("native.rnn_grad", outputs=("x_grad", "pre_state_grad", "weight_list_grad"), lod=False)
def rnn_grad(
    x: Array,
    pre_state: Sequence[Array],
    weight_list: Sequence[Array],
    kept: Sequence[Array],
    masks: Sequence[Array] = (),
    sequence_length: Array | None = None,
    out_grad: Array | None = None,
    state_grad: Sequence[Array | None] | None = None,
    *,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    num_layers: int = 1,
    mode: str = "RNN_TANH",
) -> tuple[Array, list[Array], list[Array]]:
    from jaxexec.translators.nn import recurrent

    options: dict[str, Any] = {"is_bidirec": is_bidirec, "num_layers": num_layers, "mode": mode}
    layers = recurrent.layers_of(x, weight_list, sequence_length, **options)
    *_, reserve = recurrent.unrolled(x, pre_state, layers, masks, dropout_prob)
    return recurrent.rnn_grad(x, pre_state, weight_list, reserve, sequence_length, out_grad, state_grad, **options)


def keep_histories(region: Region, weights: Collection[Value]) -> Region:
    builder, changed = Builder(region), dict[Op, Op]()
    for op in filter(_RNN, region.ops):
        grad = builder.only_reader(op.results[3][0]) if op.results[3:] and op.results[3] else None
        if grad and _RNN_GRAD(grad) and type_of(op["x"]).dtype == np.float32:
            changed[op], changed[grad] = _with_histories(op, grad)
    return replace(region, ops=tuple(changed.get(op, op) for op in region.ops)) if changed else region


def _with_histories(op: Op, grad: Op) -> tuple[Op, Op]:
    def values(count: int, word: str, dtype: Any) -> tuple[Value, ...]:
        kind = Type(dtype=np.dtype(dtype), shape=(-1, -1, -1))
        return tuple(Value(f"{grad['reserve'].name}@{word}{number}", kind) for number in range(count))

    kept = values(2 * op["num_layers"] - 1, "kept", np.float32)
    masks = values((op["num_layers"] - 1) * _drops(op.args), "mask", np.uint8)
    args = {name: arg for name, arg in grad.args.items() if name != "reserve"}
    args |= {"kept": kept, "masks": masks, "dropout_prob": op["dropout_prob"]}
    forward = replace(op, rule=builtin("native.rnn"), results=(*op.results[:3], kept, masks))
    return forward, replace(grad, rule=builtin("native.rnn_grad"), args=args)
