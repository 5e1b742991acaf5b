"""jaxexec runs the saved models that real Paddle cannot load, such as a `.pdmodel` beside Paddle 3."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from jaxexec._runtime.scope import Scope, scope_guard
from jaxexec.errors import Error
from jaxexec.inference import jit, real, static


class _Program(static.Program):
    """It keeps its weights, since Paddle's scopes cannot, and two models may give theirs the same names."""

    scope: Scope
    executor: static.Executor


def take_over(paddle: ModuleType) -> None:
    layers, programs = paddle.jit.load, paddle.static.load_inference_model
    real.replace([(layers, _or_else(layers, jit.load_layer)), (programs, _or_else(programs, _load_inference_model))])
    paddle.static.Executor.run = _also_ours(paddle.static.Executor.run)


def _or_else(own: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(own)
    def load(*args: Any, **kwargs: Any) -> Any:
        try:
            return own(*args, **kwargs)
        except (RuntimeError, ValueError) as refusal:
            try:
                return ours(*args, **kwargs)
            except (Error, TypeError):
                raise refusal from None

    return load


def _load_inference_model(*args: Any, **kwargs: Any) -> static.Loaded:
    with scope_guard(scope := Scope()):
        loaded, names, targets = static.load_inference_model(*args, **kwargs)
    program = _Program(loaded._data, loaded._source)
    program.scope, program.executor = scope, static.Executor()
    return [program, names, targets]


def _also_ours(own: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(own)
    def run(executor: Any, program: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(program, _Program):
            kwargs["scope"] = program.scope
            return program.executor.run(program, *args, **kwargs)
        return own(executor, program, *args, **kwargs)

    return run
