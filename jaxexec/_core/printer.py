"""The IR as text, for people."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxexec._core.ir import Region, Value
from jaxexec._core.text import escaped

MAX_SHOWN_ELEMENTS = 8  # the most elements of a constant that are printed


def to_text(region: Region) -> str:
    """One line for each op. Values are named after their variables, with a number from the second write on."""
    return "\n".join(map(escaped, _Printer().lines("program", region, "")))


def _label(value: Value) -> str:
    return "%" + value.name.removeprefix("%")  # PIR's unnamed values have the sign already


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Value, str] = {}
        self.writes: Counter[str] = Counter()

    def lines(self, title: str, region: Region, indent: str) -> Iterator[str]:
        yield f"{indent}{title}({', '.join(map(self.define, region.params))}):"
        for op in region.ops:
            args = [f"{name}={self.show(arg)}" for name, arg in op.args.items() if not isinstance(arg, Region)]
            results = ", ".join(map(self.define, op.outputs))
            yield f"{indent}  {results}{' = ' * bool(results)}{op.name}({', '.join(args)})  # {op.origin}"
            for name, arg in op.args.items():
                if isinstance(arg, Region):
                    yield from self.lines(name, arg, indent + "    ")
        yield f"{indent}  return {', '.join(map(self.show, region.results))}"

    def define(self, value: Value) -> str:
        earlier = self.writes[label := _label(value)]
        self.writes[label] += 1
        self.names[value] = label + f"#{earlier}" * bool(earlier)
        return self.names[value] + f": {value.type}" * (value.type.dtype is not None)

    def show(self, arg: Any) -> str:
        if isinstance(arg, Value):
            return self.names.get(arg, f"{_label(arg)}<undefined>")
        if isinstance(arg, tuple):
            return f"[{', '.join(map(self.show, arg))}]"
        if isinstance(arg, np.ndarray):
            return f"{arg.dtype}({arg.tolist() if arg.size <= MAX_SHOWN_ELEMENTS else f'shape {list(arg.shape)}'})"
        return str(arg) if isinstance(arg, np.dtype) else repr(arg)
