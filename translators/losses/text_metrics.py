"""Reading a CTC path, and judging predicted text or tags against the truth."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec.rules import Array, OpError, Ragged, check, dense, rule

from ..sequence.sequence_layout import Layout, rows_of, select
from ..sequence.sequence_loop import recur
from ..sequence.sequences import keep_rows

# The number of tags for each chunk type, the tags that always open a chunk, and those that always close one.
_SCHEMES = {"IOB": (2, [0], []), "IOE": (2, [], [1]), "IOBES": (4, [0, 3], [2, 3]), "plain": (1, [], [])}


@rule(
    "ctc_align",
    outputs=("output", "output_length"),
    host=lambda args: "its shape depends on the tokens that it keeps" if args.get("input_length") is None else None,
    lod=False,
)
def ctc_align(
    input: Ragged | Array,
    input_length: Array | None = None,
    *,
    blank: int = 0,
    merge_repeated: bool = True,
    padding_value: int = 0,
) -> tuple[Any, ...]:
    rows, layout = rows_of(input, input_length, "input")
    tokens = rows.ravel()
    kept = layout.real & (tokens != blank)
    if merge_repeated:
        kept &= tokens != layout.shifted(tokens, -1, -1)
    if input_length is None:
        assert isinstance(input, Ragged)
        out = keep_rows(input, kept)
        return (out if kept.any() else out.with_data(np.full((1, 1), -1, tokens.dtype)),)  # Paddle's mark for nothing
    shape = dense(input).shape
    kept, tokens = kept.reshape(shape[:2]), jnp.where(kept, tokens, padding_value).reshape(shape[:2])
    packed = jnp.take_along_axis(tokens, jnp.argsort(~kept, axis=1, stable=True), 1)
    return packed.reshape(shape), kept.sum(1, keepdims=True).astype(tokens.dtype)


@rule("edit_distance", outputs=("sequence_num", "out"), lod=False)
def edit_distance(
    hyps: Ragged | Array,
    refs: Ragged | Array,
    hyps_length: Array | None = None,
    refs_length: Array | None = None,
    *,
    normalized: bool = False,
) -> tuple[Array, Array]:
    (guesses, layout), (truth, other) = rows_of(hyps, hyps_length, "hyps"), rows_of(refs, refs_length, "refs")
    columns = jnp.arange(other.longest + 1, dtype=np.int32)

    def step(_: None, state: Any, token: Array) -> tuple[Any, Array]:
        above, truth, length = state
        best = jnp.minimum(above[:, 1:] + 1, above[:, :-1] + (truth != token[:, None]))
        # Insertions chain from left to right, which is a running minimum.
        row = lax.cummin(jnp.concatenate([above[:, :1] + 1, best], 1) - columns, 1) + columns
        return (row, truth, length), jnp.take_along_axis(row, length[:, None], 1)[:, 0]

    top = jnp.broadcast_to(columns, (layout.count, other.longest + 1))
    reached = recur(
        layout, step, None, (top, other.padded(truth.ravel(), other.longest), other.lengths), guesses.ravel()
    )
    distance = select(layout.lengths > 0, layout.last(reached), other.lengths).astype(np.float32)
    if normalized:
        check(other.lengths > 0, "a reference is empty, so its distance cannot be normalized")
        distance /= other.lengths.astype(np.float32)
    return jnp.full(1, layout.count, int), distance[:, None]


@partial(jax.jit, static_argnums=(2, 3, 4))
def _chunks(layout: Layout, labels: Array, scheme: str, types: int, excluded: tuple[int, ...]) -> tuple[Array, ...]:
    """For each row, whether a chunk that counts ends there, and that chunk's first row and type."""
    tags, opening, closing = _SCHEMES[scheme]
    kind, tag = jnp.divmod(labels, tags)

    def among(x: Array, values: Sequence[int]) -> Array:
        return (x[:, None] == np.array(values, x.dtype)).any(1)

    opens = (kind != layout.shifted(kind, -1, -1)) | among(tag, opening) | layout.shifted(among(tag, closing), -1)
    ends = layout.real & layout.shifted(opens, 1, True) & ~among(kind, [types, *excluded])  # `types` is the outside
    return ends, lax.cummax(jnp.asarray(select(opens, layout.rows))), kind


@rule(
    "chunk_eval",
    outputs=("precision", "recall", "f1_score", "num_infer_chunks", "num_label_chunks", "num_correct_chunks"),
    lod=False,
)
def chunk_eval(
    inference: Array,
    label: Ragged | Array,
    seq_length: Array | None = None,
    *,
    num_chunk_types: int,
    chunk_scheme: str = "IOB",
    excluded_chunk_types: Sequence[int] = (),
) -> tuple[Array, ...]:
    if chunk_scheme not in _SCHEMES:
        raise OpError(f"its chunk_scheme {chunk_scheme!r} is none of {', '.join(_SCHEMES)}")
    truth, layout = rows_of(label, None if isinstance(label, Ragged) else seq_length, "label")
    labels = select(layout.real, inference.ravel()), select(layout.real, truth.ravel())
    check(jnp.maximum(*labels) <= num_chunk_types * _SCHEMES[chunk_scheme][0], "a label is out of range")
    found, true = (_chunks(layout, x, chunk_scheme, num_chunk_types, tuple(excluded_chunk_types)) for x in labels)
    right = found[0] & true[0] & (found[1] == true[1]) & (found[2] == true[2])
    counts = [ends.sum(keepdims=True, dtype=int) for ends in (found[0], true[0], right)]
    precision, recall = (counts[2].astype(np.float32) / jnp.maximum(n, 1).astype(np.float32) for n in counts[:2])
    return precision, recall, select(counts[2] > 0, 2 * precision * recall / (precision + recall)), *counts
