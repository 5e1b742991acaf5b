"""Linear-chain conditional random fields: their cost, and the best path through one."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec.rules import Array, Pads, Ragged, Vjp, check, dense, rule

from . import _padding
from .sequence_layout import Layout, rows_of, select, take
from .sequence_loop import recur


@jax.jit
def _best_path(layout: Layout, emission: Array, start: Array, stop: Array, moves: Array) -> tuple[Array, Array]:
    """The tag of each row, and the score of each sequence. Of equal tags, the first wins."""

    def forward(moves: Array, incoming: Array, row: Array) -> Any:
        scores = incoming + row
        return (scores[:, :, None] + moves).max(1), scores

    # Finding the predecessor again for just the chosen tag is far cheaper than noting it for every tag.
    def backward(arrivals: Array, outgoing: Array, scores: Array) -> Any:
        tag = lax.argmax(scores + outgoing, 1, np.int32)
        return take(arrivals, tag), tag

    shape = layout.count, emission.shape[1]
    scores = recur(layout, forward, moves, jnp.broadcast_to(start, shape), emission)
    tags = recur(layout, backward, moves.T, jnp.broadcast_to(stop, shape), scores, reverse=True)
    return tags.astype(int), (layout.last(scores) + stop).max(1)


@rule("crf_decoding", outputs=("viterbi_path",), lod=False, padding=Pads(_padding.crf_decoding, "label"))
def crf_decoding(
    emission: Ragged | Array, transition: Array, label: Array | None = None, length: Array | None = None
) -> Ragged | Array:
    """The best tags, or with `label`, whether each is right. Rows 0 and 1 of `transition` start and end a path."""
    rows, layout = rows_of(emission, length, "emission")
    path, _ = _best_path(layout, *lax.stop_gradient((rows, transition[0], transition[1], transition[2:])))
    if label is not None:
        path = (layout.real & (path == label.reshape(path.shape))).astype(path.dtype)
    if isinstance(emission, Ragged) and length is None:
        return emission.with_data(path[:, None])
    return path.reshape(dense(emission).shape[:2])


@rule("viterbi_decode", outputs=("scores", "path"), lod=False)
def viterbi_decode(
    potentials: Array, transition_params: Array, lengths: Array, *, include_bos_eos_tag: bool = True
) -> tuple[Array, Array]:
    """The path is as wide as `potentials`: `cut_to_longest` follows it."""
    rows, layout = rows_of(potentials, lengths, "potentials")
    stop, start = transition_params[-2:] if include_bos_eos_tag else jnp.zeros((2, rows.shape[1]), rows.dtype)
    path, scores = _best_path(layout, rows, start, stop, transition_params)
    # An empty sequence still scores its first row.
    scores = jnp.where(layout.lengths > 0, scores, (potentials[:, 0] + start).max(1))
    return scores, path.reshape(potentials.shape[:2])


@rule("cut_to_longest", host="its width is the longest of the lengths", lod=False)
def cut_to_longest(x: Array, lengths: Array) -> Array:
    return x[:, : lengths.max(initial=0)]


@jax.jit
def _forward_pass(layout: Layout, emission: Array, transition: Array, tags: Array) -> tuple[Array, ...]:
    count, exps = emission.shape[-1], jnp.exp(transition)
    rows = select(layout.real, emission.reshape(-1, count))

    def forward(moves: Array, incoming: Array, row: Array) -> Any:
        peak = lax.stop_gradient(row.max(1, keepdims=True))
        alpha = incoming * jnp.exp(row - peak)
        total = alpha.sum(1, keepdims=True)
        return (alpha / total) @ moves, (alpha / total, (peak + jnp.log(total))[:, 0])

    alpha, logs = recur(layout, forward, exps[2:], jnp.broadcast_to(exps[0], (layout.count, count)), rows)
    arrival = transition[layout.shifted(tags + 2, -1), tags]  # row 0 for the first tag
    ending = jnp.log(select(layout.lengths > 0, layout.last(alpha) @ exps[1], 1)) - layout.last(transition[1, tags])
    cost = layout.sum(logs - arrival - jnp.take_along_axis(rows, tags[:, None], 1)[:, 0]) + ending
    return alpha.reshape(emission.shape), jnp.exp(emission - emission.max(-1, keepdims=True)), exps, cost[:, None]


@rule(
    "linear_chain_crf",
    outputs=("alpha", "emission_exps", "transition_exps", "log_likelihood"),
    lod=False,
    grad=Vjp("emission transition label length log_likelihood_grad", wrt="emission transition"),
)
def linear_chain_crf(
    emission: Array, transition: Array, label: Ragged | Array, length: Array | None = None
) -> tuple[Array, ...]:
    """Despite its name, `log_likelihood` is the cost: the negative of it."""
    tags, layout = rows_of(label, length, "label")
    tags = select(layout.real, tags.ravel())
    check((tags >= 0) & (tags < emission.shape[-1]), "a label is out of range")
    return _forward_pass(layout, emission, transition, tags)
