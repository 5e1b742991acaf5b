"""Which precision the products of a script's programs may take.

On a CPU, Paddle's dynamic graph ignores `auto_cast`, so its `to_static` programs hold no trace of it. jaxexec notes the
request, and takes it as a permission for those programs. The tensors that the script sees stay in float32.
"""

import importlib
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from functools import cache, wraps
from types import ModuleType
from typing import Any, NamedTuple

from jaxexec._api.paddle_objects import warn_in_script
from jaxexec._backends import select_backend
from jaxexec._formats.source import Source, SourceOp
from jaxexec.errors import Error

PRECISIONS = ("float32", "bfloat16")

_VARIABLE = "_JAXEXEC_TRAINING_PRECISION"  # it carries the choice to the processes that the script starts
_UNCAST = "auto_cast(False)/"  # ends the `struct_name` of an op that was made under that
_MATMULS = frozenset(["matmul", "matmul_v2", "mul", "linear", "linear_v2"])  # each release has other names for them


class Request(NamedTuple):
    precision: str = "float32"
    black_list: frozenset[str] = frozenset()  # the types of the ops that stay in float32


_REQUEST: ContextVar[Request | None] = ContextVar("jaxexec_auto_cast", default=None)


def choose(precision: str) -> None:
    """For all programs, whatever `auto_cast` asks for."""
    if precision not in PRECISIONS:
        raise Error(f"the precision of training must be {' or '.join(PRECISIONS)}, not {precision!r}")
    os.environ[_VARIABLE] = precision


def chosen() -> str | None:
    return os.environ.get(_VARIABLE)


def requested() -> Request:
    """For a `to_static` program that is called now."""
    return _REQUEST.get() or Request(chosen() or "float32")


def keep_exact(source: Source, black_list: frozenset[str]) -> None:
    """Mark the ops that must stay in float32, and their grad ops, which have the same first operand."""

    def kind_and_operand(op: SourceOp) -> tuple[str, Any]:
        return op.type.removesuffix("_grad"), op.inputs.get("0")

    uncast = {kind_and_operand(op) for op in source.ops() if str(op.attrs.get("struct_name")).endswith(_UNCAST)}
    for block in source.blocks if uncast or black_list else ():
        for place, op in enumerate(block.ops):
            if (found := kind_and_operand(op)) in uncast or found[0] in black_list:
                block.ops[place] = replace(op, origin=replace(op.origin, precision="float32"))


def install(paddle: ModuleType) -> None:
    """Hook the imported Paddle. `auto_cast` calls `amp_guard`."""
    module: Any = importlib.import_module("paddle.amp.auto_cast")
    module.amp_guard = paddle.amp.amp_guard = _followed(module.amp_guard, paddle)


def _followed(own: Callable[..., Any], paddle: ModuleType) -> Callable[..., Any]:
    signature = inspect.signature(own)

    @contextmanager
    @wraps(own)
    def amp_guard(*args: Any, **options: Any) -> Iterator[None]:
        bound = signature.bind(*args, **options)
        bound.apply_defaults()
        asked = bound.arguments
        if not paddle.in_dynamic_mode():
            with nullcontext() if _is_on(asked) else _marking(paddle), own(**asked):
                yield
        elif request := _request_of(asked, paddle):
            warn_in_script(
                "on a CPU, auto_cast acts only in to_static programs. jaxexec lets their products and convolutions "
                "round to bfloat16 where that is faster, and every tensor stays in float32."
            )
            with _requesting(request), own(**asked | {"enable": False}):  # or it would warn that it has no effect
                yield
        else:
            with _requesting(_REQUEST.get() and Request()), own(**asked):  # it ends a request that is around it
                yield

    return amp_guard


def _is_on(asked: dict[str, Any]) -> bool:
    return bool(asked["enable"]) and str(asked["level"]).upper() != "O0"


def _request_of(asked: dict[str, Any], paddle: ModuleType) -> Request | None:
    """None if it is left to Paddle. bfloat16 has fewer digits than float16, and XLA's own is slower than float32."""
    is_bfloat16 = _is_on(asked) and str(asked["dtype"]).lower().endswith("bfloat16")
    if not is_bfloat16 or chosen() == "float32" or paddle.get_device() != "cpu" or not _has_kernels():
        return None
    names = frozenset(asked["custom_black_list"] or ())
    return Request("bfloat16", names | _MATMULS if names & _MATMULS else names)


@cache
def _has_kernels() -> bool:
    return select_backend("cpu", native=True).has_kernels


@contextmanager
def _requesting(request: Request | None) -> Iterator[None]:
    token = _REQUEST.set(request)
    try:
        yield
    finally:
        _REQUEST.reset(token)


@contextmanager
def _marking(paddle: ModuleType) -> Iterator[None]:
    """Note on the ops that `to_static` makes meanwhile that they are not to be cast."""
    if not paddle.framework.in_pir_mode() or not paddle.base.dygraph.base.in_to_static_mode():
        yield
        return
    block = paddle.pir.get_current_insertion_point().block()
    start = len(block.ops)
    yield
    pending = block.ops[start:]
    while pending:
        op = pending.pop()
        op.set_str_attr("struct_name", op.attrs().get("struct_name", "/") + _UNCAST)
        pending += [inner for body in op.blocks() for inner in body.ops]
