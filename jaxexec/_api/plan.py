"""`Plan`: how an executor would run a program, found without running it."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import as_completed
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax

from jaxexec._api.display import plan_html
from jaxexec._compiler.executable import Executable
from jaxexec._core.ir import Origin, Region, type_of, values_in
from jaxexec._core.text import counted, escaped, listed
from jaxexec._core.threads import Workers
from jaxexec._runtime import schedule
from jaxexec._runtime.abstract_interpreter import AbstractInterpreter, StepEstimate, device_values, size_of
from jaxexec._runtime.prepared_program import PreparedProgram
from jaxexec._runtime.scope import Scope
from jaxexec.errors import Error, OpError

_some = partial(listed, most=6)  # op types or copies on one line
_COMPILERS = Workers("jaxexec-plan")


class Memory(NamedTuple):
    """Bytes on the device. Whatever has a shape that depends on data is left out."""

    arguments: int
    outputs: int
    temporaries: int


class Product(NamedTuple):
    """A dense layer, a convolution or another product: its op's `type` and place in the file, and what it `runs_in`."""

    type: str
    block: int
    index: int  # type: ignore[assignment]
    runs_in: str

    def __str__(self) -> str:
        return f"{Origin(self.type, self.block, self.index)} in {self.runs_in}"


def products_in(region: Region) -> dict[Origin, Product]:
    found = {}
    for op in region.walk():
        if op.rule.autocast or op.origin.runs_in:
            origin, declared = op.origin, type_of(op.args.get(next(iter(op.rule.params)))).dtype
            runs_in = origin.runs_in or ("float32" if declared is None else declared.name)
            found[replace(origin, exact=False)] = Product(origin.type, origin.block, origin.index, runs_in)
    return found


class Step:
    """`to_device` and `to_host` name the values that are copied before it."""

    def __init__(self, estimate: StepEstimate) -> None:
        self._estimate = estimate
        self.to_device, self.to_host = estimate.to_device, estimate.to_host


class Segment(Step):
    """Ops that XLA compiles as one computation. `ops` has their types in the file."""

    def __init__(self, estimate: StepEstimate, step: schedule.SegmentStep) -> None:
        super().__init__(estimate)
        self.ops = [origin.type for origin in dict.fromkeys(op.origin for op in step.segment.region.walk())]
        self._executable: Executable | None = None

    @property
    def compiled(self) -> bool:
        """False if its shapes depend on what a host step gives, so that it is compiled during a run."""
        return self._executable is not None

    def _built(self) -> Executable:
        if self._executable is None:
            raise Error("this segment's shapes depend on what a host step gives, so it is only compiled during a run")
        return self._executable

    def _traced(self) -> Any:
        self._built()
        assert self._estimate.trace
        return self._estimate.trace().stage

    @property
    def jaxpr(self) -> Any:
        """What the rules traced."""
        return self._traced().jaxpr

    @property
    def stablehlo(self) -> str:
        """What XLA is given. The locations name Paddle's ops."""
        with jax.enable_x64(True):
            return str(self._traced().lower().as_text(debug_info=True))

    @property
    def hlo(self) -> str:
        """What XLA made of it. The metadata names Paddle's ops."""
        return str(self._built().compiled.as_text())

    @property
    def seconds(self) -> dict[str, float]:
        """Spent on "trace", "lower" and "compile" when it was first built, which may have been in another process."""
        return dict(self._built().seconds)

    def _temporaries(self) -> int:
        if not self._executable or not (analysis := self._executable.compiled.memory_analysis()):
            return 0
        kept = sum(self._executable.workspace.sizes) if self._executable.workspace else 0
        return int(analysis.temp_size_in_bytes + kept + self._executable.cost.scratch_bytes)

    def __str__(self) -> str:
        kinds = _some([f"{count} {kind}" for kind, count in Counter(self.ops).most_common()])
        times = (
            ", ".join(f"{stage} {seconds:.2f} s" for stage, seconds in self.seconds.items()) if self.compiled else ""
        )
        return f"{len(self.ops)} ops ({kinds}); {times or 'compiled once its shapes are known'}"


class HostStep(Step):
    """An op that the interpreter runs: its `type`, `block` and `index`, the `reason`, and the steps of its `blocks`."""

    def __init__(self, estimate: StepEstimate, step: schedule.HostStep) -> None:
        super().__init__(estimate)
        self.type, self.block, self.index = step.op.origin.type, step.op.origin.block, step.op.origin.index
        self.reason = step.reason
        self.blocks = [_steps(inner) for inner in estimate.inner]

    def __str__(self) -> str:
        return escaped(f"{self.type} (block {self.block}, op {self.index}): {self.reason}")


class Plan:
    """The `steps` of a run, in order, and the fetches that are copied `to_host` after them. Print it.

    `backend` says in words what computes the segments: the native kernels, or code that XLA generates.
    `products` says which type each product runs in.
    """

    def __init__(self, prepared: PreparedProgram, feed: Mapping[str, Any], scope: Scope) -> None:
        with jax.enable_x64(True):
            try:
                env = prepared.inputs(feed, scope, borrow=False)
                results = list(values_in(prepared.schedule.region.results))
                resident = env.keys() - prepared.fed if prepared.target.is_absent else device_values(env)
                interpreter = AbstractInterpreter(env, resident, results)
                self.steps = _steps(interpreter.walk(prepared.schedule))
            except OpError as error:
                prepared.restate(error, feed, scope)
                raise
        self.to_host = interpreter.fetch(values_in(prepared.schedule.region.results[: len(prepared.request.fetches)]))
        self.places = list(prepared.target.chosen or [prepared.target.place])
        self.backend = prepared.target.backend.name
        self._products = products_in(prepared.schedule.region)
        self.products = list(self._products.values())
        self._rewrites = prepared.rewrites
        in_place = prepared.in_place
        self._updated = [param.name for param in in_place.written.values()] if in_place else []
        unread = (param.type for param in prepared.state if param not in env)  # such as an optimizer's moments
        arguments = [*env.values(), *(jax.ShapeDtypeStruct(one.shape, one.dtype) for one in unread)]
        self._sizes = size_of(arguments), size_of(interpreter.env.get(value) for value in results)

    @property
    def segments(self) -> list[Segment]:
        """Every segment, those inside host loops and branches too."""
        return [step for _, step in _nested(self.steps) if isinstance(step, Segment)]

    @property
    def host_steps(self) -> list[HostStep]:
        """Every host step."""
        return [step for _, step in _nested(self.steps) if isinstance(step, HostStep)]

    def explain(self) -> str:
        """How many ops each rewrite changed and why not others; then which ops are left to XLA or the host, and why."""
        groups: dict[tuple[str, str], list[Origin]] = {}
        for attempt in self._rewrites:
            groups.setdefault((attempt.rewrite, attempt.declined), []).append(attempt.origin)
        lines = [
            f"{name} {'declined' if reason else 'fired on'} {counted(origins, 'op')}, first {origins[0]}"
            + f": {reason}" * bool(reason)
            for (name, reason), origins in sorted(groups.items())
        ] or ["no rewrite matches an op of this program"]
        left: dict[tuple[str, str, str], list[Origin]] = {}
        for segment in self.segments:
            for origin, reason in segment._built().left_to_xla.items() if segment.compiled else ():
                left.setdefault(("XLA", origin.type, reason), []).append(origin)
        for step in self.host_steps:
            left.setdefault(("the host", step.type, step.reason), []).append(Origin(step.type, step.block, step.index))
        lines += [
            f"{who} computes {counted(origins, 'op')}, first {origins[0]}: {reason}"
            for (who, _, reason), origins in left.items()
        ]
        return "\n".join(map(escaped, lines))

    def memory(self) -> Memory:
        """From XLA's analysis of each segment, and the lifetimes of the values between them."""
        peaks = (
            step._estimate.held + (step._temporaries() if isinstance(step, Segment) else 0)
            for _, step in _nested(self.steps)
        )
        return Memory(*self._sizes, max(peaks, default=0))

    def __str__(self) -> str:
        where = ", ".join(map(str, self.places))
        lines = [f"Plan for {where}: {counted(self.segments, 'segment')}, {counted(self.host_steps, 'host step')}"]
        lines[0] += f", on {self.backend}"
        numbers = {segment: number for number, segment in enumerate(self.segments)}
        for depth, step in _nested(self.steps):
            indent = "  " * (depth + 1)
            lines += [
                f"{indent}copy to {side}: {_some(names)}"
                for side, names in (("host", step.to_host), ("device", step.to_device))
                if names
            ]
            lines.append(
                f"{indent}segment {numbers[step]}: {step}" if isinstance(step, Segment) else f"{indent}host: {step}"
            )
        lines += [f"  update in place: {_some(self._updated)}"] * bool(self._updated)
        lines += [f"  copy to host: {_some(self.to_host)}"] * bool(self.to_host)
        types = Counter(product.runs_in for product in self.products)
        if types.keys() - {"float32"}:
            lines += [f"  {counted(range(count), 'product')} in {name}" for name, count in types.most_common()]
        return "\n".join(lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return plan_html(str(self).partition("\n")[0], self.steps, self.segments, self.host_steps)


def compile_plans(plans: Sequence[Plan]) -> None:
    """Compile every segment whose shapes are known."""
    waiting = {segment: build for plan in plans for segment in plan.segments if (build := segment._estimate.build)}
    for segment, executable in zip(waiting, build_all(list(waiting.values()))):
        segment._executable = executable


def build_all(builds: Sequence[Callable[[], Any]], least_shown: int = 2) -> list[Any]:
    """Run several at once. A terminal shows the progress, if there are at least `least_shown`."""
    futures = [_COMPILERS.submit(build) for build in builds]

    def show(done: int) -> None:
        if len(futures) >= least_shown and sys.stderr.isatty():
            bar = f"\rcompiling [{'#' * (30 * done // len(futures)):30}] {done}/{len(futures)}"
            print(bar, end="\n" * (done == len(futures)), file=sys.stderr, flush=True)

    show(0)
    for done, _ in enumerate(as_completed(futures), 1):
        show(done)
    return [future.result() for future in futures]


def _steps(found: list[StepEstimate]) -> list[Segment | HostStep]:
    return [
        Segment(one, one.step) if isinstance(one.step, schedule.SegmentStep) else HostStep(one, one.step)
        for one in found
    ]


def _nested(steps: list[Segment | HostStep], depth: int = 0) -> Iterator[tuple[int, Segment | HostStep]]:
    for step in steps:
        yield depth, step
        for inner in step.blocks if isinstance(step, HostStep) else ():
            yield from _nested(inner, depth + 1)
