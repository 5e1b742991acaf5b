"""Max pooling that also says where each maximum was, and unpooling, which puts values back there."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxexec.rules import Array, Scalar, check, namespace, random_key, rule

from .._shared.axes import collapse
from .pooling import LOWEST, Spans, adaptive_counts, at_least_lowest, slides

_NOWHERE = np.iinfo(np.int32).max


def _locate_maxima(x: Array, spans: Sequence[Spans]) -> tuple[Array, Array]:
    """Each window's maximum, and the place of its first occurrence in the flattened image, or -1."""
    found = x.astype(jnp.promote_types(x.dtype, np.float32)) > LOWEST  # never a NaN
    places: Array = jnp.where(found, jnp.arange(math.prod(x.shape[2:]), dtype=np.int32).reshape(x.shape[2:]), _NOWHERE)
    x = jnp.where(found, x, -np.inf)
    for axis, span in enumerate(spans, 2):
        (values, inside), (places, _) = span.take(x, axis), span.take(places, axis)
        x = values.max(axis + 1, where=inside, initial=-np.inf)
        places = places.min(axis + 1, where=inside & (values == jnp.expand_dims(x, axis + 1)), initial=_NOWHERE)
    return at_least_lowest(x), jnp.where(places == _NOWHERE, -1, places)


def _planes(x: Array, places: Array) -> tuple[Array, Array, Array]:
    """The index of `places` in each flattened image of `x`."""
    samples, channels = (jnp.arange(size, dtype=np.int32) for size in x.shape[:2])
    return samples[:, None, None], channels[:, None], collapse(places, 2)


@rule("max_pool3d_with_index", outputs=("out", "mask"), ties=True)
@rule("max_pool2d_with_index", outputs=("out", "mask"), ties=True)
def max_pool_with_index(
    x: Array,
    *,
    kernel_size: Sequence[int],
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> tuple[Array, Array]:
    if counts := adaptive_counts(x.shape[2:], kernel_size, global_pooling, adaptive):
        return _locate_maxima(x, [Spans.adaptive(*pair) for pair in zip(x.shape[2:], counts, strict=True)])
    windows = slides(x, range(2, x.ndim), kernel_size, strides, paddings[: x.ndim - 2], "EXPLICIT", ceil_mode)
    return _locate_maxima(x, [Spans(*slide.bounds(), slide.width) for slide in windows])


def _fractional_spans(size: int, count: int, width: int, u: Scalar) -> Spans:
    """Graham's pseudo-random windows, in float32 as Paddle rounds them. Without a width they are disjoint."""
    xp = namespace(u)
    alpha = np.float32(size - width) / np.float32(max(count - (width > 0), 1))
    if not width:
        base = size // count
        u = u * min(np.float32(base + 2) / alpha - 1, np.float32(size + 1 - base) / alpha - np.float32(count - 1))
    edges = ((xp.arange(count + 1, dtype=np.float32) + u) * alpha).astype(np.int32) - (u * alpha).astype(np.int32)
    ends = edges[:-1] + width if width else edges[1:]
    return Spans(xp.maximum(edges[:-1], 0), xp.minimum(ends, size), width or size // count + 2)


def _draws(args: Mapping[str, Any]) -> bool:
    return not args.get("random_u")


@rule("fractional_max_pool3d", outputs=("out", "mask"), random=_draws, ties=True)
@rule("fractional_max_pool2d", outputs=("out", "mask"), random=_draws, ties=True)
def fractional_max_pool(
    x: Array, *, output_size: Sequence[int], kernel_size: Sequence[int] = (), random_u: float = 0.0
) -> tuple[Array, Array]:
    u = np.float32(random_u) if random_u else jax.random.uniform(random_key(), dtype=np.float32)
    axes = zip(x.shape[2:], output_size, kernel_size or [0] * len(output_size), strict=True)
    return _locate_maxima(x, [_fractional_spans(size, count, width, u) for size, count, width in axes])


@rule("max_pool_with_index_grad", shape_only=("x",))
def max_pool_with_index_grad(x: Array, mask: Array, out_grad: Array) -> Array:
    flat = jnp.zeros((*x.shape[:2], math.prod(x.shape[2:])), out_grad.dtype)
    flat = flat.at[_planes(x, mask)].add(collapse(out_grad, 2), mode="drop", wrap_negative_indices=False)
    return flat.reshape(x.shape)


@rule("unpool")
def unpool(
    x: Array,
    indices: Array,
    output_size: Sequence[int] = (),
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
) -> Array:
    sizes = list(output_size[2 - x.ndim :])
    if not sizes or min(sizes) <= 0:
        axes = zip(x.shape[2:], ksize, strides, paddings)
        sizes = [(size - 1) * stride - 2 * padding + width for size, width, stride, padding in axes]
    check((indices >= 0) & (indices < math.prod(sizes)), f"an index is out of range for an output of size {sizes}")
    # Where an index repeats, the last value wins. A scatter of the values themselves would not promise that.
    flat = collapse(x, 2)
    sources = jnp.full((*x.shape[:2], math.prod(sizes)), -1, np.int32)
    sources = sources.at[_planes(x, indices)].max(jnp.arange(flat.shape[2], dtype=np.int32))
    out = jnp.where(sources < 0, 0, jnp.take_along_axis(flat, sources, 2, mode="clip"))
    return out.reshape(*x.shape[:2], *sizes)


@rule("unpool_grad")
def unpool_grad(indices: Array, out_grad: Array) -> Array:
    return collapse(out_grad, 2)[_planes(indices, indices)].reshape(indices.shape)
