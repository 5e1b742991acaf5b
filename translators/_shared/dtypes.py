"""The types and the library that a rule computes in."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxexec.rules import Array, DType, namespace


def is_integral(x: Array) -> bool:
    return not jnp.issubdtype(x.dtype, jnp.inexact)


def as_type(x: Array, dtype: DType) -> Array:
    """`astype`, which narrows a JAX array's 64-bit type quietly when the caller has x64 off."""
    return np.asarray(x, dtype) if namespace(x) is np else x.astype(jax.dtypes.canonicalize_dtype(dtype))


def as_float(x: Array) -> Array:
    """Paddle's functions of real numbers give float32 for integers of any width."""
    return x.astype(np.float32) if is_integral(x) else x


def widen(x: Array) -> Array:
    """float16 and bfloat16 as float32, in which Paddle computes with them. Other types are kept."""
    return x.astype(np.float32) if x.dtype in (np.float16, jnp.bfloat16) else x


def conj(x: Array) -> Array:
    return x.conj() if x.dtype.kind == "c" else x


def number(value: Any, dtype: DType) -> Array:
    """A Python number or a tensor of one element, as a 0-d array."""
    return namespace(value).asarray(value).reshape(()).astype(dtype)


def through_jax(function: Callable[..., Array], *arrays: Array) -> Array:
    """Call a function that NumPy lacks, and still give NumPy for NumPy."""
    if namespace(*arrays) is jnp:
        return function(*arrays)
    with jax.ensure_compile_time_eval():
        return np.asarray(function(*arrays))
