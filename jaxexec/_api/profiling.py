"""Where a model's time goes, by Paddle op: `jax.profiler`'s events, joined to the metadata of the compiled code."""

import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

import jax

from jaxexec._api.display import profile_html
from jaxexec._compiler.target import Target
from jaxexec._core.text import escaped
from jaxexec._runtime.schedule import HOST_STEP_EVENT

_INSTRUCTION = re.compile(r'^\s*(?:ROOT )?%(\S+) = \S+(?: \S+)*? ([a-z-]+)\(.*?(?:op_name="([^"]*)".*)?$', re.MULTILINE)
_COMPUTATION = re.compile(r"^(?:ENTRY )?%(\S+) .*\{\n((?:  .*\n)*)", re.MULTILINE)
_FUSION = re.compile(r"%(\S+) = .* fusion\(.* calls=%([\w.-]+)")
_END = "end: "
_CONTAINERS = {"while", "conditional", "call"}  # their events span those of their bodies
_VIEWS = {"parameter", "constant", "bitcast", "broadcast", "reshape"}  # inside a fusion they take no time


class Profile(dict[str, float]):
    """The seconds that one call spends on each type of Paddle op, the longest first. Print it.

    `reasons` says, for each entry that the native kernels left to XLA or that ran on the host, why that was.
    """

    reasons: Mapping[str, str] = MappingProxyType({})

    def _rows(self) -> list[tuple[str, str, str, str]]:
        total = sum(self.values())
        return [
            (f"{spent * 1e3:.3f}", f"{spent / total:.0%}", escaped(kind), escaped(self.reasons.get(kind, "")))
            for kind, spent in self.items()
        ]

    def __str__(self) -> str:
        lines = (f"  {spent:>9}  {share:>4}  {kind}{why and ': '}{why}" for spent, share, kind, why in self._rows())
        return "\n".join(["profile     ms for one call", *lines])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return profile_html(self._rows())


def _kinds_in(hlo: str, types: Collection[str], has_own_times: bool) -> dict[str, str]:
    """The Paddle op of each instruction. A fusion is named after its last part, but counts for the op that has most."""

    def kind_of(scope: str) -> str:
        return next((word for word in scope.split("/")[-2::-1] if word in types), "")

    kinds, largest = {}, {}
    for computation, body in _COMPUTATION.findall(hlo):
        instructions = _INSTRUCTION.findall(body)
        for name, opcode, scope in instructions:
            if opcode not in _CONTAINERS and not (has_own_times and scope.endswith("ffi_call")):
                kinds[name] = kind_of(scope) or "(XLA's own)"
        parts = Counter(kind_of(scope) for _, opcode, scope in reversed(instructions) if opcode not in _VIEWS)
        largest[computation] = next((kind for kind, _ in parts.most_common() if kind), "")
    return kinds | {name: largest[called] for name, called in _FUSION.findall(hlo) if largest.get(called)}


def profile(call: Callable[[], Any], runs: int, target: Target, types: Collection[str]) -> Profile:
    """What XLA runs at the same time is added up. `types` are those of the program's ops."""
    call()
    target.cache.settle()
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options), target.backend.timing() as own:
            for _ in range(runs):
                call()
        data = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    kinds, reasons = dict[tuple[str, str], str](), defaultdict[str, dict[str, None]](dict)
    for executable in target.cache.values():
        text = executable.compiled.as_text()
        module, left = text.split(None, 2)[1].rstrip(","), executable.left_to_xla
        kinds |= {(module, name): kind for name, kind in _kinds_in(text, types, bool(own)).items()}
        for origin, reason in left.items():
            reasons[origin.type][f"left to XLA, as {reason}"] = None
    seconds: Any = Counter({kind: spent / runs for kind, spent in own.items()})
    starts: dict[tuple[str, str], list[Any]] = defaultdict(list)
    ends: dict[str, list[float]] = defaultdict(list)
    for event in (event for plane in data.planes for line in plane.lines for event in line.events):
        stats = dict(event.stats)
        if event.name.startswith(HOST_STEP_EVENT):
            op_type, _, reason = event.name.removeprefix(HOST_STEP_EVENT).partition(": ")
            seconds[f"{op_type} (host)"] += event.duration_ns / 1e9 / runs
            reasons[f"{op_type} (host)"][reason] = None
        elif event.name.startswith(_END):
            ends[event.name.removeprefix(_END)].append(event.start_ns)
        elif "hlo_op" in stats:
            starts[stats.get("hlo_module", ""), stats["hlo_op"]].append(event)
    for (module, name), events in starts.items():
        # An operation that the CPU's threads share goes on after its own event, until one that marks its end.
        is_marked = len(ends[name]) == len(events)
        finish = sum(ends[name]) if is_marked else sum(event.end_ns for event in events)
        if kind := kinds.get((module, name)):
            seconds[kind] += (finish - sum(event.start_ns for event in events)) / 1e9 / runs
    found = Profile((kind, spent) for kind, spent in seconds.most_common() if spent > 0)
    found.reasons = {kind: "; ".join(reasons[kind]) for kind in found if kind in reasons}
    return found
