"""What a rule's signature says about its parameters."""

import collections.abc
import inspect
import sys
import types
import typing
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Union

import jax
import numpy as np

_PLAIN = {"int", "float", "bool", "complex", "str", "DType"}
_LIST, _QUOTED = "list", "quoted"
_KINDS: dict[Any, str] = {
    **dict.fromkeys([collections.abc.Sequence, list, tuple], _LIST),
    **dict.fromkeys([np.ndarray, jax.Array], "Array"),
    collections.abc.Callable: "Body",
    np.dtype: "DType",
    Any: "Any",
}


@dataclass(frozen=True)
class Param:
    """A parameter of a rule, as its annotation describes it."""

    name: str
    kinds: frozenset[str]  # what it takes, such as Array, Ragged or int
    is_list: bool
    static: bool  # must be known when tracing, and arrives as plain Python
    positional: bool
    default: Any = inspect.Parameter.empty

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty


def params_of(function: Callable[..., Any], static: Collection[str]) -> dict[str, Param]:
    """`static` names parameters that must be known when tracing, whatever their annotation."""
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    found = {}
    for name, parameter in inspect.signature(function).parameters.items():
        words = set() if parameter.annotation is parameter.empty else set(_words(parameter.annotation))
        if _QUOTED in words:
            words = set(_words(_evaluated(parameter.annotation, namespace)))
        kinds, positional = frozenset(words - {_LIST}), parameter.kind is not parameter.KEYWORD_ONLY
        is_static = name in static or (kinds <= _PLAIN if kinds else not positional)
        kinds = kinds or frozenset(() if is_static else ["Array"])
        found[name] = Param(name, kinds, _LIST in words, is_static, positional, parameter.default)
    return found


def _evaluated(annotation: Any, namespace: dict[str, Any]) -> Any:
    """The annotation as a type. Names that were imported only for a type checker are taken to be the usual ones."""
    names = ChainMap(namespace, vars(sys.modules["jaxexec.rules"]), vars(typing), {"np": np, "jax": jax})
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    try:
        return typing.get_type_hints(holder, namespace, names, include_extras=True)["it"]
    except NameError:
        return Any


def _words(hint: Any) -> Iterator[str]:
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if isinstance(hint, str | typing.ForwardRef):
        yield _QUOTED
    elif origin is Annotated:
        yield from [args[1]] if args[1] in ("DType", "Scalar") else _words(args[0])
    elif origin in (Union, types.UnionType):
        for arg in args:
            yield from _words(arg)
    elif origin is Literal:
        yield from (type(arg).__name__ for arg in args if arg is not None)
    elif hasattr(origin or hint, "__value__"):  # an alias made by a `type` statement
        yield from _words((origin or hint).__value__)
    elif hint not in (None, types.NoneType, ...):
        word = _KINDS.get(origin or hint) or getattr(origin or hint, "__name__", "Any")
        yield word
        for arg in args if word == _LIST else ():
            yield from _words(arg)
