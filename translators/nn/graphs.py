"""Passing messages along the edges of a graph, and pooling runs of rows."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec.rules import GIVEN, Array, OpError, Vjp, check, rule

from .._shared.dtypes import is_integral
from .._shared.rounding import quotient
from ..sequence.sequence_layout import select
from ..tensor.indexing import in_range

_REDUCERS = {
    "SUM": jax.ops.segment_sum,
    "MEAN": jax.ops.segment_sum,
    "MAX": jax.ops.segment_max,
    "MIN": jax.ops.segment_min,
}


def _gather(x: Array, index: Array) -> Array:
    return x[in_range(index.reshape(-1), x.shape[0])]


def _combine(x: Array, y: Array, message_op: str) -> Array:
    """Both have a row for each edge, and the axes after that broadcast."""
    if message_op not in ("ADD", "MUL"):
        raise OpError(f"its message_op is {message_op!r}, and must be 'ADD' or 'MUL'")
    x, y = (jnp.expand_dims(part, range(1, 1 + max(x.ndim, y.ndim) - part.ndim)) for part in (x, y))
    return x + y if message_op == "ADD" else x * y


def _counts(targets: Array, nodes: int) -> Array:
    return jnp.zeros(nodes, jnp.int32).at[targets].add(1)


def _per_message(totals: Array, counts: Array) -> Array:
    counts = jnp.maximum(counts, 1).astype(totals.dtype).reshape(-1, *[1] * (totals.ndim - 1))
    return lax.div(totals, counts) if is_integral(totals) else quotient(totals, counts)


def _receive(messages: Array, targets: Array, nodes: int, reduce_op: str) -> tuple[Array, Array]:
    """Each node's messages as one, or 0 if it has none, and their number."""
    targets = in_range(targets.reshape(-1), nodes)
    out, counts = _REDUCERS[reduce_op](messages, targets, nodes), _counts(targets, nodes)
    return _per_message(out, counts) if reduce_op == "MEAN" else select(counts > 0, out), counts


def _messages_grad(messages: Array, targets: Array, out: Array | None, out_grad: Array, reduce_op: str) -> Array:
    targets = targets.reshape(-1)
    if reduce_op == "MEAN":
        out_grad = _per_message(out_grad, _counts(targets, out_grad.shape[0]))
    if reduce_op in ("MAX", "MIN") and out is not None:  # each message in a tie gets the whole gradient
        return jnp.where(messages == out[targets], out_grad[targets], 0)
    return out_grad[targets]


def _nodes(x: Array, out_size: Sequence[int]) -> int:
    return out_size[0] if out_size and out_size[0] > 0 else x.shape[0]


@rule("send_u_recv", outputs=("out", "dst_count"), lod=False)
def send_u_recv(
    x: Array, src_index: Array, dst_index: Array, out_size: Sequence[int] = (), *, reduce_op: str = "SUM"
) -> tuple[Array, Array]:
    return _receive(_gather(x, src_index), dst_index, _nodes(x, out_size), reduce_op)


@rule("send_u_recv_grad", lod=False)
def send_u_recv_grad(
    x: Array,
    src_index: Array,
    dst_index: Array,
    out: Array | None = None,
    out_grad: Array = GIVEN,
    *,
    reduce_op: str = "SUM",
) -> Array:
    sources = src_index.reshape(-1)
    return jnp.zeros_like(x).at[sources].add(_messages_grad(x[sources], dst_index, out, out_grad, reduce_op))


@rule("send_ue_recv", outputs=("out", "dst_count"), lod=False)
def send_ue_recv(
    x: Array,
    y: Array,
    src_index: Array,
    dst_index: Array,
    out_size: Sequence[int] = (),
    *,
    message_op: str = "ADD",
    reduce_op: str = "SUM",
) -> tuple[Array, Array]:
    return _receive(_combine(_gather(x, src_index), y, message_op), dst_index, _nodes(x, out_size), reduce_op)


@rule("send_ue_recv_grad", outputs=("x_grad", "y_grad"), lod=False)
def send_ue_recv_grad(
    x: Array,
    y: Array,
    src_index: Array,
    dst_index: Array,
    out: Array | None = None,
    out_grad: Array = GIVEN,
    *,
    message_op: str = "ADD",
    reduce_op: str = "SUM",
) -> tuple[Array, Array]:
    messages, back = jax.vjp(lambda x, y: _combine(x[src_index.reshape(-1)], y, message_op), x, y)
    x_grad, y_grad = back(_messages_grad(messages, dst_index, out, out_grad, reduce_op))
    return x_grad, y_grad


@rule("send_uv", lod=False, grad=Vjp(wrt="x y"))
def send_uv(x: Array, y: Array, src_index: Array, dst_index: Array, *, message_op: str = "ADD") -> Array:
    return _combine(_gather(x, src_index), _gather(y, dst_index), message_op)


@rule("segment_pool", outputs=("out", "summed_ids"), host="the last id decides the number of rows", lod=False)
def segment_pool(x: Array, segment_ids: Array, *, pooltype: str = "SUM") -> tuple[Array, Array]:
    ids = segment_ids.reshape(len(x))
    check(np.diff(ids, prepend=0) >= 0, "its segment ids must be sorted, and none negative")
    counts = np.bincount(ids)
    (present,) = np.nonzero(counts)
    reducer = {"SUM": np.add, "MEAN": np.add, "MAX": np.maximum, "MIN": np.minimum}[pooltype]
    pooled = reducer.reduceat(x, np.searchsorted(ids, present))
    out = np.zeros((len(counts), *x.shape[1:]), x.dtype)
    out[present] = (pooled.T / counts[present]).T if pooltype == "MEAN" else pooled
    return out, counts.astype(x.dtype)[:, None]


@rule("segment_pool_grad", lod=False)
def segment_pool_grad(x: Array, segment_ids: Array, out: Array, out_grad: Array, *, pooltype: str = "SUM") -> Array:
    return _messages_grad(x, segment_ids, out, out_grad, pooltype)


@rule(
    "reindex_graph",
    outputs=("reindex_src", "reindex_dst", "out_nodes"),
    host="the size of its result depends on the data",
    lod=False,
)
def reindex_graph(x: Array, neighbors: Array, count: Array) -> tuple[Array, Array, Array]:
    """Nodes are numbered as they first appear. `count` has each node's number of neighbours, by kind of edge."""
    nodes = list(dict.fromkeys([*x.tolist(), *neighbors.tolist()]))
    number = {node: place for place, node in enumerate(nodes)}
    sources, targets = (np.array([number[node] for node in ids.tolist()], x.dtype) for ids in (neighbors, x))
    return sources, np.resize(targets, count.shape).repeat(count), np.array(nodes, x.dtype)
