"""The `paddle` package where Paddle is not installed: a few working names, and placeholders for the rest."""

import importlib
import sys
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from jaxexec._api.loading import load_persistables
from jaxexec._core.place import CPUPlace, CUDAPlace
from jaxexec._runtime.scope import Scope, global_scope, scope_guard
from jaxexec._runtime.seeding import seed
from jaxexec._runtime.tensor import Tensor, create_lod_tensor
from jaxexec.errors import Error
from jaxexec.inference import helpers, jit, served, static
from jaxexec.inference.enums import DataType

# Any module below these can be imported.
_PACKAGES = """
    amp audio autograd base callbacks dataset device distributed distribution fft fluid framework hub incubate inference
    io jit linalg metric nn onnx optimizer profiler quantization regularizer signal sparse static tensor tensorrt text
    utils version vision
"""


def _no(*args: Any, **kwargs: Any) -> bool:
    return False


def _nothing(*args: Any, **kwargs: Any) -> None:
    """For a switch of Paddle's runtime, which is not there to be switched."""


def _undecorated(function: Any = None, *args: Any, **kwargs: Any) -> Any:
    return function or _undecorated


_BUILD = {
    "is_compiled_with_cuda": helpers.is_compiled_with_cuda,
    **{
        f"is_compiled_with_{name}": _no for name in ("cinn", "custom_device", "distribute", "ipu", "npu", "rocm", "xpu")
    },
}
_DEVICES = {**_BUILD, "get_device": helpers.get_device, "set_device": helpers.set_device}
_PLACES = {"CPUPlace": CPUPlace, "CUDAPlace": CUDAPlace}
_EXECUTOR = {"Executor": static.Executor, "Scope": Scope, "global_scope": global_scope, "scope_guard": scope_guard}
_FRAMEWORK = {
    **dict.fromkeys(("Program", "default_main_program", "default_startup_program"), static.Program),
    "cpu_places": static.cpu_places,
    "cuda_places": static.cuda_places,
    "program_guard": static.program_guard,
}
_COMPILER = {
    **dict.fromkeys(("BuildStrategy", "ExecutionStrategy"), static.Strategy),
    "CompiledProgram": static.CompiledProgram,
}
_STATIC = {**_EXECUTOR, **_FRAMEWORK, **_COMPILER}
_STATIC_IO = {
    "deserialize_persistables": static.deserialize_persistables,
    "deserialize_program": static.deserialize_program,
    "load_from_file": static.load_from_file,
    "load_inference_model": static.load_inference_model,
}
_JIT_LOAD = {"TranslatedLayer": jit.TranslatedLayer, "load": jit.load_layer}
_FLUID = {
    **_BUILD,
    **_PLACES,
    **_STATIC,
    **dict.fromkeys(("DenseTensor", "LoDTensor", "Tensor"), Tensor),
    "create_lod_tensor": create_lod_tensor,
}
_CORE = {
    **_FLUID,
    **served.CORE,
    "get_cuda_device_count": helpers.cuda_device_count,
}
_BELOW_FLUID: dict[str, dict[str, Any]] = {
    "": _FLUID,
    ".compiler": _COMPILER,
    ".core": _CORE,
    ".executor": _EXECUTOR,
    ".framework": _FRAMEWORK,
    ".libpaddle": _CORE,
    ".io": {"load_inference_model": static.load_fluid_model, "load_persistables": load_persistables},
}
WORKING: dict[str, dict[str, Any]] = {
    **{f"paddle.{top}{below}": names for top in ("base", "fluid") for below, names in _BELOW_FLUID.items()},
    **served.TENSORRT,
    "paddle": {
        **_DEVICES,
        **_PLACES,
        **{name: np.dtype(name) for name in (kind.name.lower() for kind in DataType)},
        **dict.fromkeys(("disable_signal_handler", "disable_static", "enable_static", "set_flags"), _nothing),
        "__version__": helpers.PADDLE_VERSION,
        "Tensor": helpers.EagerTensor,
        "argmax": helpers.argmax,
        "no_grad": helpers.no_grad,
        "seed": seed,
        "to_tensor": helpers.to_tensor,
        "unsqueeze": helpers.unsqueeze,
    },
    "paddle.amp": {"is_bfloat16_supported": _no, "is_float16_supported": _no},
    "paddle.device": {**_DEVICES, "get_all_custom_device_type": list},
    "paddle.device.cuda": {"device_count": helpers.cuda_device_count, "empty_cache": _nothing, "synchronize": _nothing},
    "paddle.distributed": {"get_rank": helpers.get_rank, "get_world_size": helpers.get_world_size},
    "paddle.framework": {"use_pir_api": lambda: True},
    "paddle.inference": {
        **served.NAMES["paddle.inference"],
        "convert_to_mixed_precision": helpers.convert_to_mixed_precision,
    },
    "paddle.inference.wrapper": served.NAMES["paddle.inference.wrapper"],
    "paddle.jit": {**_JIT_LOAD, "not_to_static": _undecorated, "to_static": _undecorated},
    "paddle.jit.api": _JIT_LOAD,
    "paddle.jit.translated_layer": _JIT_LOAD,
    "paddle.nn.functional": {"sigmoid": helpers.sigmoid, "softmax": helpers.softmax},
    "paddle.static": {**_STATIC, **_STATIC_IO},
    "paddle.static.io": _STATIC_IO,
    "paddle.utils": {"try_import": helpers.try_import},
    "paddle.version": {
        **dict(zip(("major", "minor", "patch"), helpers.PADDLE_VERSION.split("."))),
        "full_version": helpers.PADDLE_VERSION,
        "cuda": lambda: "False",  # Paddle's way to say that it has none
        "cudnn": lambda: "False",
    },
}


class _Placeholder(type):
    """A name that can be imported, subclassed and tested with `isinstance`, but not called."""

    _stands_for: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise Error(
            f"{cls._stands_for} needs Paddle, which is not installed: this `paddle` is jaxexec's stand-in, which only "
            "runs saved models. Install Paddle beside jaxexec: pip install paddlepaddle"
        )

    def __getattr__(cls, name: str) -> Any:
        return _placeholder(cls._stands_for, name, cls)


def _placeholder(owner_name: str, name: str, owner: Any) -> _Placeholder:
    if name.startswith("_"):
        raise AttributeError(f"{owner_name}, in jaxexec's stand-in for Paddle, has no attribute {name!r}")
    made = _Placeholder(name, (), {"__module__": owner_name, "_stands_for": f"{owner_name}.{name}"})
    setattr(owner, name, made)
    return made


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        path = f"{self.__name__}.{name}"
        if path in WORKING or (self.__name__ == "paddle" and name in _PACKAGES.split()):
            return importlib.import_module(path)
        if self.__name__.startswith("paddle.inference"):  # clients ask it with `hasattr`
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return _placeholder(self.__name__, name, self)


class _Loader(Loader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        names = WORKING.get(module.__name__, {})
        vars(module).update(names, __all__=[name for name in names if not name.startswith("_")])


def find_spec(name: str) -> ModuleSpec | None:
    """Of `paddle`, or of a module below it."""
    if name == "paddle" or name.split(".")[1] in _PACKAGES.split():
        return ModuleSpec(name, _Loader(), origin="jaxexec's stand-in", is_package=True)
    return None


def is_in_use() -> bool:
    return isinstance(sys.modules.get("paddle"), _Module)
