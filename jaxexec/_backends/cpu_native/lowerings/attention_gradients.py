"""Attention in training. Its gradients are one instruction, which computes the weights and their dropout again."""

import math

import numpy as np

from jaxexec._backends.cpu_native.instructions import Instruction
from jaxexec._backends.cpu_native.lazy import record

from .attention import NO_FLOOR, attention, factor_of_scores, flash_dropping, heads_first, on_scores, readable_bias
from .dots import dot_code
from .gradients import summed_to
from .normalization import SOFTMAX_FLOOR
from .products import as_two
from .random import Dropping
from .reductions import reduced
from .table import Lazy, Shape, agree, bound_of, broadcast, fixed, lowers, require, same

MIN_TASKS = 16  # with fewer heads in the batch, the queries are cut into parts for the threads
MIN_PART = 128  # queries, whose products outweigh the part's own sums for the keys and values

_NO_BIAS = np.zeros((), np.float32)


def _gradients(
    q: Lazy,
    k: Lazy,
    v: Lazy,
    grad: Lazy,
    bias: Lazy | None,
    dropping: Dropping | None,
    numbers: tuple[float, ...],
    mode: str,
) -> list[Lazy]:
    """All are [batch, head, position, width]. The results lie as heads do before they are split."""
    (samples, heads, queries, _), shared_heads, keys = q.shape, k.shape[1], k.shape[2]
    parts = max(min(MIN_TASKS // bound_of(samples * heads), bound_of(queries) // MIN_PART), 1)
    terms = parts if heads == shared_heads else parts * (fixed(heads) // fixed(shared_heads))
    order = (0, 2, 3, 1, 4) if terms == 1 else None
    q_grad = Lazy.dense(q.shape, (0, 2, 1, 3))
    sums = [Lazy.dense((samples, heads, parts, keys, x.shape[3]), order) for x in (k, v)]
    inputs = [q, k, v, grad, readable_bias(bias or Lazy.of(_NO_BIAS)).broadcast_to((samples, heads, queries, keys))]
    kernel = "attention_grad"
    if dropping:
        kernel, inputs, numbers = "attention_dropout_grad", [*inputs, dropping.key], numbers + dropping.numbers
    record(Instruction(kernel, (q_grad, *sums), tuple(inputs), mode, dot=dot_code(), numbers=numbers))
    grouped = (one.reshape(samples, shared_heads, terms, keys, one.shape[4]) for one in sums)
    return [q_grad, *(reduced(one, [2], "sum").permuted((0, 1, 3, 4)) for one in grouped)]


def _batch(q: Lazy, k: Lazy, v: Lazy, bias: Lazy | None, key: Lazy | None) -> Shape:
    require(min(q.ndim, k.ndim, v.ndim) >= 2, "it multiplies by a vector")
    of_weights = broadcast(*(x.shape[:-2] for x in (q, k, bias) if x))
    batch = broadcast(of_weights, v.shape[:-2])
    require(not key or agree(math.prod(batch), math.prod(of_weights)), "several values share its dropped weights")
    return batch


def _with_four_axes(x: Lazy, batch: Shape) -> Lazy:
    own = (1, 1, *x.shape)[-2:]
    return x.broadcast_to((*batch, *own)).reshape(*as_two(batch), *own)


@lowers("native.attention", heavy=True, any_type="key")
def written_attention(
    q: Lazy,
    k: Lazy,
    v: Lazy,
    bias: Lazy | None,
    key: Lazy | None,
    transpose_k: bool,
    factor: float,
    p: float,
    mode: str,
) -> Lazy:
    batch, dropping = _batch(q, k, v, bias, key), Dropping.of(key, p, mode) if key else None
    q, k, v = (_with_four_axes(x, batch) for x in (q, k if transpose_k else k.swapaxes(-1, -2), v))
    same(q.shape[3], k.shape[3]), same(k.shape[2], v.shape[2])
    steps = on_scores(q, k, factor, bias and _with_four_axes(bias, batch))
    out = attention(q, k.swapaxes(2, 3), v, steps, SOFTMAX_FLOOR, "all", dot_code(), dropping)
    return out.reshape(*batch, *out.shape[2:])


@lowers("native.attention_grad", heavy=True, any_type="key")
def attention_grad(
    q: Lazy,
    k: Lazy,
    v: Lazy,
    out_grad: Lazy,
    bias: Lazy | None,
    key: Lazy | None,
    transpose_k: bool,
    factor: float,
    p: float,
    mode: str,
) -> tuple[Lazy, Lazy, Lazy]:
    batch, dropping = _batch(q, k, v, bias, key), Dropping.of(key, p, mode) if key else None
    keys = k if transpose_k else k.swapaxes(-1, -2)
    grad = out_grad.shaped_as((*batch, q.shape[-2], v.shape[-1]))
    queries, turned, values, grad = (_with_four_axes(x, batch) for x in (q, keys, v, grad))
    bias = bias and _with_four_axes(bias, batch)
    found = _gradients(queries, turned, values, grad, bias, dropping, (SOFTMAX_FLOOR, factor), "all")
    q_grad, k_grad, v_grad = (summed_to(one.reshape(*batch, *one.shape[2:]), x) for one, x in zip(found, (q, keys, v)))
    return q_grad, k_grad if transpose_k else k_grad.swapaxes(-1, -2), v_grad


@lowers("flash_attn_grad", "out softmax_lse rounds_logits", heavy=True, any_type="fixed_seed_offset seed_offset")
def flash_attn_grad(
    q: Lazy,
    k: Lazy,
    v: Lazy,
    fixed_seed_offset: Lazy | None,
    seed_offset: Lazy | None,
    attn_mask: Lazy | None,
    out_grad: Lazy,
    dropout: float,
    causal: bool,
    is_test: bool,
    scale: float,
    from_start: bool,
) -> tuple[Lazy, ...]:
    dropping = flash_dropping(dropout, is_test, seed_offset or fixed_seed_offset)
    q, k, v = heads_first(q, k, v, causal and not from_start)
    grad = out_grad.shaped_as((q.shape[0], q.shape[2], q.shape[1], v.shape[3])).swapaxes(1, 2)
    numbers = NO_FLOOR, factor_of_scores(q, scale)
    found = _gradients(q, k, v, grad, attn_mask, dropping, numbers, "causal" if causal else "all")
    return tuple(one.swapaxes(1, 2) for one in found)
