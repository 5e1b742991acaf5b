"""Which memory the tensors of a `to_static` call own, share and overwrite."""

import math
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

import jax
import numpy as np

from jaxexec._api.paddle_tensors import spelled
from jaxexec._compiler.padding.lending import is_whole_result
from jaxexec._core.ir import Value
from jaxexec._core.values import Structured, is_jax
from jaxexec._runtime.fetches import adopted
from jaxexec.errors import FeedError, KindError
from jaxexec.training._memory import Span, require_apart


def fitting(array: np.ndarray, param: Value) -> np.ndarray:
    """The passes rely on what the program declares, which Paddle does not hold a call to."""
    shape = array.shape if param.type.shape is None else param.type.shape
    fits = len(shape) == array.ndim and all(size in (-1, found) for size, found in zip(shape, array.shape))
    if not fits or array.dtype != param.type.dtype:
        raise FeedError(f"it declares {param.name!r} as {param.type}, and got {array.dtype} {list(array.shape)}")
    return array


def owned(results: Sequence[Any], held: Iterable[Any]) -> list[Any]:
    """Writable arrays that share no memory with each other or with what is `held`. None stays None."""
    leaves = jax.tree.leaves(list(held))
    taken = set(map(_address, leaves)) if any(map(is_jax, results)) else set()
    seen = {id(array) for leaf in leaves for array in (leaf, getattr(leaf, "base", None))}
    arrays: list[Any] = []
    for result in results:
        if isinstance(result, Structured):
            raise KindError(f"one of its results is a {result.kind.name}, and not a dense tensor")
        if is_whole_result(result) and id(result) not in seen:
            seen.add(id(result))
            arrays.append(result)
        elif is_jax(result) and (address := _address(result)) not in taken:
            taken.add(address)
            arrays.append(adopted(result))
        else:
            arrays.append(None if result is None else np.array(result, order="C"))
    return arrays


def _address(leaf: Any) -> int:
    if is_jax(leaf):
        return int(leaf.block_until_ready().unsafe_buffer_pointer())
    return leaf.ctypes.data if isinstance(leaf, np.ndarray) else 0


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
    tensor.get_tensor().set(spelled(array), place)
