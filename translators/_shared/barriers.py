"""Telling XLA where not to fuse."""

from typing import Any

import jax
from jax import lax

from jaxexec.rules import is_traced, platform

_LARGE = 1024  # elements. XLA makes one kernel of a loop over fewer, and fails on a barrier in it


def materialize(arrays: Any) -> Any:
    """On a CPU, have the arrays written to memory once, rather than computed again inside each op that reads them."""
    leaves = [leaf for leaf in jax.tree.leaves(arrays) if is_traced(leaf)]
    is_large = any(isinstance(leaf.size, int) and leaf.size >= _LARGE for leaf in leaves)
    return lax.optimization_barrier(arrays) if is_large and platform() == "cpu" else arrays
