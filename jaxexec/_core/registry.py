"""`Rule`, and the tables of the built-in rules and of the user's own."""

from __future__ import annotations

import importlib.util
import pkgutil
import re
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from jaxexec._core.collector import collector_paused
from jaxexec._core.signals import HeldSignals
from jaxexec._core.signatures import Param, params_of
from jaxexec._core.traits import AlongAxis, ChannelsLast, Formula, Pads, Rearranges
from jaxexec.errors import Error

Args = Mapping[str, Any]
Merging = Literal["never", "constants", "always"]


@lru_cache(4096)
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
_TRANSLATORS = "jaxexec.translators"
_imported: set[str] = set()


@cache
def translators() -> ModuleType:
    """The package, without which none of its modules can be imported."""
    if importlib.util.find_spec(_TRANSLATORS) is None:  # Python runs in a checkout, which shadows the installed package
        if getattr(sys, "frozen", False):
            raise Error("this frozen program lacks jaxexec's rules. Build it with all of jaxexec's submodules.")
        path = Path(__file__).parents[2] / "translators" / "__init__.py"
        spec = importlib.util.spec_from_file_location(_TRANSLATORS, path)
        assert spec
        sys.modules.setdefault(_TRANSLATORS, importlib.util.module_from_spec(spec))
    return importlib.import_module(_TRANSLATORS)


@cache
def translator_modules() -> list[str]:
    """The name of every module of `translators/`, such as "math.arithmetic"."""
    found = pkgutil.walk_packages(translators().__path__, f"{_TRANSLATORS}.")
    return [module.name.removeprefix(f"{_TRANSLATORS}.") for module in found]


@contextmanager
def importing() -> Iterator[None]:
    """Around an import that registers rules. A file that Ctrl-C left half imported would register them twice."""
    with HeldSignals(), collector_paused():
        yield


def import_translators(*modules: str) -> None:
    """It waits for any that another thread is importing, whose rules may be registered before they can be called."""
    # A module that asks for a rule of its own is among `_imported` before it has ended, so each is asked for again.
    with nullcontext() if _imported.issuperset(modules) else importing():
        for module in modules:
            importlib.import_module(f"{translators().__name__}.{module}")
            _imported.add(module)


def rules() -> Mapping[str, Rule]:
    """The rule that a program gets for each name: the user's own if there is one. It imports them all."""
    import_translators(*(module for module in translator_modules() if "._legalize" not in module))
    return _ALL


@cache
def _index() -> dict[str, str]:
    """The module that declares each built-in rule, or "" for a name that is known to have none."""
    text: str = importlib.import_module(f"{translators().__name__}._index").INDEX
    sections = (section.partition(":") for section in text.split("\n\n"))
    return {name: module.strip() for module, _, names in sections for name in names.split()}


def is_indexed(name: str) -> bool:
    """Whether there is such a built-in rule, for a pass that can do without it. No rule is imported."""
    return bool(_index().get(name))


def find_builtin(name: str) -> Rule | None:
    """Only its own module is imported. If the index is out of date, all are."""
    module = _index().get(name)
    if module and (module in _imported or importlib.util.find_spec(f"{_TRANSLATORS}.{module}")):
        import_translators(module)
    if name not in BUILTIN and module != "":
        rules()
    return BUILTIN.get(name)


def builtin(name: str) -> Rule:
    """jaxexec's own rule, which is what a pass inserts whatever the user has registered."""
    return find_builtin(name) or BUILTIN[name]


def registered(name: str) -> Rule | None:
    """The same as `rules().get(name)`, with fewer imports."""
    return OWN.get(name) or find_builtin(name)


def register(new: Rule) -> None:
    global revision
    if not new.builtin:
        OWN[new.name] = new
        revision += 1
    elif BUILTIN.setdefault(new.name, new) is not new:
        raise ValueError(f"the rule {new.name!r} is registered twice")
