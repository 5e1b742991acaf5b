"""What an installed Paddle would answer to the questions that clients ask, where that is known without importing it.

A function returns `NotImplemented` if only Paddle can tell.
"""

import importlib
import importlib.metadata
import importlib.util
import os
from collections.abc import Callable
from functools import cache
from typing import Any

from jaxexec.inference import helpers


@cache
def _build() -> str | None:
    """Either "cpu" or "gpu" for Paddle's two usual builds, and None for one with any other device."""
    is_usual = any(any(importlib.metadata.distributions(name=name)) for name in ("paddlepaddle", "paddlepaddle-gpu"))
    if not is_usual or os.environ.get("CUSTOM_DEVICE_ROOT") or importlib.util.find_spec("paddle_custom_device"):
        return None
    return "cpu" if importlib.import_module("paddle.version").cuda() == "False" else "gpu"


def _is_compiled_with_cuda() -> Any:
    return _build() == "gpu" if _build() else NotImplemented


def _is_compiled_with_other(*args: Any, **kwargs: Any) -> Any:
    return False if _build() else NotImplemented


def _custom_devices() -> Any:
    return [] if _build() else NotImplemented


def _cuda_device_count() -> Any:
    """JAX sees the same GPUs as Paddle, if it sees any."""
    if _build() == "cpu":
        return 0
    return (_build() and helpers.may_use_cuda() and helpers.cuda_device_count()) or NotImplemented


def _get_device() -> Any:
    count = _cuda_device_count()
    if count is NotImplemented or (count and "FLAGS_selected_gpus" in os.environ):
        return NotImplemented
    return "gpu:0" if count else "cpu"


def _without_group(answer: Callable[[], int]) -> Callable[..., Any]:
    return lambda group=None: answer() if group is None else NotImplemented


_DEVICES: dict[str, Callable[..., Any]] = {
    **{f"is_compiled_with_{name}": _is_compiled_with_other for name in ("custom_device", "rocm", "xpu")},
    "is_compiled_with_cuda": _is_compiled_with_cuda,
    "get_device": _get_device,
}
OF: dict[str, Callable[..., Any]] = {
    **{f"{module}.{name}": answer for module in ("paddle", "paddle.device") for name, answer in _DEVICES.items()},
    "paddle.device.cuda.device_count": _cuda_device_count,
    "paddle.device.get_all_custom_device_type": _custom_devices,
    "paddle.distributed.get_rank": _without_group(helpers.get_rank),
    "paddle.distributed.get_world_size": _without_group(helpers.get_world_size),
    "paddle.utils.try_import": helpers.try_import,
}
