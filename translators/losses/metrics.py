"""Measures of a classifier or a ranker. Most carry their counts from one batch to the next."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxexec.rules import Array, Pads, Scalar, check, rule

from .._shared.dtypes import as_type
from .._shared.rounding import quotient
from ..tensor.indexing import in_range
from . import _padding


@rule("accuracy", outputs=("accuracy", "correct", "total"), lod=False, padding=Pads(_padding.accuracy))
def accuracy(indices: Array, label: Array) -> tuple[Array, Array, Array]:
    check(label >= 0, "a label is negative")
    total = jnp.asarray(indices.shape[0], jnp.int32)
    correct = (indices == label.reshape(indices.shape[0], 1)).any(1).sum(dtype=jnp.int32)
    return quotient(correct.astype(jnp.float32), jnp.maximum(total, 1).astype(jnp.float32)), correct, total


def _tally(stat: Array, batch: Array, slide_steps: int, real: Scalar) -> tuple[Array, Array]:
    """The new state, and the histogram that it stands for.

    A sliding state is a histogram for each of the last steps, their sum, and the number of steps so far.
    """
    stat = stat.reshape(-1)
    if not slide_steps:
        total = stat + batch * real
        return total[None], total
    history, steps = stat[:-1].reshape(slide_steps + 1, -1), stat[-1:]
    oldest = steps[0] % slide_steps
    total = history[-1] - history[oldest] + batch * real
    return jnp.concatenate([jnp.asarray(history).at[oldest].set(batch).at[-1].set(total).reshape(-1), steps + 1]), total


@rule("auc", outputs=("auc", "stat_pos_out", "stat_neg_out"), lod=False)
def auc(
    x: Array,
    label: Array,
    stat_pos: Array,
    stat_neg: Array,
    ins_tag_weight: Array | None = None,
    *,
    num_thresholds: int = 8191,
    slide_steps: int = 1,
) -> tuple[Array, Array, Array]:
    chances, label = x[:, -1], label.reshape(-1)
    check((chances >= 0) & (chances <= 1), "a prediction is out of range: it must be between 0 and 1")
    buckets = (chances * num_thresholds).astype(jnp.int32)
    real = True if ins_tag_weight is None else ins_tag_weight.reshape(-1)[0] != 0  # a batch of filler has weight 0
    (stat_pos, positives), (stat_neg, negatives) = (
        _tally(stat, jax.ops.segment_sum(which.astype(stat.dtype), buckets, num_thresholds + 1), slide_steps, real)
        for stat, which in ((stat_pos, label > 0), (stat_neg, label == 0))
    )
    positives, negatives = as_type(positives[::-1], np.float64), as_type(negatives[::-1], np.float64)
    area = (negatives * (jnp.cumsum(positives) - positives / 2)).sum()
    return area / jnp.maximum(positives.sum() * negatives.sum(), 1), stat_pos, stat_neg


def _precision_recall_f1(states: Array) -> Array:
    """Averaged over the classes, then of all classes together."""
    figures = []
    for counts in (states, states.sum(0, keepdims=True)):
        hits, false_alarms, _, misses = counts.T
        precision, recall = (
            jnp.where((hits > 0) | (errors > 0), hits / (hits + errors), 1).mean() for errors in (false_alarms, misses)
        )
        figures += [
            precision,
            recall,
            jnp.where(precision + recall > 0, 2 * precision * recall / (precision + recall), 0),
        ]
    return as_type(jnp.stack(figures), np.float64)


@rule("precision_recall", outputs=("batch_metrics", "accum_metrics", "accum_states_info"), lod=False)
def precision_recall(
    max_probs: Array,
    indices: Array,
    labels: Array,
    weights: Array | None = None,
    states_info: Array | None = None,
    *,
    class_number: int,
) -> tuple[Array, Array, Array]:
    """The states are each class's true positives, false positives, true negatives and false negatives."""
    said, true = (in_range(ids.reshape(-1, 1), class_number) == jnp.arange(class_number) for ids in (indices, labels))
    outcomes = jnp.stack([said & true, said & ~true, ~said & ~true, ~said & true], -1).astype(max_probs.dtype)
    batch = (outcomes if weights is None else outcomes * weights.reshape(-1, 1, 1)).sum(0)
    states = batch if states_info is None else batch + states_info
    return _precision_recall_f1(batch), _precision_recall_f1(states), states


@rule("positive_negative_pair", outputs=("positive_pair", "negative_pair", "neutral_pair"), lod=False)
def positive_negative_pair(
    score: Array,
    label: Array,
    query_id: Array,
    accumulate_positive_pair: Array | None = None,
    accumulate_negative_pair: Array | None = None,
    accumulate_neutral_pair: Array | None = None,
    weight: Array | None = None,
    *,
    column: int = 0,
) -> tuple[Array, ...]:
    """How many pairs within a query the scores put in the order of their labels, in the other, and in neither."""
    lead, better, apart = (part.reshape(-1, 1) - part.reshape(-1) for part in (score[:, column], label, query_id))
    weights = 1 if weight is None else (weight.reshape(-1, 1) + weight.reshape(-1)) / 2
    pairs, agree = jnp.triu((apart == 0) & (better != 0)), lead * better > 0
    # A tie counts as negative too.
    counts = [((pairs & kind).astype(score.dtype) * weights).sum().reshape(1) for kind in (agree, ~agree, lead == 0)]
    before = accumulate_positive_pair, accumulate_negative_pair, accumulate_neutral_pair
    return tuple(count if old is None else count + old.reshape(1) for count, old in zip(counts, before))
