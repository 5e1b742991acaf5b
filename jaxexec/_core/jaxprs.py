"""Looking into a jaxpr without `jax.extend`, which takes as long to import as a small model takes to trace."""

from collections.abc import Iterator
from typing import Any


def inner_jaxprs(equation: Any) -> Iterator[Any]:
    """Those of a call, a branch or a loop."""
    for param in equation.params.values():
        for item in param if isinstance(param, tuple) else (param,):
            if hasattr(item, "eqns"):
                yield getattr(item, "jaxpr", item)  # without its constants


def is_literal(atom: Any) -> bool:
    return hasattr(atom, "val")
