"""`Rule`, and the tables of the built-in rules and of the user's own."""

from __future__ import annotations

import importlib.util
import pkgutil
import re
import sys
import threading
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from jaxexec._core.signals import HeldSignals
from jaxexec._core.signatures import Param, params_of
from jaxexec._core.traits import AlongAxis, ChannelsLast, Formula, Pads, Rearranges
from jaxexec.errors import Error

Args = Mapping[str, Any]
Merging = Literal["never", "constants", "always"]


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


@dataclass(frozen=True, eq=False)
class Rule:
    """A function that computes an op, and all that was declared with it. `rule` describes each field."""

    name: str
    function: Callable[..., Any]
    builtin: bool = False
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
    padding: tuple[Pads, ...] = ()
    layout: ChannelsLast | AlongAxis | None = None
    autocast: tuple[str, ...] = ()
    integers: Rearranges | Formula | None = None
    exact_rank: bool | Callable[[Args], bool | None] | None = None
    merging: Merging = "always"
    jumps: tuple[str, ...] = ()
    ties: bool = False
    identity: str = ""
    statistics: tuple[str, ...] = ()
    collective: bool = False
    forward: Rule | None = None  # the rule that this one is derived from by differentiation
    declared: Mapping[str, Param] | None = None  # the parameters of a function that has no signature of its own

    @cached_property
    def params(self) -> Mapping[str, Param]:
        if self.declared is not None:
            return self.declared
        # An `Extent` comes from a padding rule, and is no argument of the op.
        found = params_of(self.function, self.static)
        return {name: param for name, param in found.items() if "Extent" not in param.kinds}

    def host_reason(self, args: Args) -> str | None:
        return self.host(args) if callable(self.host) else self.host

    def is_random(self, args: Args) -> bool:
        return self.random(args) if callable(self.random) else self.random


BUILTIN: dict[str, Rule] = {}
OWN: dict[str, Rule] = {}
revision = 0  # counts the rules that users have registered, so that what was planned without one is planned again

_ALL = ChainMap(OWN, BUILTIN)
_LOCK = threading.RLock()
_loaded = False


def translator_modules() -> Iterator[str]:
    """The name of every module in the families of `translators/`."""
    name = "jaxexec.translators"
    if importlib.util.find_spec(name) is None:  # Python runs in a checkout, which shadows the installed package
        if getattr(sys, "frozen", False):
            raise Error("this frozen program lacks jaxexec's rules. Build it with all of jaxexec's submodules.")
        spec = importlib.util.spec_from_file_location(name, Path(__file__).parents[2] / "translators" / "__init__.py")
        assert spec
        sys.modules[name] = importlib.util.module_from_spec(spec)
    return (module.name for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."))


def rules() -> Mapping[str, Rule]:
    """The rule that a program gets for each name: the user's own if there is one."""
    global _loaded
    if not _loaded:
        with _LOCK, HeldSignals():  # a file that was imported by half would register its first rules twice
            for module in () if _loaded else translator_modules():
                if "._legalize" not in module:
                    importlib.import_module(module)
            _loaded = True
    return _ALL


def builtin(name: str) -> Rule:
    """jaxexec's own rule, which is what a pass inserts whatever the user has registered."""
    if name not in BUILTIN:
        rules()
    return BUILTIN[name]


def register(new: Rule) -> None:
    global revision
    if not new.builtin:
        OWN[new.name] = new
        revision += 1
    elif BUILTIN.setdefault(new.name, new) is not new:
        raise ValueError(f"the rule {new.name!r} is registered twice")
