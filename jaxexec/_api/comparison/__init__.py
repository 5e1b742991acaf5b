"""`compare`: jit against eager mode, or against real Paddle."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxexec._api.comparison.bisection import first_mismatch
from jaxexec._api.comparison.costs import costliest
from jaxexec._api.comparison.engines import Engine, Own, Paddle, Trial
from jaxexec._api.comparison.report import Difference, Report, differences
from jaxexec._api.executor import Executor
from jaxexec._api.model import Model
from jaxexec._api.paddle_objects import names_of
from jaxexec._api.program import Program
from jaxexec._formats.ssa import to_graph
from jaxexec._runtime.scope import Scope, global_scope
from jaxexec.errors import Error

__all__ = ["Difference", "Report", "compare"]

REDUCED_PRECISION = 3e-2  # the tolerance where products are rounded to fewer bits than float32 has


def compare(
    model: Model | Program,
    feed: Mapping[str, Any],
    fetch_list: Sequence[Any] | None = None,
    *,
    scope: Scope | None = None,
    against: str = "eager",
    tolerance: float | None = None,
) -> Report:
    """Run a model or program compiled and on a reference, from copies of the same state, and say how they differ.

    fetch_list: the variables to compare, if not its own outputs. Those that it writes to the scope are compared too.
    scope: where a program's variables are, if not in the global scope. It is left as it was.
    against: "eager", or "paddle" for the Paddle of this Python, or of the one that JAXEXEC_PADDLE_PYTHON names.
    tolerance: for floats, as a share of a variable's largest magnitude. By default 1e-4 for float32.
    """
    if against not in ("eager", "paddle"):
        raise Error(f'against must be "eager" or "paddle", not {against!r}')
    if not isinstance(feed, Mapping):
        raise Error(f"feed must be a dict from input names to arrays, not a {type(feed).__name__}")
    if isinstance(model, Model):
        program, outputs, executor, scope = model.program, model._fetches, model.executor, scope or model.scope
    elif isinstance(model, Program):
        program, outputs, executor, scope = model, model._source.fetches, Executor(), scope or global_scope()
    else:
        raise Error(f"expected a Model or a Program, got {model!r:.60}. See jaxexec.load.")
    fetches = outputs if fetch_list is None else names_of(fetch_list)
    graph = to_graph(program._source, list(feed), fetches)
    names = [*fetches, *graph.mutated_variables]
    if not names:
        raise Error("the program has no outputs of its own. Name the variables to compare in fetch_list.")
    is_narrow = executor._target.precision != "float32"
    if tolerance is None and is_narrow:
        tolerance = REDUCED_PRECISION

    trial = Trial(program, feed, scope)
    jit = Own(trial, executor, "jit")
    reference: Engine = Own(trial, executor, "eager") if against == "eager" else Paddle(trial)
    (got, seconds), (wanted, reference_seconds) = jit.run(names, repeats=2), reference.run(names, repeats=2)
    found = differences(names, got, wanted, tolerance)
    wrong = [(value, found[name]) for name, value in zip(names, graph.region.results) if not found[name].ok]
    mismatch = first_mismatch(graph.region, wrong, jit, reference, tolerance) if wrong else None
    costs = costliest(trial, executor, names) if is_narrow else []
    return Report(found, {"jit": seconds, against: reference_seconds}, mismatch, costs)
