"""An estimate of the buffers that XLA will want for a jaxpr on the CPU. A poor one only costs time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxexec._core.jaxprs import inner_jaxprs, is_literal

# Library calls and the like read their operands from memory and write their results there. The rest is fused.
_UNFUSED = {
    "dot_general",
    "conv_general_dilated",
    "optimization_barrier",
    "scan",
    "while",
    "cond",
    "sort",
    "fft",
    "ffi_call",
}
_VIEWS = {"reshape", "squeeze"}


@dataclass(eq=False)
class LiveRange:
    size: int  # bytes
    first: int  # the equation that writes it
    last: int  # the last that reads it

    def overlaps(self, other: LiveRange) -> bool:
        return self.first <= other.last and other.first <= self.last


def peak(buffers: Iterable[LiveRange]) -> int:
    changes: Counter[int] = Counter()
    for buffer in buffers:
        changes[buffer.first] += buffer.size
        changes[buffer.last + 1] -= buffer.size
    return int(np.cumsum([0, *(changes[time] for time in sorted(changes))]).max())


def temporaries(jaxpr: Any) -> list[LiveRange]:
    readers = Counter(var for equation in jaxpr.eqns for var in set(variables(equation.invars)))
    results = set(variables(jaxpr.outvars))
    buffers: list[LiveRange] = []
    sources: dict[Any, set[LiveRange]] = {}  # what a fusion would read to compute each variable
    pending: set[Any] = set()  # the variables that nothing has had to write yet

    def read(var: Any, time: int) -> None:
        for buffer in sources.get(var, ()):
            buffer.last = time

    def write(var: Any, time: int) -> None:
        read(var, time)
        pending.discard(var)
        own = [] if var in results else [LiveRange(var.aval.size * var.aval.dtype.itemsize, time, time)]
        sources[var] = set(own)
        buffers.extend(own)

    for time, equation in enumerate(jaxpr.eqns):
        operands, fuses = variables(equation.invars), is_fused(equation)
        for var in () if fuses else operands:
            if var in pending:
                write(var, time)
            read(var, time)
        if equation.primitive.name == "optimization_barrier":
            for old, new in zip(equation.invars, equation.outvars):
                sources[new] = set() if is_literal(old) else sources.get(old, set())
            continue
        behind = {buffer for var in operands for buffer in sources.get(var, ())}
        for var in equation.outvars:
            sources[var] = behind
            is_shared = readers[var] > 1 and len(behind) != 1
            if not fuses or is_shared or var in results or "reduce" in equation.primitive.name:
                write(var, time)
            elif equation.primitive.name not in _VIEWS or not pending.isdisjoint(operands):
                pending.add(var)
    return buffers


def variables(atoms: Iterable[Any]) -> list[Any]:
    return [atom for atom in atoms if not is_literal(atom)]


def is_fused(equation: Any) -> bool:
    inner = (equation for jaxpr in inner_jaxprs(equation) for equation in jaxpr.eqns)
    return equation.primitive.name not in _UNFUSED and all(map(is_fused, inner))
