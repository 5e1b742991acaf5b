"""`paddle` where it is installed: it is imported only when a script uses more of it than predictors.

Until then `paddle` and its modules are shells, which give predictors and the answers in `answers.py`. Any other name
imports Paddle and is Paddle's own, so no tensor, place or layer is an imitation. From then on a shell passes all on.
"""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from jaxexec.inference import answers, real, served, shells, stand_in


def _paths(names: str) -> set[str]:
    return {f"paddle.{name}" for name in names.split()}


# Clients of predictors import these modules and classes, for code that they do not run.
_MODULES = {*served.NAMES, *served.TENSORRT} | _paths("""
    amp base device device.cuda distributed framework io jit metric nn nn.functional optimizer static utils version
    vision vision.transforms
""")
_CLASSES = _paths("""
    Tensor io.BatchSampler io.DataLoader io.Dataset io.DistributedBatchSampler io.Sampler
    vision.transforms.ColorJitter vision.transforms.Compose
""")
_SWITCHES = _paths("disable_signal_handler disable_static enable_static")  # they return nothing, so they can wait


class Deferred(MetaPathFinder):
    """Finds the shells of an installed Paddle, or else the stand-in."""

    def __init__(self) -> None:
        self.serves_fluid = False
        self.paddle: ModuleType | None = None  # once it has been imported and hooked
        self._hooks: list[Callable[[ModuleType], None]] = []
        self._request: real.Request | None = None
        self._switches: list[Callable[[], object]] = []
        self._promises: dict[str, shells.Promise] = {}
        self._bases: dict[type, shells.Promise] = {}
        self._lock, self._is_importing = threading.RLock(), False

    def after_import(self, hook: Callable[[ModuleType], None]) -> None:
        """Call it with real Paddle, once, before the script can use that."""
        with self._lock:
            self.paddle = self.paddle or real.imported()
            if hook not in self._hooks:
                self._hooks.append(hook)
                if self.paddle:
                    hook(self.paddle)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if not real.is_paddles(name) or self._is_importing:
            return None
        if name in served.TENSORRT or (name != "paddle" and stand_in.is_in_use()):
            return stand_in.find_spec(name)
        if name == "paddle":
            spec = real.find_spec(behind=self)
            if spec is None or spec.origin is None:  # a folder of that name is not Paddle
                return stand_in.find_spec(name)
            if spec.submodule_search_locations is None:  # it is the file by which `exec` reaches a child process
                return spec
        elif (spec := PathFinder.find_spec(name, path)) is None:
            if not self._is_unfiled(name):
                return None
            spec = ModuleSpec(name, None, is_package=True)
        elif self.paddle or name == "paddle.version":  # that module imports no other
            return None
        spec.loader = shells.ShellLoader(self, spec.loader)
        return spec

    def _is_unfiled(self, name: str) -> bool:
        """Whether it is a module that has no file: one within Paddle's library, or `base` under its old name."""
        if name.startswith("paddle.base.libpaddle."):
            return self.paddle is None
        return self.serves_fluid and name.split(".")[1] == "fluid"

    def note_request(self) -> None:
        self._request = self._request or real.Request()

    def early(self, module: str, name: str) -> Any:
        """What a shell gives without importing Paddle, or None."""
        path = f"{module}.{name}"
        is_fluid = self.serves_fluid and path.split(".")[1] == "fluid"
        if path in (stand_in.WORKING if is_fluid else _MODULES):
            with suppress(ModuleNotFoundError):
                return importlib.import_module(path)
        if path == "paddle.__version__":
            return importlib.import_module("paddle.version").full_version
        if path in _SWITCHES:
            return self._promise(path, self._postponed(name))
        if path in answers.OF or path in _CLASSES:
            return self._promise(path, answers.OF.get(path))
        return (stand_in.WORKING if is_fluid else served.NAMES).get(module, {}).get(name)

    def _promise(self, path: str, answer: Callable[..., Any] | None) -> shells.Promise:
        return self._promises.setdefault(path, shells.Promise(self, path, answer))

    def _postponed(self, name: str) -> Callable[..., Any]:
        def note(*args: Any, **kwargs: Any) -> Any:
            with self._lock:
                if self.paddle:
                    return NotImplemented
                self._switches.append(lambda: getattr(sys.modules["paddle"], name)(*args, **kwargs))
            return None

        return note

    def base_for(self, promise: shells.Promise) -> type:
        """What a class derives from until Paddle is imported. Making an instance imports it."""

        def new(cls: type, *args: Any, **kwargs: Any) -> Any:
            self.module("paddle")
            return object.__new__(cls)

        with self._lock:
            if self.paddle:
                return shells.kept(promise)
            base = type("Deferred", (_Layout,), {"__new__": new})
            self._bases[base] = promise
            return base

    def module(self, name: str) -> ModuleType:
        """Paddle's own."""
        with self._lock:
            if not (self.paddle or self._is_importing):
                self._import()
        if name.startswith("paddle.fluid") and type(sys.modules.get(name)) is not ModuleType:
            name = name.replace("fluid", "base", 1)
        return importlib.import_module(name)

    def _import(self) -> None:
        assert self._request
        holders = [module for name, module in sys.modules.copy().items() if not real.is_paddles(name)]
        with self._request.being_met(self._lock):
            early = {name: sys.modules.pop(name) for name in sys.modules.copy() if real.is_paddles(name)}
            self._is_importing = True
            try:
                paddle = importlib.import_module("paddle")
            except BaseException:  # predictors still work beside a Paddle that does not
                for name in filter(real.is_paddles, sys.modules.copy()):
                    del sys.modules[name]
                sys.modules.update(early)
                raise
            finally:
                self._is_importing = False
            self._take_up(paddle, list(early))
            shells.replace_in_globals(holders)

    def _take_up(self, paddle: ModuleType, imported: Sequence[str]) -> None:
        """Do on real Paddle what the script has done on the shells."""
        self.paddle = paddle
        for hook in self._hooks:
            hook(paddle)
        for name in imported:
            with suppress(ImportError):  # the script may only have been trying whether it exists
                importlib.import_module(name)
        for base, promise in self._bases.items():
            base.__bases__ = (_Layout, shells.kept(promise))
        for switch in self._switches:
            switch()


class _Layout:
    """Python lets a class gain bases only if its first one stays, and is not `object`."""


def install() -> Deferred:
    """Serve predictors under `paddle`. A second call changes nothing."""
    deferred = next((finder for finder in sys.meta_path if isinstance(finder, Deferred)), None)
    if deferred is None:
        sys.meta_path.insert(0, deferred := Deferred())
    deferred.after_import(served.put_into)
    return deferred
