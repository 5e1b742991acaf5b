"""Watching what Paddle makes of each `to_static` function, for the summary. It changes none of Paddle's choices.

SOT, the default translator, is asked for new code for each Python frame. It gives none for a frame that it cannot
translate or finds too small, and is not even asked about some, such as one with a `with` or a `try`. Wherever it has to
split a function, it goes on in another frame.
"""

import importlib
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from types import CodeType
from typing import Any

from jaxexec.training import _summary

# The code of each frame that SOT was asked about during this call. None stands for one that it did not translate.
_FRAMES: ContextVar[list[CodeType | None]] = ContextVar("jaxexec_frames")


def watch() -> None:
    functions = importlib.import_module("paddle.jit.dy2static.program_translator")
    for kind in functions.SymbolicStaticFunction, functions.ASTStaticFunction:
        kind._perform_call = _noting_call(kind._perform_call, is_sot=kind is functions.SymbolicStaticFunction)
    cache = importlib.import_module("paddle.jit.sot.opcode_translator.executor.executor_cache").OpcodeExecutorCache()
    type(cache).__call__ = _noting_frame(type(cache).__call__)


def _noting_call(own: Callable[..., Any], is_sot: bool) -> Callable[..., Any]:
    @wraps(own)
    def call(converted: Any, /, *args: Any, **kwargs: Any) -> Any:
        function, frames = converted.dygraph_function, list[CodeType | None]()
        name = getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]
        outer_name, outer_frames = _summary.function.set(name), _FRAMES.set(frames)
        try:
            results = own(converted, *args, **kwargs)
            if is_sot and frames != [function.__code__]:
                _summary.note_function(_summary.Fact.UNTRANSLATED_FUNCTION)
            return results
        finally:
            _summary.function.reset(outer_name)
            _FRAMES.reset(outer_frames)

    return call


def _noting_frame(own: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(own)
    def translate(cache: Any, frame: Any, **options: Any) -> Any:
        answer = own(cache, frame, **options)
        _FRAMES.get([]).append(frame.f_code if answer and answer.code else None)
        return answer

    return translate
