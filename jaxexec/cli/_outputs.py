"""A model's outputs as named arrays, and how far two sets of them are apart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec._api.comparison.report import float_errors
from jaxexec._api.model import Model


@dataclass(frozen=True)
class Difference:
    """A figure is None if no output of its kind has elements to compare."""

    relative: float | None  # the root mean square over the reference's spread, in the float output where it is largest
    largest: float | None  # absolute, in any float output
    unequal: float | None  # the share of the elements of the other outputs
    reshaped: list[str]  # the outputs whose shapes differ, which the figures leave out


def named_arrays(model: Model, outputs: Sequence[Any]) -> list[tuple[str, np.ndarray]]:
    return [item for info, output in zip(model.outputs, outputs) for item in _arrays(info.name, output).items()]


def _arrays(name: str, output: Any) -> dict[str, np.ndarray]:
    """The items of a tensor array may differ in shape, so each gets a name of its own."""
    if isinstance(output, list) and not all(isinstance(item, str) for item in output):
        return {f"{name}.{index}": item for index, item in enumerate(output) if item is not None}
    return {name: np.asarray(output)}


def difference(got: Mapping[str, np.ndarray], wanted: Mapping[str, np.ndarray]) -> Difference:
    floats, unequal, reshaped = [], [], []
    for name in {**wanted, **got}:
        shape, wanted_shape = (list(side[name].shape) if name in side else "absent" for side in (got, wanted))
        if shape != wanted_shape:
            reshaped.append(f"{name} is {shape} instead of {wanted_shape}")
        elif wanted[name].size and jnp.issubdtype(wanted[name].dtype, jnp.inexact):
            floats.append(float_errors(got[name], wanted[name]))
        elif wanted[name].size:
            unequal.append(np.ravel(got[name] != wanted[name]))
    relative, largest = np.max(floats, axis=0).tolist() if floats else (None, None)
    return Difference(relative, largest, float(np.concatenate(unequal).mean()) if unequal else None, reshaped)
