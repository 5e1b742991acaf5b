"""`Model.warmup`."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import jax

from jaxexec._api.plan import Plan, build_all, compile_plans
from jaxexec._core.padding.shapes import Unpaddable
from jaxexec._core.threads import in_xla
from jaxexec._runtime import warming
from jaxexec._runtime.prepared_program import PreparedProgram
from jaxexec._runtime.scope import Scope
from jaxexec.errors import Error, OpError

MAX_EXACT_SHAPES = 64  # in a range that cannot be padded


def warm_up(prepare: Callable[[warming.Item], PreparedProgram], items: Sequence[warming.Item], scope: Scope) -> None:
    plans = []

    def kept(item: warming.Item) -> PreparedProgram:
        (prepared := prepare(item)).keep()
        return prepared

    def plan(item: warming.Item) -> Plan:
        with in_xla:
            return Plan(prepared := kept(item), warming.example_feed(prepared, item), scope)

    for item in (part for whole in items for part in warming.without_empty(whole)):
        if not warming.ranges_in(item):
            plans.append(plan(item))
            continue
        try:
            with in_xla, jax.enable_x64(True):
                builds = warming.padded_builds(kept(item), item, scope)
            build_all(builds, least_shown=1)
        except Unpaddable as reason:
            if (count := warming.count_shapes(item)) > MAX_EXACT_SHAPES:
                raise Error(
                    f"one executable cannot serve this range, because of {reason}. The range has {count:,} shapes, and "
                    f"at most {MAX_EXACT_SHAPES} are compiled one by one. Give the shapes that will come, or a range "
                    "with a step."
                ) from None
            for shape in warming.every_shape(item):
                with suppress(OpError):  # the model does not take that one
                    plans.append(plan(shape))
    compile_plans(plans)
