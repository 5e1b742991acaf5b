"""Dropout."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxexec._core.padding.context import Extent
from jaxexec.rules import GIVEN, Array, Pads, Scalar, namespace, random_key, rule

from . import _padding

UPSCALE = "upscale_in_train"


def is_training(args: Mapping[str, Any]) -> bool:
    return not args.get("is_test", False)


def _keep_rate(p: Scalar) -> Array:
    return 1 - namespace(p).asarray(p, np.float32).reshape(())


def _scrambled(bits: Array) -> Array:
    """MurmurHash3's finalizer: each bit of the input flips each bit of the result half of the time."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return bits ^ (bits >> 16)


def _positions(shape: Sequence[int], extent: Extent | None) -> Array:
    """The place of each element in the flat tensor, as it is without padding."""
    if extent is None:
        return jnp.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
    positions = jnp.zeros(shape, np.uint32)
    for axis in range(len(shape)):
        positions = positions * extent.size(axis).astype(np.uint32) + jax.lax.broadcasted_iota(np.uint32, shape, axis)
    return positions


def _noise(key_words: Array, positions: Array) -> Array:
    """Uniform in [0, 1). Unlike JAX's generator, a hash of each position fuses with the ops around it."""
    bits = _scrambled(_scrambled(positions + key_words[0]) ^ key_words[1])
    return (bits >> 8).astype(np.int32).astype(np.float32) * 2.0**-24


def _key_words(seed_tensor: Array | None, seed: int) -> Array:
    words = jax.random.key_data(random_key(seed))
    if seed_tensor is None:
        return words
    given = seed_tensor.reshape(()).astype(np.uint32)
    return jnp.where(given != 0, given, words)


def drawn_mask(key_words: Array, shape: Sequence[int], p: Scalar, extent: Extent | None = None) -> Array:
    """1 for each element that is kept."""
    return (_noise(key_words, _positions(shape, extent)) < _keep_rate(p)).astype(np.uint8)


def _at_inference(x: Array, p: Scalar, mode: str) -> Array:
    return x if mode == UPSCALE else x * _keep_rate(p).astype(x.dtype)


def _masked(x: Array, mask: Any, p: Scalar, mode: str) -> Array:
    keep = _keep_rate(p)
    if mode == UPSCALE:
        x = x / namespace(keep).where(keep == 0, 1, keep).astype(x.dtype)
    return jnp.where(mask, x, 0)


@rule(
    "dropout",
    outputs=("out", "mask"),
    random=is_training,
    lod="x",
    padding=Pads(_padding.dropout, "seed_tensor p is_test mode seed fix_seed axis"),
)
def dropout(
    x: Array,
    seed_tensor: Array | None = None,
    p: Scalar = 0.5,
    *,
    is_test: bool = False,
    mode: str = "downgrade_in_infer",
    seed: int = 0,
    fix_seed: bool = False,
    axis: Sequence[int] = (),
    extent: Extent | None = None,
) -> tuple[Array, Array]:
    """With `axis`, the mask varies along those axes only."""
    if is_test:
        return _at_inference(x, p, mode), jnp.ones(x.shape, np.uint8)
    words = _key_words(seed_tensor, seed if fix_seed else 0)
    varied = {one % x.ndim for one in axis} or range(x.ndim)
    shape = [size if one in varied else 1 for one, size in enumerate(x.shape)]
    mask = drawn_mask(words, shape, p, extent)
    return _masked(x, mask, p, mode), mask


@rule("dropout_grad", lod="out_grad", padding=Pads(_padding.dropout_grad, "mask out_grad p is_test mode"))
def dropout_grad(
    mask: Array | None = None,
    out_grad: Array = GIVEN,
    p: Scalar = 0.5,
    *,
    is_test: bool = False,
    mode: str = "downgrade_in_infer",
) -> Array:
    return _at_inference(out_grad, p, mode) if is_test else _masked(out_grad, mask, p, mode)


@rule("native.dropout_key", random=True)
def dropout_key(seed_tensor: Array | None = None, *, seed: int = 0) -> Array:
    """The two words from which a `dropout` of the same origin draws its mask."""
    return _key_words(seed_tensor, seed).astype(np.int32)


@rule("native.keyed_dropout")
def keyed_dropout(x: Array, key: Array, *, p: float, mode: str) -> Array:
    return _masked(x, drawn_mask(key.astype(np.uint32), x.shape, p), p, mode)
