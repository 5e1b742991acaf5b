"""Passing dynamic-graph tensors to and from jaxexec. On the CPU both sides use the same memory."""

import math
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

import jax
import numpy as np

from jaxexec._core.values import Structured, is_jax
from jaxexec._core.vartype import BFLOAT16, DTYPE_IDS, SPELLINGS
from jaxexec._runtime.fetches import adopted
from jaxexec.errors import KindError
from jaxexec.training._memory import Span, require_apart

_DTYPES = {dtype.name.upper(): dtype for dtype in DTYPE_IDS} | {
    "FP16": np.dtype("float16"),
    "BF16": BFLOAT16,
    "FP32": np.dtype("float32"),
    "FP64": np.dtype("float64"),
}


class _Memory:
    """Keeps a tensor's memory alive for the NumPy array that reads it, even if the tensor is given other memory."""

    def __init__(self, tensor: Any, dtype: np.dtype[Any]) -> None:
        dense = tensor.get_tensor()
        self.holder = type(dense)()
        self.holder._share_data_with(dense)
        data = (tensor.data_ptr(), True)
        self.__array_interface__ = {"version": 3, "shape": tuple(tensor.shape), "typestr": dtype.str, "data": data}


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
        return np.asarray(_Memory(tensor, SPELLINGS.get(dtype, dtype))).view(dtype)
    return np.asarray(tensor.numpy(False), order="C").view(dtype)


def owned(results: Iterable[Any], held: Iterable[Any]) -> list[Any]:
    """Writable arrays that share no memory with each other or with what is `held`. None stays None."""
    taken = {_address(leaf) for leaf in jax.tree.leaves(list(held))}
    arrays: list[Any] = []
    for result in results:
        if isinstance(result, Structured):
            raise KindError(f"one of its results is a {result.kind.name}, and not a dense tensor")
        if is_jax(result) and (address := _address(result)) not in taken:
            taken.add(address)
            arrays.append(adopted(result))
        else:
            arrays.append(None if result is None else np.array(result, order="C"))
    return arrays


def _address(leaf: Any) -> int:
    if is_jax(leaf):
        return int(leaf.block_until_ready().unsafe_buffer_pointer())
    return leaf.ctypes.data if isinstance(leaf, np.ndarray) else 0


def tensor_of(array: np.ndarray, place: Any, paddle: ModuleType) -> Any:
    """A tensor that takes the array over."""
    shares = isinstance(place, paddle.CPUPlace) or (isinstance(place, paddle.base.core.Place) and place.is_cpu_place())
    return paddle.base.core.eager.Tensor(
        value=_spelled(array), place=place, persistable=False, zero_copy=shares and array.size > 0, stop_gradient=True
    )


def require_unshared(tensors: Sequence[Any], names: Sequence[str], written: Iterable[int]) -> None:
    """Raise if a write to a tensor at one of those positions would change another of the tensors."""
    spans = [
        Span(tensor.data_ptr(), math.prod(tensor.shape) * tensor.element_size(), name)
        for name, tensor in zip(names, tensors)
        if _is_used_in_place(tensor)
    ]
    require_apart(spans, {names[position] for position in written})


def _is_used_in_place(tensor: Any) -> bool:
    """Paddle gives its program a copy of a strided view, so the program's writes do not reach the view."""
    return bool(tensor.is_dense() and tensor._is_initialized() and tensor.is_contiguous())


def share(output: Any, tensor: Any) -> None:
    """Make the output another name for the tensor's memory."""
    if _is_used_in_place(tensor):
        output.get_tensor()._share_data_with(tensor.get_tensor())


def overwrite(tensor: Any, array: np.ndarray, paddle: ModuleType) -> None:
    if not tensor.is_contiguous():  # see `_is_used_in_place`
        return
    place = paddle.CPUPlace() if tensor.place.is_cpu_place() else paddle.base.framework._current_expected_place()
    tensor.get_tensor().set(_spelled(array), place)


def _spelled(array: np.ndarray) -> np.ndarray:
    return array.view(SPELLINGS.get(array.dtype, array.dtype))
