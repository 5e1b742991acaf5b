"""Where a model's time goes, by Paddle op: `jax.profiler`'s events, joined to the metadata of the compiled code."""

import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from jaxexec._api.model import Model
from jaxexec._core.text import escaped
from jaxexec._runtime.schedule import HOST_STEP_EVENT

_INSTRUCTION = re.compile(r'^\s*(?:ROOT )?%(\S+) = \S+(?: \S+)*? ([a-z-]+)\(.*?(?:op_name="([^"]*)".*)?$', re.MULTILINE)
_END = "end: "
_CONTAINERS = {"while", "conditional", "call"}  # their events span those of their bodies


def seconds_by_op(model: Model, feed: Mapping[str, Any], runs: int) -> Counter[str]:
    """For one call; what runs at the same time is added up. A fused kernel counts for the op that made its result."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            for _ in range(runs):
                model(**feed)
        data = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    kinds, types = {}, {op.type for op in model.program._source.ops()}
    for executable in model.executor._target.cache.values():
        text = executable.compiled.as_text()
        module = text.split(None, 2)[1].rstrip(",")
        for name, opcode, scope in _INSTRUCTION.findall(text):
            if opcode not in _CONTAINERS:
                inside = [word for word in scope.split("/")[:-1] if word in types]
                kinds[module, name] = inside[-1] if inside else "(XLA's own)"
    seconds: Any = Counter()
    starts: dict[tuple[str, str], list[Any]] = defaultdict(list)
    ends: dict[str, list[float]] = defaultdict(list)
    for event in (event for plane in data.planes for line in plane.lines for event in line.events):
        stats = dict(event.stats)
        if event.name.startswith(HOST_STEP_EVENT):
            seconds[f"{event.name.removeprefix(HOST_STEP_EVENT)} (host)"] += event.duration_ns / 1e9 / runs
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
    return seconds


def report_profile(model: Model, feed: Mapping[str, Any], runs: int) -> None:
    seconds = seconds_by_op(model, feed, runs)
    total = sum(seconds.values())
    print("profile     ms for one call")
    for kind, spent in seconds.most_common():
        print(f"  {spent * 1e3:9.3f}  {spent / total:4.0%}  {escaped(kind)}")
