"""Making programs of the small graphs that SOT, Paddle's default translator, would run itself without saying so."""

import importlib
import os
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import wraps
from typing import Any

_IS_SMALL = ContextVar("jaxexec_small_graph", default=False)


def install(layer_classes: Iterable[Any]) -> None:
    """Unless the user has chosen a MIN_GRAPH_SIZE."""
    if "MIN_GRAPH_SIZE" in os.environ:
        return
    setting = importlib.import_module("paddle.jit.sot.utils.envs").ENV_MIN_GRAPH_SIZE
    graph_class = importlib.import_module("paddle.jit.sot.symbolic.compile_cache").FallbackWrapper
    graph_class.__call__ = _noting_size(graph_class.__call__, setting.get())
    for layer_class in layer_classes:
        layer_class._set_grad_type = _unless_small(layer_class._set_grad_type)
    setting.set(0)


def _noting_size(own: Callable[..., Any], least: int) -> Callable[..., Any]:
    @wraps(own)
    def call(graph: Any, *args: Any, **kwargs: Any) -> Any:
        if "_is_small" not in vars(graph):
            graph._is_small = (graph if hasattr(graph, "graph_size") else graph.SIR).graph_size() < least
        token = _IS_SMALL.set(graph._is_small)
        try:
            return own(graph, *args, **kwargs)
        finally:
            _IS_SMALL.reset(token)

    return call


def _unless_small(own: Callable[..., Any]) -> Callable[..., Any]:
    """When Paddle makes a program, this drops the gradients that its parameters have accumulated so far.

    A graph that Paddle alone would not have made into a program must not lose them.
    """
    return wraps(own)(lambda *args: None if _IS_SMALL.get() else own(*args))
