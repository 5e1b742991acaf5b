"""`Executor`, with the calls of `paddle.static.Executor`."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax

from jaxexec._api import paddle_objects
from jaxexec._api.program import Program
from jaxexec._compiler.cache import CacheInfo
from jaxexec._compiler.target import Target
from jaxexec._core import registry
from jaxexec._core.cores import checked_threads
from jaxexec._core.place import Place
from jaxexec._core.threads import in_xla
from jaxexec._formats.files import Location, path_of
from jaxexec._formats.permissions import allowed_folders, real_path
from jaxexec._passes.precision import PRECISIONS
from jaxexec._runtime.checks import LateChecks
from jaxexec._runtime.fetches import adopted, deliver
from jaxexec._runtime.forking import require_own_backend, require_own_compiler
from jaxexec._runtime.hooks import HookHandle, Hooks, refuse_nan_and_inf
from jaxexec._runtime.preparation import Request
from jaxexec._runtime.prepared_program import PreparedProgram
from jaxexec._runtime.readers import readers_of
from jaxexec._runtime.scope import Scope, global_scope
from jaxexec._runtime.seeding import next_key
from jaxexec._runtime.shrinking import release_temporaries, shrink_memory
from jaxexec.errors import Error, FeedError, PlaceError, ProgramError

if TYPE_CHECKING:
    from jaxexec._api.plan import Plan

MAX_PREPARED_PROGRAMS = 64  # choices of program, feeds and fetches that stay prepared


def precision_from_environment() -> str | None:
    """JAXEXEC_PRECISION, or None if it is unset or empty."""
    precision = os.environ.get("JAXEXEC_PRECISION") or None
    if precision not in (None, *PRECISIONS):
        raise Error(f"JAXEXEC_PRECISION must be one of {', '.join(PRECISIONS)}, not {precision!r}")
    return precision


class Executor:
    """Runs programs on a place, or on a list of places of one kind. None picks the best there is.

    mode: "jit" compiles the program with XLA; "eager" runs it op by op, with no passes, as a reference.
    precision: of products and convolutions. "bfloat16" and "int8" permit those types where they are faster; "float16"
        and "tf32" are for GPUs. None is the value of JAXEXEC_PRECISION, or "float32" without it.
    check_nan_inf: raise at the first op that writes a NaN or an infinity. It is slow.
    compiler_options: passed to XLA.
    allow_files: the folder, or folders, in which a program's `save` and `load` ops may write and read. By default none.
    native: False turns the native CPU kernels off, so that XLA generates all the code.
    compile: False makes a run that would compile raise an error instead. `prepare` and `warmup` still compile.
    threads: the most threads that a run on the CPU uses. None is the value of JAXEXEC_THREADS, or one for each core.
    """

    def __init__(
        self,
        place: Place | Sequence[Place] | None = None,
        *,
        mode: str = "jit",
        precision: str | None = None,
        check_nan_inf: bool = False,
        compiler_options: Mapping[str, Any] | None = None,
        allow_files: str | os.PathLike[str] | Sequence[Location] = (),
        native: bool = True,
        compile: bool = True,
        threads: int | None = None,
    ) -> None:
        if mode not in ("jit", "eager"):
            raise Error(f'mode must be "jit" or "eager", not {mode!r}')
        if precision is None:
            precision = precision_from_environment() or "float32"
        if precision not in PRECISIONS:
            raise Error(f"precision must be one of {PRECISIONS}, not {precision!r}")
        compiles = compile and os.environ.get("JAXEXEC_COMPILE") != "0"
        if mode == "eager" and not compile:
            raise Error('mode="eager" compiles op by op, so it cannot go with compile=False')
        options = dict(compiler_options or {})
        self._target = Target(
            _places(place), mode == "jit", precision, options, native, compiles, checked_threads(threads)
        )
        folders = allow_files if isinstance(allow_files, list | tuple) else [allow_files]
        self._folders = tuple(real_path(path_of(folder)) for folder in folders)
        self._programs: dict[tuple[Any, ...], PreparedProgram] = {}
        self._hooks = Hooks()
        self._unchecked = weakref.WeakSet[LateChecks]()  # of the scopes in which a step of its own did not wait
        self._lock = threading.Lock()
        if check_nan_inf:
            self.register_output_hook(refuse_nan_and_inf)

    def __getstate__(self) -> dict[str, Any]:
        """Its places, options and hooks. A copy compiles for itself, and has no readers."""
        target = self._target
        return {
            "place": target.chosen or None,
            "mode": "jit" if target.jit else "eager",
            "precision": target.precision,
            "compiler_options": target.compiler_options,
            "allow_files": self._folders,
            "native": target.native,
            "compile": target.compiles or not target.jit,
            "threads": target.thread_limit,
            "hooks": self._hooks.active,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        hooks = state.pop("hooks")
        Executor.__init__(self, **state)
        self._hooks.active = hooks

    @property
    def place(self) -> Place:
        """Where it runs."""
        return self._target.place

    def run(
        self,
        program: Program | Any = None,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Sequence[Any] | None = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        use_prune: bool = False,
        *,
        block: int = 0,
        use_local_scope: bool = True,
    ) -> list[Any]:
        """Run `program` once and return the variables in `fetch_list`, given by name or as variables.

        program: may also be Paddle's own Program or CompiledProgram, or None for its default main program.
        return_numpy: False gives Tensors, which keep their LoD and may still be being computed.
        block: the block to run.
        use_local_scope: False leaves the block's temporaries in the scope.
        use_program_cache: True promises that no op of Paddle's own Program was edited in place, and saves the check.
        `feed_var_name`, `fetch_var_name` and `use_prune` are Paddle's and change nothing.
        """
        scope = _scope(scope)
        if not isinstance(program, Program):
            program, feed, fetch_list = paddle_objects.for_run(program, feed, fetch_list, scope, use_program_cache)
        prepared = self._prepared(program, feed, fetch_list, block, not use_local_scope)
        return self._run(prepared, feed or {}, scope, return_numpy, return_numpy)

    def _run(
        self, prepared: PreparedProgram, feed: Mapping[str, Any], scope: Scope, waits: bool, as_numpy: bool = False
    ) -> list[Any]:
        """If it `waits`, the values are finished and their checks have passed."""
        with in_xla:
            token = allowed_folders.set(self._folders)
            try:
                prepared, key = prepared.within(scope), next_key() if prepared.is_random else None
                values, checks, is_fast = prepared.run(feed, scope, key, waits and bool(prepared.request.fetches))
            finally:
                allowed_folders.reset(token)
            is_late = checks in scope.unchecked.steps
            if is_late and scope.unchecked not in self._unchecked:
                with self._lock:
                    self._unchecked.add(scope.unchecked)
            scope.unchecked.raise_failure(before=checks)
            if is_fast:
                return [adopted(value) if as_numpy else deliver(value, checks, False) for value in values]
            if (waits or not values) and not is_late:
                checks.raise_failure()
            return [
                deliver(value, checks, as_numpy)
                for value in (jax.block_until_ready(values) if waits and not as_numpy else values)
            ]

    def prepare(
        self,
        program: Program | Any,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Sequence[Any] | None = None,
        scope: Scope | None = None,
        *,
        target: str | None = None,
    ) -> Plan:
        """Compile what `run` would need for these arguments, without running anything, and say how it would run.

        target: "h100" or "a100" plans for that card instead, which need not be there. It needs JAX's CUDA plugin.
        """
        from jaxexec._api.plan import Plan, compile_plans

        scope = _scope(scope)
        if not isinstance(program, Program):
            program, feed, fetch_list = paddle_objects.for_run(program, feed, fetch_list, scope, trusting=False)
        with in_xla:
            if target is None:
                prepared = self._prepared(program, feed, fetch_list).within(scope)
            else:
                require_own_compiler()
                request = Request(*self._request(feed, fetch_list))
                prepared = PreparedProgram(program._source, request, self._target.for_absent(target))
            prepared.keep()
            plan = Plan(prepared, feed or {}, scope)
        compile_plans([plan])
        return plan

    def register_input_hook(self, hook: Callable[..., Any], ops: Iterable[str] | None = None) -> HookHandle:
        """Call `hook(op, values)` before each op, or each of the types in `ops`, with its inputs by variable name.

        If it returns a dict, the op reads those values instead.
        """
        return self._hooks.add(hook, ops, after=False)

    def register_output_hook(self, hook: Callable[..., Any], ops: Iterable[str] | None = None) -> HookHandle:
        """Call `hook(op, values)` after each op, or each of the types in `ops`, with its outputs by variable name.

        If it returns a dict, later ops read those values instead.
        """
        return self._hooks.add(hook, ops, after=True)

    def _request(self, feed: Any, fetch_list: Any, block: int = 0, keep_all: bool = False) -> tuple[Any, ...]:
        """The first fields of a `Request`, which take less time to make and to look up."""
        require_own_backend()
        if type(feed) is not dict and not isinstance(feed, Mapping | None):
            raise FeedError(f"feed must be a dict from input names to arrays, not a {type(feed).__name__}")
        return tuple(sorted(feed or ())), paddle_objects.names_of(fetch_list), block, keep_all, self._hooks.active

    def _prepared(
        self, program: Program, feed: Any, fetch_list: Any, block: int = 0, keep_all: bool = False
    ) -> PreparedProgram:
        request = self._request(feed, fetch_list, block, keep_all)
        key = (program._digest, request, registry.revision)
        if (prepared := self._programs.get(key)) is None:
            with in_xla, self._lock:
                if (prepared := self._programs.get(key)) is None:
                    prepared = self._programs[key] = PreparedProgram(program._source, Request(*request), self._target)
                    if len(self._programs) > MAX_PREPARED_PROGRAMS:
                        del self._programs[next(iter(self._programs))]
        return prepared

    def attach_reader(self, name: str, batches: Iterable[Sequence[Any]], capacity: int = 4) -> None:
        """Feed the program's reader `name`, the output of its `create_py_reader`, from an iterable of tuples of arrays.

        A thread keeps up to `capacity` batches ready on the device. After the last, a run raises `EOFException`.
        """
        require_own_backend()
        readers_of(self._target).attach(name, batches, capacity, self._target.sharding)

    def cache_info(self) -> CacheInfo:
        """How many compilations its runs have caused, and how many executables it holds."""
        return self._target.cache.info()

    def shrink_memory(self) -> int:
        """Give the temporaries that calls have left back to the system, and return the bytes. Code and weights stay."""
        return shrink_memory(self._target)

    def clear_cache(self) -> None:
        """Free all compiled code and prepared weights."""
        self._programs.clear()
        self._target.cache.clear()
        self._target.eager_code.clear()
        release_temporaries(self._target)

    def close(self) -> None:
        """Stop its readers, and free everything that it holds. Then raise if a step that did not wait has failed."""
        readers_of(self._target).stop()
        self.clear_cache()
        with self._lock:
            scopes = list(self._unchecked)
        for unchecked in scopes:
            with in_xla:
                unchecked.raise_failure()


def _places(place: Any) -> tuple[Place, ...]:
    chosen = () if place is None else tuple(place) if isinstance(place, list | tuple) and place else (place,)
    chosen = tuple(map(paddle_objects.as_place, chosen))
    for one in chosen:
        if not isinstance(one, Place):
            raise PlaceError(f"{one!r} is not a place. Use jaxexec.CPUPlace(), CUDAPlace(0) or TPUPlace(0).")
    if len({type(one) for one in chosen}) > 1 or len(set(chosen)) < len(chosen):
        raise PlaceError(f"the places must be different devices of one kind, not {list(chosen)}")
    return chosen


def _scope(scope: Any) -> Scope:
    if not isinstance(scope, Scope | None):
        raise ProgramError(f"scope must be a jaxexec.Scope, not {scope!r:.60}. Paddle's scopes are not shared.")
    return scope or global_scope()
