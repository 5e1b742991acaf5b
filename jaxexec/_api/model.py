"""`load` and `Model`: a saved model as a function. What a call does not need is imported by the method that does."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax

from jaxexec._api.executor import Executor
from jaxexec._api.paddle_objects import is_layer
from jaxexec._api.program import Program
from jaxexec._compiler.cache import CacheInfo
from jaxexec._core.place import Place
from jaxexec._core.text import command_line
from jaxexec._formats.saved_model import Location
from jaxexec._runtime.forking import require_own_backend
from jaxexec._runtime.hooks import HookHandle
from jaxexec._runtime.scope import Scope
from jaxexec._runtime.sharing import SharedWeights
from jaxexec.errors import Error, FeedError

if TYPE_CHECKING:
    from jaxexec._api.exporting import Shapes
    from jaxexec._api.functional import Function
    from jaxexec._api.params import Params
    from jaxexec._api.plan import Plan
    from jaxexec._api.profiling import Profile


class Model:
    """A program with its weights. Call it with its inputs, by position or by name, to get a list of NumPy arrays."""

    def __init__(
        self, program: Program, weights: Mapping[str, Any], outputs: Sequence[str], executor: Executor
    ) -> None:
        self.program, self.executor, self.scope = program, executor, Scope()
        self.inputs = [program.var(name) for name in program._source.feeds]
        self.outputs = [program.var(name) for name in outputs]
        self._fetches = list(outputs)
        for name, value in weights.items():
            self.scope.var(name).value = value

    def __call__(self, /, *args: Any, **kwargs: Any) -> list[Any]:
        feed, executor = self._feed(args, kwargs), self.executor
        return executor._run(
            executor._prepared(self.program, feed, self._fetches), feed, self.scope, waits=True, as_numpy=True
        )

    def on_device(self, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Like a call, but it gives Tensors, which stay on the device and may still be being computed."""
        feed = self._feed(args, kwargs)
        return self.executor.run(self.program, feed, self._fetches, scope=self.scope, return_numpy=False)

    def _feed(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        names = self.program._source.feeds
        if len(args) > len(names):
            raise FeedError(f"the model takes {len(names)} inputs, {names}, but got {len(args)}")
        feed = dict(zip(names, args))
        for name in kwargs:
            if name not in names:
                raise FeedError(f"the model has no input {name!r}. Its inputs are {names}.")
            if name in feed:
                raise FeedError(f"the input {name!r} is given twice, by position and by name")
        return {**feed, **kwargs}

    def plan(self, feed: Mapping[str, Any], *, target: str | None = None) -> Plan:
        """Compile what a call with this feed would need, without running anything, and say how it would run.

        target: "h100" or "a100" plans for that card instead, which need not be there. It needs JAX's CUDA plugin.
        """
        return self.executor.prepare(self.program, self._feed((), feed), self._fetches, self.scope, target=target)

    def profile(self, feed: Mapping[str, Any], runs: int = 20) -> Profile:
        """Call the model that many times, and say how long one call spends on each type of op."""
        from jaxexec._api.profiling import profile

        types = {op.type for op in self.program._source.ops()}
        return profile(lambda: self(**feed), runs, self.executor._target, types)

    def warmup(self, shapes: Iterable[Mapping[str, Any]]) -> None:
        """Compile ahead, several at once. Each item gives every input a shape, as a tuple, or an example.

        A size may be a `range`, and then covers every size in it.
        """
        from jaxexec._api.warmup import warm_up

        items = [self._feed((), given) for given in ([shapes] if isinstance(shapes, Mapping) else shapes)]
        warm_up(lambda item: self.executor._prepared(self.program, item, self._fetches), items, self.scope)

    def to_jax(self, outputs: Sequence[str] | None = None) -> tuple[Callable[..., list[Any]], dict[str, Any]]:
        """A pure `fn(params, *inputs, key=None)` for JAX to transform, and the floating-point weights by name.

        outputs: the names of the variables to return, if not the model's own.
        """
        from jaxexec._formats.checkpoints import VariableName

        function = self._function(outputs, self.executor.place.platform)
        function.require_traceable()

        def fn(params: Mapping[str, Any], /, *args: Any, key: Any = None, **kwargs: Any) -> list[Any]:
            return function(params, self._feed(args, kwargs), key)

        keys = {name: VariableName.of(name, self.program._source.layer_names.get(name)) for name in function.params}
        with jax.ensure_compile_time_eval():
            return fn, {keys[name]: jax.numpy.array(value) for name, value in function.params.items()}

    @property
    def trainable(self) -> dict[str, bool]:
        """For each of `to_jax`'s params, whether an optimizer should change it. Running statistics are False."""
        return self._function(None, self.executor.place.platform).trainable

    def export(self, shapes: Shapes | None = None, platforms: Sequence[str] | None = None) -> jax.export.Exported:
        """The model with its weights as StableHLO. A shape such as "b, 3, 32*h, 640" keeps the named sizes free.

        platforms: some of "cpu", "cuda", "rocm" and "tpu", which need not be present. By default, the model's own.
        """
        from jaxexec._api.exporting import export, tuned_for

        chosen = [platforms] if isinstance(platforms, str) else platforms or [self.executor.place.platform]
        function = self._function(None, tuned_for(chosen), frozen=True)
        function.require_traceable()
        return export(function, self.inputs, self._feed((), shapes or {}), chosen)

    def _function(self, outputs: Sequence[str] | None, platform: str, frozen: bool = False) -> Function:
        from jaxexec._api.functional import Function

        require_own_backend()
        names = self._fetches if outputs is None else [outputs] if isinstance(outputs, str) else outputs
        return Function(self.program._source, self.scope, names, platform, self.executor._target.precision, frozen)

    def save(self, path: Location, params: Params | None = None) -> None:
        """Write the folder `path`, which Paddle loads with the prefix `path/inference`. `params` are as in `load`."""
        from jaxexec._api.saving import save_model

        save_model(path, self.program, self._fetches, self.scope, params)

    def register_input_hook(self, hook: Callable[..., Any], ops: Iterable[str] | None = None) -> HookHandle:
        """See `Executor.register_input_hook`."""
        return self.executor.register_input_hook(hook, ops)

    def register_output_hook(self, hook: Callable[..., Any], ops: Iterable[str] | None = None) -> HookHandle:
        """See `Executor.register_output_hook`."""
        return self.executor.register_output_hook(hook, ops)

    def shrink_memory(self) -> int:
        """See `Executor.shrink_memory`."""
        return self.executor.shrink_memory()

    def clear_cache(self) -> None:
        """See `Executor.clear_cache`."""
        self.executor.clear_cache()

    def close(self) -> None:
        """See `Executor.close`."""
        self.executor.close()

    def cache_info(self) -> CacheInfo:
        """See `Executor.cache_info`."""
        return self.executor.cache_info()

    def _repr_html_(self) -> str:
        from jaxexec._api.display import program_html

        return program_html("Model", self.program._source, self._fetches, repr(self.program).strip("<>"))

    def __repr__(self) -> str:
        return f"<Model ({', '.join(map(str, self.inputs))}) -> ({', '.join(map(str, self.outputs))})>"


def load(
    path: Location | Any,
    weights: Location | None = None,
    *,
    input_spec: Sequence[Any] | None = None,
    outputs: Sequence[str] | None = None,
    params: Params | None = None,
    place: Place | Sequence[Place] | None = None,
    **options: Any,
) -> Model:
    """Load a saved inference model: a folder, prefix, program file or archive, or a program and its weights.

    path: may also be a live `paddle.nn.Layer`. The model is then a copy of it in evaluation mode.
    input_spec: for a layer, its inputs as `paddle.jit.save` takes them.
    outputs: the names of the variables to return, if not the model's own. What they do not need is never run.
    params: weights to use in place of its own, as a dict or a checkpoint's path. Untrained ones may be left out.
    options: those of `Executor`.
    """
    outputs = [outputs] if isinstance(outputs, str) else outputs
    shared = SharedWeights(path, weights)
    if is_layer(path):
        if weights is not None:
            raise Error("a layer has weights of its own. Pass others as params=, and its inputs as input_spec=.")
        from jaxexec._api.layers import read_layer

        saved = read_layer(path, input_spec, params, outputs)
    elif input_spec is not None:
        raise Error("input_spec is for a live paddle.nn.Layer. A saved model declares its own inputs.")
    elif params is None:
        saved = shared.read()
    else:
        from jaxexec._api.params import read_model_with

        saved = read_model_with(params, path, weights, outputs)
    names = saved.source.fetches if outputs is None else outputs
    executor = Executor(place, **options)
    if isinstance(path, str | os.PathLike):
        files = [os.fspath(path)]
        files += ["--weights", os.fspath(weights)] if isinstance(weights, str | os.PathLike) else []
        executor._target.model = command_line([*files, *(f"--fetch={name}" for name in outputs or ())])
    model = Model(Program(saved.program, saved.source), saved.weights, names, executor)
    shared.follow(model.scope, saved)
    return model
