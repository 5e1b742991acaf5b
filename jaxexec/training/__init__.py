"""Run the programs of an unchanged Paddle training script on jaxexec, beside real Paddle."""

import importlib.abc
import importlib.machinery
import importlib.util
import logging
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from jaxexec._api.paddle_objects import warn_in_script
from jaxexec.errors import Error
from jaxexec.training import _dynamic, _static, _summary, _translator

__all__ = ["install"]


def install() -> None:
    """From now on, `paddle.static.Executor` and `paddle.jit.to_static` compute on jaxexec.

    It needs Paddle 2.6, or 3.1 or later. With another release it changes nothing, and gives a RuntimeWarning.
    It does not import Paddle, so a script can still set Paddle's flags before it does. A second call changes nothing.
    """
    if (paddle := sys.modules.get("paddle")) is not None:
        _hook(paddle)
    elif importlib.util.find_spec("paddle") is None:
        raise Error("training scripts need real Paddle beside jaxexec. Install it: pip install paddlepaddle")
    elif not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


def _hook(paddle: ModuleType) -> None:
    if not hasattr(paddle, "__file__"):
        raise Error(
            "training scripts need real Paddle, but `paddle` is jaxexec's stand-in. "
            "Leave out jaxexec.inference.install(), or use `jaxexec exec --train`."
        )
    if vars(paddle).get("_seen_by_jaxexec"):
        return
    vars(paddle)["_seen_by_jaxexec"] = True
    if not _dynamic.can_hook(paddle):
        _summary.note(_summary.Fact.OTHER_RELEASE, paddle.__version__)
        warn_in_script(_summary.of_other_release(paddle.__version__))
        return
    for logger in map(logging.getLogger, ("jax", "jaxexec")):  # Paddle 3 lowers the root logger's level to INFO
        logger.setLevel(logger.level or logging.WARNING)
    _static.install(paddle)
    _dynamic.install(paddle)
    if _summary.is_kept():
        _translator.watch()


class _Finder(importlib.abc.MetaPathFinder):
    """Finds Paddle where the other finders would, and has it hooked once it is imported."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != "paddle":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                spec.loader = spec.loader and _Loader(spec.loader)
                return spec
        return None


class _Loader(importlib.abc.Loader):
    def __init__(self, own: importlib.abc.Loader) -> None:
        self._own = own

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._own
        self._own.exec_module(module)
        _hook(sys.modules["paddle"])
