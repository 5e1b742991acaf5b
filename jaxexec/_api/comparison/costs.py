"""Finding the products whose precision changes the outputs most."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxexec._api.comparison.engines import Own, Trial
from jaxexec._api.comparison.report import Cost, float_errors
from jaxexec._api.executor import Executor
from jaxexec._core.ir import Origin
from jaxexec._core.values import dense

KEPT = 4  # groups of products that the search goes on with


def costliest(trial: Trial, like: Executor, names: Sequence[str]) -> list[Cost]:
    """Each probe narrows only one group of products. The costliest groups are halved until they are single ones."""

    def outputs(group: Sequence[Origin]) -> list[Any]:
        return Own(trial, like, "jit", frozenset(group)).run(names)[0]

    products = Own(trial, like, "jit").products(names)
    exact_anyway = Own(trial, like, "jit", frozenset()).products(names)
    narrowed = tuple(origin for origin, product in products.items() if product != exact_anyway.get(origin))
    exact = outputs(())

    @functools.cache
    def error_of(group: tuple[Origin, ...]) -> float:
        return _error(outputs(group), exact)

    groups = [narrowed] if narrowed else []
    while any(len(group) > 1 for group in groups):
        halves = (part for group in groups for part in (group[: len(group) // 2], group[len(group) // 2 :]) if part)
        groups = sorted(halves, key=error_of, reverse=True)[:KEPT]
    return [Cost(products[group[0]], error_of(group)) for group in groups]


def _error(got: list[Any], wanted: list[Any]) -> float:
    """The largest over the outputs. Integers count by the share that differs, and another shape as 1."""
    errors = [0.0]
    for one, other in zip(*(jax.tree.leaves([dense(output) for output in side]) for side in (got, wanted))):
        if np.shape(one) != np.shape(other):
            errors.append(1.0)
        elif np.size(other):
            is_float = jax.dtypes.issubdtype(np.asarray(other).dtype, np.inexact)
            errors.append(float_errors(one, other)[0] if is_float else np.mean(one != other))
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))
