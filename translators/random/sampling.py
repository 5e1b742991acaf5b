"""Ops that draw from a distribution. The streams are JAX's, not Paddle's."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import random

from jaxexec.rules import Array, DType, OpError, Scalar, check, random_key, rule

from ..tensor.creation import filled, scalar_of, with_batch_size


def wide_for(dtype: DType) -> DType:
    """The dtype to draw in: half precision has too few values for that."""
    return jax.dtypes.canonicalize_dtype(np.float64 if dtype in (np.float64, np.complex128) else np.float32)


@rule("uniform", random=True, lod=False)
def uniform(
    shape: Sequence[int],
    min: Scalar = -1.0,
    max: Scalar = 1.0,
    *,
    dtype: DType = np.float32,
    seed: int = 0,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
) -> Array:
    wide, parts = wide_for(dtype), 2 if np.dtype(dtype).kind == "c" else 1
    draws = random.uniform(random_key(seed), (parts, *shape), wide, scalar_of(min, wide), scalar_of(max, wide))
    out = (draws[0] if parts == 1 else jax.lax.complex(*draws)).astype(dtype)
    if diag_num <= 0:
        return out
    if (diag_num - 1) * (diag_step + 1) >= out.size:
        raise OpError("its diagonal is out of range")
    return out.reshape(-1).at[np.arange(diag_num) * (diag_step + 1)].set(diag_val).reshape(shape)


@rule("uniform_inplace", random=True, shape_only=("x",))
def uniform_inplace(
    x: Array,
    *,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
) -> Array:
    return uniform(
        x.shape, min, max, dtype=x.dtype, seed=seed, diag_num=diag_num, diag_step=diag_step, diag_val=diag_val
    )


@rule("batch_shape", light=True, shape_only=("x",), lod=False)
def batch_shape(x: Array, *, shape: Sequence[int], input_dim_idx: int = 0, output_dim_idx: int = 0) -> Array:
    """The shape that the `*_batch_size_like` ops draw."""
    return np.array(with_batch_size(x, shape, input_dim_idx, output_dim_idx))


@rule("gaussian", random=True)
def gaussian(
    shape: Sequence[int], *, mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: DType = np.float32
) -> Array:
    if np.dtype(dtype).kind == "c":  # each part has the mean, and half the variance
        return jax.lax.complex(
            *gaussian((2, *shape), mean=mean, std=std / math.sqrt(2), seed=seed, dtype=wide_for(dtype))
        )
    return (mean + std * random.normal(random_key(seed), tuple(shape), wide_for(dtype))).astype(dtype)


@rule("gaussian_inplace", random=True, shape_only=("x",))
def gaussian_inplace(x: Array, *, mean: float = 0.0, std: float = 1.0, seed: int = 0) -> Array:
    return gaussian(x.shape, mean=mean, std=std, seed=seed, dtype=x.dtype)


@rule("truncated_gaussian_random", random=True)
def truncated_gaussian_random(
    *,
    shape: Sequence[int],
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    a: float | None = None,
    b: float | None = None,
    dtype: DType = np.float32,
) -> Array:
    """The draws lie between `a` and `b`, by default two deviations from the mean."""
    if std == 0:
        return filled(shape, mean, dtype)
    low, high = (-2.0, 2.0) if a is None or b is None else ((a - mean) / std, (b - mean) / std)
    return (mean + std * random.truncated_normal(random_key(seed), low, high, tuple(shape), wide_for(dtype))).astype(
        dtype
    )


@rule("randint", random=True)
def randint(shape: Sequence[int], *, low: int, high: int, dtype: DType = np.int64, seed: int = 0) -> Array:
    if low >= high:
        raise OpError(f"its low, {low}, must be less than its high, {high}")
    return random.randint(random_key(seed), tuple(shape), low, high, jax.dtypes.canonicalize_dtype(dtype))


@rule("random", random=True, shape_only=("x",))
def random_like(x: Array, *, low: int, high: int) -> Array:
    return randint(x.shape, low=low, high=high).astype(x.dtype)


@rule("seed", random=True)
def seed(*, seed: int = 0) -> Array:
    return jnp.full(1, seed, np.int32) if seed else randint([1], low=1, high=2**31 - 1, dtype=np.int32)


@rule("randperm", random=True)
def randperm(*, n: int, dtype: DType = np.int64, seed: int = 0) -> Array:
    return random.permutation(random_key(seed), n).astype(dtype)


@rule("bernoulli", random=True)
def bernoulli(x: Array) -> Array:
    check((x >= 0) & (x <= 1), "a probability is out of range: it must be between 0 and 1")
    return (random.uniform(random_key(), x.shape, wide_for(x.dtype)) < x).astype(x.dtype)


@rule("binomial", random=True)
def binomial(count: Array, prob: Array) -> Array:
    return random.binomial(random_key(), count.astype(float), jnp.clip(prob, 0, 1).astype(float)).astype(int)


@rule("poisson", random=True)
def poisson(x: Array) -> Array:
    return random.poisson(random_key(), x.astype(np.float32), dtype=np.int32).astype(x.dtype)


@rule("exponential", random=True, shape_only=("x",))
def exponential(x: Array, *, lam: float = 1.0) -> Array:
    return (random.exponential(random_key(), x.shape, wide_for(x.dtype)) / lam).astype(x.dtype)


@rule("standard_gamma", random=True)
def standard_gamma(x: Array) -> Array:
    return random.gamma(random_key(), x, dtype=wide_for(x.dtype)).astype(x.dtype)


@rule("dirichlet", random=True)
def dirichlet(alpha: Array) -> Array:
    return jax.nn.softmax(random.loggamma(random_key(), alpha, dtype=wide_for(alpha.dtype))).astype(alpha.dtype)
