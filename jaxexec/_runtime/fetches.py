"""Handing fetched values to the user."""

import math
from typing import Any

import jax
import numpy as np

from jaxexec._core.values import Ragged, SelectedRows, String, Strings, Structured, TensorArray, Vocab, dense, ready
from jaxexec._runtime.checks import Checks
from jaxexec._runtime.tensor import Tensor

MIN_ADOPTED_ELEMENTS = 1 << 14  # a smaller result is copied sooner than it is wrapped


class _Owner:
    """Keeps a buffer of XLA's alive for the NumPy array that writes to it."""

    def __init__(self, array: jax.Array) -> None:
        self.array = array
        self.__array_interface__ = np.asarray(array).__array_interface__ | {
            "data": (array.unsafe_buffer_pointer(), False)
        }


def adopted(result: Any) -> np.ndarray:
    """A writable array for a finished result that nothing else holds. On the CPU it takes over XLA's buffer."""
    if isinstance(result, np.ndarray):  # the executable was lent it
        return result
    is_large = math.prod(result.shape) >= MIN_ADOPTED_ELEMENTS and result.dtype.isbuiltin == 1
    return np.asarray(_Owner(result)) if is_large and result.device.platform == "cpu" else np.array(result)


def deliver(value: Any, checks: Checks, as_numpy: bool) -> Any:
    """A writable NumPy array or a Tensor; a list for a tensor array or strings."""
    if isinstance(value, Ragged) or not isinstance(value, Structured):
        return np.array(ready(dense(value))) if as_numpy else Tensor(value, checks)
    match value:
        case TensorArray(items):
            return [None if item is None else deliver(item, checks, as_numpy) for item in items]
        case SelectedRows(rows, values, height):
            return deliver(np.asarray(ready(values))[np.asarray(rows) < height], checks, as_numpy)
        case Strings(texts):
            return list(texts)
        case String(text):
            return text
        case Vocab(ids):
            return dict(ids)
    return value
