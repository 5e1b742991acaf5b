"""What a script holds in place of Paddle's modules, classes and functions until Paddle is imported."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxexec.inference.deferred import Deferred


class ShellLoader(Loader):
    """Makes a shell. `runpy` and `importlib.resources` still reach the module's own loader."""

    def __init__(self, deferred: Deferred, own: Loader | None) -> None:
        self.deferred, self._own = deferred, own

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        shell = _Shell(spec.name)
        vars(shell).update(__spec__=spec, __path__=spec.submodule_search_locations or [])
        return shell

    def exec_module(self, module: ModuleType) -> None:
        self.deferred.note_request()


class _Shell(ModuleType):
    """One of Paddle's modules. It holds no names itself."""

    __spec__: Any

    def _own(self) -> Any:
        return self.__spec__.loader.deferred.module(self.__name__)

    def __getattr__(self, name: str) -> Any:
        deferred = self.__spec__.loader.deferred
        if not deferred.paddle and (found := deferred.early(self.__name__, name)) is not None:
            return found
        if name.startswith("__") and name not in ("__all__", "__git_commit__", "__version__"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")  # tools ask every module
        return getattr(self._own(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        """An import binds a module in its parent. That is left out, since Paddle may have a function of that name."""
        if name.startswith("__"):
            super().__setattr__(name, value)
        elif value is not sys.modules.get(f"{self.__name__}.{name}", self):
            setattr(self._own(), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._own(), name)

    def __dir__(self) -> list[str]:
        return dir(self._own())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._own()(*args, **kwargs)  # Paddle 3's `paddle.device` can be called


class Promise:
    """One of Paddle's classes or functions. Any use imports Paddle, but for subclassing, `isinstance` and `answer`."""

    def __init__(self, deferred: Deferred, path: str, answer: Callable[..., Any] | None) -> None:
        object.__setattr__(self, "parts", (deferred, path, answer))

    def __getattribute__(self, name: str) -> Any:
        if name == "__mro_entries__":
            return lambda bases: (_parts(self)[0].base_for(self),)
        return getattr(kept(self), name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        deferred, _, answer = _parts(self)
        if answer and not deferred.paddle and (found := answer(*args, **kwargs)) is not NotImplemented:
            return found
        return kept(self)(*args, **kwargs)

    def __instancecheck__(self, thing: Any) -> bool:
        return _parts(self)[0].paddle is not None and isinstance(thing, kept(self))


def _parts(promise: Promise) -> tuple[Deferred, str, Callable[..., Any] | None]:
    return object.__getattribute__(promise, "parts")


def kept(promise: Promise) -> Any:
    """Paddle's own class or function."""
    deferred, path, _ = _parts(promise)
    module, _, name = path.rpartition(".")
    return getattr(deferred.module(module), name)


def _passed_on(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda promise, *args: operation(kept(promise), *args)


# Python looks for these on the type, and so not through `__getattribute__`.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "eq": operator.eq,
    "getitem": operator.getitem,
    "hash": hash,
    "or": operator.or_,
    "repr": repr,
    "ror": lambda own, other: other | own,
    "setattr": setattr,
    "subclasscheck": lambda own, other: issubclass(other, own),
}
for _name, _operation in _OPERATIONS.items():
    setattr(Promise, f"__{_name}__", _passed_on(_operation))


def replace_in_globals(modules: Sequence[Any]) -> None:
    """So that `is` and `type` hold for the names that were imported early, and `to_static` knows them as Paddle's."""
    for module in modules:
        names = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
        for name, value in names.copy().items():
            if type(value) is Promise or type(value) is _Shell:
                with suppress(ImportError, AttributeError):
                    names[name] = kept(value) if type(value) is Promise else value._own()
