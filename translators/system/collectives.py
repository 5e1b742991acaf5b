"""Communication between ranks, as XLA collectives. On one place there is one rank, and nothing to exchange."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec

from jaxexec._core import context
from jaxexec.rules import Array, Body, NeedsHost, OpError, Ragged, Scalar, is_traced, rule, tracing

AXIS = "places"


def count_ranks(declared: int = 0) -> int:
    mesh = context.current().mesh
    count = mesh.size if mesh else 1
    if declared and declared != count:
        raise OpError(f"it was written for {declared} ranks, and the executor has {count}. Give it that many places.")
    return count


def from_all(x: Array) -> Array:
    return lax.all_gather(x, AXIS) if count_ranks() > 1 else x[None]


@rule("all_reduce", collective=True)
def all_reduce(x: Array, cond: Scalar = None, *, reduce_type: int = 0) -> Array:
    """`reduce_type` is 0 for the sum, then maximum, minimum, product and mean. A false `cond` skips the exchange."""
    if reduce_type not in range(5):
        raise OpError(f"its reduce_type {reduce_type} is unknown")
    if count_ranks() == 1:
        return x
    reducers = (lax.psum, lax.pmax, lax.pmin, lambda x, _: from_all(x).prod(0), lax.pmean)
    reduced = reducers[reduce_type](x, AXIS).astype(x.dtype)
    return reduced if cond is None else jnp.where(cond.reshape(()), reduced, x)


@rule("reduce", collective=True)
def reduce(x: Array, *, root_id: int = 0, reduce_type: int = 0) -> Array:
    """The other ranks keep their own value."""
    return (
        jnp.where(lax.axis_index(AXIS) == root_id, all_reduce(x, reduce_type=reduce_type), x)
        if count_ranks() > 1
        else x
    )


@rule("broadcast", collective=True)
def broadcast(x: Array, *, root: int = 0) -> Array:
    if not 0 <= root < count_ranks():
        raise OpError(f"its root is rank {root}, and the executor has {count_ranks()}")
    return all_reduce(jnp.where(lax.axis_index(AXIS) == root, x, jnp.zeros_like(x))) if count_ranks() > 1 else x


@rule("all_gather", lod=False, collective=True)
def all_gather(x: Array, *, nranks: int = 0) -> Array:
    return from_all(x).reshape(count_ranks(nranks) * math.prod(x.shape[:1]), *x.shape[1:])


@rule("reduce_scatter", lod=False, collective=True)
def reduce_scatter(x: Array, *, nranks: int = 0) -> Array:
    return lax.psum_scatter(x, AXIS, tiled=True) if count_ranks(nranks) > 1 else x


@rule("all_to_all", lod=False, collective=True)
def all_to_all(x: Array) -> Array:
    return lax.all_to_all(x, AXIS, 0, 0, tiled=True) if count_ranks() > 1 else x


@rule("barrier", effect=True, collective=True)
def barrier(x: Array | None = None) -> Array:
    """Every run on ranks ends in an exchange, and within a run the order of data is all that can be seen."""
    return np.zeros(1, np.int32) if x is None else x


@rule("places.split", light=True, opaque=True)
def split_over_places(x: Any) -> Any:
    """Marks an input that the compiler lays out across the places, by its first axis."""
    return x


@rule("places.ranks")
def on_ranks(feeds: Sequence[Any], stored: Sequence[Any], *, body: Body, fetches: int, ranks: int) -> list[Any]:
    """Each rank runs `body` on its part of the feeds and all that is stored, for the fetches and the new state."""
    outer = context.current()
    if not tracing():
        raise OpError("a program with communication ops must compile whole, and this one needs the host: see its plan")
    for feed in feeds:
        if isinstance(feed, Ragged):
            raise OpError("a feed with LoD cannot be split among ranks. Pad the sequences, or run on one place.")
        if feed.ndim and feed.shape[0] % ranks:
            raise OpError(f"a batch of {feed.shape[0]} does not divide among {ranks} ranks")

    def rank(parts: Sequence[Array], stored: Sequence[Any], key: Array | None) -> tuple[list[Any], list[Any], Array]:
        with context.nested(key=context.key_for_trip(key, lax.axis_index(AXIS))) as inner:
            results = jax.tree.map(jnp.asarray, body(*parts, *stored))
        if not all(map(is_traced, results[:fetches])):
            raise NeedsHost("it fetches something other than a dense tensor")
        failure = lax.pmax(jnp.asarray(0 if inner.failure is None else inner.failure, np.int32), AXIS)
        return [jnp.atleast_1d(result) for result in results[:fetches]], results[fetches:], failure

    # Unchecked, each device keeps its own state in what JAX takes for a replicated array.
    split, whole = PartitionSpec(AXIS), PartitionSpec()
    parts = ([split if feed.ndim else whole for feed in feeds], whole, whole)
    mapped = jax.shard_map(rank, mesh=outer.mesh, in_specs=parts, out_specs=(split, whole, whole), check_vma=False)
    fetched, state, outer.failure = mapped(feeds, stored, outer.key)
    return [*fetched, *state]
