"""Ops that choose among classes, tokens or rows at random."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import random

from jaxexec.rules import Array, check, random_key, rule

from ..tensor.indexing import in_range
from .sampling import wide_for


def _drawn(key: Array, weights: Array, count: int) -> Array:
    """`count` indices from each row of weights, with replacement."""
    totals = jnp.cumsum(weights, -1)
    # In (0, total], so that the first place to reach it has a weight.
    points = (1 - random.uniform(key, (*weights.shape[:-1], count), weights.dtype)) * totals[..., -1:]
    # A parallel sum need not be flat where the weights are 0.
    totals = jax.lax.cummax(jnp.where(weights > 0, totals, 0), totals.ndim - 1)
    points = jnp.minimum(points, totals[..., -1:])
    return jnp.vectorize(jnp.searchsorted, signature="(n),(m)->(m)")(totals, points).astype(int)


@rule("multinomial", random=True, lod=False)
def multinomial(x: Array, num_samples: int = 1, *, replacement: bool = False) -> Array:
    weights = x.astype(wide_for(x.dtype))
    check(weights >= 0, "a weight is negative or NaN")
    needed = 1 if replacement else num_samples
    check((weights > 0).sum(-1) >= needed, f"a row has fewer than {needed} weights above 0")
    if needed == 1:
        return _drawn(random_key(), weights, num_samples)
    scores = jnp.log(weights) + random.gumbel(random_key(), weights.shape, weights.dtype)
    return jax.lax.top_k(scores, num_samples)[1].astype(int)


@rule("sampling_id", random=True, lod=False)
def sampling_id(x: Array, *, min: float = 0.0, max: float = 1.0, seed: int = 0) -> Array:
    points = random.uniform(random_key(seed), (x.shape[0], 1), x.dtype, min, max)
    return (jnp.cumsum(x, 1)[:, :-1] <= points).sum(1, dtype=int)


@rule("top_p_sampling", outputs=("out", "ids", "topk_scores", "topk_ids"), random=True, lod=False)
def top_p_sampling(
    x: Array,
    ps: Array,
    threshold: Array | None = None,
    topp_seed: Array | None = None,
    *,
    seed: int = -1,
    k: int = 0,
    mode: str = "truncated",
) -> tuple[Array, Array, Array, Array]:
    """A token from the most likely ones that add up to `ps`. If `mode` is truncated, the last counts only in part."""
    if topp_seed is None:
        points = random.uniform(random_key(seed + 1), (x.shape[0],), np.float32)
    else:
        seeds = topp_seed.reshape(-1).astype(np.uint32)
        points = jax.vmap(lambda one: random.uniform(random.fold_in(random_key(1), one), (), np.float32))(seeds)
    scores, order = jax.lax.top_k(x, x.shape[1])
    totals, mass = jnp.cumsum(scores, 1, np.float32), ps.reshape(-1, 1).astype(np.float32)
    if mode != "truncated":
        mass = jnp.where(totals >= mass, totals, totals[:, -1:]).min(1, keepdims=True)
    allowed = scores > 0 if threshold is None else scores >= threshold.reshape(-1, 1)
    last = jnp.maximum(allowed.sum(1, keepdims=True) - 1, 0)
    place = jnp.minimum((totals < points[:, None] * mass).sum(1, keepdims=True), last)
    order = order.astype(int)
    return jnp.take_along_axis(scores, place, 1), jnp.take_along_axis(order, place, 1), scores[:, :k], order[:, :k]


@rule(
    "class_center_sample",
    outputs=("remapped_label", "sampled_local_class_center"),
    host="the number of classes that it keeps depends on the labels",
    random=True,
    lod=False,
)
def class_center_sample(
    label: Array, *, num_classes: int, num_samples: int, fix_seed: bool = False, seed: int = 0
) -> tuple[Array, Array]:
    """Every class that occurs, in order, and then others at random until there are `num_samples`."""
    present, remapped = np.unique(in_range(label, num_classes), return_inverse=True)
    shuffled = np.asarray(random.permutation(random_key(seed + 1 if fix_seed else 0), num_classes))
    others = shuffled[~np.isin(shuffled, present)][: max(num_samples - present.size, 0)]
    return remapped.astype(label.dtype), np.concatenate([present, others]).astype(label.dtype)


@rule("shuffle_batch", outputs=("out", "shuffle_idx", "seed_out"), random=True, lod="x")
def shuffle_batch(x: Array, seed: Array | None = None, *, startup_seed: int = 0) -> tuple[Array, Array, Array]:
    """Row `i` moves to `shuffle_idx[i]`. The seed that comes out is the next step's."""
    given = np.uint32(startup_seed % 2**32) if seed is None else seed.reshape(()).astype(np.uint32)
    key, later = random.split(random.fold_in(random_key(1), given))
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    places = random.permutation(key, rows.shape[0])
    out = jnp.zeros_like(rows).at[places].set(rows).reshape(x.shape)
    return out, places.astype(int), random.randint(later, (1,), 0, 2**31 - 1, int)


@rule("shuffle_batch_grad")
def shuffle_batch_grad(shuffle_idx: Array, out_grad: Array, *, startup_seed: int = 0) -> Array:
    return out_grad.reshape(shuffle_idx.size, -1)[shuffle_idx].reshape(out_grad.shape)
