"""Finding out which options this release of XLA takes."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxexec._compiler.target import uncounted

_REFUSED: set[tuple[str, Any]] = set()


def compile_with(lowered: Any, wished: Mapping[str, Any], required: Mapping[str, Any]) -> Any:
    """XLA's option names change between releases. If it fails, the `wished` ones are tried on an empty computation."""
    kept = {name: value for name, value in wished.items() if (name, value) not in _REFUSED}
    try:
        return lowered.compile({**kept, **required})
    except jax.errors.JaxRuntimeError:
        refused = {pair for pair in kept.items() if not _compiles_with(pair)}
        if not refused:
            raise
    _REFUSED.update(refused)
    return compile_with(lowered, kept, required)


@functools.cache
def _compiles_with(option: tuple[str, Any]) -> bool:
    with uncounted(), jax.default_device(jax.local_devices(backend="cpu")[0]):
        try:
            jax.jit(lambda x: x).lower(np.float32(0)).compile(dict([option]))
        except jax.errors.JaxRuntimeError:
            return False
    return True
