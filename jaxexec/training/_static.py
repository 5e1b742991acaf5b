"""`paddle.static.Executor` on jaxexec.

Paddle's `run` still checks the feed, prunes, promotes types and sets the learning rate. It then asks its cache for the
final program and an engine, and there it is handed an engine that computes on jaxexec.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from types import ModuleType
from typing import Any

from jaxexec._api import paddle_objects
from jaxexec._api.executor import Executor
from jaxexec._api.program import Program
from jaxexec._core.place import CPUPlace
from jaxexec._runtime.seeding import seeded
from jaxexec.errors import Error
from jaxexec.training import _precision, _summary
from jaxexec.training._static_scope import Committed, Mirror, as_fetched

_WARNED: set[tuple[int, str]] = set()  # the id of a script's program, and why it stays on Paddle


def install(paddle: ModuleType) -> None:
    """Hook the imported Paddle."""
    module = paddle.base.executor
    for name in "get_program_and_executor", "get_pir_program_and_executor":
        setattr(module._ExecutorCache, name, _diverted(getattr(module._ExecutorCache, name), paddle))
    for name in "train_from_dataset", "infer_from_dataset":
        setattr(module.Executor, name, _announced(getattr(module.Executor, name)))


def _diverted(own: Callable[..., Any], paddle: ModuleType) -> Callable[..., Any]:
    @functools.wraps(own)
    def get(cache: Any, program: Any, feed: Any, *args: Any) -> Any:
        final, engine, *rest = own(cache, program, feed, *args)
        if "jaxexec" not in vars(engine):  # Paddle's cache decides how long it lives
            engine.jaxexec = _Job(paddle, final, id(program))
        return final, _Engine(engine, feed), *rest

    return get


def _announced(own: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(own)
    def method(*args: Any, **options: Any) -> Any:
        _warn(0, f"{own.__name__} runs in Paddle's own threads. Feed the batches to Executor.run instead")
        return own(*args, **options)

    return method


class _Engine:
    """Stands for Paddle's engine during one run."""

    def __init__(self, own: Any, feed: Mapping[str, Any]) -> None:
        self._own, self._feed = own, feed

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def run(self, feed_names: Sequence[str], return_numpy: bool = True, *args: Any, **options: Any) -> Any:
        job, why = self._own.jaxexec, None
        if not job.stays and (feed_names or job.computes_without_feed):
            try:
                fetched = job.run(self._own, {name: self._feed[name] for name in feed_names})
            except Committed as late:
                raise late.__cause__ or late from None
            except Exception as error:  # Paddle's scope is as it was
                why = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            else:
                _summary.note_program(_summary.Fact.PROGRAM, job.origin)
                return [as_fetched(job.paddle, value, return_numpy) for value in fetched]
        # If Paddle refuses the run too, the script gets Paddle's error, and its next run is on jaxexec again.
        results = self._own.run(feed_names, return_numpy, *args, **options)
        if why is not None:
            job.stays = True
            _warn(job.origin, why)
        return results


class _Job:
    """A program with its fetch ops, as Paddle would run it."""

    def __init__(self, paddle: ModuleType, final: Any, origin: int) -> None:
        self.paddle, self.final, self.origin = paddle, final, origin
        self.stays = False  # on Paddle

    @functools.cached_property
    def _op_types(self) -> set[str]:
        return set(map(_type_of, self.final.global_block().ops))

    @property
    def computes_without_feed(self) -> bool:
        """Other programs with no feed initialize, save or load. On Paddle they give Paddle's own initial weights."""
        return any(kind == "read" or kind.endswith("_grad") for kind in self._op_types)

    @functools.cached_property
    def _program(self) -> Program:
        if "read" in self._op_types:
            raise Error("it reads from one of Paddle's queues. Make the DataLoader iterable, and feed its batches")
        if self.paddle.distributed.get_world_size() > 1:
            raise Error("it is one rank of a job that Paddle's communicators join")
        return paddle_objects.as_program(self.final)

    @functools.cached_property
    def _fetches(self) -> list[str]:
        """A loaded model has fetch ops of its own. Those that Paddle has added come later, and take their columns."""
        columns = {}
        for op in self.final.global_block().ops:
            if _type_of(op) in ("fetch", "fetch_v2"):
                is_desc = hasattr(op, "desc")
                attrs = op.all_attrs() if is_desc else op.attrs()
                columns[attrs["col"]] = op.input("X")[0] if is_desc else attrs["name"]
        return [columns[column] for column in range(len(columns))]

    def run(self, engine: Any, feed: Mapping[str, Any]) -> list[Any]:
        """The fetched values. If it raises anything but `Committed`, no variable of Paddle's has changed."""
        if not engine._place.is_cpu_place():
            raise Error(f"its variables are on {engine._place}, and jaxexec shares only the CPU's with Paddle")
        if engine._plan.micro_batch_num() > 1 or len(engine._plan.job_list()) > 1:
            raise Error("it is a pipeline of several jobs")
        program, fetches, executor = self._program, self._fetches, _executor(_precision.chosen() or "float32")
        prepared = executor._prepared(program, feed, fetches)
        if prepared.ties:
            raise Error("it makes persistable variables share their data, which only Paddle can do in its own scope")
        kept = {name: value for name, value in feed.items() if program.var(name).persistable}
        # Drawing from Paddle's generator makes `paddle.seed` and `paddle.set_rng_state` act on jaxexec's random ops.
        generator = self.paddle.base.core.default_cpu_generator()
        mirror = Mirror.of(self.paddle, engine._scope)

        def run() -> list[Any]:
            with seeded(generator.random()) if prepared.is_random else nullcontext():
                return executor.run(program, feed, fetches, scope=mirror, return_numpy=False)

        return mirror.run(engine._scope, prepared, kept, run)


def _type_of(op: Any) -> str:
    return str(op.type if hasattr(op, "desc") else op.name().partition(".")[2])


@functools.cache
def _executor(precision: str) -> Executor:
    """All of a script's executors share one, and so its compiled code. JAXEXEC_PRECISION is not meant for training."""
    return Executor(CPUPlace(), precision=precision)


def _warn(origin: int, why: str) -> None:
    _summary.note_program(_summary.Fact.REFUSED_PROGRAM, origin)
    if (origin, why) not in _WARNED:
        _WARNED.add((origin, why))
        paddle_objects.warn_in_script(f"this program stays on Paddle, because jaxexec cannot run it: {why}")
