"""Run PaddlePaddle programs on JAX and XLA, without Paddle."""

from jaxexec import inference, testing, training
from jaxexec._api.comparison import compare
from jaxexec._api.executor import Executor
from jaxexec._api.loading import load_inference_model, load_persistables
from jaxexec._api.model import Model, load
from jaxexec._api.plan import Plan
from jaxexec._api.program import Program
from jaxexec._api.saving import save_inference_model, save_persistables
from jaxexec._core.declaration import rule
from jaxexec._core.place import CPUPlace, CUDAPlace, TPUPlace, places
from jaxexec._core.vartype import VarType
from jaxexec._formats.checkpoints import load_checkpoint, save_checkpoint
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
