"""The small functions of `paddle` that programs call around a predictor."""

from __future__ import annotations

import importlib
import importlib.metadata
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any, NoReturn

import jax
import numpy as np

from jaxexec._core.place import CPUPlace, CUDAPlace, Place
from jaxexec.errors import Error, PlaceError

PADDLE_VERSION = "3.3.1"  # the newest release whose files jaxexec reads
_chosen: list[Place] = []


class EagerTensor(np.ndarray):
    """Stands for `paddle.Tensor` on the way into and out of a predictor. It is a NumPy array."""

    name = ""

    def numpy(self) -> np.ndarray:
        return np.array(self)

    def cpu(self) -> EagerTensor:
        return self

    detach = cpu

    def unsqueeze(self, axis: int | Sequence[int]) -> EagerTensor:
        return unsqueeze(self, axis)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"this tensor is a NumPy array from jaxexec, and has no attribute {name!r}. "
            "For Paddle's tensors, install Paddle (pip install paddlepaddle) and make the inputs with paddle.to_tensor."
        )


def to_tensor(data: Any, dtype: Any = None, place: Any = None, stop_gradient: bool = True) -> EagerTensor:
    array = np.array(data, dtype)
    if dtype is None and array.dtype == np.float64 and not hasattr(data, "dtype"):  # Python's floats become float32
        array = array.astype(np.float32)
    return array.view(EagerTensor)


def unsqueeze(x: Any, axis: int | Sequence[int], name: str | None = None) -> EagerTensor:
    """Paddle inserts several axes one after another."""
    array = np.asarray(x)
    for one in np.ravel(axis):
        array = np.expand_dims(array, int(one))
    return array.view(EagerTensor)


def argmax(
    x: Any, axis: int | None = None, keepdim: bool = False, dtype: Any = "int64", name: str | None = None
) -> EagerTensor:
    return to_tensor(np.argmax(np.asarray(x), axis, keepdims=keepdim), dtype)


def softmax(x: Any, axis: int = -1, dtype: Any = None, name: str | None = None) -> EagerTensor:
    array = np.asarray(x, dtype)
    powers = np.exp(array - array.max(axis, keepdims=True))
    return to_tensor(powers / powers.sum(axis, keepdims=True))


def sigmoid(x: Any, name: str | None = None) -> EagerTensor:
    return to_tensor(np.exp(-np.logaddexp(0, -np.asarray(x))))


@cache
def is_compiled_with_cuda() -> bool:
    """Whether JAX's CUDA plugin is installed. Asking starts no backend."""
    return any("cuda" in entry.value for entry in importlib.metadata.entry_points(group="jax_plugins"))


def may_use_cuda() -> bool:
    """Whether the plugin is installed, and JAX_PLATFORMS allows it. Asking starts no backend."""
    platforms = jax.config.values["jax_platforms"]
    return is_compiled_with_cuda() and (not platforms or not {"cuda", "gpu"}.isdisjoint(platforms.split(",")))


def chosen_place() -> Place | None:
    """The place that `set_device` chose, if it was called."""
    return _chosen[0] if _chosen else None


def cuda_device_count() -> int:
    return len(CUDAPlace._devices()) if is_compiled_with_cuda() else 0


def get_device() -> str:
    place = chosen_place() or (CUDAPlace() if cuda_device_count() else CPUPlace())
    return f"gpu:{place.index}" if isinstance(place, CUDAPlace) else "cpu"


def set_device(device: str) -> Place:
    """For layers and executors that are made later. As in Paddle, a predictor runs where its Config says."""
    kind, _, index = device.lower().partition(":")
    if kind != "cpu" and (kind != "gpu" or not (index or "0").isdecimal() or int(index or 0) >= cuda_device_count()):
        raise PlaceError(f"the device {device!r} is not available. {CUDAPlace.remedy}")
    _chosen[:] = [CPUPlace() if kind == "cpu" else CUDAPlace(int(index or 0))]
    return _chosen[0]


def get_rank(group: Any = None) -> int:
    return int(os.environ.get("PADDLE_TRAINER_ID", "0"))


def get_world_size(group: Any = None) -> int:
    return int(os.environ.get("PADDLE_TRAINERS_NUM", "1"))


def no_grad(function: Any = None) -> Any:
    """A decorator or context. Nothing records gradients here, so there is nothing to turn off."""

    @contextmanager
    def unchanged() -> Iterator[None]:
        yield

    return function or unchanged()


def try_import(module_name: str, err_msg: str | None = None) -> ModuleType:
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise ImportError(err_msg or f"{module_name} is needed here. Install it with pip.") from error


def get_version() -> str:
    return f"version: {PADDLE_VERSION}\ncommit: jaxexec {importlib.metadata.version('jaxexec')}\nbranch: jaxexec\n"


def get_trt_compile_version() -> tuple[int, int, int]:
    """Zeros, as from a Paddle that was built without TensorRT."""
    return 0, 0, 0


get_trt_runtime_version = get_trt_compile_version


def convert_to_mixed_precision(*args: Any, **kwargs: Any) -> NoReturn:
    raise Error("jaxexec does not rewrite a model's precision on disk. Convert it with Paddle, or load it as it is.")
