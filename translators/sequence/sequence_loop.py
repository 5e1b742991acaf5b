"""Running a recurrence along all the sequences of a tensor at once, each in a lane of a batch."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec.rules import Array, namespace, platform

from .sequence_layout import Layout, merged, select, take

Cell = Callable[[Any, Any, Array], tuple[Any, Any]]  # (weights, state, a row for each lane) to (state, results)

_SHARING = 8  # sequences; with fewer, a step's fixed cost outweighs that of its idle lanes


class _Lanes(NamedTuple):
    source: Array  # [time, lane]: the row to read
    lengths: Array
    handover: Array | None = None  # when each lane's second sequence begins


def recur(layout: Layout, step: Cell, weights: Any, state: Any, x: Array, reverse: bool = False) -> Any:
    """Run `step` along every sequence of `x`, and return its results with a row for each row.

    `state` has a row for each sequence, and `weights` are the same for all. `step` may use no other array.
    """
    xp, count, lengths = namespace(layout.starts), layout.count, layout.lengths
    origin, stride = (layout.starts + lengths - 1, -1) if reverse else (layout.starts, 1)
    if platform() == "cpu" and isinstance(count, int) and count >= _SHARING:
        # On a CPU an idle lane costs as much as a busy one, so the longest sequence shares a lane with the shortest,
        # and so on inwards. The middle one of an odd number runs twice.
        order, width = xp.argsort(lengths), (count + 1) // 2
        first, second, rank = order[::-1][:width], order[:width], xp.argsort(order).astype(np.int32)
        time, handover = xp.arange(2 * layout.longest, dtype=np.int32)[:, None], lengths[first]
        source = xp.where(time < handover, origin[first] + stride * time, origin[second] + stride * (time - handover))
        lanes = _Lanes(source, handover + lengths[second], handover)
        states = [jax.tree.map(partial(take, index=which), state) for which in (first, second)]
        entry = xp.where(rank < width, take(handover, rank) * width + rank, count - 1 - rank)
    else:
        width, states, entry = count, [state, None], xp.arange(count, dtype=np.int32)
        lanes = _Lanes(origin + stride * xp.arange(layout.longest, dtype=np.int32)[:, None], lengths)
    results = jax.jit(partial(_loop, step), inline=True)(weights, states, x, lanes)
    place = take(entry, layout.owner) + (layout.remaining if reverse else layout.position) * width
    return jax.tree.map(lambda y: select(layout.real, take(merged(y), place)), results)


def _handed_over(lanes: _Lanes, time: Array, state: Any, second: Any) -> Any:
    return state if second is None else jax.tree.map(partial(select, lanes.handover == time + 1), second, state)


def _zero_results(step: Cell, weights: Any, state: Any, x: Array, lanes: _Lanes, *leading: int) -> Any:
    shapes = jax.eval_shape(lambda: step(weights, state, take(x, lanes.lengths))[1])
    return jax.tree.map(lambda y: jnp.zeros((*leading, *y.shape), y.dtype), shapes)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _loop(step: Cell, weights: Any, states: Any, x: Array, lanes: _Lanes) -> Any:
    """Stops with the longest lane. One that has ended runs on over other rows, with results that nobody reads."""

    def body(time: Array, carry: Any) -> Any:
        rows = take(x, lax.dynamic_index_in_dim(lanes.source, time, keepdims=False, allow_negative_indices=False))
        state, results = step(weights, carry[0], rows)
        write = partial(lax.dynamic_update_index_in_dim, index=time, axis=0, allow_negative_indices=False)
        return _handed_over(lanes, time, state, states[1]), jax.tree.map(write, carry[1], results)

    results = _zero_results(step, weights, states[0], x, lanes, lanes.source.shape[0])
    return lax.fori_loop(np.int32(0), lanes.lengths.max(initial=0), body, (states[0], results))[1]


@_loop.defjvp
def _loop_jvp(step: Cell, primals: Any, tangents: Any) -> Any:
    """A loop of unknown length cannot be transposed, so derivatives take a scan that skips the steps past the end."""
    lanes = primals[3]
    times = jnp.arange(lanes.source.shape[0], dtype=np.int32)

    def scan(weights: Any, states: Any, x: Array) -> Any:
        nothing = _zero_results(step, weights, states[0], x, lanes)

        def advance(state: Any, time: Array, rows: Array) -> Any:
            new, results = step(weights, state, rows)
            # The state of a lane that has ended must stay finite, or it would spoil the gradient of the weights.
            state = jax.tree.map(partial(select, time < lanes.lengths), new, state)
            return _handed_over(lanes, time, state, states[1]), results

        def body(state: Any, given: Any) -> Any:
            return lax.cond((given[0] < lanes.lengths).any(), advance, lambda same, *_: (same, nothing), state, *given)

        rows = select(times[:, None] < lanes.lengths, take(x, lanes.source))
        # Without the checkpoint, the branch would save a copy of the weights at every step.
        return lax.scan(jax.checkpoint(body, prevent_cse=False), states[0], (times, rows))[1]

    return jax.jvp(scan, primals[:3], tangents[:3])
