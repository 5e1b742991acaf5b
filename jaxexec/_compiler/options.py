"""Finding out which options this release of XLA takes."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxexec._compiler.target import uncounted


def accepted(options: Mapping[str, Any]) -> dict[str, Any]:
    """XLA's option names change between releases, so they are tried on an empty computation."""
    pairs = tuple(options.items())
    return dict(pairs if not pairs or _compiles_with(pairs) else (pair for pair in pairs if _compiles_with((pair,))))


@functools.cache
def _compiles_with(options: tuple[tuple[str, Any], ...]) -> bool:
    with uncounted(), jax.default_device(jax.local_devices(backend="cpu")[0]):
        try:
            jax.jit(lambda x: x).lower(np.float32(0)).compile(dict(options))
        except jax.errors.JaxRuntimeError:
            return False
    return True
