"""Which memory the tensors of a `to_static` call own, share and overwrite."""

import math
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

import jax
import numpy as np

from jaxexec._api.paddle_tensors import spelled
from jaxexec._core.values import Structured, is_jax
from jaxexec._runtime.fetches import adopted
from jaxexec.errors import KindError
from jaxexec.training._memory import Span, require_apart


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
