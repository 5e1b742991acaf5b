"""Assertions for a user's own tests."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxexec._api.comparison import compare
from jaxexec._api.model import Model
from jaxexec._api.program import Program
from jaxexec._runtime.scope import Scope

__all__ = ["assert_jit_matches_eager"]


def assert_jit_matches_eager(
    model: Model | Program,
    feed: Mapping[str, Any],
    fetch_list: Sequence[Any] | None = None,
    *,
    scope: Scope | None = None,
    tolerance: float | None = None,
) -> None:
    """Raise an AssertionError with the report of `jaxexec.compare`, unless the two modes agree."""
    __tracebackhide__ = True
    report = compare(model, feed, fetch_list, scope=scope, tolerance=tolerance)
    if not report.ok:
        raise AssertionError(str(report))
