"""Run PaddlePaddle programs on JAX and XLA, without Paddle."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxexec._core.collector import collector_paused

with collector_paused(long_lived=True):
    from jaxexec._api.executor import Executor
    from jaxexec._api.model import Model, load
    from jaxexec._api.program import Program
    from jaxexec._core.place import CPUPlace, CUDAPlace, TPUPlace, places
    from jaxexec._core.vartype import VarType
    from jaxexec._runtime.scope import Scope, global_scope, scope_guard
    from jaxexec._runtime.seeding import seed
    from jaxexec._runtime.tensor import Tensor, create_lod_tensor
    from jaxexec.errors import (
        EOFException,
        Error,
        FeedError,
        FileError,
        KindError,
        OpError,
        PlaceError,
        ProgramError,
        UnsupportedOpError,
    )
    from jaxexec.rules import rule

# What running a saved model does not need is imported when it is first asked for.
_LATER = {
    "Plan": "_api.plan",
    "compare": "_api.comparison",
    "inference": "inference",
    "load_checkpoint": "_formats.checkpoints",
    "load_inference_model": "_api.loading",
    "load_persistables": "_api.loading",
    "save_checkpoint": "_formats.checkpoints",
    "save_inference_model": "_api.saving",
    "save_persistables": "_api.saving",
    "testing": "testing",
    "training": "training",
}

if TYPE_CHECKING:
    from jaxexec import inference, testing, training
    from jaxexec._api.comparison import compare
    from jaxexec._api.loading import load_inference_model, load_persistables
    from jaxexec._api.plan import Plan
    from jaxexec._api.saving import save_inference_model, save_persistables
    from jaxexec._formats.checkpoints import load_checkpoint, save_checkpoint
else:  # a type checker would take any misspelled name for one of these

    def __getattr__(name: str) -> Any:
        if name not in _LATER:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(f"{__name__}.{_LATER[name]}")
        return globals().setdefault(name, module if name == _LATER[name] else getattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *_LATER})


__version__ = "0.2.0"

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "EOFException",
    "Error",
    "Executor",
    "FeedError",
    "FileError",
    "KindError",
    "Model",
    "OpError",
    "PlaceError",
    "Plan",
    "Program",
    "ProgramError",
    "Scope",
    "TPUPlace",
    "Tensor",
    "UnsupportedOpError",
    "VarType",
    "compare",
    "create_lod_tensor",
    "global_scope",
    "inference",
    "load",
    "load_checkpoint",
    "load_inference_model",
    "load_persistables",
    "places",
    "rule",
    "save_checkpoint",
    "save_inference_model",
    "save_persistables",
    "scope_guard",
    "seed",
    "testing",
    "training",
]
