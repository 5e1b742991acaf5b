"""`@rule`, and what a rule declares about itself."""

from __future__ import annotations

import importlib.util
import inspect
import pkgutil
import re
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from jaxexec._core.signals import HeldSignals
from jaxexec.errors import Error

F = TypeVar("F", bound=Callable[..., Any])
Args = Mapping[str, Any]

_PLAIN = {"int", "float", "bool", "complex", "str", "DType"}
_LISTS = {"Sequence", "list", "tuple"}
_FILLER = {"None", "Optional", "typing", "collections", "abc", "class", "jax", "np", "numpy"}


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


@dataclass(frozen=True)
class Param:
    """A parameter of a rule, as its annotation describes it."""

    name: str
    kinds: frozenset[str]  # the names in the annotation, such as Array, Ragged or int
    is_list: bool
    static: bool  # must be known when tracing, and arrives as plain Python
    positional: bool
    default: Any = inspect.Parameter.empty

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty


@dataclass(frozen=True)
class Rule:
    name: str
    function: Callable[..., Any]
    static: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ("out",)
    shape_only: tuple[str, ...] = ()
    light: bool = False
    elementwise: bool = False
    host: str | Callable[[Args], str | None] | None = None
    opaque: bool = False
    effect: bool = False
    random: bool | Callable[[Args], bool] = False
    lod: bool | str = True
    forward: str = ""  # the rule that this one is derived from by differentiation
    declared: Mapping[str, Param] | None = None  # the parameters of a function that has no signature of its own

    @cached_property
    def params(self) -> Mapping[str, Param]:
        if self.declared is not None:
            return self.declared
        found = {}
        for name, parameter in inspect.signature(self.function).parameters.items():
            annotation = "" if parameter.annotation is parameter.empty else str(parameter.annotation)
            # An evaluated annotation prints with its module, and an alias of Any with the name that it carries.
            annotation = re.sub(r"Annotated\[typing\.Any,|\w+\.", "", annotation)
            words = set(re.findall(r"\w+", annotation)) - _FILLER
            kinds = frozenset(words - _LISTS)
            positional = parameter.kind is not parameter.KEYWORD_ONLY
            static = name in self.static or (kinds <= _PLAIN if kinds else not positional)
            kinds = kinds or frozenset(() if static else ["Array"])
            found[name] = Param(name, kinds, bool(words & _LISTS), static, positional, parameter.default)
        return found

    @property
    def builtin(self) -> bool:
        return self.function.__module__.startswith("jaxexec.")

    def host_reason(self, args: Args) -> str | None:
        return self.host(args) if callable(self.host) else self.host

    def is_random(self, args: Args) -> bool:
        return self.random(args) if callable(self.random) else self.random


_RULES: dict[str, Rule] = {}
_LOCK = threading.RLock()
_loaded = False
revision = 0  # counts the rules that users have registered, so that what was planned without one is planned again


def _translators() -> ModuleType:
    name = "jaxexec.translators"
    if importlib.util.find_spec(name) is None:  # Python runs in a checkout, which shadows the installed package
        if getattr(sys, "frozen", False):
            raise Error("this frozen program lacks jaxexec's rules. Build it with all of jaxexec's submodules.")
        spec = importlib.util.spec_from_file_location(name, Path(__file__).parents[1] / "translators" / "__init__.py")
        assert spec
        sys.modules[name] = importlib.util.module_from_spec(spec)
    return importlib.import_module(name)


def _load_builtins() -> None:
    global _loaded
    with _LOCK, HeldSignals():  # a file that was imported by half would register its first rules twice
        if not _loaded:
            package = _translators()
            for module in pkgutil.iter_modules(package.__path__):
                importlib.import_module(f"{package.__name__}.{module.name}")
            _loaded = True


def register(new: Rule, builtin: bool) -> None:
    global revision
    if not builtin:
        _load_builtins()  # first, so that the user's rule wins
        revision += 1
    elif new.name in _RULES:
        raise ValueError(f"the rule {new.name!r} is registered twice")
    _RULES[new.name] = new


def rules() -> Mapping[str, Rule]:
    if not _loaded:
        _load_builtins()
    return _RULES


def rule(
    name: str,
    *,
    static: Sequence[str] = (),
    outputs: Sequence[str] = (),
    shape_only: Sequence[str] = (),
    light: bool = False,
    elementwise: bool = False,
    host: str | Callable[[Args], str | None] | None = None,
    opaque: bool = False,
    effect: bool = False,
    random: bool | Callable[[Args], bool] = False,
    lod: bool | str = True,
) -> Callable[[F], F]:
    """Register a function on arrays as the rule of the op `name`, for both formats.

    Positional parameters are the op's operands, in PIR's order; keyword-only ones are its attributes. It returns an
    array, a list for an output that is a list, or a tuple for several outputs.

    static: operands that must be known when tracing. Those annotated as Python numbers, or sequences of them, are so
        without being named here.
    outputs: the names of the results, by default `out`. In a ProgramDesc, the slot `OutScale` is `out_scale`.
    shape_only: operands of which only the shape and dtype are read.
    light: the rule gives NumPy for NumPy, so it can serve shape arithmetic and the tail after a host step.
    elementwise: each element of the result depends only on the same element of the broadcast operands. Implies light.
    host: why the op cannot be traced, or a function of its arguments that gives the reason or None.
    opaque: a host op only passes its operands on, so they may stay on the device.
    effect: the op is kept, and in order, even if nothing reads its results.
    random: the rule calls `random_key`; or a function of its arguments that says whether it will.
    lod: results with as many rows as an operand with LoD inherit it. Give an operand's name to choose, or False.
    """

    def decorate(function: F) -> F:
        names = tuple(map(snake_case, outputs)) or (("x_grad",) if name.endswith("_grad") else ("out",))
        traits = (light or elementwise, elementwise, host, opaque, effect, random, lod)
        new = Rule(name, function, tuple(static), names, tuple(shape_only), *traits)
        register(new, new.builtin)
        return function

    return decorate
