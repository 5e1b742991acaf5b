"""Joining the two `conditional_block`s that Paddle 2 writes for one `cond`. A GPU waits for the host at each."""

from collections.abc import Sequence
from dataclasses import replace
from operator import is_
from typing import Any

from jaxexec._core.ir import Op, Region, Value, substitute


def join_branches(region: Region) -> Region:
    """An `if` without an else takes as its else the next one, if that has the opposite condition and no else either."""
    ops: list[Op] = []
    for op in region.ops:
        op = op.map_regions(join_branches)
        if len(ops) >= 2 and _are_opposite(ops[-2], ops[-1], op):
            ops[-2:] = [ops[-1], _joined(ops[-2], op)]
        else:
            ops.append(op)
    return replace(region, ops=tuple(ops))


def _are_opposite(first: Op, negation: Op, second: Op) -> bool:
    return (
        all(op.name == "if" and does_nothing(op["otherwise"]) for op in (first, second))
        and negation.name == "logical_not"
        and negation["x"] is first["cond"]
        and negation.result is second["cond"]
    )


def does_nothing(region: Region) -> bool:
    return not region.ops and len(region.params) == len(region.results) and all(map(is_, region.results, region.params))


def _joined(first: Op, second: Op) -> Op:
    """It has the state of both. Where the second would have run, the first left its own as it was."""
    then, otherwise, (outputs,) = first["then"], second["then"], first.results
    before, idle_before, idle_after = first["state"], first["otherwise"].params, second["otherwise"].params

    def by_output(values: Sequence[Any]) -> dict[Value, Any]:
        return {output: value for output, value in zip(outputs, values, strict=True) if output}

    written = by_output(then.results)
    passed_on = [written.get(x, own) if isinstance(x, Value) else own for x, own in zip(second["state"], idle_after)]
    otherwise = substitute(otherwise, by_output(idle_before))
    joined = first.with_args(
        state=(*before, *substitute(second["state"], by_output(before))),
        then=Region((*then.params, *idle_after), then.ops, (*then.results, *passed_on)),
        otherwise=Region((*idle_before, *otherwise.params), otherwise.ops, (*idle_before, *otherwise.results)),
    )
    return replace(joined, results=((*outputs, *second.results[0]),))
