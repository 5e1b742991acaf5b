"""Finding the op at which two engines part.

Hooks would hide a fault in a pass, since ops are not merged across a hook. Each probe instead runs the program up to
one op and fetches only that op's results, so that all before it is optimized as in a whole run.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from jaxexec._api.comparison.engines import Engine
from jaxexec._api.comparison.report import Difference, Mismatch, differences
from jaxexec._core.ir import Origin, Region, Value
from jaxexec._passes.dce import eliminate_dead_code
from jaxexec.errors import Error


def first_mismatch(
    region: Region, wrong: Sequence[tuple[Any, Difference]], jit: Engine, reference: Engine, tolerance: float | None
) -> Mismatch | None:
    """`wrong` has the region's results that differ."""
    makers: dict[Value, Origin] = {}
    parents: dict[Origin, set[Origin]] = defaultdict(set)
    names: dict[Origin, list[str]] = defaultdict(list)
    for op in eliminate_dead_code(region).ops:
        parents[op.origin] |= {makers[value] for value in op.operands if value in makers} - {op.origin}
        names[op.origin] += [value.name for value in op.outputs if value.name in jit.trial.declared]
        makers.update(dict.fromkeys(op.outputs, op.origin))

    def ancestors(origin: Origin) -> set[Origin]:
        found, pending = set[Origin](), [origin]
        while pending:
            pending += (fresh := parents[pending.pop()] - found)
            found |= fresh
        return found

    def probe(origin: Origin) -> Difference | None:
        try:
            wanted, _ = reference.run(names[origin], origin.index)
        except Error:  # such as a variable that only a branch that is not taken writes
            return None
        try:
            got, _ = jit.run(names[origin], origin.index)
        except Error as error:
            return Difference(", ".join(names[origin]), math.inf, problem=f"jit raises: {error}")
        return next(
            (found for found in differences(names[origin], got, wanted, tolerance).values() if not found.ok), None
        )

    known = [(makers[value], found) for value, found in wrong if isinstance(value, Value) and value in makers]
    if not known:
        return None
    culprit, difference = min(known, key=lambda pair: pair[0].index)
    probed, trusted = set[Origin](), set[Origin]()
    # What feeds a right result is likely right too, but an error can be masked, so the culprit's own inputs are probed.
    while suspects := (ancestors(culprit) - trusted or parents[culprit]) - probed:
        middle = sorted(suspects, key=lambda origin: origin.index)[len(suspects) // 2]
        probed.add(middle)
        if found := probe(middle):
            culprit, difference = middle, found
        else:
            trusted |= {middle, *ancestors(middle)}
    return Mismatch(culprit.type, culprit.block, culprit.index, difference)
