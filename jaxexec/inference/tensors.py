"""The tensors that a predictor takes and gives: real Paddle's once that is imported, and NumPy's until then."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from jaxexec._api.paddle_tensors import array_of, tensor_of
from jaxexec._core.place import CUDAPlace
from jaxexec._runtime import tensor as runtime
from jaxexec.inference import real
from jaxexec.inference.helpers import EagerTensor


def with_lod(data: Any, lod: Any) -> Any:
    if not lod:
        return data
    tensor = runtime.Tensor(np.asarray(data))
    tensor.set_lod(lod)
    return tensor


def taken(given: Any, place: Any) -> Any:
    """An input for a model on that place. It shares the memory of Paddle's tensor where it can."""
    if isinstance(given, np.ndarray) or not (paddle := real.imported()) or not isinstance(given, paddle.Tensor):
        return given
    if isinstance(place, CUDAPlace) and given.place.is_gpu_place() and hasattr(given, "__dlpack__"):
        return given.detach().contiguous()
    return with_lod(array_of(given), given.get_tensor().lod() if given.is_dense() else None)


def handed(value: Any, name: str, place: Any) -> Any:
    """A copy of a result, on the model's place if Paddle has that."""
    array = np.array(value, order="C")
    if not (paddle := real.imported()):
        return array.view(EagerTensor)
    on_gpu = isinstance(place, CUDAPlace) and paddle.is_compiled_with_cuda()
    with nullcontext() if paddle.in_dynamic_mode() else paddle.base.dygraph.guard():  # it would crash in static mode
        tensor = tensor_of(array, paddle.CUDAPlace(place.index) if on_gpu else paddle.CPUPlace(), paddle)
    tensor.name = name
    if isinstance(value, runtime.Tensor) and value.lod():
        tensor.get_tensor().set_lod(value.lod())
    return tensor
