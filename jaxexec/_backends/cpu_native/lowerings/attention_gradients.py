"""The gradients of attention, as one instruction that computes the weights again."""

import numpy as np

from jaxexec._backends.cpu_native.instructions import Instruction
from jaxexec._backends.cpu_native.lazy import record

from .attention import NO_FLOOR, factor_of_scores, heads_first, permitted_dot, readable_bias
from .gradients import summed_to
from .normalization import SOFTMAX_FLOOR
from .products import as_two
from .reductions import reduced
from .table import Lazy, bound_of, broadcast, fixed, lowers, require

MIN_TASKS = 16  # with fewer heads in the batch, the queries are cut into parts for the threads
MIN_PART = 128  # queries, whose products outweigh the part's own sums for the keys and values

_NO_BIAS, _ALL_KEPT = np.zeros((), np.float32), np.ones((), np.uint8)


def _gradients(
    q: Lazy, k: Lazy, v: Lazy, grad: Lazy, bias: Lazy | None, kept: Lazy | None, numbers: tuple[float, ...], mode: str
) -> list[Lazy]:
    """All are [batch, head, position, width]. The results lie as heads do before they are split."""
    (samples, heads, queries, _), shared_heads, keys = q.shape, k.shape[1], k.shape[2]
    parts = max(min(MIN_TASKS // bound_of(samples * heads), bound_of(queries) // MIN_PART), 1)
    terms = parts if heads == shared_heads else parts * (fixed(heads) // fixed(shared_heads))
    order = (0, 2, 3, 1, 4) if terms == 1 else None
    q_grad = Lazy.dense(q.shape, (0, 2, 1, 3))
    sums = [Lazy.dense((samples, heads, parts, keys, x.shape[3]), order) for x in (k, v)]
    on_scores = readable_bias(bias or Lazy.of(_NO_BIAS)), kept.with_contiguous_rows() if kept else Lazy.of(_ALL_KEPT)
    inputs = q, k, v, grad, *(x.broadcast_to((samples, heads, queries, keys)) for x in on_scores)
    record(Instruction("attention_grad", (q_grad, *sums), inputs, mode, dot=permitted_dot(), numbers=numbers))
    grouped = (one.reshape(samples, shared_heads, terms, keys, one.shape[4]) for one in sums)
    return [q_grad, *(reduced(one, [2], "sum").permuted((0, 1, 3, 4)) for one in grouped)]


@lowers("native.attention_grad", heavy=True, any_type="kept")
def attention_grad(
    q: Lazy,
    k: Lazy,
    v: Lazy,
    out_grad: Lazy,
    bias: Lazy | None,
    kept: Lazy | None,
    transpose_k: bool,
    factor: float,
    kept_factor: float,
) -> tuple[Lazy, Lazy, Lazy]:
    require(min(q.ndim, k.ndim, v.ndim) >= 2, "it multiplies by a vector")
    keys = k if transpose_k else k.swapaxes(-1, -2)
    batch = broadcast(*(x.shape[:-2] for x in (q, k, v, bias) if x))

    def with_four_axes(x: Lazy) -> Lazy:
        own = (1, 1, *x.shape)[-2:]
        return x.broadcast_to((*batch, *own)).reshape(*as_two(batch), *own)

    grad = out_grad.shaped_as((*batch, q.shape[-2], v.shape[-1]))
    operands = with_four_axes(q), with_four_axes(keys), with_four_axes(v), with_four_axes(grad)
    numbers = SOFTMAX_FLOOR, factor, kept_factor if kept else 0
    found = _gradients(*operands, bias and with_four_axes(bias), kept and with_four_axes(kept), numbers, "all")
    q_grad, k_grad, v_grad = (summed_to(one.reshape(*batch, *one.shape[2:]), x) for one, x in zip(found, (q, keys, v)))
    return q_grad, k_grad if transpose_k else k_grad.swapaxes(-1, -2), v_grad


@lowers("flash_attn_grad", "out softmax_lse fixed_seed_offset seed_offset rounds_logits", heavy=True)
def flash_attn_grad(
    q: Lazy,
    k: Lazy,
    v: Lazy,
    attn_mask: Lazy | None,
    out_grad: Lazy,
    dropout: float,
    causal: bool,
    is_test: bool,
    scale: float,
    from_start: bool,
) -> tuple[Lazy, ...]:
    require(is_test or not dropout, "it has dropout")
    q, k, v = heads_first(q, k, v, causal and not from_start)
    grad = out_grad.shaped_as((q.shape[0], q.shape[2], q.shape[1], v.shape[3])).swapaxes(1, 2)
    numbers = NO_FLOOR, factor_of_scores(q, scale)
    found = _gradients(q, k, v, grad, attn_mask, None, numbers, "causal" if causal else "all")
    return tuple(one.swapaxes(1, 2) for one in found)
