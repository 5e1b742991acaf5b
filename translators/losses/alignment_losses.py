"""Losses that sum over every alignment of a label sequence with the frames: CTC and the RNN transducer.

As in Paddle, the forward op also gives the gradient of its losses, which the grad op only scales.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxexec.rules import GIVEN, Array, OpError, Ragged, check, dense, rule

from ..sequence.sequence_layout import Layout, select

_NEVER = -1e30  # a logarithm of 0 whose gradients stay finite


def _with_gradient(losses_of: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
    losses, back = jax.vjp(losses_of, x.astype(jnp.promote_types(x.dtype, jnp.float32)))
    return losses.astype(x.dtype), back(jnp.ones_like(losses))[0].astype(x.dtype)


def _below(lengths: Array, size: int) -> Array:
    """For each sequence, which of `size` places it fills."""
    return jnp.arange(size, dtype=jnp.int32) < lengths[:, None]


def _checked_labels(label: Array, label_lengths: Array, lengths: Array, frames: int, classes: int, blank: int) -> Array:
    """The labels, with blanks after the end of each sequence."""
    if not 0 <= blank < classes:
        raise OpError(f"its blank, {blank}, is out of range of its {classes} classes")
    check((lengths >= 0) & (lengths <= frames), "a length is out of range of the frames")
    check((label_lengths >= 0) & (label_lengths <= label.shape[1]), "a length is out of range of the labels")
    label = jnp.where(_below(label_lengths, label.shape[1]), label, blank)
    check((label >= 0) & (label < classes), "a label is out of range of the classes")
    return label


def _shifted(x: Array, by: int, fill: float) -> Array:
    return jnp.pad(x, ((0, 0), (by, 0)), constant_values=fill)[:, : x.shape[1]]


def _ctc(logits: Array, label: Array, lengths: Array, label_lengths: Array, blank: int) -> Array:
    # The states are the labels, with a blank before, between and after them.
    states = jnp.full((label.shape[0], 2 * label.shape[1] + 1), blank, label.dtype).at[:, 1::2].set(label)
    may_skip = (states != blank) & (states != _shifted(states, 2, blank))
    running = _below(lengths, logits.shape[0]).T[..., None]
    emissions = jnp.take_along_axis(jax.nn.log_softmax(jnp.where(running, logits, 0)), states[None], -1)

    def step(alpha: jax.Array, frame: tuple[Array, Array]) -> tuple[jax.Array, None]:
        emission, runs = frame
        ways = jnp.stack([alpha, _shifted(alpha, 1, _NEVER), jnp.where(may_skip, _shifted(alpha, 2, _NEVER), _NEVER)])
        return jnp.where(runs, jnp.maximum(jax.nn.logsumexp(ways, 0) + emission, _NEVER), alpha), None

    start = jnp.full(states.shape, _NEVER, logits.dtype).at[:, 0].set(0)
    alpha, _ = lax.scan(step, start, (emissions, running))
    final = _below(2 * label_lengths + 1, states.shape[1]) & ~_below(2 * label_lengths - 1, states.shape[1])
    repeats = ((label == _shifted(label, 1, -1)) & _below(label_lengths, label.shape[1])).sum(-1)
    # Labels that cannot fit in the frames cost nothing.
    return jnp.where(label_lengths + repeats > lengths, 0, -jax.nn.logsumexp(jnp.where(final, alpha, _NEVER), -1))


def _padded(sequences: Ragged) -> tuple[Array, Array]:
    """A row for each sequence, and the lengths."""
    layout = Layout.of(sequences)
    return jnp.asarray(layout.padded(sequences.data, layout.longest)), jnp.asarray(layout.lengths)


@rule("warpctc", outputs=("loss", "warpctcgrad"), lod=False)
def warpctc(
    logits: Array | Ragged,
    label: Array | Ragged,
    logits_length: Array | None = None,
    labels_length: Array | None = None,
    *,
    blank: int = 0,
    norm_by_times: bool = False,
) -> tuple[Array, Array]:
    """`norm_by_times` acts on the gradient alone."""
    if logits_length is None or labels_length is None:
        if not (isinstance(logits, Ragged) and isinstance(label, Ragged)):
            raise OpError("it needs lengths: as operands, or as the LoD of both the logits and the labels")
        (logits, logits_length), (label, labels_length) = _padded(logits), _padded(label)
        logits, label = logits.reshape(*logits.shape[:2], -1).swapaxes(0, 1), label.reshape(label.shape[:2])
    scores, label = dense(logits), dense(label)
    lengths, label_lengths = logits_length.reshape(-1), labels_length.reshape(-1)
    label = _checked_labels(label, label_lengths, lengths, scores.shape[0], scores.shape[2], blank)
    losses, grad = _with_gradient(lambda x: _ctc(x, label, lengths, label_lengths, blank), scores)
    return losses[:, None], grad


@rule("warpctc_grad", outputs=("logits_grad",), shape_only=("logits",), lod=False)
def warpctc_grad(
    logits: Array | Ragged,
    logits_length: Array | None = None,
    warpctcgrad: Array = GIVEN,
    loss_grad: Array = GIVEN,
    *,
    blank: int = 0,
    norm_by_times: bool = False,
) -> Array | Ragged:
    packed: Any = logits  # it has LoD unless `logits_length` is given
    lengths = jnp.diff(packed.offsets[-1]) if logits_length is None else logits_length
    factor = loss_grad.reshape(-1, 1)
    grad = warpctcgrad * (factor / lengths.reshape(-1, 1).astype(factor.dtype) if norm_by_times else factor)
    if logits_length is not None:
        return grad
    layout = Layout.of(packed)
    return packed.with_data(select(layout.real, grad[layout.position, layout.owner]).reshape(packed.data.shape))


def _transducer(x: Array, label: Array, lengths: Array, label_lengths: Array, blank: int, boost: float) -> Array:
    places = x.shape[2]
    inside = _below(lengths, x.shape[1])[:, :, None] & _below(label_lengths + 1, places)[:, None]
    label = jnp.pad(label, ((0, 0), (0, places)), constant_values=blank)[:, None, :places, None]
    waits, emits = (
        jnp.where(inside, jnp.maximum(z, _NEVER), 0) for z in (x[..., blank], jnp.take_along_axis(x, label, -1)[..., 0])
    )
    emits += boost * (emits - lax.stop_gradient(emits))  # FastEmit scales their gradient, and leaves the loss

    def join(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
        return first[0] + second[0], jnp.logaddexp(first[1] + second[0], second[1])

    def step(arrived: jax.Array, frame: tuple[Array, Array]) -> tuple[jax.Array, Array]:
        wait, emit = frame
        left = lax.associative_scan(join, (_shifted(emit, 1, 0), arrived), axis=1)[1] + wait
        return left, left

    start = jnp.full((x.shape[0], places), _NEVER, x.dtype).at[:, 0].set(0)
    _, left = lax.scan(step, start, (waits.swapaxes(0, 1), emits.swapaxes(0, 1)))
    return -left[lengths - 1, jnp.arange(x.shape[0], dtype=jnp.int32), label_lengths]


@rule("warprnnt", outputs=("loss", "warprnntgrad"))
def warprnnt(
    input: Array,
    label: Array,
    input_lengths: Array,
    label_lengths: Array,
    *,
    blank: int = 0,
    fastemit_lambda: float = 0.0,
) -> tuple[Array, Array]:
    """As on Paddle's CPU, the input is taken for log-probabilities, with no softmax."""
    label = _checked_labels(label, label_lengths, input_lengths, input.shape[1], input.shape[3], blank)
    check((input_lengths > 0) & (label_lengths < input.shape[2]), "a length is out of range of the input")
    return _with_gradient(lambda x: _transducer(x, label, input_lengths, label_lengths, blank, fastemit_lambda), input)


@rule("warprnnt_grad", outputs=("input_grad",))
def warprnnt_grad(warprnntgrad: Array, loss_grad: Array) -> Array:
    return warprnntgrad * loss_grad.reshape(-1, 1, 1, 1)
