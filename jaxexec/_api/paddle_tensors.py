"""Passing dynamic-graph tensors to and from jaxexec. On the CPU both sides use the same memory."""

from types import ModuleType
from typing import Any

import numpy as np

from jaxexec._core.vartype import BFLOAT16, DTYPE_IDS, SPELLINGS
from jaxexec.errors import KindError

_DTYPES = {dtype.name.upper(): dtype for dtype in DTYPE_IDS} | {
    "FP16": np.dtype("float16"),
    "BF16": BFLOAT16,
    "FP32": np.dtype("float32"),
    "FP64": np.dtype("float64"),
}


class SharedMemory:
    """Keeps a dense tensor's memory alive for the NumPy array that reads it, even if the tensor gets other memory."""

    def __init__(self, dense: Any, dtype: np.dtype[Any]) -> None:
        self.holder = type(dense)()
        self.holder._share_data_with(dense)
        data = (dense._ptr(), True)
        self.__array_interface__ = {"version": 3, "shape": tuple(dense.shape()), "typestr": dtype.str, "data": data}


def array_of(tensor: Any) -> np.ndarray:
    """The tensor's contents, which must not be written."""
    dtype = _DTYPES.get(tensor.dtype.name)
    if dtype is None or not tensor.is_dense() or tensor.is_dist():
        raise KindError(f"{tensor.name} is sparse, is distributed, or has an element type that jaxexec lacks")
    if 0 in tensor.shape:
        return np.zeros(tensor.shape, dtype)
    if not tensor._is_initialized():
        raise KindError(f"{tensor.name} holds nothing")
    if tensor.place.is_cpu_place() and tensor.is_contiguous():
        return np.asarray(SharedMemory(tensor.get_tensor(), SPELLINGS.get(dtype, dtype))).view(dtype)
    return np.asarray(tensor.numpy(False), order="C").view(dtype)


def tensor_of(array: np.ndarray, place: Any, paddle: ModuleType) -> Any:
    """A tensor that takes the array over."""
    shares = isinstance(place, paddle.CPUPlace) or (isinstance(place, paddle.base.core.Place) and place.is_cpu_place())
    return paddle.base.core.eager.Tensor(
        value=spelled(array), place=place, persistable=False, zero_copy=shares and array.size > 0, stop_gradient=True
    )


def spelled(array: np.ndarray) -> np.ndarray:
    return array.view(SPELLINGS.get(array.dtype, array.dtype))
