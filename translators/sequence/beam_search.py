"""Beam search: one step of it, and tracing the beams back."""

import bisect
import itertools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec.rules import Array, OpError, Ragged, TensorArray, check, dense, rule

from .sequences import offsets_of

_BEAMS = "its shape depends on which beams survive"


def _best(scores: Array, prefixes: Array, size: int) -> list[int]:
    """The places of the best candidates, best first. A later prefix wins a tie."""
    floor = np.partition(scores, -size)[-size] if len(scores) > size else -np.inf
    beam: list[tuple[float, int, int]] = []
    for place in np.flatnonzero(~(scores < floor)):
        entry = (-float(scores[place]), -int(prefixes[place]), int(place))
        # In a full beam, Paddle lets a candidate that only equals the last one take its place.
        if len(beam) == size and entry[:2] <= beam[-1][:2]:
            beam.pop()
        if len(beam) < size:
            bisect.insort(beam, entry)
    return [place for *_, place in beam]


@rule("beam_search", outputs=("selected_ids", "selected_scores", "parent_idx"), host=_BEAMS, lod=False)
def beam_search(
    pre_ids: Array,
    pre_scores: Array,
    ids: Array | None = None,
    scores: Ragged = None,  # type: ignore[assignment]
    *,
    level: int,
    beam_size: int,
    end_id: int,
    is_accumulated: bool = True,
) -> tuple[Ragged, Ragged, Array]:
    """Each row of `scores` has the candidates of one prefix. The result's LoD says which prefix each one extends."""
    sources = scores.offsets[level]
    for offsets in scores.offsets[level + 1 :]:
        sources = offsets[sources]
    count, width = len(scores.data), int(np.prod(scores.data.shape[1:]))
    before, ended = pre_scores.reshape(count, 1), pre_ids.reshape(count, 1) == end_id
    given = scores.data.reshape(count, width)
    totals = np.where(ended, before, given if is_accumulated else before + np.log(given)).ravel()
    words = np.where(ended, end_id, np.arange(width) if ids is None else ids.reshape(count, width)).ravel()
    offered = ~ended | (np.arange(width) == 0)  # a prefix that has ended offers only itself
    chosen: list[int] = []
    for start, stop in itertools.pairwise(sources):
        places = start * width + np.flatnonzero(offered[start:stop])
        best = places[_best(totals[places], places // width, beam_size)]
        if not ended[best // width].all():  # else the source is finished
            chosen += sorted(best, key=lambda place: place // width)
    parents = np.array(chosen, np.int32) // width
    selected = Ragged.of(words[chosen, None].astype(np.int64), [sources, offsets_of(np.bincount(parents, None, count))])
    return selected, selected.with_data(totals[chosen, None]), parents


def _hypotheses(steps: list[Ragged], source: int, end_id: int) -> Iterator[list[tuple[int, int]]]:
    """The (step, row) of each word of each hypothesis that was alive in the source's last step."""
    alive = [range(*step.offsets[1][step.offsets[0][source : source + 2]]) for step in steps]
    last = max((number for number, rows in enumerate(alive) if rows), default=0)
    for row in alive[last]:
        path = []
        for number in range(last, -1, -1):
            if number == last or steps[number].data.ravel()[row] != end_id:  # the end is kept once
                path.append((number, row))
            row = bisect.bisect_right(steps[number].offsets[1], row) - 1
        yield path[::-1]


@rule("beam_search_decode", outputs=("sentence_ids", "sentence_scores"), host=_BEAMS, lod=False)
def beam_search_decode(ids: TensorArray, scores: TensorArray, *, beam_size: int, end_id: int) -> tuple[Ragged, Ragged]:
    """Each source's hypotheses, best first. The arrays have the results of `beam_search`, step by step."""
    words, totals = list(ids.items), list(scores.items)
    nested = all(isinstance(step, Ragged) and len(step.offsets) == 2 for step in words)
    if not words or not nested or len(words) != len(totals):
        raise OpError("its arrays must have a tensor with two LoD levels for each step")
    sources = [
        sorted(_hypotheses(words, source, end_id), key=lambda path: -dense(totals[path[-1][0]]).ravel()[path[-1][1]])
        for source in range(len(words[0].offsets[0]) - 1)
    ]
    check(np.array([len(paths) <= beam_size for paths in sources]), "a source has more hypotheses than beam_size")
    paths = [path for source in sources for path in source]
    levels = [offsets_of([len(item) for item in items]) for items in (sources, paths)]

    def along(steps: list[Array]) -> Ragged:
        values = [dense(steps[number]).ravel()[row] for path in paths for number, row in path]
        return Ragged.of(np.array(values, dense(steps[0]).dtype), levels)

    return along(words), along(totals)


@rule("gather_tree")
def gather_tree(ids: Array, parents: Array) -> Array:
    """Follow each beam of the last step back through `parents`. Both are [time, batch, beam]."""

    def back(beams: jax.Array, step: Array) -> tuple[jax.Array, jax.Array]:
        return jnp.take_along_axis(step, beams, 1, mode="clip"), beams

    last = jnp.broadcast_to(jnp.arange(ids.shape[2], dtype=parents.dtype), ids.shape[1:])
    _, beams = lax.scan(back, last, parents, reverse=True)
    check((beams >= 0) & (beams < ids.shape[2]), "a parent is out of range")
    return jnp.take_along_axis(ids, beams, 2)
